"""Any index of a model gives what NumPy gives, at a cost that follows the result."""

import numpy as np
import pytest
from oracles import normal, random_cp

import hosvd

SHAPE = 13, 11, 12, 9


def random_index(rng):
    """Its arrays broadcast together, but for those that a second mask may bring."""
    items, mode, count = [], 0, rng.choice([0, 1, 3, 40])
    while mode < len(SHAPE) and rng.random() < 0.95:
        size, kind = SHAPE[mode], rng.choice(["new", "integer", "slice", "flat", "column", "mask"])
        if kind == "mask":
            sizes = SHAPE[mode : mode + rng.integers(1, 4)]
            items.append(rng.permutation(np.arange(np.prod(sizes)) < count).reshape(sizes))
            mode += len(sizes)
            continue
        items.append(
            {
                "new": None,
                "integer": int(rng.integers(-size, size)),
                "slice": slice(rng.choice([None, 2, -3]), None, rng.choice([1, -2])),
                "flat": rng.integers(-size, size, count),
                "column": rng.integers(size, size=(2, 1)),
            }[kind]
        )
        mode += kind != "new"
    if rng.random() < 0.4:
        items.insert(rng.integers(len(items) + 1) if mode == len(SHAPE) else len(items), ...)
    return tuple(items)


@pytest.mark.parametrize("solver", [hosvd.CPD(2), hosvd.HOSVD(3), hosvd.HOSVD((2, None, 3, None))])
def test_random_indices_are_numpys(solver, rng):
    model = solver.fit(random_cp(rng, SHAPE, 2)[0])
    dense = model.to_dense()
    for _ in range(500):
        index = random_index(rng)
        try:
            expected = dense[index]
        except IndexError:
            with pytest.raises(IndexError):
                model.to_dense(index)
        else:
            found = model.to_dense(index)
            assert (type(found), found.shape) == (type(expected), expected.shape), index
            assert np.allclose(found, expected, 0, 1e-12), index


def test_the_fibres_of_many_pairs_need_no_block_of_all_their_rows(rng):
    a, b, c = factors = [normal(rng, (size, 2)) for size in (10**6, 3, 10**6)]
    first, last = rng.integers(10**6, size=(2, 200_000))
    found = hosvd.CP(np.ones(2), factors).to_dense((first, slice(None), last))
    np.testing.assert_allclose(found, (a[first] * c[last]) @ b.T, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_few_entries_and_many_have_the_type_of_the_model(dtype, rng):
    factors = [normal(rng, (200, 3)).astype(dtype) for _ in range(3)]
    for model in hosvd.CP(np.arange(3.0), factors), hosvd.Tucker(np.ones((3, 3, 3), dtype), factors):
        points = rng.integers(200, size=(3, 20_000))
        many = model.to_dense(tuple(points))
        for part in 0, slice(5):
            found = model.to_dense(tuple(points[:, part]))
            assert found.dtype == many.dtype == dtype
            np.testing.assert_allclose(found, many[part], atol=1e-4)
