"""Eigenvectors of a Gram matrix: approximate singular vectors, which precondition the Jacobi sweep."""

import numpy as np

from hosvd._runtime.tasks import interruptible
from hosvd._runtime.typing import Array


def eigenpairs(gram: Array) -> tuple[Array, Array]:
    """Eigenvalues, descending, and eigenvectors as columns."""
    values, vectors = interruptible(3 * len(gram) ** 3, lambda: np.linalg.eigh(gram))
    return values[::-1], vectors[:, ::-1]
