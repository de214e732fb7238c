"""Inputs that are just large enough for the passes over entries and tall factors to be shared among threads."""

import numpy as np
import pytest
from oracles import normal, relative
from scipy.sparse import coo_array

import hosvd


@pytest.mark.parametrize("kind", [float, complex])
def test_the_spectrum_of_a_long_mode(kind, rng):
    shape, count = (9000, 700, 600), 150_000
    coords = tuple((size * rng.random(count) ** 3).astype(int) // 2 * 2 for size in shape)
    x = coo_array((normal(rng, (count,), kind), coords), shape=shape)
    model = hosvd.HOSVD((16, 2, 2), threads=2).fit(x)
    unfolding, factor = x.reshape(shape[0], -1).tocsr(), model.factors[0]
    squares = model.singular_values[0][:16] ** 2
    assert relative(unfolding @ (unfolding.T.conj() @ factor), factor * squares) < 1e-6
    assert relative(model.core, hosvd.HOSVD((16, 2, 2), threads=1).fit(x).core) < 1e-6


@pytest.mark.parametrize(
    ("shape", "rank"), [((20_000, 30), 8), ((20_000, 30, 9), 13), ((20_000, 5, 6, 7), 1)]
)
def test_a_sweep_over_counts_is_one_of_em(isa, shape, rank, rng):
    coords = tuple((size * rng.random(140_000) ** 4).astype(int) for size in shape)
    x = coo_array((rng.integers(1, 5, 140_000), coords), shape=shape)
    factors = [0.5 + rng.random((size, rank)) for size in shape]
    solver = hosvd.CPD(
        rank, loss="poisson", method="als", init=(np.ones(rank), factors), max_iter=1, threads=2
    )
    with pytest.warns(hosvd.ConvergenceWarning):
        model = solver.fit(x)

    def terms():
        return np.prod([factor[indices] for factor, indices in zip(factors, coords, strict=True)], 0)

    for mode, indices in enumerate(coords):
        shares = np.zeros((shape[mode], rank))
        np.add.at(shares, indices, terms() * (x.data / terms().sum(1))[:, None])
        factors[mode] = shares / np.prod([f.sum(0) for m, f in enumerate(factors) if m != mode], 0)
        factors[mode] = np.maximum(factors[mode], 1e-10 * np.linalg.norm(factors[mode], axis=0))  # the floor
    assert relative(model.to_dense(coords), terms().sum(1)) < 1e-12
