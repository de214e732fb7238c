"""NumPy's arithmetic on large arrays, recorded as it is written and then done in one threaded pass.

`computed(np.maximum(deferred(a) * b, 0))` has the bits of `np.maximum(a * b, 0)`, but makes no temporary arrays. An
array that is small, or of a type that the kernel lacks, is not deferred, so one formula serves for all. Only what
follows from a deferred array is recorded, and the arrays are not read until the result is asked for.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hosvd._core import entrywise as kernel
from hosvd._core.tuning import ENTRYWISE_CHUNK, ENTRYWISE_SERIAL_ENTRIES
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType, Shape

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
NUMBERS = {SINGLE, DOUBLE, np.dtype(np.int32)}  # Integers may overflow only in the last step.
LOADED, STORED, NARROW = {*NUMBERS, np.dtype(bool)}, {*NUMBERS, np.dtype(np.int64)}, {SINGLE, np.dtype(bool)}


class _Term(NamedTuple):
    """An operation of the kernel on other terms, or the "load" of an array. A "widen" takes no step."""

    operation: str
    operands: tuple[Any, ...]
    dtype: DType
    shape: Shape


def _loaded(array: Array) -> _Term:
    return _Term("load", (array,), array.dtype, array.shape)


def _suits_kernel(array: Array) -> bool:
    return array.dtype in LOADED and array.flags.aligned


def is_deferrable(array: Array) -> bool:
    return array.size > ENTRYWISE_SERIAL_ENTRIES and _suits_kernel(array)


def deferred(array: Array) -> Array:
    """A stand-in for `array` in a formula, or the array itself. So do not write to it."""
    return _Deferred(_loaded(array)) if is_deferrable(array) else array  # type: ignore[return-value]


def computed(formula: Array, out: Array | None = None) -> Array:
    """The formula's values. `out` may be one of its arrays, but must not overlap one in any other way."""
    if out is None:
        like = _first_array([formula.term], formula.shape) if isinstance(formula, _Deferred) else None
        if like is None:
            return np.asarray(formula)
        out = np.empty_like(like, formula.dtype, subok=False)  # NumPy would keep the layout too
    if isinstance(formula, _Deferred) and out.dtype in STORED and out.flags.behaved:
        _run([("store", out, formula.term)], out.shape)
    else:
        out[...] = formula
    return out


def kept(mask: Array, formula: Array) -> Array:
    """np.where(mask, formula, 0), which is deferred if the formula is."""
    if not isinstance(formula, _Deferred):
        return np.where(mask, formula, formula.dtype.type(0))
    return _combined("keep", [formula, mask], formula.dtype)


def reduced(*pairs: tuple[np.ufunc, Any], by_column: bool = False) -> list[Any]:
    """Formulas of one shape, each reduced by `np.add`, `np.maximum` or `np.minimum`, in one pass.

    Sums are in double precision. With `by_column`, the formulas are matrices and the results are rows.
    """
    formulas, axis = [formula for _, formula in pairs], 0 if by_column else None
    types = [np.result_type(each.dtype, DOUBLE) if ufunc is np.add else each.dtype for ufunc, each in pairs]
    ends = [("reduce", ufunc.__name__, each.term) for ufunc, each in pairs if isinstance(each, _Deferred)]
    if len(ends) == len(pairs) and not (by_column and formulas[0].shape[1] > ENTRYWISE_CHUNK):
        formulas = _run(ends, formulas[0].shape, by_column)
    return [
        ufunc.reduce(np.asarray(each), axis, dtype)
        for (ufunc, _), each, dtype in zip(pairs, formulas, types, strict=True)
    ]


def _collect(term: _Term, terms: dict[int, _Term]) -> None:
    """Add a term after its operands, unless it is there."""
    if id(term) not in terms:
        for operand in term.operands if term.operation != "load" else ():
            _collect(operand, terms)
        terms[id(term)] = term


def _first_array(terms: Sequence[_Term], shape: Shape) -> Array | None:
    """The first of a formula's arrays that has this shape."""
    for term in terms:
        if term.shape == shape:
            return term.operands[0] if term.operation == "load" else _first_array(term.operands, shape)
    return None


