"""Run every workload beside its peers, and print a Markdown table.

    run.py [--scale N]... [--export FILE] [JOB]...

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
PATIENCE = 60  # seconds for one figure

# Job: its title, and the peers.
JOBS = {
    "inline-minilm": ("inline MiniLM's six layers (90 MB)", ["onnx", "onnx-ir"]),
    "merge-minilm": ("merge MiniLM and a pooling head with prefixes", ["onnx", "onnx-ir"]),
    "convert-minilm": ("convert MiniLM from opset 11 to 21", ["onnx", "onnx-ir"]),
    "nested": ("inline 1,000 calls of a nested 100-node function", ["onnx", "onnx-ir"]),
    "small": ("inline 30,000 calls of a 3-node function", ["onnx", "onnx-ir"]),
    "distinct": ("inline 1,000 100-node functions, once each", ["onnx", "onnx-ir"]),
    "weights": ("inline with 256 MB of weights", ["onnx", "onnx-ir"]),
    "convert": ("inline 500 calls with conversion", ["onnx"]),
    "expand": ("expand 200 LayerNormalizations", ["onnx"]),
    "merge-weights": ("merge two 192 MB protos with prefixes", ["onnx"]),
    "merge-nodes": ("merge two 20,000-node graphs with prefixes", ["onnx"]),
    "convert-up": ("convert 100,000 nodes from opset 12 to 18", ["onnx"]),
    "convert-down": ("convert 100,000 nodes from opset 18 to 12", ["onnx"]),
    "simplify-nodes": ("simplify 10,000 nodes", []),
    "lower-nodes": ("lower 1,000 fused operators", []),
    "batch-nodes": ("free the batch of 2,000 nodes", []),
    "split-nodes": ("split a 20,000-node graph into four", []),
    "parts": ("link 100 parts", []),
    "outline": ("outline 10,000 nodes in 100 layers", []),
    "minilm": ("run the MiniLM pipeline ten times on 4 texts", ["parts"]),
}
ONLY_AT_SCALE_1 = ("inline-minilm", "merge-minilm", "convert-minilm", "convert-up", "convert-down")
# These have one size. The two sides differ by little, so they share a process.
PAIRS = {
    "inline-bert": ("inline bert_functions.onnx", "onnx"),
    "merge-t5": ("merge t5_encoder.onnx and t5_decoder.onnx with prefixes", "onnx"),
    "infer-llama": ("infer the sizes in llama_cached.onnx", "onnxruntime"),
    "convert-t5": ("convert t5_decoder.onnx from opset 17 to 21", "onnx"),
    "run-switch": ("run ResNet-50's layers under a switch, twice", "alone"),
    "run-lowered": ("run vit_dynamo.onnx lowered to opset 11, 100 times", "source"),
    "run-heads": ("run two_heads.toml, 100 times", "one head"),
}
CONVERT = (
    "import onnx, onnx.version_converter as converter, sys; "
    "onnx.save(converter.convert_version(onnx.load(sys.argv[1]), 21), 'out')"
)
WITH_ONNX = (
    "import onnx, onnx.compose; a, b = map(onnx.load, ['a.onnx', 'b.onnx']); "
    "onnx.save(onnx.compose.merge_models(a, b, [('y', 'y')]), 'out')"
)
START_UP = (
    "import atexit, time, onnx; start = time.perf_counter(); "
    "atexit.register(lambda: print(time.perf_counter() - start)); "
    "from onnxlink.cli import main; main()"
)
DOWNLOAD = "import workloads, sys; print(workloads.downloaded(sys.argv[1]))"
EXTRACT = "import {0}.utils; {0}.utils.extract_model('a.onnx', 'out', ['{1}'], ['y'])"


@dataclass
class Figure:
    seconds: float | None = None
    megabytes: float = 0
    failure: str = "fails"
    nodes: int = 0

    def __str__(self):
        if self.seconds is None:
            return self.failure
        memory = f", {self.megabytes:,.0f} MB" if self.megabytes else ""
        return f"{self.seconds:.3g} s{memory}" + (f", {self.nodes:,} nodes" if self.nodes else "")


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
    return Figure(float(output.split()[-1]) if timed_inside else seconds, peak)


def row(title, scale, ours, peers):
    first = next(iter(peers.values()), Figure())
    ratio = first.seconds / ours.seconds if first.seconds and ours.seconds else None
    speed = "" if ratio is None else f"{ratio:.3g}"
    others = "; ".join(f"{name}: {figure}" for name, figure in peers.items())
    print(f"| {title} | {scale} | {ours} | {others} | {speed} |", flush=True)
    return ours.seconds is not None


def alone(job, tool, scale):
    return measure([sys.executable, "jobs.py", job, tool, str(scale)], timed_inside=True)


def in_memory(job, scale):
    title, peers = JOBS[job]
    ours = alone(job, "onnxlink", scale)
    figures = {tool: alone(job, tool, scale) for tool in peers}
    return row(title, scale, ours, figures)


def side_by_side(job, title, peer, scale=1):
    command = [sys.executable, HERE / "jobs.py", job, f"onnxlink,{peer}", str(scale)]
    ours, theirs = (Figure(float(word)) for word in subprocess.check_output(command).split())
    return row(title, scale, ours, {peer: theirs})


def starting():
    """What a command takes beyond `import onnx`, which it cannot do without."""
    model = HERE.parent / "examples" / "models" / "onnxscript_functions.onnx"
    command = [sys.executable, "-c", START_UP, "inline", model, "-o", "out", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        ours = best_of(5, command, folder, timed_inside=True)
    return row("a command's time beyond `import onnx`", 1, ours, {})


def best_of(count, command, folder, **options):
    figures = []
    for _ in range(count):
        os.sync()  # so that no run pays for the writes of the one before
        figures.append(measure(command, folder, **options))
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
        peer = best_of(repeats, [sys.executable, "-c", WITH_ONNX], large)
    if not row("chain two 512 MB files, whole process", scale, ours, {"onnx": peer}):
        return False
    copying = Figure(ours.seconds - start_up.seconds, ours.megabytes)
    return row(f"the same, less {start_up.seconds:.2g} s of start-up", scale, copying, {"cat": cat})


@contextmanager
def one_file(megabytes):
    """A folder with `a.onnx`, a stack of 4 MiB matrices."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, HERE / "workloads.py", folder, str(megabytes), "a"], check=True
        )
        yield folder


