"""Passes and searches that a fit must spare itself. Only its time would show them, so they are counted inside."""

import numpy as np
import pytest
import tensorly.decomposition
from oracles import (
    cp_dense,
    normal,
    orthonormality,
    random_cp,
    random_tucker,
    relative,
    spectrum,
    tolerance,
    with_noise,
    with_spectrum,
)

from hosvd import CPD, HOOI, HOSVD
from hosvd._core import gram
from hosvd._cp.core_search import CoreSearch
from hosvd._cp.starts import SEARCH_WORK
from hosvd._linalg.unfolding import Unfolding
from hosvd._objectives.squares import SquaredError
from hosvd._operands.convert import as_operand
from hosvd._operands.dense.operand import DenseOperand

pytestmark = pytest.mark.filterwarnings("ignore:components .* cancel each other")


@pytest.fixture
def grams(monkeypatch):
    """For each double-precision Gram matrix that is taken: its order, and the entries that it reads."""
    taken, original = [], Unfolding.gram

    def counted(self, basis=None):
        taken.append((len(result := original(self, basis)), self.array.size))
        return result

    monkeypatch.setattr(Unfolding, "gram", counted)
    return taken


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(("hidden", "orders"), [(0, [60, 8]), (1e-10, [60, 8, 60]), (1e-6, [60, 60])])
def test_exact_low_rank_takes_one_gram_matrix_and_hides_nothing(hidden, orders, kind, grams, rng):
    x = with_spectrum(rng, 60, (30, 20), np.r_[np.logspace(0, -2, 12), hidden], kind)
    model = HOSVD((14, None, None)).fit(x)
    assert [order for order, _ in grams[:-2]] == orders
    assert np.abs(model.singular_values[0] - spectrum(x, 0)).max() < 1e-13
    assert model.relative_error < 1e-13
    assert orthonormality(model.factors[0]) < 1e-14


def test_a_cut_within_an_exact_rank_takes_one_gram_matrix_however_far_the_values_fall(grams, rng):
    x = with_spectrum(rng, 200, (30, 20), np.logspace(0, -3, 80), float)
    found = HOSVD((10, None, None)).fit(x).singular_values[0]
    assert [order for order, _ in grams[:-2]] == [200, 8]
    assert np.abs(found - spectrum(x, 0)).max() < 1e-11


@pytest.mark.parametrize("kind", ["f4", "c8"])
@pytest.mark.parametrize(("least", "few", "single"), [(0.1, 0, True), (1e-4, 0, False), (0.1, 1e5, False)])
def test_single_precision_products_serve_where_the_spectrum_allows(least, few, single, kind, grams, rng):
    x = with_spectrum(rng, 100, (110, 120), np.geomspace(1, least, 100), np.result_type(kind, float))
    x[:, 1, 1] += few * x[:, 0, 0]  # a fibre that the first look at the spectrum does not see
    x = x.astype(kind)
    found, expected = HOSVD(3).fit(x).singular_values[0], spectrum(x, 0)
    assert np.abs(found - expected).max() < 1e-6 * expected[0]
    assert ((100, x.size) not in grams) == single


@pytest.mark.parametrize("solver", [HOOI(4), CPD(4)], ids=["HOOI", "CPD"])
def test_starts_need_no_gram_matrix_of_the_data(solver, grams, rng):
    x = random_cp(rng, (200, 210, 220), 4, noise=0.01)[0]
    assert solver.fit(x).relative_error < 0.01
    assert all(size < x.size / 10 for _, size in grams)


@pytest.mark.parametrize(("rank", "passes"), [(6, 1), (17, 2)])
def test_a_large_fit_takes_a_second_pass_only_for_values_at_its_cut(rank, passes, grams, rng):
    values = 0.5 ** np.arange(24)
    left, right = (np.linalg.qr(normal(rng, (size, 24))).Q for size in (24, 240 * 200))
    x = (left * values @ right.T).reshape(24, 240, 200)
    model = HOSVD((rank, 240, 200), sequential=True).fit(x)
    reported = model.singular_values[0]
    assert [size for _, size in grams].count(x.size) == passes
    assert rank < len(reported) < 24
    assert np.abs(reported - values[: len(reported)]).max() < 1e-11
    assert relative(model.to_dense(), x) == pytest.approx(
        np.linalg.norm(values[rank:]) / np.linalg.norm(values), rel=1e-8
    )


