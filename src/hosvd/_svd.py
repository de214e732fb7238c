"""The public singular value decomposition."""

from typing import Literal, overload

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from hosvd._linalg.svd import thin_svd
from hosvd._operands.arrays import as_array
from hosvd._operands.scaling import finite_norm
from hosvd._runtime.options import check_flag
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array


@overload
def svd(
    a: ArrayLike, *, compute_uv: Literal[True] = True, precondition: bool = True, threads: int | None = None
) -> tuple[Array, Array, Array]: ...
@overload
def svd(
    a: ArrayLike, *, compute_uv: Literal[False], precondition: bool = True, threads: int | None = None
) -> Array: ...
def svd(
    a: ArrayLike, *, compute_uv: bool = True, precondition: bool = True, threads: int | None = None
) -> tuple[Array, Array, Array] | Array:
    """The thin singular value decomposition, by parallel one-sided Jacobi rotations.

    Small singular values keep their leading digits when the matrix is ill-conditioned only through the
    scaling of its rows or columns.

    Args:
        a: A real or complex matrix of shape (m, n).
        compute_uv: If false, return only the singular values.
        precondition: If false, run Hestenes' method on the matrix as it is, which is several times slower.
        threads: The number of threads; by default, all that this process may use.

    Returns:
        `u, s, vh` with `a = (u * s) @ vh`, of shapes (m, k), (k,) and (k, n) for k = min(m, n), with `s`
        descending; or `s` alone.

    Examples:
        >>> import hosvd
        >>> hosvd.svd([[0, 3], [1e-40, 0]], compute_uv=False).tolist()
        [3.0, 1e-40]
    """
    check_flag("compute_uv", compute_uv)
    check_flag("precondition", precondition)
    if scipy.sparse.issparse(a):
        raise TypeError("a must be dense: use a.toarray(), or HOSVD(rank).fit(a) for the leading vectors")
    matrix = as_array(a, "a")
    if matrix.ndim != 2:
        raise ValueError(f"a must be a matrix, got shape {matrix.shape}: use HOSVD for a tensor")
    limits = np.finfo(matrix.dtype)
    with thread_scope(threads):
        if matrix.size:
            finite_norm(matrix, "a")
            u, s, v, _ = thin_svd(matrix, vectors=compute_uv, precondition=precondition)
        else:
            u, s, v = (np.empty(shape, matrix.dtype) for shape in [(len(matrix), 0), 0, (matrix.shape[1], 0)])
    if s.size and s[0] > limits.max:
        raise ValueError(f"the largest singular value of a overflows {matrix.dtype}: scale it down")
    s = s.real.astype(limits.dtype)
    return (u, s, v.T.conj()) if compute_uv else s
