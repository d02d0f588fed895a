"""What a file declares of its values: when that serves, and holding it against the facts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import repeat, zip_longest

from onnx import GraphProto, ModelProto, TypeProto

from onnxlink.graph import types
from onnxlink.graph.walk import declarations
from onnxlink.infer import formulas
from onnxlink.infer.known import Known, Shape, declaration_of
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol


def model_inputs(model: ModelProto, replaced: Mapping[str, TypeProto]) -> list[Known]:
    """Each free axis gets a symbol of its own, since exporters give one name to several sizes."""
    inputs = {value.name: replaced.get(value.name, value.type) for value in model.graph.input[:]}
    names = input_dimensions(model.graph)

    def known(name: str, type_: TypeProto) -> Known:
        def size(axis: int, label: int | str | None) -> Size:
            if isinstance(label, int):
                return label
            if not type_.HasField("tensor_type"):  # the tensors in it may differ
                return UNKNOWN
            return Symbol(label, _meaning(label, names) if label else None, (name, axis))

        return Known.of_type(type_, size)

    return [known(name, each) for name, each in inputs.items()]


def input_dimensions(graph: GraphProto) -> frozenset[str]:
    shapes = (types.shape_of(value.type) or () for value in graph.input[:])
    return frozenset(size for shape in shapes for size in shape if isinstance(size, str))


def _meaning(name: str, input_names: Collection[str]) -> Size:
    """A name is read as a formula only if its terms are the names of inputs' axes."""
    is_formula = all(term in input_names for term in formulas.terms(name))
    return formulas.parse(name) if is_formula else formulas.named(name)


class Declarations:
    """The declared types of one graph. Of two for one value, one with a shape counts."""

    def __init__(self, graph: GraphProto, symbols: set[Symbol]) -> None:
        """The symbols that it makes for declared sizes are added to `symbols`."""
        self._types: dict[str, TypeProto] = {}
        self._symbols = symbols
        self.add(graph)

    def add(self, graph: GraphProto) -> None:
        typed = [value for value in declarations(graph) if types.is_known(value.type)]
        typed.sort(key=lambda value: types.shape_of(value.type) is not None)
        self._types.update((value.name, value.type) for value in typed)

    def complete(self, name: str, known: Known, *, with_sizes: bool) -> Known:
        """Add the declared type and rank, where inference has found none.

        With `with_sizes`, each size becomes a symbol that remembers its declaration.
        """
        if name not in self._types or (known.has_type and known.shape is not None):
            return known

        def size(_: int, label: int | str | None) -> Size:
            if label is None or not with_sizes or not self._types[name].HasField("tensor_type"):
                return UNKNOWN
            symbol = Symbol(label, label if isinstance(label, int) else formulas.parse(label))
            self._symbols.add(symbol)
            return symbol

        declared = Known.of_type(self._types[name], size)
        if known.rank_varies or known.shape is not None:
            declared = declared._replace(shape=known.shape, rank_varies=known.rank_varies)
        elif known.has_type and declared.shape is not None:
            declared = declared._replace(rank_is_declared=True)
        is_same_kind = (declared.element, declared.container) == (known.element, known.container)
        return declared if is_same_kind or not known.has_type else known


def is_from_inputs(size: Size) -> bool:
    """True if it is a number, or follows from the sizes of the model's inputs alone."""
    return isinstance(size, int) or (size is not UNKNOWN and all(s.axis for s in size.symbols))


def _verdict(declared: types.Size, size: Size, input_names: Collection[str]) -> bool | None:
    """None if the facts do not tell. A name that no input has promises nothing."""
    if not is_from_inputs(size) or not (isinstance(declared, int) or declared in input_names):
        return None
    found = formulas.by_name(size)
    if isinstance(declared, int):
        return found == declared
    return None if found is UNKNOWN else found == _meaning(str(declared), input_names)


@lru_cache(maxsize=4096)  # a model has few distinct shapes
def wrong_axes(
    declared: types.Shape | None,
    found: Shape | None,
    input_names: frozenset[str] = frozenset(),
    needs_proof: bool = False,
) -> list[int]:
    """The axes whose declared size is wrong for some inputs that keep to `input_names`.

    With `needs_proof`, a number also counts as wrong if the facts do not tell.
    """
    axes = []
    for axis, (written, size) in enumerate(
        zip(declared or (), found or repeat(UNKNOWN), strict=False)
    ):
        is_right = _verdict(written, size, input_names)
        if is_right is False or (is_right is None and needs_proof and isinstance(written, int)):
            axes.append(axis)
    return axes


def has_wrong_rank(declared: types.Shape | None, found: Shape | None) -> bool:
    return declared is not None and found is not None and len(declared) != len(found)


def is_refuted(declared: types.Shape | None, found: Shape | None) -> bool:
    """True if the declared rank or a declared number is wrong for some input."""
    return has_wrong_rank(declared, found) or bool(wrong_axes(declared, found))


def correct(
    declared: TypeProto, known: Known, input_names: frozenset[str], *, needs_proof: bool = False
) -> None:
    """Declare what is known."""
    tensor, found = types.tensor_part(declared), declaration_of(known)
    is_same_kind = declared.WhichOneof("value") == found.WhichOneof("value")
    if tensor is None or not known.element or not is_same_kind:
        return
    tensor.elem_type = known.element
    if known.shape is not None and types.rank_of(declared) != len(known.shape):
        tensor.shape.CopyFrom(types.tensor_part(known.as_type(lambda _: None)).shape)
    wrong = wrong_axes(types.shape_of(declared), known.shape, input_names, needs_proof)
    pairs = zip_longest(tensor.shape.dim, types.shape_of(found) or ())
    for axis, (dimension, truth) in enumerate(pairs):
        is_fixed = known.shape is not None and isinstance(known.shape[axis], int)
        if is_fixed or axis in wrong or types.size_of(dimension) is None:
            types.set_size(dimension, truth)
