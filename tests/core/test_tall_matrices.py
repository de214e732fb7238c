import numpy as np
import pytest
from oracles import normal, relative

from hosvd._arrays.entries import put_rows, take_rows
from hosvd._core.columns import normalise, split_phases


@pytest.mark.parametrize("dtype", "fdD")
def test_tall_columns(dtype, rng):
    matrix = normal(rng, (30_001, 7), dtype)
    matrix[:, 3], matrix[[9000, 20_000], 4] = 0, (-50, 50.001)
    turned, phases = split_phases(matrix, 2)
    assert relative(turned * phases, matrix) < 1e-6
    assert phases[3:5].tolist() == [1, -1]
    lengths = normalise(turned, 2)
    assert relative(lengths, np.linalg.norm(matrix.astype(complex), axis=0)) < 1e-6
    assert relative(turned * lengths * phases, matrix) < 1e-6


def test_moving_rows(rng):
    rows, order, wide = rng.random((50_000, 3)), rng.permutation(50_000), np.zeros((50_000, 5))
    put_rows(wide[:, :3], order, take_rows(rows, order.astype(np.int32)))
    assert np.array_equal(wide, np.pad(rows, [(0, 0), (0, 2)]))
    with pytest.raises(IndexError):
        take_rows(rows, order + 1)
