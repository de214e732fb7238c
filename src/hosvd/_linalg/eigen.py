"""Eigenvectors of a Gram matrix: approximate singular vectors, which precondition the Jacobi sweep."""

from hosvd._core import lapack
from hosvd._linalg.products import matmul
from hosvd._runtime.tasks import interruptible, side_by_side
from hosvd._runtime.typing import Array


def eigenpairs(gram: Array) -> tuple[Array, Array]:
    """Eigenvalues, descending, and eigenvectors as columns, in double precision.

    These are the steps of LAPACK's `syevd`, taken apart so that all but the first use our threads.
    """
    work = len(gram) ** 3
    reflectors, scales, bands = interruptible(work, lambda: lapack.tridiagonalize(gram))
    z, q = side_by_side(
        work,
        [
            lambda: lapack.tridiagonal_eigenvectors(bands),
            lambda: lapack.multiply_reflectors(reflectors, scales),
        ],
    )
    # Z is real, so it multiplies the real and imaginary parts of Q as if they were separate columns.
    return bands[0, ::-1], matmul(z[::-1], q.view(float)).view(q.dtype).T.conj()
