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


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run_and_links_resolve(page, here):
    text = page.read_text(encoding="utf-8")
    targets = [link.partition("#")[0] for link in re.findall(r"\]\(((?!http)[^)]+)\)", text)]
    assert [target for target in targets if not (page.parent / target).exists()] == []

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
