"""Values for the flags of a model, such that every branch runs."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
from onnx import TensorProto

from onnxlink.graph import types
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import initializer_names
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.verifying.arrays import dtype_of
from onnxlink.verifying.inputs import RATE
from onnxlink.verifying.roles import Setting

_MOST_COMBINED = 4  # flags that are tried in every combination
_MOST_PATHS = 128
_RATES = 16000, 8000


@dataclass(frozen=True)
class Case:
    values: Values
    is_required: bool = False  # if the sources do not run in it, a flag has not been shown


def cases_for(model: Artifact, paths: list[Setting], given: Collection[str]) -> list[Case]:
    """Both values of every flag, and the settings that lead into each branch."""
    single = {
        name: value.type.tensor_type
        for name, value in feedable_inputs(model.skeleton.proto).items()
        if name not in given and value.type.HasField("tensor_type")
        if all(size == 1 for size in types.shape_of(value.type) or ())
    }
    flags = [name for name, type_ in single.items() if type_.elem_type == TensorProto.BOOL]
    defaults = set(initializer_names(model.graph))
    rates = [name for name in single if RATE.search(name)]
    all_on = dict.fromkeys(flags, True)
    settings = [(setting, True) for setting in _flag_settings(flags)]
    settings += [({name: True for name in flags if name not in defaults}, False)]
    settings += [(all_on | dict.fromkeys(rates, rate), False) for rate in _RATES[1:]]
    for path in paths[:_MOST_PATHS]:
        usable = {n: v for n, v in path.items() if n in single and n not in rates}
        settings.append((all_on | usable, False))

    cases: dict[frozenset[object], Case] = {}
    for setting, is_required in settings:
        with suppress(OverflowError, ValueError, CannotRun):  # a neighbour of the largest integer
            values = {
                name: np.full(
                    [1] * len(single[name].shape.dim), v, dtype_of(single[name].elem_type)
                )
                for name, v in setting.items()
            }
            cases.setdefault(frozenset(setting.items()), Case(values, is_required))
    return list(cases.values())


def _flag_settings(flags: list[str]) -> list[Setting]:
    if len(flags) <= _MOST_COMBINED:
        combinations = product([True, False], repeat=len(flags))
        return [dict(zip(flags, each, strict=True)) for each in combinations]
    # With the bits of each flag's number, any two flags differ somewhere.
    settings = [dict.fromkeys(flags, on) for on in (True, False)]
    for bit in range(len(flags).bit_length()):
        settings.append({name: bool(at >> bit & 1) for at, name in enumerate(flags)})
    return settings
