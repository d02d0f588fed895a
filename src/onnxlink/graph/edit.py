"""Small edits to protos that need no index."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import Any, TypeVar

from google.protobuf.message import Message
from onnx import GraphProto

Proto = TypeVar("Proto", bound=Message)


def copy_of(proto: Proto) -> Proto:
    copy = type(proto)()
    copy.CopyFrom(proto)
    return copy


def remove_where(field: Any, unwanted: Callable[[Any], bool]) -> int:
    """Delete items from a repeated field without copying the others. Returns how many."""
    return remove_at(field, [index for index, item in enumerate(field[:]) if unwanted(item)])


def remove_at(field: Any, positions: Collection[int]) -> int:
    numbered = enumerate(sorted(positions))
    runs = [[i for _, i in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0])]
    for run in reversed(runs):
        del field[run[0] : run[-1] + 1]
    return len(positions)


def remove_initializers(graph: GraphProto, names: Collection[str]) -> int:
    dense = remove_where(graph.initializer, lambda tensor: tensor.name in names)
    return dense + remove_where(graph.sparse_initializer, lambda s: s.values.name in names)


def remove_inputs(graph: GraphProto, names: Collection[str]) -> None:
    """Remove inputs, with their defaults and value_info."""
    for declared in (graph.input, graph.value_info):
        remove_where(declared, lambda value: value.name in names)
    remove_initializers(graph, names)


def remove_repeated_inputs(graph: GraphProto) -> int:
    """onnxruntime takes a weight that is listed twice among the inputs. Returns how many went."""
    first: dict[str, int] = {}
    inputs = enumerate(graph.input[:])
    return remove_at(graph.input, [at for at, v in inputs if first.setdefault(v.name, at) != at])


def compute_every_output(graph: GraphProto, fresh: Callable[[str], str]) -> None:
    """Give an Identity to each output that no node makes, or that repeats another."""
    made = {name for node in graph.node for name in node.output[:]}
    for value in graph.output:
        if value.name in made:
            made.remove(value.name)
        else:
            source, value.name = value.name, fresh(value.name)
            graph.node.add(op_type="Identity", input=[source], output=[value.name])


def move_initializers(source: GraphProto, target: GraphProto, names: Collection[str]) -> None:
    target.initializer.extend(t for t in source.initializer[:] if t.name in names)
    sparse = source.sparse_initializer[:]
    target.sparse_initializer.extend(s for s in sparse if s.values.name in names)
    remove_initializers(source, names)


def move_contents(source: GraphProto, target: GraphProto) -> None:
    """Move the weights, value_info and annotations, which is all that goes with some nodes."""
    for field in ("initializer", "sparse_initializer", "value_info", "quantization_annotation"):
        getattr(target, field).extend(getattr(source, field)[:])
        source.ClearField(field)


def repeat_outputs(graph: GraphProto, listed: Sequence[str]) -> None:
    """If a source lists an output twice, do so too, since callers take outputs by position."""
    declared = {value.name: copy_of(value) for value in graph.output}
    kept = [name for name in listed if name in declared]
    if len(set(kept)) < len(kept):
        del graph.output[:]
        graph.output.extend(declared[name] for name in kept)
        graph.output.extend(value for name, value in declared.items() if name not in listed)
