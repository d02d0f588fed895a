"""Loading and running models in onnxruntime."""

from __future__ import annotations

import itertools
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto, helper

from onnxlink._errors import LinkError
from onnxlink._stack import lazy
from onnxlink.graph.calls import MOST_INLINED_NODES, CallGraph
from onnxlink.graph.imports import as_imports, versions_of
from onnxlink.graph.walk import model_nodes
from onnxlink.origins.artifact import Artifact, CannotRun, Endless, Values
from onnxlink.origins.single import Given
from onnxlink.storage import reader, text, writer
from onnxlink.storage.skeleton import Skeleton
from onnxlink.verifying import arrays
from onnxlink.verifying.forcing import Forcing
from onnxlink.verifying.noise import fix_noise
from onnxlink.verifying.rounding import keep_activations_whole, round_halves

_SMALL_ENOUGH_TO_SERIALIZE = 2**30
_WORTH_THREADS = 2**20  # bytes of weights
_EXTENSION_DOMAINS = frozenset({"ai.onnx.contrib", "com.microsoft.extensions"})
# Nothing else stops a Loop that never ends. A larger model gets longer.
LOOP_SECONDS, _LOOP_SECONDS_PER_BYTE = 10.0, 1e-6


class CannotLoad(CannotRun):
    """onnxruntime refuses a model, so no inputs can help."""

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.advice = advice


@dataclass
class _Session:
    session: Any
    seconds: float | None  # that one run may take
    folder: tempfile.TemporaryDirectory[str] | None  # holds the copy that the session maps

    def close(self) -> None:
        self.session = None  # Windows cannot delete a mapped file
        if self.folder is not None:
            self.folder.cleanup()

    @lazy
    def outputs(self) -> list[str]:
        return [output.name for output in self.session.get_outputs()]

    @lazy
    def gives_numpy(self) -> bool:
        found = (re.fullmatch(r"tensor\((\w+)\)", o.type or "") for o in self.session.get_outputs())
        return all(arrays.is_native(match[1]) for match in found if match)


