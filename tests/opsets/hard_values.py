"""Hard values, and what it means for a result to be as accurate as its source on them."""

import math
import warnings
from functools import cached_property, partial

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from support import dims, parse, session

CODES = {"float": 1, "double": 11, "float16": 10}
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}


def model_of(text, opset, type_="float"):
    text = text.replace("{T}", type_).replace("{code}", str(CODES.get(type_)))
    return parse(f"g {text}", opset, **({"ai_onnx_preview": 1} if "preview" in text else {}))


def feeds_for(model, size):
    """Ordinary values, with `size` for the dimension N."""
    random, sizes = np.random.default_rng(size), {"N": size, "M": 4, "K": 2}
    feeds = {}
    for value in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [sizes.get(extent, extent) for extent in dims(value)]
        if dtype.kind == "f":
            values = random.standard_normal(shape)
        else:
            values = random.integers(0, 2 if dtype.kind == "b" else 3, shape)
        feeds[value.name] = np.asarray(values, dtype)
    return feeds


def harder(x):
    """Hard versions of a float array, by name."""
    is_picked = np.arange(x.size).reshape(x.shape) % 7 == 0
    is_half = x.dtype == np.float16
    huge = {2: 1e4, 4: 1e30, 8: 1e200}[x.itemsize]  # its square overflows, and a sum does not
    return {
        "a mean far above the spread": x + (100 if is_half else 3000),
        "flat": np.full_like(x, 33.3),
        "zeros": np.zeros_like(x),
        "exponents": x * 15,
        "large exponents": x * 400,
        "tiny": x * (1e-3 if is_half else 1e-12),
        "huge": np.where(is_picked, np.sign(x) * huge, x),
        "infinity": np.where(is_picked, np.inf, x),
        "minus infinity": np.where(is_picked, -np.inf, x),
        "all minus infinity": np.full_like(x, -np.inf),
        "NaN": np.where(is_picked, np.nan, x),
    }


def hard_feeds(model, sizes, given=()):
    """Each size, each of the `given` values, and each float input at each kind of hard value."""
    ordinary = feeds_for(model, max(sizes))
    variants = [(str(values), values) for values in given] or [("", {})]
    for label, values in variants:
        for size in sizes:
            feeds = feeds_for(model, size)
            typed = {name: np.asarray(value, feeds[name].dtype) for name, value in values.items()}
            yield f"N={size} {label}".strip(), feeds | typed
    ordinary |= typed
    for name, x in ordinary.items():
        if x.dtype.kind == "f" and name not in typed:
            for label, values in harder(x).items():
                yield f"{name}: {label}", ordinary | {name: np.asarray(values, x.dtype)}


class GroupNormalization(OpRun):
    """onnxruntime and the reference both run onnx's body, which cancels."""

    def _run(self, x, scale, bias, epsilon, num_groups, stash_type=None):
        groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
        centred = groups - groups.mean(2, keepdims=True)
        y = (centred / np.sqrt(groups.var(2, keepdims=True) + epsilon)).reshape(x.shape)
        scale, bias = (np.repeat(v, x.shape[1] // len(v))[:, None] for v in (scale, bias))
        return (y * scale + bias,)


class Source:
    """A source's answers in onnxruntime, or those of onnx's reference if it does not run there.

    `undefined` lists the labels of hard values for which the operator has no one right answer.
    """

    def __init__(self, text, opset, type_, sizes, given=(), undefined=()):
        self.model, self._wide = model_of(text, opset, type_), model_of(text, opset, "double")
        runs = [run for run in hard_feeds(self.model, sizes, given) if run[0] not in undefined]
        self.answers = []
        if loads(self.model):
            self.answers = _answers(partial(_attempt, session(self.model, optimize=False)), runs)
        self.runs_in_onnxruntime = bool(self.answers)
        self.answers = self.answers or _answers(self._truth, runs)

    def faults_of(self, result, *, optimize):
        """The values on which `result` is less accurate than the source."""
        must_run = self.runs_in_onnxruntime or loads(result)
        runner = session(result, optimize=optimize) if must_run else ReferenceEvaluator(result)
        faults = []
        for label, feeds, wanted in self.answers:
            got = _attempt(runner, feeds)
            if got is None:
                faults.append(f"{label}: it does not run")
            elif not all(map(_agrees, got, wanted)):
                truth = self._truth(feeds) or wanted
                nearby = self._truth(_nudged(feeds)) or truth
                if not all(map(_agrees, got, wanted, truth, nearby)):
                    faults.append(label)
        return faults

    @cached_property
    def _reference(self):
        return ReferenceEvaluator(self._wide, new_ops=[GroupNormalization])

    def _truth(self, feeds):
        """The reference's answer in double precision."""
        wide = feeds_for(self._wide, 1)
        try:
            reference = self._reference
        except RuntimeError:  # it lacks the operator
            return None
        return _attempt(reference, {name: x.astype(wide[name].dtype) for name, x in feeds.items()})


def _answers(run, runs):
    """Without the runs that fail: some operators take no empty tensor."""
    answers = [(label, feeds, run(feeds)) for label, feeds in runs]
    return [answer for answer in answers if answer[-1] is not None]


def _nudged(feeds):
    """Every third float moved by its last bit."""
    nudged = dict(feeds)
    for name, x in feeds.items():
        if x.dtype.kind == "f":
            is_moved = (np.arange(x.size).reshape(x.shape) % 3 == 0) & np.isfinite(x)
            nudged[name] = np.where(is_moved, np.nextafter(x, x.dtype.type(np.inf)), x)
    return nudged


def loads(model):
    try:
        session(model, optimize=False)
    except Exception:  # onnxruntime's errors have no common base
        return False
    return True


def _attempt(runner, feeds):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return runner.run(None, feeds)
        except Exception:
            return None


def _agrees(got, wanted, truth=None, nearby=None):
    """Each value is the source's, or close to the truth.

    Close is a few times the source's own error, or what the last bit of the inputs is worth.
    """
    if got.shape != np.shape(wanted):
        return False
    if np.shape(truth) != got.shape or np.shape(nearby) != got.shape or truth is None:
        truth = nearby = wanted
    with np.errstate(all="ignore"):
        wanted, truth, nearby = (np.asarray(v).astype(got.dtype) for v in (wanted, truth, nearby))
        if got.dtype.kind != "f":
            return bool(((got == wanted) | (got == truth)).all())
        tolerance, tiny = TOLERANCES[got.dtype.name], float(np.finfo(got.dtype).tiny)
        got, wanted, truth, nearby = (v.astype(float) for v in (got, wanted, truth, nearby))
        # Rounding is relative to the typical value, so that tiny results count too.
        slack = tolerance * np.quantile(_finite(wanted), 0.75, method="lower") + tiny
        error = max(_finite(wanted - truth).max(), _finite(nearby - truth).max())
        is_the_sources = np.isclose(got, wanted, tolerance, slack, equal_nan=True)
        is_true = np.isclose(got, truth, tolerance, slack + 8 * error, equal_nan=True)
    return bool((is_the_sources | is_true).all())


def _finite(values):
    """The magnitudes of the finite values, and a zero."""
    return np.append(np.abs(values[np.isfinite(values)]), 0)
