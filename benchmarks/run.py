"""Run every workload beside its peers, and print a Markdown table.

    run.py [--scale N]... [--export FILE] [JOB]...

Each figure comes from a process of its own, so that its peak memory is its own. This one imports
nothing large, because Linux counts a parent's memory in the child's peak.

If ONNXLINK_BASELINE names the `src` folder of another commit, that is a peer in `convert-up` and
`convert-down`.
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
BASELINE = os.environ.get("ONNXLINK_BASELINE")

# Job: its title, and the peers.
JOBS = {
    "nested": ("inline 1,000 calls of a nested 100-node function", ["onnx", "onnx-ir"]),
    "small": ("inline 30,000 calls of a 3-node function", ["onnx", "onnx-ir"]),
    "distinct": ("inline 1,000 100-node functions, once each", ["onnx", "onnx-ir"]),
    "weights": ("inline with 256 MB of weights", ["onnx", "onnx-ir"]),
    "convert": ("inline 500 calls with conversion", ["onnx"]),
    "expand": ("expand 200 LayerNormalizations", ["onnx"]),
    "merge-weights": ("merge two 192 MB protos with prefixes", ["onnx"]),
    "merge-nodes": ("merge two 20,000-node graphs with prefixes", ["onnx"]),
    "convert-up": ("convert 100,000 nodes from opset 12 to 18", ["baseline", "onnx"]),
    "convert-down": ("convert 100,000 nodes from opset 18 to 12", ["baseline", "onnx"]),
    "simplify-nodes": ("simplify 10,000 nodes", []),
    "split-nodes": ("split a 20,000-node graph into four", []),
    "parts": ("link 100 parts", []),
    "outline": ("outline 10,000 nodes in 100 layers", []),
    "minilm": ("run the MiniLM pipeline ten times on 4 texts", ["parts"]),
}
ONLY_AT_SCALE_1 = ("convert-up", "convert-down")
# These have one size. The two sides differ by little, so they take turns in one process.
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
DOWNLOAD = "import huggingface_hub as hub, sys; print(hub.hf_hub_download(*sys.argv[1:]))"
EXPORTS = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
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


def measure(command, folder=HERE, *, timed_inside=False, env=None):
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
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
    env = None
    if tool == "baseline":
        tool, env = "onnxlink", os.environ | {"PYTHONPATH": os.path.abspath(BASELINE)}
    command = [sys.executable, "jobs.py", job, tool, str(scale)]
    return measure(command, timed_inside=True, env=env)


def in_memory(job, scale):
    title, peers = JOBS[job]
    ours = alone(job, "onnxlink", scale)
    figures = {tool: alone(job, tool, scale) for tool in peers if BASELINE or tool != "baseline"}
    return row(title, scale, ours, figures)


def in_turns(job, title, peer, scale=1):
    command = [sys.executable, HERE / "jobs.py", job, f"onnxlink,{peer}", str(scale)]
    ours, theirs = (Figure(float(word)) for word in subprocess.check_output(command).split())
    return row(title, scale, ours, {peer: theirs})


def taking_turns(scale):
    """Both inliners in one process, where memory that either has freed is there to reuse."""
    jobs = "nested", "small", "distinct"
    ran = [in_turns(job, f"{JOBS[job][0]}, taking turns", "onnx", scale) for job in jobs]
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
    command = [sys.executable, "-c", DOWNLOAD, *EXPORTS[name]]
    return subprocess.check_output(command, text=True).strip()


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
    special = {"turns": taking_turns, "files": on_files, "split": splitting, "extract": extracting}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=int, action="append", help="default: 1 and 10")
    parser.add_argument("--export", type=Path, metavar="FILE", help="the model for convert-file")
    known = [*PAIRS, "convert-file", "simplify", *JOBS, *special]
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(known))
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(known):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if "convert-file" in arguments.jobs and not arguments.export:
        parser.error("convert-file needs --export FILE")
    if arguments.export and not arguments.export.is_file():
        parser.error(f"no such file: {arguments.export}")
    if BASELINE and not Path(BASELINE, "onnxlink").is_dir():
        parser.error(f"ONNXLINK_BASELINE has no onnxlink folder: {BASELINE}")
    packages = ("onnx", "onnx-ir", "onnxruntime", "protobuf")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores,", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")
    print("| Workload | Scale | onnxlink | Peers | Times the first peer's speed |")
    print("|---|---|---|---|---|")
    ran = []
    for job in arguments.jobs or known:
        if job in PAIRS:
            ran.append(in_turns(job, *PAIRS[job]))
        elif job == "simplify":
            ran += map(simplifying, EXPORTS)
        elif job != "convert-file":
            for scale in [1] if job in ONLY_AT_SCALE_1 else arguments.scale or (1, 10):
                ran.append(special[job](scale) if job in special else in_memory(job, scale))
        elif arguments.export:
            ran.append(converting(arguments.export.resolve()))
    return 0 if all(ran) else 1


if __name__ == "__main__":
    sys.exit(main())