def after_start_up(title, scale, folder, peer, *arguments):
    command = [sys.executable, HERE / "splitting.py", *arguments]
    ours, theirs = map(float, subprocess.check_output(command, cwd=folder).split())
    return row(f"{title}, taking turns after start-up", scale, Figure(ours), {peer: Figure(theirs)})


def splitting(scale, megabytes=2048):
    """Start-up is the same command on a 16 MB file."""
    split = [sys.executable, "-m", "onnxlink", "split", "a.onnx", "--stages", "4", "-o", "out"]
    with one_file(16) as small, one_file(megabytes * scale) as large:
        start_up = best_of(5, split, small)
        ours = best_of(3, split, large)
        cat = best_of(3, ["sh", "-c", "cat a.* > out"], large)
        after_start_up("split a 2 GB file into four", scale, large, "cat", "split")
    if ours.seconds is not None:
        ours = Figure(ours.seconds - start_up.seconds, ours.megabytes)
    title = f"split a 2 GB file into four, less {start_up.seconds:.2g} s of start-up"
    return row(title, scale, ours, {"cat": cat})


def extracting(scale, megabytes=512):
    """Whole processes, which each write the second half of the model."""
    middle = f"y{megabytes * scale // 8}"
    with one_file(megabytes * scale) as folder:
        ours, peer = (
            best_of(count, [sys.executable, "-c", EXTRACT.format(tool, middle)], folder)
            for tool, count in (("onnxlink", 5), ("onnx", 2))
        )
        after_start_up("extract half of a 512 MB file", scale, folder, "onnx", "extract", middle)
    return row("extract half of a 512 MB file, whole process", scale, ours, {"onnx": peer})


def converting(path):
    """Whole processes, from file to file."""
    convert = [sys.executable, "-m", "onnxlink", "convert", path, "--opset", "21", "-o", "out"]
    with tempfile.TemporaryDirectory() as folder:
        ours = best_of(3, convert, folder)
        peer = best_of(1, [sys.executable, "-c", CONVERT, path], folder)
    title = f"convert {path.name} ({path.stat().st_size / 1e6:,.0f} MB) to opset 21, whole process"
    return row(title, 1, ours, {"onnx": peer})


def downloaded(name):
    command = [sys.executable, "-c", DOWNLOAD, name]
    return subprocess.check_output(command, cwd=HERE, text=True).strip()


def simplifying(name):
    """From file to file, and then the results in onnxruntime, taking turns with their source."""
    script, source = [sys.executable, HERE / "simplifying.py"], downloaded(name)
    with tempfile.TemporaryDirectory() as folder:
        figures = {
            tool: measure([*script, tool, source, f"{tool}.onnx"], folder, timed_inside=True)
            for tool in ("onnxlink", "onnxslim", "onnxsim")
        }
        tools = [tool for tool, figure in figures.items() if figure.seconds is not None]
        files = [source, *(f"{tool}.onnx" for tool in tools)]
        lines = subprocess.check_output([*script, "run", *files], cwd=folder).splitlines()
    runs = {
        tool: Figure(float(line.split()[1]), nodes=int(line.split()[0]))
        for tool, line in zip(["source", *tools], lines, strict=True)
    }
    return row(f"simplify {name}, after start-up", 1, figures.pop("onnxlink"), figures) and row(
        f"run {name} simplified", 1, runs.pop("onnxlink"), runs
    )


def main():
    special = {"files": on_files, "split": splitting, "extract": extracting}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=int, action="append", help="default: 1 and 10")
    parser.add_argument("--export", type=Path, metavar="FILE", help="the model for convert-file")
    known = [*PAIRS, "convert-file", "simplify", "start-up", *JOBS, *special]
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(known))
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(known):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if "convert-file" in arguments.jobs and not arguments.export:
        parser.error("convert-file needs --export FILE")
    if arguments.export and not arguments.export.is_file():
        parser.error(f"no such file: {arguments.export}")
    packages = ("onnx", "onnx-ir", "onnxruntime", "protobuf")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores,", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")
    print("| Workload | Scale | onnxlink | Peers | Times the first peer's speed |")
    print("|---|---|---|---|---|")
    ran = []
    for job in arguments.jobs or known:
        if job in PAIRS:
            ran.append(side_by_side(job, *PAIRS[job]))
        elif job == "simplify":
            ran += map(simplifying, ("MiniLM", "Piper"))
        elif job == "start-up":
            ran.append(starting())
        elif job != "convert-file":
            for scale in [1] if job in ONLY_AT_SCALE_1 else arguments.scale or (1, 10):
                ran.append(special[job](scale) if job in special else in_memory(job, scale))
        elif arguments.export:
            ran.append(converting(arguments.export.resolve()))
    return 0 if all(ran) else 1


if __name__ == "__main__":
    sys.exit(main())
