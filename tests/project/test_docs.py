"""The manual's code blocks run, each page in order in a folder that holds `examples`.

`python` and `sh` blocks run, and a `toml` block is saved under the name in its first line.
`console` blocks, for installing and for make, and `text` blocks, for output, do not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.M)
    return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_their_anchors_resolve(page):
    links = re.findall(r"\]\(((?!http)[^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_a_wrong_anchor_is_found():
    links = "docs/linking.md#guards", "docs/linking.md#guard", "#limits", "docs/gone.md"
    assert [resolves(link, ROOT / "README.md") for link in links] == [True, False, True, False]


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, here):
    text = page.read_text(encoding="utf-8")
    (here / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    namespace = {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        assert language in ("python", "sh", "toml", "console", "text")
        if language == "python":
            exec(code, namespace)
        elif language == "toml":
            (here / code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
        elif language == "sh":
            done = subprocess.run(
                ["sh", "-ec", code], capture_output=True, text=True, env=environment, check=False
            )
            assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize(
    ("script", "line"),
    [("demo.py", "The linked model matches"), ("t5_generate.py", "The tokens match")],
)
def test_example(script, line):
    done = python(ROOT / "examples" / script)
    assert line in done.stdout, done.stderr