def _run(ends: list[tuple[str, Any, _Term]], shape: Shape, by_column: bool = False) -> list[Array]:
    """The kernel works in one precision, so among doubles each result in single precision is rounded to that."""
    terms: dict[int, _Term] = {}
    for _, _, term in ends:
        _collect(term, terms)
    is_single = {term.dtype for term in terms.values()} <= NARROW
    steps: list[tuple[Any, ...]] = []
    places: dict[int, int] = {}
    for key, (operation, operands, dtype, _) in terms.items():
        if operation == "widen":
            places[key] = places[id(operands[0])]
            continue
        if operation == "load":
            steps.append((operation, operands[0]))
        else:
            steps.append((operation, places[id(operands[0])], places[id(operands[-1])]))
        if dtype == SINGLE and not is_single and operation not in ("load", "to_single"):
            steps.append(("to_single", len(steps) - 1))
        places[key] = len(steps) - 1
    steps += [(role, argument, places[id(term)]) for role, argument, term in ends]
    # Entries are taken in the order in which they are stored or, failing that, in which they are loaded.
    like = ends[0][1] if ends[0][0] == "store" else _first_array([ends[0][2]], shape)
    order = list(range(len(shape)))
    if like is not None and not by_column and not like.flags.c_contiguous:
        order.sort(key=lambda axis: -abs(like.strides[axis]))
    return kernel.run(steps, shape, order, is_single, by_column, thread_count())


class _Deferred(NDArrayOperatorsMixin):
    """An array that has yet to be computed. A ufunc that the kernel lacks computes it, and is left to NumPy."""

    def __init__(self, term: _Term) -> None:
        self.term, self.dtype, self.shape, self.ndim = term, term.dtype, term.shape, len(term.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        out = np.empty(self.shape, self.dtype)
        _run([("store", out, self.term)], self.shape)
        return out.astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", [None])
        result = _recorded(ufunc, inputs) if method == "__call__" and not options else None
        if result is None:
            arrays = (np.asarray(each) if isinstance(each, _Deferred) else each for each in inputs)
            result = getattr(ufunc, method)(*arrays, **options)
        if not isinstance(out, _Deferred):
            return result if out is None else computed(result, out)
        result = result.astype(out.dtype, copy=False)
        out.term = result.term if isinstance(result, _Deferred) else _loaded(result)
        return out

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if dtype == self.dtype:
            return _Deferred(self.term)
        if dtype not in (SINGLE, DOUBLE):
            return np.asarray(self).astype(dtype)
        operation = "widen" if dtype == DOUBLE else "to_single"
        return _Deferred(_Term(operation, (self.term,), np.dtype(dtype), self.shape))

    def clip(self, low: float, high: float, out: Any = None) -> Any:
        return np.minimum(np.maximum(self, low), high, out=out)


def _recorded(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """The deferred result, or None if the kernel cannot give it."""
    dtype = np.result_type(*[getattr(each, "dtype", each) for each in inputs])
    if ufunc is np.invert and dtype.kind == "b":
        return _combined("subtract", (True, *inputs), dtype)
    is_known = ufunc.__name__ in kernel.OPERATIONS and dtype in NUMBERS
    if not is_known or (dtype.kind == "i" and ufunc in (np.divide, np.rint)):
        return None
    return _combined(ufunc.__name__, inputs, dtype)


def _combined(operation: str, inputs: Sequence[Any], dtype: DType) -> Any:
    terms = [
        each.term
        if isinstance(each, _Deferred)
        else _loaded(each if isinstance(each, np.ndarray) and _suits_kernel(each) else np.array(each, dtype))
        for each in inputs
    ]
    first, last = terms[0].shape, terms[-1].shape
    first, last = (first, last) if len(first) >= len(last) else (last, first)
    shape = first if first[len(first) - len(last) :] == last else np.broadcast_shapes(first, last)
    return _Deferred(_Term(operation, tuple(terms), dtype, shape))