class Runtime:
    """Keeps a session for each model, since a loop runs its step many times."""

    def __init__(
        self, libraries: Sequence[Path], progress: Callable[[str], None], *, is_exact: bool = False
    ) -> None:
        """With `is_exact`, MatMulNBits runs at accuracy_level 0."""
        self._is_exact = is_exact
        try:
            import onnxruntime
        except ImportError:
            raise LinkError(
                "Verifying needs onnxruntime. Install it with `pip install onnxruntime`, "
                "or install onnxlink with its extra: `onnxlink[verify]`."
            ) from None
        self._onnxruntime, self._libraries, self._progress = onnxruntime, libraries, progress
        self._sessions: dict[tuple[Artifact, tuple[str, ...], bool, Forcing], _Session] = {}
        self.files: dict[Artifact, Path] = {}  # models that are written already
        self.extra_seconds = 0.0
        self.forcing = Forcing()  # holds for every model that runs
        self._options(optimized=False)  # a bad library is the user's error, not a model's

    def run(
        self,
        model: Artifact,
        label: str,
        feeds: Values,
        inner: Sequence[str] = (),
        *,
        optimized: bool = False,
    ) -> Values:
        """All the outputs, and the `inner` values too."""
        loaded = self.load(model, label, inner, optimized=optimized)
        self._progress(f"running {label}")
        options = self._onnxruntime.RunOptions()
        options.log_severity_level = 4
        seconds = loaded.seconds and loaded.seconds + self.extra_seconds
        try:
            with _stopped_after(seconds, options):
                return self._run(loaded, feeds, options)
        except Exception as error:  # onnxruntime's errors have no common base
            if options.terminate:
                raise Endless(f"a loop in {label} does not end in {seconds:.0f} s") from None
            raise CannotRun(f"{label} does not run in onnxruntime: {_detail(error)}") from None

    def load(
        self, model: Artifact, label: str, inner: Sequence[str] = (), *, optimized: bool = False
    ) -> _Session:
        key = model, tuple(inner), optimized, self.forcing
        if key not in self._sessions:
            self._progress(f"loading {label}")
            _require_loadable(model, label)
            try:
                self._sessions[key] = self._start(model, inner, optimized)
            except LinkError:
                raise
            except Exception as error:
                detail = _detail(error)
                message = f"{label} does not run in onnxruntime, which cannot load it: {detail}"
                raise CannotLoad(message, self._advice(model, detail)) from None
        return self._sessions[key]

    def is_too_old_for(self, model: Artifact) -> bool:
        """True if even an empty model is refused at these versions."""
        proto = model.skeleton.proto
        value = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
        empty = ModelProto(
            ir_version=proto.ir_version,
            opset_import=as_imports(versions_of(proto) or {"": 13}),
            graph=helper.make_graph([], "empty", [value], [value]),
        )
        try:
            self._onnxruntime.InferenceSession(
                empty.SerializeToString(), self._options(optimized=False), ["CPUExecutionProvider"]
            )
        except Exception as error:
            return bool(re.search("Unsupported model IR version|official support", str(error)))
        return False

    def release(self, model: Artifact | None = None) -> None:
        """Free the sessions of one model, or of all."""
        for key in [key for key in self._sessions if model in (None, key[0])]:
            self._sessions.pop(key).close()

    def close(self) -> None:
        self.release()

    def _run(self, loaded: _Session, feeds: Values, options: Any) -> Values:
        session, names, is_plain = loaded.session, loaded.outputs, loaded.gives_numpy
        feeds = {
            name: arrays.wrapped(value, self._onnxruntime)
            if arrays.needs_wrapping(value) or not is_plain
            else value
            for name, value in feeds.items()
        }
        if is_plain:
            values = session.run(names, feeds, options)
        else:
            values = map(arrays.unwrapped, session.run_with_ort_values(names, feeds, options))
        return dict(zip(names, values, strict=True))

    def _start(self, model: Artifact, inner: Sequence[str], optimized: bool) -> _Session:
        changed = self._for_judging(model, optimized)
        if changed is not None and not inner and self.forcing == Forcing():
            self._open(model, None, (), optimized).close()  # the model itself must load too
        return self._open(model, changed, inner, optimized)

    def _for_judging(self, model: Artifact, optimized: bool) -> Skeleton | None:
        """A copy with forced branches, fixed noise and true float16, if the model has any of it."""
        forced = self.forcing.applied_to(model)
        skeleton = forced or model.skeleton.copy()
        try:
            changes = [fix_noise(skeleton), not optimized and round_halves(skeleton)]
            changes.append(self._is_exact and keep_activations_whole(skeleton))
        except LinkError:
            return self.forcing.applied_to(model)
        return skeleton if forced or any(changes) else None

    def _open(
        self, model: Artifact, changed: Skeleton | None, inner: Sequence[str], optimized: bool
    ) -> _Session:
        skeleton, size = changed or model.skeleton, model.skeleton.weight_bytes()
        has_loop = any(node.op_type == "Loop" for node in model_nodes(skeleton.proto))
        seconds = LOOP_SECONDS + size * _LOOP_SECONDS_PER_BYTE if has_loop else None

        def session(source: str | bytes) -> Any:
            return self._session(model, source, optimized, size)

        # A model runs as it was given or written, so that our reader and writer are checked too.
        is_whole = not inner and changed is None
        given = model.origin.source if isinstance(model.origin, Given) and is_whole else None
        if (written := self.files.get(model)) is not None and is_whole:
            if not text.text_format(written):
                return _Session(session(str(written)), seconds, None)
            skeleton = reader.read(written)
        if isinstance(given, Path) and not text.text_format(given):
            skeleton.require_unchanged()
            with suppress(Exception):  # onnxruntime rejects some symlinked data files; use a copy
                return _Session(session(str(given)), seconds, None)
        if isinstance(given, ModelProto) and size < _SMALL_ENOUGH_TO_SERIALIZE:
            return _Session(session(given.SerializeToString()), seconds, None)
        skeleton = skeleton.copy()
        graph = skeleton.proto.graph
        outputs = {value.name for value in graph.output}
        for name in dict.fromkeys(name for name in inner if name not in outputs):
            graph.output.add(name=name)
        folder = tempfile.TemporaryDirectory(prefix="onnxlink-")
        try:
            writer.write(skeleton, path := Path(folder.name, "model.onnx"))
            return _Session(session(str(path)), seconds, folder)
        except BaseException:
            folder.cleanup()
            raise

    def _session(self, model: Artifact, source: str | bytes, optimized: bool, size: int) -> Any:
        options = self._options(optimized=optimized, more=self._extensions_for(model))
        if size < _WORTH_THREADS:
            options.intra_op_num_threads = 1
        try:
            return self._onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:
            if optimized or "NOT_IMPLEMENTED" not in str(error):
                raise
        # Some nodes have no kernel, and load only because they are folded or fused away.
        return self._session(model, source, True, size)

    def _options(self, *, optimized: bool, more: Sequence[Path] = ()) -> Any:
        options = self._onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Several sessions are open at once, and an idle one should hold no memory and no core.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimized:
            levels = self._onnxruntime.GraphOptimizationLevel
            options.graph_optimization_level = levels.ORT_DISABLE_ALL
        for library in itertools.chain(self._libraries, more):
            try:
                options.register_custom_ops_library(str(library.absolute()))
            except Exception as error:
                raise LinkError(
                    f"{library}: onnxruntime cannot load it as a library of custom operators: "
                    f"{_detail(error)}"
                ) from None
        return options

    def _extensions_for(self, model: Artifact) -> list[Path]:
        """The library of onnxruntime-extensions, if the model needs it and the user gave none."""
        has_one = any("extensions" in library.name for library in self._libraries)
        if not has_one and _needs_extensions(model):
            with suppress(ImportError):
                return [Path(import_module("onnxruntime_extensions").get_library_path())]
        return []

    def _advice(self, model: Artifact, detail: str) -> str:
        if self.is_too_old_for(model):
            version = self._onnxruntime.__version__
            return f"onnxruntime {version} is too old for it: `pip install -U onnxruntime`."
        if _needs_extensions(model) and not self._extensions_for(model) and not self._libraries:
            return "Its operators come with `pip install onnxruntime-extensions`."
        if re.search(r"[^\s:]:\w+\(-?\d+\) is not a registered", detail):
            return "Name the library of its custom operators with --custom-ops (custom_ops=)."
        return ""


def _require_loadable(model: Artifact, label: str) -> None:
    proto = model.skeleton.proto
    if proto.functions and (count := CallGraph(proto).inlined_size()) > MOST_INLINED_NODES:
        raise CannotLoad(
            f"{label} is not run: onnxruntime would inline its calls into {count:,} nodes, and the "
            f"limit is {MOST_INLINED_NODES:,}"
        )


def _needs_extensions(model: Artifact) -> bool:
    return any(node.domain in _EXTENSION_DOMAINS for node in model_nodes(model.skeleton.proto))


@contextmanager
def _stopped_after(seconds: float | None, options: Any) -> Iterator[None]:
    if seconds is None:
        yield
        return
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _detail(error: Exception) -> str:
    """The message without its code, our temporary file's name, or a place in the C++ source."""
    message = " ".join(str(error).split()) or type(error).__name__
    message = re.sub(
        r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", message
    )
    message = re.sub(
        r"\S+\.(?:cc|h):\d+ .*?onnxruntime::.*?\)(?: const)?(?: \[with .*?\])? ", "", message
    )
    return message[:400].rstrip(". ")
