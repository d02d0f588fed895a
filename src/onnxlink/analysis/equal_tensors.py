"""Finding tensors with the same type, shape and bytes, reading as little as that takes."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress

from onnx import TensorProto

from onnxlink._errors import LinkError
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import (
    DiskWeight,
    MemoryWeight,
    Weight,
    byte_reader,
    is_external,
    stub_key,
)

_SAMPLE, _CHUNK = 512, 2**20


def equal_groups(tensors: Sequence[TensorProto], skeleton: Skeleton) -> list[list[int]]:
    """The positions of equal tensors, for each value that occurs more than once."""
    alike = _split(range(len(tensors)), lambda i: (tensors[i].data_type, *tensors[i].dims[:]))
    groups = []
    for members in alike:
        weights = {i: skeleton.weight_of(tensors[i]) or MemoryWeight(tensors[i]) for i in members}
        # One model used twice has its weights in the same places, and those need no reading.
        at: dict[Hashable, list[int]] = defaultdict(list)
        for i in members:
            at[_address(weights[i])].append(i)
        copies = {positions[0]: positions for positions in at.values()}
        for same in _by_content({i: weights[i] for i in copies}):
            groups.append(sorted(position for i in same for position in copies.pop(i)))
        groups += [positions for positions in copies.values() if len(positions) > 1]
    return sorted(groups)


def are_equal(tensors: Sequence[TensorProto], skeleton: Skeleton) -> bool:
    return len(tensors) == 1 or equal_groups(tensors, skeleton) == [list(range(len(tensors)))]


def content_numbers(stubs: Sequence[TensorProto], skeleton: Skeleton) -> dict[str | None, int]:
    """By stub key, a number that equal weights share."""
    numbers = {stub_key(stub): position for position, stub in enumerate(stubs)}
    for group in equal_groups(stubs, skeleton):
        numbers.update((stub_key(stubs[position]), group[0]) for position in group)
    return numbers


def _split(members: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return [group for group in groups.values() if len(group) > 1]


def _address(weight: Weight) -> Hashable:
    if isinstance(weight, DiskWeight):
        return weight.file.signature, weight.offset
    return id(weight.tensor if isinstance(weight, MemoryWeight) else weight)


def _by_content(weights: dict[int, Weight]) -> list[list[int]]:
    weights = {
        i: w
        for i, w in weights.items()
        if not (isinstance(w, MemoryWeight) and is_external(w.tensor))
    }
    if len(weights) < 2:
        return []
    first = next(iter(weights.values()))
    if isinstance(first, MemoryWeight) and not first.has_raw_form:
        strings = {
            i: w.tensor.string_data for i, w in weights.items() if isinstance(w, MemoryWeight)
        }
        return _split([i for i in strings if strings[i]], lambda i: tuple(strings[i]))
    size = first.size

    def sample(i: int) -> Hashable:
        read = byte_reader(weights[i])
        if size <= 8 * _SAMPLE:
            return read(0, size)
        return tuple(read(start, _SAMPLE) for start in (0, size // 2, size - _SAMPLE))

    candidates = _split(weights, sample)
    if size <= 8 * _SAMPLE:
        return candidates
    return [same for group in candidates for same in _compare({i: weights[i] for i in group}, size)]


def _compare(weights: dict[int, Weight], size: int) -> list[list[int]]:
    """Most candidates equal the first. The others are hashed, so only two are ever held."""
    first, *others = weights
    starts = range(0, size, _CHUNK)
    read_first = byte_reader(weights[first])

    def key(i: int) -> Hashable:
        read = byte_reader(weights[i])
        if i == first or all(read(at, _CHUNK) == read_first(at, _CHUNK) for at in starts):
            return None
        digest = hashlib.sha256()
        for at in starts if len(others) > 1 else ():
            digest.update(read(at, _CHUNK))
        return digest.digest()

    return _split(weights, key)


class Digests:
    """Tensors by their content, in any of these models. A large one is read once, in pieces."""

    def __init__(self, *skeletons: Skeleton) -> None:
        self._weights = {key: each for s in skeletons for key, each in s.weights.items()}
        self._known: dict[str, bytes] = {}

    def of(self, tensor: TensorProto) -> bytes:
        if (key := stub_key(tensor)) in self._known:
            return self._known[key]
        source = MemoryWeight(tensor) if key is None else self._weights[key]
        digest = hashlib.sha256(repr((tensor.data_type, tensor.dims[:])).encode())
        if isinstance(source, MemoryWeight) and not source.has_raw_form:
            digest.update(repr(source.tensor.string_data[:]).encode())
        else:
            with suppress(LinkError):  # damaged data is for onnxruntime to report
                read = byte_reader(source)
                for start in range(0, source.size, _CHUNK):
                    digest.update(read(start, _CHUNK))
        return digest.digest() if key is None else self._known.setdefault(key, digest.digest())
