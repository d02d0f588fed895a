import os
import shutil
from pathlib import Path

import pytest
from hypothesis import is_hypothesis_test

pytest.register_assert_rewrite("support")

IN_CI = bool(os.environ.get("CI"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if is_hypothesis_test(getattr(item, "obj", None)) or item.get_closest_marker("large"):
            item.add_marker(pytest.mark.exhaustive)
    if not IN_CI and "large" not in config.getoption("markexpr"):
        for item in items:
            if item.get_closest_marker("large"):
                item.add_marker(pytest.mark.skip(reason="needs 8 GB; runs in CI or with -m large"))


@pytest.fixture(scope="session")
def download():
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def fetch(repository, file):
        try:
            return Path(hf_hub_download(repository, file))
        except LocalEntryNotFoundError:  # the hub cannot be reached, and nothing is cached
            if IN_CI:
                raise
            pytest.skip("offline")

    return fetch


@pytest.fixture
def minilm(download):
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture
def graphviz():
    if not IN_CI and shutil.which("dot") is None:
        pytest.skip("Graphviz is not installed")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
