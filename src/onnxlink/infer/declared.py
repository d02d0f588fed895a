"""What a file declares of its values: when that serves, and holding it against the facts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import repeat

from onnx import GraphProto, ModelProto, TypeProto

from onnxlink.graph import types
from onnxlink.graph.walk import declarations
from onnxlink.infer import formulas
from onnxlink.infer.known import Known, declaration_of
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


def input_dimensions(graph: GraphProto) -> set[str]:
    shapes = (types.shape_of(value.type) or () for value in graph.input[:])
    return {size for shape in shapes for size in shape if isinstance(size, str)}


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
        is_same_kind = (declared.element, declared.container) == (known.element, known.container)
        return declared if is_same_kind or not known.has_type else known


def is_from_inputs(size: Size) -> bool:
    """True if it is a number, or follows from the sizes of the model's inputs alone."""
    return isinstance(size, int) or (size is not UNKNOWN and all(s.axis for s in size.symbols))


def verdict(claim: int | str | None, size: Size, input_names: Collection[str]) -> bool | None:
    """Whether a declared size is right, given that the inputs keep to their names.

    None if the facts do not tell. A name that no input has promises nothing.
    """
    if claim is None or (isinstance(claim, str) and claim not in input_names):
        return None
    if not is_from_inputs(size):
        return None
    found = formulas.by_name(size)
    if isinstance(claim, int):
        return found == claim
    return None if found is UNKNOWN else found == _meaning(claim, input_names)


def is_refuted(declared: TypeProto, known: Known) -> bool:
    """True if the declared rank or a declared number is wrong for some input."""
    shape = types.shape_of(declared)
    if shape is None or known.shape is None:
        return False
    pairs = zip(shape, known.shape, strict=False)
    return len(shape) != len(known.shape) or any(verdict(*pair, ()) is False for pair in pairs)


def is_proved(declared: TypeProto, known: Known) -> bool:
    """True if the declared rank and numbers are right for every input."""
    shape = types.shape_of(declared)
    if shape is None or known.shape is None or len(shape) != len(known.shape):
        return shape is None
    pairs = zip(shape, known.shape, strict=True)
    return all(claim == size for claim, size in pairs if isinstance(claim, int))


def keep_only_proved(declared: TypeProto, known: Known) -> None:
    """Clear the numbers that rest on a declaration, or on nothing."""
    for dimension, size in zip(
        types.dimensions(declared), known.shape or repeat(UNKNOWN), strict=False
    ):
        if dimension.HasField("dim_value") and not verdict(dimension.dim_value, size, ()):
            dimension.ClearField("dim_value")


def correct(
    declared: TypeProto, known: Known, input_names: Collection[str], *, needs_proof: bool = False
) -> None:
    """Declare what is known. With `needs_proof`, a number also goes if the facts do not tell."""
    tensor, found = types.tensor_part(declared), declaration_of(known._replace(values=None))
    if (
        tensor is None
        or not known.element
        or declared.WhichOneof("value") != found.WhichOneof("value")
    ):
        return
    tensor.elem_type = known.element
    if known.shape is not None and types.rank_of(declared) != len(known.shape):
        tensor.shape.CopyFrom(types.tensor_part(known.as_type(lambda _: None)).shape)
    unknown = [UNKNOWN] * len(tensor.shape.dim)
    truths = types.shape_of(found) or [None] * len(unknown)
    for dimension, size, truth in zip(
        tensor.shape.dim, known.shape or unknown, truths, strict=True
    ):
        claim = types.size_of(dimension)
        is_right = verdict(claim, size, input_names)
        is_doubted = is_right is None and needs_proof and isinstance(claim, int)
        if claim is None or isinstance(size, int) or is_right is False or is_doubted:
            types.set_size(dimension, truth)
