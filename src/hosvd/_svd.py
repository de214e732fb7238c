"""The public singular value decomposition."""

from typing import Literal, overload

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from hosvd._arrays.dense import as_array
from hosvd._arrays.scaling import finite_norm
from hosvd._linalg.svd import thin_svd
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

    Parameters
    ----------
    a : array_like of shape (m, n)
        A dense matrix, real or complex. Below, k is min(m, n).
    compute_uv : bool
        If false, return only `s`.
    precondition : bool
        If false, run Hestenes' method on the matrix as it is, which is several times slower. Tiny singular values then
        keep their digits only under a scaling of a tall or square matrix's columns, or of a wide one's rows.
    threads : int, optional
        The number of threads; by default, all that this process may use.

    Returns
    -------
    u : ndarray of shape (m, k)
        The left singular vectors, as columns.
    s : ndarray of shape (k,)
        The singular values, descending.
    vh : ndarray of shape (k, n)
        The conjugated right singular vectors, as rows, so that ``a = (u * s) @ vh``.

    Raises
    ------
    ValueError
        If `a` is not a matrix, has a value that is not finite, or has a singular value that overflows its type.
    TypeError
        If `a` is sparse, or does not hold numbers.

    See Also
    --------
    HOSVD : Only the leading singular vectors, of a sparse matrix too.

    References
    ----------
    M. R. Hestenes, "Inversion of matrices by biorthogonalization and related results", Journal of the SIAM 6 (1958).

    Z. Drmač and K. Veselić, "New fast and accurate Jacobi SVD algorithm I", SIAM Journal on Matrix Analysis and
    Applications 29 (2008), for preconditioning by QR.

    Examples
    --------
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
