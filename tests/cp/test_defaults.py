"""Ordinary problems on which a default fit can go quietly wrong. `test_families.py` draws many more."""

import numpy as np
import pytest
from oracles import cp_dense, normal, relative
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, HOOI, Observed, penalties


def signal(rng, shape, rank):
    x = cp_dense(np.ones(rank), [normal(rng, (size, rank)) for size in shape])
    return x / x.std()


def bands(rng, size, rank):
    centres = (np.arange(rank) + rng.uniform(0.3, 0.7, rank)) * size / rank
    return np.exp(-(((np.arange(size)[:, None] - centres) / (size / 7)) ** 2))


@pytest.mark.parametrize("solver", [CPD(3), HOOI(2)], ids=["CPD", "HOOI"])
@pytest.mark.parametrize("shape", [(200, 150, 90), (9,) * 7])
def test_a_thinly_seen_constant_is_that_constant(solver, shape, rng):
    known, asked = (tuple(rng.integers(shape, size=(count, len(shape))).T) for count in (3000, 200))
    model = solver.fit(Observed(coo_array((np.full(3000, -7.25), known), shape=shape)))
    np.testing.assert_allclose(model.to_dense(asked), -7.25, rtol=1e-4)


@pytest.mark.parametrize("solver", [CPD(3), HOOI(3)], ids=["CPD", "HOOI"])
def test_an_offset_costs_only_its_component(solver, rng):
    clean = 1000 + signal(rng, (40, 35, 30), 2)
    seen = rng.random(clean.shape) < 0.05
    model = solver.fit(clean + 0.1 * normal(rng, clean.shape), seen)
    assert np.std(model.to_dense() - clean) < 0.08


def test_variables_in_their_own_units(rng, tmp_path):
    units, clean = np.array([1, 1e4, 1, 2, 1e-3, 1])[:, None, None], signal(rng, (6, 30, 24), 2)
    x, seen = units * (clean + 0.05 * normal(rng, clean.shape)), rng.random(clean.shape) < 0.5
    model = CPD(2).fit(x, seen)
    assert np.std(model.to_dense() / units - clean, (1, 2)).max() < 0.03
    assert np.abs(np.log10(model.shrinkage.slice_noise[0] / units.ravel())).max() < 0.6
    model.save(tmp_path / "model.npz")
    rows = hosvd.load(tmp_path / "model.npz").project(x, 1, mask=seen)
    assert relative(rows, model.factors[1]) < 0.01


@pytest.mark.parametrize(
    "solver", [CPD(3), CPD(4), HOOI(3), CPD(3, loss="huber")], ids=["CPD", "spare", "HOOI", "Huber"]
)
def test_a_tall_table_in_its_own_units_is_filled_as_well_as_in_one_unit(solver, rng):
    clean, units = signal(rng, (400, 16), 2) + rng.uniform(1, 30, 16), 10 ** rng.uniform(-2, 2, 16)
    x, seen = clean + 0.2 * normal(rng, clean.shape), rng.random(clean.shape) < 0.85
    even, own = solver.fit(x, seen).to_dense(), solver.fit(x * units, seen).to_dense() / units
    assert np.std((own - clean)[~seen]) < 1.3 * np.std((even - clean)[~seen])


@pytest.mark.parametrize(
    ("name", "rank", "limit"), [("wine", 3, 0.85), ("breast_cancer", 3, 0.7), ("breast_cancer", 7, 0.55)]
)
def test_real_tables_in_their_own_units(name, rank, limit, rng):
    """The error is in deviations of each variable, so its mean would give 1."""
    x = getattr(pytest.importorskip("sklearn.datasets"), f"load_{name}")().data
    seen = rng.random(x.shape) < 0.8
    assert np.std(((CPD(rank).fit(x, seen).to_dense() - x) / x.std(0))[~seen]) < limit


@pytest.mark.parametrize("way", ["weights", "gamma"])
def test_peaks_keep_their_height_under_noise_in_proportion(way, rng):
    means = 0.1 + cp_dense([30, 20], [bands(rng, size, 2) for size in (30, 36, 20)])
    x, seen = rng.gamma(30, means / 30), rng.random(means.shape) < 0.6
    if way == "gamma":
        model = CPD(3, loss="gamma").fit(x, seen)
    else:
        model = CPD(3, nonnegative=True).fit(x, seen, entry_weights=means**-2)
    assert relative(model.to_dense(), means) < 0.06


