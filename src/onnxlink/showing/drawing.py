"""A diagram as Mermaid, as DOT, or as a picture. Names from a model stay text in all of them."""

from __future__ import annotations

import html
import shutil
import subprocess
from pathlib import Path

from onnxlink._errors import LinkError
from onnxlink._text import printable
from onnxlink.showing.diagram import Diagram, shortened

_LONGEST_LINE = 120
_COLOURS = {
    "input": ("#e8f1fb", "#5b8dc4"),
    "part": ("#fff7e6", "#c9952c"),
    "output": ("#e9f6ec", "#58a06a"),
}
_MERMAID_PLAIN = frozenset(" .,?=+-/")


def render(diagram: Diagram, path: Path) -> bytes:
    """The content for a file, in the format that its ending names."""
    ending = path.suffix.lower()
    if ending == ".mmd":
        return mermaid(diagram).encode()
    if ending in (".dot", ".gv"):
        return dot(diagram).encode()
    if ending in (".svg", ".png"):
        return _graphviz(diagram, ending[1:])
    raise LinkError(f"Cannot draw {path}: a diagram's name ends in .mmd, .dot, .svg or .png.")


def for_notebook(diagram: Diagram) -> dict[str, str]:
    if shutil.which("dot"):
        return {"image/svg+xml": _graphviz(diagram, "svg").decode()}
    return {"text/markdown": f"```mermaid\n{mermaid(diagram)}```"}


def _lines(lines: list[str]) -> list[str]:
    texts = [printable(line) for line in shortened(lines)]
    return [t if len(t) <= _LONGEST_LINE else f"{t[: _LONGEST_LINE - 1]}…" for t in texts]


def mermaid(diagram: Diagram) -> str:
    def label(lines: list[str]) -> str:
        return '"' + "<br>".join(map(_mermaid_text, _lines(lines))) + '"'

    rows = ["flowchart TD"]
    for number, (kind, lines) in enumerate(diagram.boxes):
        shape = f"[{label(lines)}]" if kind == "part" else f"({label(lines)})"
        rows.append(f"  n{number}{shape}:::{kind}")
    for (start, end), lines in diagram.arrows.items():
        rows.append(f"  n{start} -->{f'|{label(lines)}|' if lines else ''} n{end}")
    rows += [
        f"  classDef {kind} fill:{fill},stroke:{line},color:#000"
        for kind, (fill, line) in _COLOURS.items()
    ]
    return "\n".join(rows) + "\n"


def _mermaid_text(text: str) -> str:
    """Write as an entity all that Mermaid, its Markdown or HTML could take for syntax."""

    def is_plain(at: int, letter: str) -> bool:
        before, after = text[max(at - 1, 0) : at], text[at + 1 : at + 2]
        if letter == "_":  # only inside a word, where it is no emphasis
            return before.isalnum() and after.isalnum()
        if letter == ":":  # not as in a link or an icon
            return after == " "
        if letter in "[]":  # around a shape, but not as in a link
            return letter == "[" or not after or after == " "
        return letter.isalnum() or letter == "→" or (letter in _MERMAID_PLAIN and at > 0)

    return "".join(c if is_plain(at, c) else f"#{ord(c)};" for at, c in enumerate(text))


def dot(diagram: Diagram) -> str:
    def label(lines: list[str], *, has_title: bool = False) -> str:
        # Graphviz reads escapes such as \N even in an HTML label.
        texts = [html.escape(line).replace("\\", "\\\\") or " " for line in _lines(lines)]
        if has_title:
            texts[0] = f"<B>{texts[0]}</B>"
        return f"<{'<BR/>'.join(texts)}>"

    rows = [
        "digraph pipeline {",
        '  graph [ranksep=0.45, nodesep=0.4, pad=0.2, bgcolor="white"];',
        '  node [shape=box, fontname="Helvetica", fontsize=11, margin="0.2,0.08"];',
        '  edge [fontname="Helvetica", fontsize=10, color="#666666"];',
    ]
    for number, (kind, lines) in enumerate(diagram.boxes):
        fill, line = _COLOURS[kind]
        style = "filled" if kind == "part" else "filled,rounded"
        text = label(lines, has_title=kind == "part")
        rows.append(
            f'  n{number} [label={text}, style="{style}", fillcolor="{fill}", color="{line}"];'
        )
    for (start, end), lines in diagram.arrows.items():
        padded = [f"  {line}  " for line in lines]
        rows.append(f"  n{start} -> n{end}{f' [label={label(padded)}]' if lines else ''};")
    return "\n".join([*rows, "}"]) + "\n"


def _graphviz(diagram: Diagram, format_: str) -> bytes:
    if (program := shutil.which("dot")) is None:
        raise LinkError(
            f"Drawing .{format_} needs Graphviz, and its `dot` is not on the PATH. Install it "
            "(`apt install graphviz`, `brew install graphviz`), or write a .mmd file."
        )
    command = [program, f"-T{format_}", *(["-Gdpi=144"] if format_ == "png" else [])]
    done = subprocess.run(command, input=dot(diagram).encode(), capture_output=True, check=False)
    if done.returncode:
        raise LinkError(
            f"Graphviz failed: {' '.join(done.stderr.decode(errors='replace').split())}"
        )
    return done.stdout
