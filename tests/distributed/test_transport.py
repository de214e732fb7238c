"""What crosses between processes, as the transport sees it."""

import itertools

import numpy as np
import pytest
import wire
from oracles import hilbert, normal, random_cp, relative
from scipy.sparse import coo_array

from hosvd import CPD, HOSVD, DistributedCPD, DistributedHOSVD, LocalBlock, Observed

X = random_cp(np.random.default_rng(0), (24, 22, 60), 3, noise=0.1)[0]
SEEN = np.random.default_rng(1).random(X.shape) < 0.5
UNCONVERGED = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


def even_cuts(size, count):
    return [slice(size * part // count, size * (part + 1) // count) for part in range(count)]


def on_grid(solver, x, grid, kind=np.array):
    """The models from one process for each block of a grid, and the messages."""
    regions = list(itertools.product(*map(even_cuts, x.shape, grid)))
    blocks = [LocalBlock(kind(x[region]), [cut.start for cut in region], x.shape) for region in regions]
    return wire.run(len(blocks), lambda process: solver.fit(blocks[process]))


def observed(block):
    return Observed(coo_array(block))


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ((2, 2, 1), {}),
        ((1, 1, 3), {"method": "als"}),
        ((2, 1, 2), {"topology": "ring"}),
        ((2, 1, 2), {"polish": False, "drop": 0.1, "method": "als"}),
    ],
)
def test_cp_sends_no_entry_and_reports_what_it_sends(grid, options):
    (model, *_), messages = on_grid(DistributedCPD(3, **options), X, grid)
    assert model.relative_error < 1.0001 * CPD(3).fit(X).relative_error
    assert wire.entries_sent(X, messages) == 0
    # Only the tally itself, and the pickles' wrapping of the numbers that nodes send, are left out.
    assert model.report.bytes > 0.9 * sum(len(message.packed) for message in messages)
    if "topology" not in options and "drop" not in options:
        assert model.report.bytes == pytest.approx(sum(len(message.packed) for message in messages), rel=0.05)


@UNCONVERGED
@pytest.mark.parametrize("kind", [coo_array, observed, lambda block: np.ma.masked_equal(block, 0)])
@pytest.mark.parametrize("network", [{}, {"topology": "ring", "method": "als"}])
def test_nor_does_it_for_sparse_data_or_gaps(kind, network):
    _, messages = on_grid(DistributedCPD(3, starts=1, max_iter=4, **network), X * SEEN, (2, 1, 2), kind)
    assert wire.entries_sent(X * SEEN, messages) == 0


@UNCONVERGED
def test_a_process_adds_up_its_nodes_terms_before_it_sends_them():
    def bytes_between_processes(grid):
        solver = DistributedCPD(3, clusters=2, grid=grid, method="als", init="random", tol=0, max_iter=3)
        return wire.run(2, lambda _: solver.fit(X))[0][0].report.traffic["coordination"].bytes

    assert bytes_between_processes((6, 6)) < 1.5 * bytes_between_processes((1, 2))


