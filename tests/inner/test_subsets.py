"""Slices, folds and misfits of every kind of data, against NumPy."""

import numpy as np
import pytest
from oracles import normal
from scipy.sparse import coo_array

from hosvd import Observed
from hosvd._arrays.regions import whole
from hosvd._objectives.scaled_loss import ScaledLoss
from hosvd._operands import convert
from hosvd._operands.low_rank import CPValues
from hosvd._operands.subsets.cells import Cells
from hosvd._operands.subsets.convert import subsets_of
from hosvd.losses import Poisson, Squares

SHAPE = (9, 6, 7)
KINDS = ["dense", "masked", "weighted", "disk", "disk with gaps", "sparse", "observed"]


@pytest.fixture(params=[float, complex])
def dtype(request):
    return request.param


@pytest.fixture(params=KINDS)
def case(request, dtype, rng, tmp_path, block_bytes):
    """The subsets, and the values and weights that they stand for."""
    kind, x = request.param, 1000 * normal(rng, SHAPE, dtype) * (rng.random(SHAPE) < 0.6)
    seen = rng.random(SHAPE) < (1 if kind in ("dense", "disk", "sparse") else 0.7)
    weights = seen * (rng.random(SHAPE) + 0.5 if kind == "weighted" else 1.0)
    if kind.startswith("disk"):
        block_bytes(1 << 22)
        np.save(tmp_path / "x.npy", x)
        operand = convert.as_operand(np.load(tmp_path / "x.npy", "r"), None if seen.all() else seen)
    elif kind == "observed":
        operand = convert.as_operand(Observed(coo_array((x[seen], seen.nonzero()), shape=SHAPE)))
    elif kind == "sparse":
        operand = convert.as_operand(coo_array(x))
    else:
        operand = convert.as_operand(x, weights=None if kind == "dense" else weights)
    return subsets_of(operand), x, weights / weights[seen].mean()


def random_model(rng, shape, dtype):
    return CPValues(np.array([0.02, 0.01]), [normal(rng, (size, 2), dtype) for size in shape])


def assert_stands_for(operand, x, weights, rng):
    """Weights are compared apart from a common factor."""
    model, x = random_model(rng, x.shape, x.dtype.type), x * operand.scale
    assert (operand.shape, operand.observed) == (x.shape, np.count_nonzero(weights))
    weights = weights * operand.squared_norm / np.sum(weights * abs(x) ** 2)
    assert operand.cp_distance(*model) == pytest.approx(np.sum(weights * abs(x - model.dense()) ** 2))
    design = np.einsum("jr,kr->jkr", *model.factors[1:]).reshape(-1, 2)
    roots = np.sqrt(weights).reshape(len(x), -1)
    rows = [np.linalg.lstsq(w[:, None] * design, w * y.ravel())[0] for w, y in zip(roots, x, strict=True)]
    np.testing.assert_allclose(operand.normal_equations(model.factors, 0).solve(), rows, atol=1e-9)


@pytest.mark.parametrize("along", [None, 1])
def test_folds_share_out_the_cells(along, rng):
    flags = np.array([fold.within(whole(SHAPE)) for fold in Cells.random_folds(SHAPE, along, rng)])
    assert np.all(flags.sum(0) == 1)
    assert np.all(abs(flags.mean((2, 3)) - 0.2) < 0.1)
    assert np.all(flags == flags[:, :, :1]) == (along == 1)


def test_a_part_is_the_data_that_it_stands_for(case, rng):
    subsets, x, weights = case
    kept = ~Cells.random_folds(SHAPE, None, rng)[0]
    assert_stands_for(subsets.only(kept), x, weights * kept.within(whole(SHAPE)), rng)
    assert_stands_for(
        subsets.slices(2, taken := np.array([0, 1, 6])), x[..., taken], weights[..., taken], rng
    )


def test_sums_over_a_fold(case, dtype, rng):
    subsets, x, weights = case
    fold, model = Cells.random_folds(SHAPE, 0, rng)[1], random_model(rng, SHAPE, dtype)
    residuals = np.sqrt(weights) * (x * subsets.operand.scale - model.dense())
    inside = fold.within(whole(SHAPE)) & (weights > 0)
    np.testing.assert_array_equal(subsets.counts(fold, 1), inside.sum((0, 2)))
    np.testing.assert_allclose(
        subsets.misfits(model, ScaledLoss(Squares(), 1), fold, 1), (inside * abs(residuals) ** 2).sum((0, 2))
    )
    assert subsets.occupancy() == (np.count_nonzero(weights), [weights.any(mode).sum() for mode in range(3)])
    if weights.all():
        assert subsets.neighbours(model)[0].products == pytest.approx(
            np.vdot(residuals[1:], residuals[:-1]).real
        )


def test_the_deviance_of_sparse_counts_includes_the_zeros(rng):
    counts = rng.poisson(0.5, SHAPE)
    subsets = subsets_of(convert.as_operand(coo_array(counts)))
    fold, model = (
        Cells.random_folds(SHAPE, None, rng)[0],
        CPValues(np.ones(2), [rng.random((n, 2)) for n in SHAPE]),
    )
    x, rates = counts * subsets.operand.scale, model.dense()
    expected = 2 * (x * np.log(np.where(x > 0, x, 1) / rates) - x + rates) * fold.within(whole(SHAPE))
    np.testing.assert_allclose(
        subsets.misfits(model, ScaledLoss(Poisson(), subsets.operand.scale), fold, 0),
        expected.sum((1, 2)) / subsets.operand.scale,
    )


def test_one_count_where_the_rate_is_zero_is_held_in_check():
    misfit = ScaledLoss(Poisson(), 1, least_model=0.01)
    assert misfit(np.ones(1), np.zeros(1), np.ones(1)) == pytest.approx(2 * (np.log(100) - 0.99))
