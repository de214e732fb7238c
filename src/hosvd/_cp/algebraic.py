"""A CP start from a generalised eigenvalue problem (Sanchez and Kowalski; Leurgans, Ross and Abel)."""

import numpy as np
import scipy.linalg

from hosvd._linalg.products import khatri_rao
from hosvd._runtime.typing import Array


def algebraic_start(core: Array, rank: int) -> list[Array] | None:
    """Factors that are exact if the core has this rank, from a generalised eigenvalue problem.

    It takes two modes of at least `rank` indices, whose leading ones matter most, as after an HOSVD. Two
    slices S_k = A diag(c_k) B^T then give S_1 v = lambda S_2 v for each column v of B^-T, and the core times
    such a v is a single component.
    """
    first, second, *rest = sorted(range(core.ndim), key=lambda mode: -core.shape[mode])
    if core.shape[second] < rank:
        return None
    moved = core.transpose(second, first, *sorted(rest))
    slices = moved[:rank, :rank].reshape(rank * rank, -1)
    if slices.shape[1] == 1 or rank == 1:  # a matrix, or one component: the HOSVD is the answer
        factors = [np.eye(size, rank) if size > 1 else np.ones((1, rank)) for size in core.shape]
        factors[first] = factors[first] * moved.reshape(*moved.shape[:2], -1)[range(rank), range(rank), 0]
        return factors
    pencil = np.linalg.svd(slices, full_matrices=False).U[:, :2].T.reshape(2, rank, rank)
    # For real data, LAPACK gives a conjugate pair of eigenvectors as a real basis of their plane, as is needed here.
    *_, vectors, _, _ = scipy.linalg.get_lapack_funcs("ggev", [pencil])(
        pencil[0].T, pencil[1].T, compute_vl=0
    )
    parts = np.tensordot(vectors.T, moved[:rank], 1)
    others = [_leading_vectors(parts, axis) for axis in range(1, core.ndim)]
    solved = np.linalg.lstsq(khatri_rao(others), moved.reshape(len(moved), -1).T)[0].T
    by_mode = dict(zip([second, first, *sorted(rest)], [solved, *others], strict=True))
    return [by_mode[mode] for mode in range(core.ndim)]


def _leading_vectors(parts: Array, axis: int) -> Array:
    """For each tensor of a stack, as a column, its leading singular vector along `axis`."""
    matrices = parts.swapaxes(axis, 1).reshape(len(parts), parts.shape[axis], -1)
    return np.linalg.eigh(matrices @ matrices.mT.conj()).eigenvectors[:, :, -1].T
