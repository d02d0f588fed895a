"""The names of a link's outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from onnxlink._errors import LinkError
from onnxlink._report import Rename, Report
from onnxlink.graph.names import Names
from onnxlink.linking.parts import Feed


def final_names(
    outputs: list[tuple[str | None, Feed]],
    is_other_input: Callable[[str, Feed], bool],
    report: Report,
) -> dict[str, Feed]:
    """An output keeps its own name, unless another output or an input has that too."""
    outputs = list(dict.fromkeys(outputs))
    wanted = Counter(name or feed.source.name for name, feed in outputs)
    names = Names(wanted)
    named: dict[str, Feed] = {}
    for name, feed in outputs:
        source = feed.source
        if name is None:
            name = source.name
            if source.part is not None and (wanted[name] > 1 or is_other_input(name, feed)):
                name = names.fresh(str(source))
                while is_other_input(name, feed):
                    name = names.fresh(str(source))
                report.renamed.append(Rename("output", f"{source.name} of {source.part}", name))
        if named.setdefault(name, feed) != feed or is_other_input(name, feed):
            rival = "an input" if named[name] == feed else f"the output {str(named[name].source)!r}"
            raise LinkError(
                f"The name {name!r} for the output {str(source)!r} is taken by {rival}. "
                "Choose another."
            )
    return named
