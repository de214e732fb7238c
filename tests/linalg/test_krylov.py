"""Block Lanczos on matrices whose spectra are known."""

import numpy as np
import pytest
from oracles import normal, orthonormality

from hosvd import ConvergenceWarning
from hosvd._linalg import krylov
from hosvd._linalg.krylov import block_width, leading_subspace
from hosvd._runtime.threads import thread_scope

SIZE = 600
BULK = np.linspace(0.5, 0, SIZE)
SPECTRA = {
    "decaying": 1 / np.arange(1, SIZE + 1),
    "flat": np.linspace(1, 0.9, SIZE),
    "identity": np.ones(SIZE),
    "zero": np.zeros(SIZE),
    "rank 3": np.r_[3, 2, 1, np.zeros(SIZE)],
    "graded": 0.1 ** np.minimum(np.arange(SIZE), 100),
    "8 copies": np.r_[2, np.ones(8), BULK],
    "19 copies": np.r_[2, np.ones(19), BULK],
    "37 copies": np.r_[np.ones(37), BULK],
    "19 near copies": np.r_[2, 1 - 1e-9 * np.arange(19), BULK],
    "19 close values": np.r_[2, 1 - 3e-6 * np.arange(19), BULK],
    "two values": np.r_[np.ones(35), np.full(SIZE, 0.5)],
}


@pytest.fixture(autouse=True)
def _one_thread():
    """As in a public call, BLAS must not start threads of its own."""
    with thread_scope(1):
        yield


class Gram:
    """A A^H with these singular values, in a basis turned by one reflection. Counts the columns multiplied."""

    def __init__(self, values, dtype=float):
        self.squares, self.columns = (values[:SIZE, None] ** 2).astype(dtype), 0
        self.axis = normal(np.random.default_rng(1), (len(self.squares), 1), dtype)
        self.axis /= np.linalg.norm(self.axis)

    def reflect(self, block):
        return block - 2 * self.axis @ (self.axis.T.conj() @ block)

    def __call__(self, block):
        self.columns += block.shape[1]
        return self.reflect(self.squares * self.reflect(block))


@pytest.mark.parametrize(
    ("rank", "kind", "width"), [(1, "f8", 8), (12, "c16", 8), (40, "f8", 8), (12, "f8", None)]
)
@pytest.mark.parametrize("name", SPECTRA)
def test_every_copy_of_every_leading_value_is_found(name, rank, kind, width):
    exact = SPECTRA[name]
    gram = Gram(exact, kind)
    vectors, values = leading_subspace(gram, SIZE, rank, np.dtype(kind), width)
    assert (vectors.shape, vectors.dtype) == ((SIZE, block_width(rank)), kind)
    assert orthonormality(vectors) < 1e-13
    assert np.abs(values - exact[: len(values)])[:rank].max() <= 1e-7 * exact[0]
    residuals = np.linalg.norm(gram(vectors) - vectors * values**2, axis=0)
    assert residuals[:rank].max() <= 2e-7 * exact[0] ** 2


@pytest.mark.parametrize("kind", ["f4", "c8"])
@pytest.mark.parametrize("name", ["decaying", "rank 3", "19 copies"])
def test_single_precision(name, kind):
    vectors, values = leading_subspace(Gram(SPECTRA[name], kind), SIZE, 22, np.dtype(kind), 8)
    assert vectors.dtype == kind
    assert orthonormality(vectors) < 1e-5
    np.testing.assert_allclose(values[:22] ** 2, SPECTRA[name][:22] ** 2, atol=2e-5)


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (50, 50), (103, 2), (104, 2), (SIZE, 130), (300, 299)])
def test_ranks_up_to_the_size(size, rank):
    exact = np.linspace(1, 0.1, size)
    vectors, values = leading_subspace(Gram(exact), size, rank, np.dtype(float), krylov.narrow_width(rank))
    assert orthonormality(vectors) < 1e-13
    np.testing.assert_allclose(values[:rank], exact[:rank], atol=1e-10)


def test_narrow_blocks_and_loose_tolerances_save_products():
    exact, columns = np.arange(1.0, SIZE + 1) ** -0.2, []
    for width, tolerance in (None, 1e-7), (8, 1e-7), (8, 1e-2):
        gram = Gram(exact)
        values = leading_subspace(gram, SIZE, 30, np.dtype(float), width, tolerance).values
        np.testing.assert_allclose(values[:30], exact[:30], atol=tolerance)
        columns.append(gram.columns)
    assert columns[0] > 1.3 * columns[1] > 1.3**2 * columns[2]


@pytest.mark.parametrize("steps", [5, 12])
def test_running_out_of_steps_warns(sizes, steps):
    sizes(MAX_STEPS=steps)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        vectors, _ = leading_subspace(Gram(SPECTRA["flat"]), SIZE, 5, np.dtype(float), 8)
    assert orthonormality(vectors) < 1e-13


def test_a_basis_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"Krylov basis.*TB"):
        leading_subspace(Gram(BULK), 10**9, 1000, np.dtype(float))
