"""A diagram as Mermaid, as DOT, or as a picture. Names from a model stay text in all of them."""

from __future__ import annotations

import html
import shutil
import subprocess
from pathlib import Path

from onnxlink._errors import LinkError
from onnxlink._text import printable
from onnxlink.showing.diagram import Diagram
from onnxlink.showing.frames import Box, opened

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
    texts = [printable(line) for line in lines]
    return [t if len(t) <= _LONGEST_LINE else f"{t[: _LONGEST_LINE - 1]}…" for t in texts]


def mermaid(diagram: Diagram) -> str:
    def label(lines: list[str]) -> str:
        return '"' + "<br>".join(map(_mermaid_text, _lines(lines))) + '"'

    def draw(box: Box, indent: str) -> list[str]:
        if box.inside:
            inside = [row for inner in box.inside for row in draw(inner, f"{indent}  ")]
            # Mermaid keeps room for one line in the title of a frame.
            title = label([", ".join(box.lines[:2])])
            more = [f"{indent}  {box.name}_note>{label(box.lines[2:])}]"] if box.lines[2:] else []
            return [f"{indent}subgraph {box.name}[{title}]", *more, *inside, f"{indent}end"]
        shape = f"[{label(box.lines)}]" if box.kind == "part" else f"({label(box.lines)})"
        return [f"{indent}{box.name}{shape}:::{box.kind}"]

    boxes, arrows = opened(diagram)
    rows = ["flowchart TD", *(row for box in boxes for row in draw(box, "  "))]
    for start, end, lines in arrows:
        rows.append(f"  {start.name} -->{f'|{label(lines)}|' if lines else ''} {end.name}")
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

    def draw(box: Box, indent: str) -> list[str]:
        fill, line = _COLOURS[box.kind]
        text = label(box.lines, has_title=box.kind == "part")
        if box.inside:
            inside = [row for inner in box.inside for row in draw(inner, f"{indent}  ")]
            frame = f'graph [label={text}, labeljust=l, style=dashed, color="{line}"];'
            return [f"{indent}subgraph cluster_{box.name} {{ {frame}", *inside, f"{indent}}}"]
        style = "filled" if box.kind == "part" else "filled,rounded"
        look = f'style="{style}", fillcolor="{fill}", color="{line}"'
        return [f"{indent}{box.name} [label={text}, {look}];"]

    boxes, arrows = opened(diagram)
    rows = [
        "digraph pipeline {",
        '  graph [ranksep=0.45, nodesep=0.4, pad=0.2, bgcolor="white", compound=true];',
        '  graph [fontname="Helvetica", fontsize=11];',
        '  node [shape=box, fontname="Helvetica", fontsize=11, margin="0.2,0.08"];',
        '  edge [fontname="Helvetica", fontsize=10, color="#666666"];',
        *(row for box in boxes for row in draw(box, "  ")),
    ]
    for start, end, lines in arrows:
        options = [f"label={label([f'  {line}  ' for line in lines])}"] if lines else []
        options += [f"ltail=cluster_{start.name}"] if start.inside else []
        options += [f"lhead=cluster_{end.name}"] if end.inside else []
        ends = f"{start.leaf(-1).name} -> {end.leaf(0).name}"
        rows.append(f"  {ends} [{', '.join(options)}];" if options else f"  {ends};")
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