@pytest.mark.parametrize("seed", range(3))
def test_tucker_keeps_narrow_peaks_whose_weights_are_low(seed):
    rng = np.random.default_rng(seed)
    clean = cp_dense([30, 20, 25], [bands(rng, size, 3) ** 2 for size in (30, 26, 20)])
    sizes, seen = 0.02 + clean, rng.random(clean.shape) < 0.6
    model = HOOI(3).fit(clean + 0.2 * sizes * normal(rng, clean.shape), seen, entry_weights=sizes**-2)
    assert relative(model.to_dense(), clean) < 0.1


def test_new_slices_take_weights(rng):
    x, weights = signal(rng, (9, 11, 10), 2) + normal(rng, (9, 11, 10)), rng.lognormal(size=(9, 11, 10))
    model = CPD(2, shrink=False).fit(x, entry_weights=weights)
    assert relative(model.project(x, 1, entry_weights=weights), model.factors[1]) < 1e-3
    assert relative(model.project(x, 1), model.factors[1]) > 0.02


def test_one_gap_changes_a_fit_of_rare_counts_little(rng):
    x = rng.poisson(cp_dense(np.full(6, 0.3), [rng.gamma(0.15, 3, (size, 6)) for size in (40, 30, 30)]))
    seen = np.arange(x.size).reshape(x.shape) != 17
    whole, holed = (CPD(6, loss="poisson").fit(x, mask).to_dense() for mask in (None, seen))
    assert relative(holed, whole) < 0.1


@pytest.mark.parametrize("level", [0.3, 5])
def test_counts_that_were_divided_by_their_total(level, rng):
    rates = cp_dense(np.full(2, level), [rng.gamma(1, size=(size, 2)) for size in (20, 18, 16)])
    x, seen = rng.poisson(rates), rng.random(rates.shape) < 0.8
    counted, divided = (
        CPD(2, loss="poisson").fit(x / total, seen).to_dense() * total for total in (1, x.sum())
    )
    assert relative(divided, rates) < 1.1 * relative(counted, rates)


@pytest.mark.parametrize("share", [0.02, 0.15])
def test_a_spare_component_takes_no_spike(share, rng):
    clean = signal(rng, (12, 15, 10, 9), 1)
    x = clean + 300 * normal(rng, clean.shape) * (rng.random(clean.shape) < share)
    assert np.abs(CPD(3, loss="huber").fit(x).to_dense() - clean).max() < 1e-2


@pytest.mark.parametrize("seed", range(5, 9))
def test_an_exact_narrow_peak_among_spikes(seed):
    rng, shape = np.random.default_rng(seed), (30, 34, 28)
    amounts = rng.random((30, 1)) ** 2
    peaks = [
        np.exp(-0.5 * ((np.arange(n)[:, None] - rng.integers(n)) / rng.uniform(0.7, 2.5)) ** 2)
        for n in shape[1:]
    ]
    clean = cp_dense(np.ones(1), [amounts, *peaks])
    x = clean / clean.std() + 100 * rng.random(shape) * (rng.random(shape) < 0.02)
    assert np.std(CPD(3, loss="huber").fit(x).to_dense() - clean / clean.std()) < 0.01


@pytest.mark.parametrize("seed", range(4, 8))
def test_scarce_data_with_a_few_huge_entries(seed):
    rng, shape = np.random.default_rng(seed), (14, 12, 16, 10)
    x = cp_dense(np.ones(2), [normal(rng, (size, 2)) * rng.lognormal(0, 0.9, (size, 1)) for size in shape])
    x /= x.std()
    assert np.std(CPD(2).fit(x, rng.random(shape) < 0.04).to_dense() - x) < 0.01


def test_huber_keeps_ratings_on_their_scale(rng):
    stars = np.clip(np.round(5.4 + 0.8 * signal(rng, (80, 60, 4), 2)), 1, 5)  # mostly fives
    model = CPD(3, loss="huber").fit(stars, rng.random(stars.shape) < 0.15)
    assert np.std(model.to_dense() - stars) < np.std(stars)


