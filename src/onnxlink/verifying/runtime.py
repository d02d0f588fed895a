"""Running one model in onnxruntime, with its default optimizations."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnxlink._errors import LinkError
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.origins.single import Given
from onnxlink.storage import text, writer

_SMALL_ENOUGH_TO_SERIALIZE = 2**30


class Runtime:
    """Keeps a session for each model, since a loop runs its step many times."""

    def __init__(self, scratch: Path) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise LinkError(
                "Verifying needs onnxruntime. Install it with `pip install onnxruntime`, "
                "or install onnxlink with its extra: `onnxlink[verify]`."
            ) from None
        self._onnxruntime, self._scratch = onnxruntime, scratch
        self._sessions: dict[tuple[Artifact, tuple[str, ...]], Any] = {}

    def run(self, model: Artifact, label: str, feeds: Values, inner: Sequence[str] = ()) -> Values:
        """All the outputs, and the `inner` values too."""
        key = model, tuple(inner)
        try:
            if key not in self._sessions:
                self._sessions[key] = self._start(model, inner)
            session = self._sessions[key]
            names = [output.name for output in session.get_outputs()]
            return dict(zip(names, session.run(None, feeds), strict=True))
        except LinkError:
            raise
        except Exception as error:  # onnxruntime's errors have no common base
            detail = " ".join(str(error).split())[:400]
            raise CannotRun(f"{label} does not run in onnxruntime: {detail}") from error

    def _start(self, model: Artifact, inner: Sequence[str]) -> Any:
        skeleton = model.skeleton
        # A source runs as it was given where it can, so that our reader is being checked too.
        given = model.origin.source if isinstance(model.origin, Given) and not inner else None
        if isinstance(given, Path) and not text.text_format(given):
            skeleton.require_unchanged()
            with suppress(Exception):  # onnxruntime rejects some symlinked data files; use a copy
                return self._session(str(given))
        if isinstance(given, ModelProto) and skeleton.weight_bytes() < _SMALL_ENOUGH_TO_SERIALIZE:
            return self._session(given.SerializeToString())
        skeleton = skeleton.copy()
        graph = skeleton.proto.graph
        outputs = {value.name for value in graph.output}
        for name in dict.fromkeys(name for name in inner if name not in outputs):
            graph.output.add(name=name)
        path = self._scratch / f"{len(list(self._scratch.iterdir()))}.onnx"
        writer.write(skeleton, path)
        return self._session(str(path))

    def _session(self, model: str | bytes) -> Any:
        options = self._onnxruntime.SessionOptions()
        options.log_severity_level = 4
        return self._onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def close(self) -> None:
        self._sessions.clear()  # Windows cannot delete a file that is mapped