@pytest.mark.parametrize(
    "options", [{"clusters": 2, "mode": 2, "grid": (1, 1)}, {"init": "svd", "method": "als"}]
)
def test_entries_that_the_user_asks_to_move_are_seen_and_counted(options):
    (model, _), messages = on_grid(DistributedCPD(3, **options), X, (2, 1, 1))
    assert wire.entries_sent(X, messages) > 0.4 * X.size
    assert model.report.traffic["input" if "clusters" in options else "start"].bytes > 0.4 * X.nbytes


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ((2, 1, 1), {"max_error": 0.11}),
        ((1, 1, 3), {"rank": 6}),
        ((1, 2, 1), {"rank": (2, None, 4)}),
        ((2, 2, 1), {"rank": 3}),
        pytest.param((2, 1, 2), {"max_error": 0.11}, marks=pytest.mark.slow),
        pytest.param((2, 2, 2), {"rank": 3}, marks=pytest.mark.slow),
    ],
)
def test_the_sequential_hosvd_sends_no_entry(grid, options):
    (model, *_), messages = on_grid(DistributedHOSVD(sequential=True, **options), X, grid)
    central = HOSVD(sequential=True, **options).fit(X)
    assert wire.entries_sent(X, messages) == 0
    assert model.rank == central.rank
    assert model.relative_error == pytest.approx(relative(model.to_dense(), X))
    assert model.relative_error < 1.002 * central.relative_error


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (hilbert(30), {"max_error": 1e-11}),
        (hilbert(12, 4).astype(np.float32), {"max_error": 1e-4}),
        (normal(np.random.default_rng(0), (20, 21, 22), complex), {"max_error": 0.3}),
        (normal(np.random.default_rng(0), (40, 30), complex), {"rank": 4}),
        (random_cp(np.random.default_rng(0), (4, 5, 300), 3, complex, noise=0.01)[0], {"rank": (2, 2, 9)}),
        (np.zeros((4, 5, 6)), {"rank": 2}),
    ],
)
def test_the_sequential_hosvd_in_place_on_hard_data(x, options):
    (model, *_), _ = on_grid(DistributedHOSVD(sequential=True, **options), x, (2, 2, 1, 1)[: x.ndim])
    central = HOSVD(sequential=True, **options).fit(x)
    assert relative(model.to_dense(), x) <= options.get("max_error", 1.001 * central.relative_error)
    assert model.core.size <= 1.3 * central.core.size
    for factor in model.factors:
        np.testing.assert_allclose(factor.T.conj() @ factor, np.eye(factor.shape[1]), atol=1e-5)
    if x.ndim == 2:
        np.testing.assert_allclose(np.abs(model.core), np.diag(model.singular_values[0][:4]), atol=0.02)


@pytest.mark.parametrize(
    "options",
    [{"rank": 1}, {"rank": (2, 1)}, {"rank": (1, 3)}, {"rank": (8, 2)}, {"max_error": 0.3}],
    ids=str,
)
def test_the_sequential_hosvd_of_a_matrix_has_the_ranks_of_one_process(options, dtype, rng):
    x = (normal(rng, (8, 3), dtype) * [1, 0.1, 0.01] @ normal(rng, (3, 13), dtype)).astype(dtype)
    (model, _), _ = on_grid(DistributedHOSVD(sequential=True, **options), x, (1, 2))
    central = HOSVD(sequential=True, **options).fit(x)
    np.testing.assert_allclose(np.abs(model.core), np.abs(central.core), atol=1e-4)
    assert model.dtype == dtype
    assert relative(model.to_dense(), central.to_dense()) < 1e-3


@UNCONVERGED
@pytest.mark.parametrize("kind", [np.array, coo_array, observed])
@pytest.mark.parametrize("counts", [(4, 8), pytest.param((8, 64), marks=pytest.mark.slow)])
def test_more_processes_bring_none_more_bytes_in_a_sweep(counts, kind, rng):
    size, rank = 4000, 8
    x = coo_array((rng.random(20_000), tuple(rng.integers(size, size=(3, 20_000)))), shape=(size,) * 3)
    if kind is np.array:  # so that the factors outweigh the headers of messages
        x, rank = np.broadcast_to(rng.random((256, 1)), (256,) * 3), 8 if max(counts) == 8 else 24
    else:
        x = kind(x)
    busiest = [wire.busiest_in_a_sweep(processes, x, rank) for processes in counts]
    assert busiest == sorted(busiest, reverse=True)


@UNCONVERGED
@pytest.mark.parametrize("grid", [(2, 2, 1), pytest.param((4, 4, 4), marks=pytest.mark.slow)])
def test_a_sweep_follows_the_cost_model(grid, rng):
    processes, size, rank = int(np.prod(grid)), 4000, 8
    x = coo_array((rng.random(20_000), tuple(rng.integers(size, size=(3, 20_000)))), shape=(size,) * 3)
    rows = 8 * rank * sum(size / count for count in grid)
    assert rows - 8 * rank * 3 * size / processes < wire.busiest_in_a_sweep(processes, x, rank) < 2 * rows
