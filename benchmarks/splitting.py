"""Work on the `a.onnx` of this folder, after start-up: `splitting.py split | extract VALUE`.

Prints the best seconds of onnxlink and of its peer. They take turns, since the time to fill the
page cache varies much from run to run.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import onnx.utils

import onnxlink.utils
from onnxlink.cli.app import application


def split():
    arguments = ["split", "a.onnx", "--stages", "4", "-o", "out", "--quiet"]
    application("split")(arguments, standalone_mode=False)


def cat():
    subprocess.run(["sh", "-c", "cat a.* > out"], check=True)


def extract(utils, value):
    return lambda: utils.extract_model("a.onnx", "out", [value], ["y"])


def seconds(work):
    os.sync()
    start = time.perf_counter()
    work()
    elapsed = time.perf_counter() - start
    shutil.rmtree("out") if Path("out").is_dir() else os.remove("out")
    return elapsed


if __name__ == "__main__":
    if sys.argv[1] == "split":
        works, repeats = [split, cat], 7
    else:
        works, repeats = [extract(utils, sys.argv[2]) for utils in (onnxlink.utils, onnx.utils)], 2
    rounds = [list(map(seconds, works)) for _ in range(repeats)]
    print(*map(min, zip(*rounds, strict=True)))