@pytest.mark.parametrize(
    "solver", [HOSVD(3), HOSVD(3, sequential=True, method="sketch")], ids=["exact", "sketch"]
)
def test_the_norm_takes_no_pass_of_its_own(solver, dtype, sizes, monkeypatch, rng):
    sizes(SMALL_INTERMEDIATE=0, SAMPLED_ENTRIES=8, SINGLE_GRAM_WORK=0)
    x, original, read = random_tucker(rng, (12, 22, 23), 3, noise=0.1).astype(dtype), gram.sum_of_squares, []
    monkeypatch.setattr(gram, "sum_of_squares", lambda a, *rest: read.append(a.size) or original(a, *rest))
    model = solver.fit(x)
    assert max(read) < x.size / 2
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), abs=tolerance(dtype))


@pytest.fixture
def searches(monkeypatch):
    """Every search of a core, as it stands after the fit."""
    seen, run = [], CoreSearch.run
    monkeypatch.setattr(CoreSearch, "run", lambda search, *args: seen.append(search) or run(search, *args))
    return seen


@pytest.mark.parametrize("rank", [8, 25, 50])
def test_data_of_no_low_rank_gets_a_short_fit_as_good_as_tensorlys(rank, rng, searches):
    x = with_noise(rng, random_cp(rng, (24, 24, 24), 200)[0], 0.5)
    model = CPD(rank).fit(x)
    assert model.converged
    assert model.n_iter < 200
    assert sum(search.work for search in searches) < 5 * SEARCH_WORK
    theirs = tensorly.decomposition.parafac(x, rank, init="random", random_state=0)
    assert model.relative_error < 1.003 * relative(cp_dense(*theirs), x)


@pytest.mark.parametrize(("noise", "is_clear"), [(0.01, True), (0.6, False)])
def test_a_tiny_tensor_is_searched_once_and_from_one_start_if_that_is_clear(noise, is_clear, rng, searches):
    x, factors = random_cp(rng, (10, 10, 10), 3, noise=noise)
    model, (search,) = CPD(3).fit(x), searches
    assert (len(search.minima) == 1, search.core.size < x.size) == (is_clear, is_clear)
    assert model.n_iter < 10
    assert model.relative_error < CPD(3, method="als", init=(None, factors)).fit(x).relative_error + 1e-8


def test_starts_that_compete_share_their_passes(rng, monkeypatch):
    x, widths, mttkrp = np.abs(normal(rng, (12, 11, 10))), [], DenseOperand.mttkrp

    def recorded(operand, factors, mode):
        widths.append(factors[0].shape[1])
        return mttkrp(operand, factors, mode)

    monkeypatch.setattr(DenseOperand, "mttkrp", recorded)
    CPD(3, nonnegative=True, starts=8).fit(x)
    assert widths[0] == 8 * 3
    assert widths[-1] == 3


@pytest.mark.parametrize("size", range(100, 106))
def test_a_sample_has_distinct_entries_and_no_fewer_than_are_asked_for(size, rng):
    """One that fell short would be taken for scarce data, whose starts take six times the sweeps."""
    x = 1.0 + np.arange(size * 900).reshape(size, 30, 30)
    sample = as_operand(x, rng.random(x.shape) < 0.6).sample(3000)
    values = np.concatenate([batch.values for batch in sample.batches()])
    assert 3000 <= len(np.unique(values)) == len(values) < 3500


def test_a_matrix_in_its_own_units_does_not_crawl_through_mixtures_that_fit_alike(rng):
    x = with_noise(rng, random_cp(rng, (20_000, 30), 3)[0], 0.05) * 10 ** rng.uniform(-2, 2, 30)
    assert CPD(3).fit(x, rng.random(x.shape) < 0.8).n_iter < 30


def test_a_tall_table_is_not_searched_as_scarce_data_is(rng, monkeypatch):
    sweeps, sweep = [], SquaredError.sweep
    monkeypatch.setattr(SquaredError, "sweep", lambda *given: sweeps.append(0) or sweep(*given))
    x = with_noise(rng, random_cp(rng, (30_000, 5, 4), 3)[0], 0.1)
    assert CPD(3).fit(x, rng.random(x.shape) < 0.8).relative_error < 0.1
    assert len(sweeps) < 100
