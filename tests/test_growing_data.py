"""Yesterday's model starts the fit of data that has gained slices, or whose labels have changed."""

from dataclasses import replace

import numpy as np
import pytest
import wire
import xarray
from oracles import relative
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, HOOI, DistributedCPD, NonnegativeTucker

pytestmark = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")

RNG = np.random.default_rng(0)
CLEAN = 20 * np.einsum("ir,jr,kr->ijk", *(RNG.random((size, 3)) ** 3 for size in (20, 18, 16)))
X = CLEAN + 0.05 * RNG.standard_normal(CLEAN.shape)
SOLVERS = [
    CPD(3),
    CPD(3, nonnegative=True),
    CPD(3, loss="huber"),
    HOOI(3),
    HOOI((3, None, 3)),
    NonnegativeTucker(3, tol=1e-5),
    DistributedCPD(3, grid=(2, 2)),
]


def labelled(x):
    return xarray.DataArray(
        x, [(dim, 10 * np.arange(size)) for dim, size in zip("ijk", x.shape, strict=True)]
    )


@pytest.mark.parametrize("hidden", [0, 0.5])
@pytest.mark.parametrize("solver", SOLVERS, ids=range(len(SOLVERS)))
def test_a_few_sweeps_predict_as_well_as_a_fresh_fit(solver, hidden, rng):
    x = np.ma.array(X, mask=rng.random(X.shape) < hidden) if hidden else X
    warm = replace(solver, init=replace(solver, starts=1).fit(x[:17, :14]), max_iter=5).fit(x)
    assert relative(warm.to_dense(), CLEAN) < 1.2 * relative(solver.fit(x).to_dense(), CLEAN)


@pytest.mark.parametrize("solver", [CPD(3, method="als"), HOOI(3)])
@pytest.mark.parametrize("scale", [1e-200, 1 + 2j, np.float32(1)])
def test_the_projection_of_exact_data_is_exact(solver, scale):
    x = (CLEAN * scale).astype(np.result_type(scale))
    old = CPD(3).fit(x[:15, :15, :15]) if isinstance(solver, CPD) else solver.fit(x[:15, :15, :15])
    assert replace(solver, init=old, max_iter=1).fit(x).relative_error < 1e3 * np.finfo(x.dtype).eps ** 0.7


@pytest.mark.parametrize("loss", ["poisson", "bernoulli", "gamma"])
def test_new_rows_follow_the_loss(loss, rng):
    x = {
        "poisson": coo_array(rng.poisson(CLEAN / 3).astype(float)),
        "bernoulli": 1.0 * (rng.random(X.shape) < 1 / (1 + np.exp(1 - CLEAN))),
        "gamma": (CLEAN + 0.1) * rng.gamma(20, 1 / 20, X.shape),
    }[loss]
    solver = CPD(3, loss=loss, starts=1, tol=1e-5)
    old = solver.fit(coo_array(x.toarray()[:, :15]) if loss == "poisson" else x[:, :15])
    assert replace(solver, init=old, max_iter=5).fit(x).objective < 1.02 * solver.fit(x).objective


@pytest.mark.parametrize("solver", [CPD(3), HOOI(3), DistributedCPD(3)])
@pytest.mark.parametrize("before", [slice(0, 12), slice(0, 6)])
def test_labels_may_come_go_and_move(solver, before):
    x = labelled(CLEAN)
    old = solver.fit(x.isel(j=before, k=slice(2, None)))
    today = x.isel(i=slice(None, None, -1), j=slice(6, None)).transpose("k", "i", "j")
    assert replace(solver, init=old, max_iter=1).fit(today).relative_error < 1e-6


def test_a_rank_that_was_clamped_grows_with_its_mode():
    model = HOOI(3, init=HOOI(3).fit(X[:, :2]), max_iter=5).fit(X)
    assert model.relative_error < 1.01 * HOOI(3).fit(X).relative_error


@pytest.mark.parametrize("mask", [None, RNG.random(X.shape) < 0.6])
def test_processes_start_as_one_does(mask):
    solver = DistributedCPD(3, init=CPD(3).fit(X[:15, :, :12]), method="als", max_iter=2)
    assert (
        relative(wire.run(3, lambda _: solver.fit(X, mask))[0][0].to_dense(), solver.fit(X, mask).to_dense())
        < 1e-8
    )


def test_what_cannot_be_matched_is_refused():
    old = CPD(3).fit(X[:, :15])
    with pytest.raises(ValueError, match="only labels can tell which it has lost"):
        CPD(3, init=old).fit(X[:, :14])
    with pytest.raises(ValueError, match="mode 1 is fixed, but init lacks rows"):
        CPD(3, init=old, fixed=[1]).fit(X)
    with pytest.raises(ValueError, match="init lacks rows"):
        hosvd.split_half(CPD(3, init=old), X)
    with pytest.raises(ValueError, match="ranks must be equal"):
        HOOI(3, init=HOOI(2).fit(X[:, :15])).fit(X)
    assert relative(CPD(3, init=old, fixed=[0, 2]).fit(X).factors[0], old.factors[0]) < 1e-12


def test_new_short_slices_with_spikes_are_not_taken_for_outliers_themselves():
    rng = np.random.default_rng(0)
    clean = np.einsum("ir,jr,kr->ijk", *(rng.exponential(size=(size, 4)) for size in (1500, 8, 5)))
    clean /= clean.std()
    x, seen = clean + 30 * (rng.random(clean.shape) < 0.01), rng.random(clean.shape) < 0.8
    earlier = CPD(4, loss="huber").fit(x[:300], seen[:300])
    assert np.abs(CPD(4, loss="huber", init=earlier).fit(x, seen).to_dense() - clean).max() < 0.5
