"""A HOSVD of a large array checks it within its first pass, and gives what it would after a check of its own."""

import numpy as np
import pytest
from oracles import random_tucker, tolerance

from hosvd import HOSVD

SOLVERS = {
    "classical": HOSVD(3),
    "sketch": HOSVD(3, sequential=True, method="sketch"),
    "by error": HOSVD(max_error=0.2),
    "whole modes": HOSVD((None, None, 2)),
}
SHAPES = {"wide": (12, 22, 23), "tall": (300, 4, 5), "matrix": (20, 330, 1)}


@pytest.fixture(autouse=True)
def _small_arrays_count_as_large(sizes):
    sizes(SMALL_INTERMEDIATE=0, SAMPLED_ENTRIES=8, SINGLE_GRAM_WORK=0)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_what_the_sample_misses(name, shape, kind, rng):
    x, solver, place = random_tucker(rng, shape, 1, noise=0.1).astype(kind), SOLVERS[name], (1, 1, 0)
    for value, word in (np.nan, "NaN"), (-np.inf, "infinity"):
        x[place] = value
        with pytest.raises(ValueError, match=rf"{word} at index \(1, 1, 0\)"):
            solver.fit(x)
    for value in 1, 1e3, np.finfo(kind).max / 8:
        x[place] = value
        # An array that must be converted is checked first.
        found, expected = solver.fit(x), solver.fit(x.astype(x.dtype.newbyteorder()))
        assert np.abs(found.core - expected.core).max() <= tolerance(kind) * np.abs(expected.core).max()
        assert found.relative_error == pytest.approx(expected.relative_error, rel=1e-7, abs=tolerance(kind))