def test_a_unimodal_peak_at_an_end_is_upright(rng):
    peaks = np.exp(-(((np.arange(40)[:, None] - [0, 20, 39]) / 7) ** 2))
    x = cp_dense(np.ones(3), [normal(rng, (15, 3)), peaks, normal(rng, (12, 3))])
    found = CPD(3, penalties={1: penalties.Unimodal()}).fit(x + 0.01 * normal(rng, x.shape)).factors[1]
    assert found.min() > -0.02
    np.testing.assert_allclose(sorted(found.argmax(0)), [0, 20, 39], atol=1)


def test_a_scan_of_noise_suggests_no_rank(rng):
    x = normal(rng, (20, 20, 20))
    scan = hosvd.rank_scan(x, [2, 3], starts=2, folds=2)
    assert scan.suggested_rank is None
    assert "No rank is suggested" in repr(scan)


def test_a_scan_of_many_modes_has_no_core(rng):
    known = tuple(rng.integers(4, size=(9, 500)))
    x = Observed(coo_array((3 + 0.1 * normal(rng, 500), known), shape=(4,) * 9))
    assert np.isnan(
        hosvd.rank_scan(x, [1, 4], starts=2, folds=1, shrink=False, max_iter=5).core_consistency[1]
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_few_variables_on_levels_that_dwarf_them(seed):
    rng, shape = np.random.default_rng(seed), (6, 26, 40)
    hours = np.linspace(0, 6, shape[2])[:, None]
    factors = [
        rng.standard_normal((6, 2)),
        rng.uniform(0.5, 1.5, (26, 2)),
        np.sin(hours + np.array([0, 1.5])),
    ]
    signal = np.einsum("ir,jr,kr->ijk", *factors)
    units = (10 ** rng.uniform(-1, 2, 6) / signal.std((1, 2)))[:, None, None]
    truth = (signal + 10 ** rng.uniform(0.5, 2.6, (6, 1, 1))) * units
    seen = np.broadcast_to((rng.random((6, 26, 1)) < 0.6) | (np.arange(6) < 2)[:, None, None], shape)
    found = CPD(3).fit(truth + 0.05 * units * rng.standard_normal(shape), seen).to_dense()
    assert np.sqrt(np.mean(((found - truth) / units)[~seen] ** 2)) < 0.05


@pytest.mark.parametrize("seed", [8, 11, 16])
def test_spare_components_do_not_hide_the_noise_of_a_large_variable(seed):
    rng, shape = np.random.default_rng(seed), (8, 14, 16, 18)
    units = 10 ** rng.uniform(-1, 2.5, (8, 1, 1, 1))
    clean = signal(rng, shape, 1) + 10 ** rng.uniform(0, 2.5, units.shape)
    seen = rng.random(shape) < 0.033
    found = CPD(4).fit(units * (clean + 0.3 * normal(rng, shape)), seen).to_dense()
    assert np.sqrt(np.mean((found / units - clean) ** 2)) < 0.35


@pytest.mark.parametrize("seed", [4, 9, 26])
def test_spare_tucker_ranks_of_exact_data_far_from_zero_stay_out_of_missing_fibres(seed):
    rng, shape = np.random.default_rng(seed), (24, 30, 28)
    clean = signal(rng, shape, 1) + 1000
    seen = np.broadcast_to(rng.random((24, 30, 1)) < 0.5, shape)
    assert np.abs(HOOI(3).fit(clean, seen).to_dense() - clean).max() < 1e-3


@pytest.mark.parametrize("seed", [21, 35, 43])
def test_spare_components_leave_a_missing_corner_when_a_fit_rests_just_above_rounding(seed):
    rng, shape = np.random.default_rng(seed), (16, 21, 11, 9)
    clean, (rows, columns) = signal(rng, shape, 3), np.indices(shape)[:2]
    assert np.abs(CPD(5).fit(clean, rows / 16 + columns / 21 < 1.3).to_dense() - clean).max() < 1e-3


@pytest.mark.parametrize("weighted", [False, True])
def test_every_kind_of_start_suits_spread_data(weighted, rng):
    x, seen = signal(rng, (12, 11, 10), 2), rng.random((12, 11, 10)) < 0.5
    weights = rng.lognormal(size=x.shape) if weighted else None
    model = hosvd.DistributedCPD(2, starts=5).fit(
        x + 0.01 * normal(rng, x.shape), seen, entry_weights=weights
    )
    assert relative(model.to_dense(), x) < 0.02
