"""Threaded products of matrices and tensors, in any layout and without copies of the large operand."""

import functools
from collections.abc import Sequence

import numpy as np

from hosvd._core import gram as gram_kernel
from hosvd._core import khatri_rao as khatri_rao_kernel
from hosvd._core import product
from hosvd._linalg.deferred import deferred, is_deferrable, reduced
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases


def in_double(array: Array) -> Array:
    return np.ascontiguousarray(array, np.promote_types(array.dtype, float))


def column_sums(matrix: Array) -> Array:
    """On threads, or else as a product, which for few columns is several times faster than `sum`."""
    if is_deferrable(matrix):
        return np.asarray(reduced((np.add, deferred(matrix)), by_column=True)[0], matrix.dtype)
    sums: Array = np.ones(len(matrix), matrix.dtype) @ matrix
    return sums


def unfold(tensor: Array, mode: int) -> Array:
    """The matrix with a row for each index of `mode`; usually a copy, so it is for small tensors."""
    return tensor.transpose(mode, *range(mode), *range(mode + 1, tensor.ndim)).reshape(tensor.shape[mode], -1)


def matmul(a: Array, b: Array) -> Array:
    return product.multiply(a, 1, b, 1.0, False, None, thread_count())


def adjoint_matmul(a: Array, b: Array) -> Array:
    """a^H b."""
    return product.multiply(a.T, 1, b, 1.0, True, None, thread_count())


def add_matmul(out: Array, a: Array, b: Array) -> None:
    """out += a b."""
    product.multiply(a, 1, b, 1.0, False, out, thread_count())


def subtract_upper(out: Array, a: Array, b: Array) -> None:
    """out -= a^H b on and above the diagonal. What lies below it is left undefined."""
    product.multiply(a.T, 1, b, -1.0, True, out, thread_count(), upper=True)


def subtract_matmul(out: Array, a: Array, b: Array) -> None:
    """out -= a b."""
    product.multiply(a, 1, b, -1.0, False, out, thread_count())


def row_gram(a: Array) -> Array:
    """a a^H, in double precision."""
    return gram_kernel.gram(a, 1, 1.0, thread_count())


def memory_order(array: Array) -> list[int]:
    """The axes from the slowest in memory to the fastest."""
    return list(_order_of_strides(array.strides))


@functools.lru_cache(maxsize=256)
def _order_of_strides(strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(maxsize=256)
def with_mode_first(strides: tuple[int, ...], mode: int) -> tuple[int, ...]:
    """The axes in memory order but for `mode`."""
    return mode, *(axis for axis in _order_of_strides(strides) if axis != mode)


def sum_of_squares(array: Array, scale: float = 1.0) -> float:
    return gram_kernel.sum_of_squares(array.transpose(memory_order(array)), scale, thread_count())


def mode_product(tensor: Array, matrix: Array, mode: int, scale: float = 1.0) -> Array:
    """Sum `mode` of scale * tensor against the rows of `matrix`. The new axis is the fastest in memory."""
    axes, back = _with_mode_last(tensor.strides, mode)
    moved = tensor.transpose(axes)
    result = product.multiply(moved, tensor.ndim - 1, matrix, scale, False, None, thread_count())
    return result.reshape(*moved.shape[:-1], matrix.shape[1]).transpose(back)


@functools.lru_cache(maxsize=256)
def _with_mode_last(strides: tuple[int, ...], mode: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes in memory order but for `mode`, and the permutation that undoes that."""
    axes = (*with_mode_first(strides, mode)[1:], mode)
    return axes, tuple(map(axes.index, range(len(axes))))


def expand(core: Array, factors: Bases) -> Array:
    """The core times each factor along its mode; None stands for the identity."""
    # Shrinking modes go first. Growing ones follow in order, which leaves the result in C order.
    growth = {m: min(len(f) / f.shape[1], 1) for m, f in enumerate(factors) if f is not None}
    for mode in sorted(growth, key=growth.__getitem__):
        core = mode_product(core, np.asarray(factors[mode]).T, mode)
    return core


def khatri_rao(factors: Sequence[Array]) -> Array:
    """The column-wise Kronecker product, with the last factor's row index fastest."""
    result = factors[0]
    for factor in factors[1:]:
        if result.dtype == factor.dtype and factor.dtype.char in "fd":
            result = khatri_rao_kernel.product(
                np.ascontiguousarray(result), np.ascontiguousarray(factor), thread_count()
            )
        else:
            result = (result[:, None] * factor).reshape(-1, factor.shape[1])
    return result
