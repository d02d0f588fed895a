"""Run every workload beside its peers, and print a Markdown table.

    run.py [--scale N]... [JOB]...

Each figure comes from a process of its own, so that its peak memory is its own. This one imports
nothing large, because Linux counts a parent's memory in the child's peak.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
PATIENCE = 45  # seconds for one figure

# Job: its title, the peers, and how many times the first peer's speed it should have.
JOBS = {
    "nested": ("inline 1,000 calls of a nested 100-node function", ["onnx", "onnx-ir"], 5),
    "small": ("inline 30,000 calls of a 3-node function", ["onnx", "onnx-ir"], 1.5),
    "distinct": ("inline 1,000 100-node functions, once each", ["onnx", "onnx-ir"], 0.7),
    "weights": ("inline with 256 MB of weights", ["onnx", "onnx-ir"], 5),
    "convert": ("inline 500 calls with conversion", ["onnx"], 20),
    "expand": ("expand 200 LayerNormalizations", ["onnx"], 10),
    "merge-weights": ("merge two 192 MB protos with prefixes", ["onnx"], 5),
    "merge-nodes": ("merge two 20,000-node graphs with prefixes", ["onnx"], 1),
    "split-nodes": ("split a 20,000-node graph into four", [], None),
    "parts": ("link 100 parts", [], None),
    "outline": ("outline 100,000 nodes in 1,000 layers", [], None),
    "minilm": ("run the MiniLM pipeline ten times on 4 texts", ["parts"], 1),
}
WITH_ONNX = (
    "import onnx, onnx.compose; a, b = map(onnx.load, ['a.onnx', 'b.onnx']); "
    "onnx.save(onnx.compose.merge_models(a, b, [('y', 'y')]), 'out')"
)
EXTRACT = "import {0}.utils; {0}.utils.extract_model('a.onnx', 'out', ['{1}'], ['y'])"


@dataclass
class Figure:
    seconds: float | None = None
    megabytes: float = 0
    failure: str = "fails"

    def __str__(self):
        if self.seconds is None:
            return self.failure
        return f"{self.seconds:.3g} s" + (f", {self.megabytes:,.0f} MB" if self.megabytes else "")


def measure(command, folder=HERE, *, timed_inside=False):
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        watchdog = threading.Timer(PATIENCE, child.kill)
        watchdog.start()
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        watchdog.cancel()
    if status:
        return Figure(failure=f"over {PATIENCE} s" if seconds >= PATIENCE else "fails")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Figure(float(output) if timed_inside else seconds, peak)


def row(title, scale, ours, peers, goal):
    first = next(iter(peers.values()), Figure())
    ratio = first.seconds / ours.seconds if first.seconds and ours.seconds else None
    speed = "" if ratio is None else f"{ratio:.3g}{' (missed)' if ratio < goal else ''}"
    others = "; ".join(f"{name}: {figure}" for name, figure in peers.items())
    print(f"| {title} | {scale} | {ours} | {others} | {speed} | {goal or ''} |", flush=True)
    return ours.seconds is not None


def in_memory(job, scale):
    title, peers, goal = JOBS[job]
    figures = {
        tool: measure([sys.executable, "jobs.py", job, tool, str(scale)], timed_inside=True)
        for tool in ["onnxlink", *peers]
    }
    return row(title, scale, figures.pop("onnxlink"), figures, goal)


def taking_turns(scale):
    """Both inliners in one process, where memory that either has freed is there to reuse."""
    ran = []
    for job in ("nested", "small", "distinct"):
        title, _, goal = JOBS[job]
        command = [sys.executable, HERE / "jobs.py", job, "onnxlink,onnx", str(scale)]
        ours, theirs = (Figure(float(word)) for word in subprocess.check_output(command).split())
        ran.append(row(f"{title}, taking turns", scale, ours, {"onnx": theirs}, goal))
    return all(ran)


def best_of(count, command, folder):
    figures = []
    for _ in range(count):
        os.sync()  # so that no run pays for the writes of the one before
        figures.append(measure(command, folder))
        for output in Path(folder).glob("out*"):
            shutil.rmtree(output) if output.is_dir() else output.unlink()
    return min(figures, key=lambda figure: figure.seconds or float("inf"))


def on_files(scale):
    """Whole processes. Start-up is the same command on two 4 MB files."""
    chain = [sys.executable, "-m", "onnxlink", "chain", "a.onnx", "b.onnx", "-o", "out"]
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for folder, megabytes in ((small, 4), (large, 512 * scale)):
            subprocess.run(
                [sys.executable, HERE / "workloads.py", folder, str(megabytes)], check=True
            )
        repeats = 5 if scale == 1 else 2
        start_up = best_of(5, chain, small)
        ours = best_of(repeats, chain, large)
        files = shlex.join(sorted(os.listdir(large)))
        cat = best_of(repeats, ["sh", "-c", f"cat {files} > out"], large)
        peer = best_of(1, [sys.executable, "-c", WITH_ONNX], large)
    if not row("chain two 512 MB files, whole process", scale, ours, {"onnx": peer}, 8):
        return False
    copying = Figure(ours.seconds - start_up.seconds, ours.megabytes)
    return row(
        f"the same, less {start_up.seconds:.2g} s of start-up", scale, copying, {"cat": cat}, 0.67
    )


@contextmanager
def one_file(megabytes):
    """A folder with `a.onnx`, a stack of 4 MiB matrices."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, HERE / "workloads.py", folder, str(megabytes), "a"], check=True
        )
        yield folder


def splitting(scale, megabytes=2048):
    """Start-up is the same command on a 16 MB file."""
    split = [sys.executable, "-m", "onnxlink", "split", "a.onnx", "--stages", "4", "-o", "out"]
    with one_file(16) as small, one_file(megabytes * scale) as large:
        start_up = best_of(5, split, small)
        ours = best_of(3, split, large)
        cat = best_of(3, ["sh", "-c", "cat a.* > out"], large)
    if ours.seconds is not None:
        ours = Figure(ours.seconds - start_up.seconds, ours.megabytes)
    title = f"split a 2 GB file into four, less {start_up.seconds:.2g} s of start-up"
    return row(title, scale, ours, {"cat": cat}, 0.67)


def extracting(scale, megabytes=512):
    """Whole processes, which each write the second half of the model."""
    middle = f"y{megabytes * scale // 8}"
    with one_file(megabytes * scale) as folder:
        ours, peer = (
            best_of(count, [sys.executable, "-c", EXTRACT.format(tool, middle)], folder)
            for tool, count in (("onnxlink", 5), ("onnx", 2))
        )
    return row("extract half of a 512 MB file, whole process", scale, ours, {"onnx": peer}, 8)


def main():
    special = {"turns": taking_turns, "files": on_files, "split": splitting, "extract": extracting}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=int, action="append", help="default: 1 and 10")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join([*JOBS, *special]))
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - {*JOBS, *special}:
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    packages = ("onnx", "onnx-ir", "onnxruntime", "protobuf")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores,", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")
    print("| Workload | Scale | onnxlink | Peers | Times the first peer's speed | Goal |")
    print("|---|---|---|---|---|---|")
    ran = [
        special[job](scale) if job in special else in_memory(job, scale)
        for job in arguments.jobs or [*JOBS, *special]
        for scale in arguments.scale or (1, 10)
    ]
    return 0 if all(ran) else 1


if __name__ == "__main__":
    sys.exit(main())
