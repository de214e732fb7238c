"""Every kind of data on several processes, against the fit of one."""

import dask.array
import numpy as np
import pytest
import wire
from oracles import normal, random_cp, relative, tolerance
from scipy.sparse import coo_array

from hosvd import CPD, HOSVD, DistributedCPD, DistributedHOSVD, LocalBlock, Observed
from hosvd.distributed._spread.operands import SpreadWeighted

RNG = np.random.default_rng(0)
X, FACTORS = random_cp(RNG, (9, 2, 14), 2, noise=0.1)
SEEN, FEW, WEIGHTS = RNG.random(X.shape) < 0.7, RNG.random(X.shape) < 0.13, RNG.random(X.shape)
SEEN[3] = False
START = None, [factor + 0.2 * normal(RNG, factor.shape, float) for factor in FACTORS]
pytestmark = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


def listed(x, seen):
    return Observed(coo_array((x[seen], seen.nonzero()), shape=x.shape))


# Each gives the arguments of `fit` for the slices `cut` of the last mode.
KINDS = {
    "dense": lambda cut: (X[..., cut], None, None),
    "sparse": lambda cut: (coo_array((X * SEEN)[..., cut]), None, None),
    "mask": lambda cut: (np.where(SEEN, X, np.nan)[..., cut], SEEN[..., cut], None),
    "few": lambda cut: (np.ma.array(X, mask=~FEW)[..., cut], None, None),
    "lazy": lambda cut: (dask.array.from_array(np.ma.array(X, mask=~SEEN)[..., cut], -1), None, None),
    "weights": lambda cut: (X[..., cut], SEEN[..., cut], 1e200 * WEIGHTS[..., cut]),
    "observed": lambda cut: (listed(X[..., cut], SEEN[..., cut]), None, None),
    "weighted list": lambda cut: (listed(X[..., cut], SEEN[..., cut]), None, WEIGHTS[..., cut]),
}
# The slices that each process holds: two pieces, an empty one, none, and one.
PIECES = [[slice(9, 14), slice(0, 2)], [slice(5, 5)], [], [slice(2, 9)]]


def fit(solver, x, mask, weights):
    return solver.fit(x, mask, entry_weights=weights)


def arguments(kind, way, process):
    if way == "everywhere" or (way == "on one" and process == 1):
        return KINDS[kind](slice(None))
    if way == "on one":
        return None, None, None
    pieces = [KINDS[kind](cut) for cut in PIECES[process]]
    blocks = [
        LocalBlock(x, (0, 0, cut.start), X.shape)
        for (x, _, _), cut in zip(pieces, PIECES[process], strict=True)
    ]
    return blocks, [piece[1] for piece in pieces], [piece[2] for piece in pieces]


@pytest.mark.parametrize("way", ["everywhere", "on one", "pieces"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_iterates_are_those_of_one_process(kind, way):
    options = {"init": START, "max_iter": 4, "tol": 0}
    # The search of a core has no part in this, so complete data takes plain sweeps.
    options |= {"method": "als"} if kind in ("dense", "sparse") else {}
    models, _ = wire.run(4, lambda process: fit(DistributedCPD(2, **options), *arguments(kind, way, process)))
    central = fit(CPD(2, **options), *KINDS[kind](slice(None)))
    assert all(np.array_equal(model.to_dense(), models[0].to_dense()) for model in models)
    assert relative(models[0].to_dense(), central.to_dense()) < 1e-8
    np.testing.assert_allclose(models[0].history, central.history, rtol=1e-8)
    assert (models[0].shrinkage is None) == (central.shrinkage is None)


@pytest.mark.parametrize("way", ["everywhere", "on one", "pieces"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "dense"])
def test_so_are_those_of_a_network_that_loses_messages(kind, way):
    """Plain ALS runs by consensus in one cluster."""
    options = {"init": START, "max_iter": 2, "tol": 0, "method": "als"}
    solver = DistributedCPD(2, grid=(2, 2), drop=0.2, clusters=1, topology="path", **options)
    (model, *_), _ = wire.run(4, lambda process: fit(solver, *arguments(kind, way, process)))
    central = fit(CPD(2, **options), *KINDS[kind](slice(None)))
    # With so few entries some rows' equations are singular, and only shrinkage keeps rounding from growing there.
    error = 1e-3 if kind == "few" else 1e-7
    np.testing.assert_allclose(model.history, central.history, rtol=error)
    assert error > 1e-7 or relative(model.to_dense(), central.to_dense()) < error
    assert model.report.traffic["consensus"].bytes > 0


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        ("mask", "pieces"),
        ("few", "everywhere"),
        ("lazy", "on one"),
        ("weights", "everywhere"),
        ("observed", "on one"),
        ("weighted list", "pieces"),
    ],
)
def test_overlapping_clusters_count_each_observation_once(kind, way):
    options = {"init": START, "max_iter": 2, "tol": 0}
    solver = DistributedCPD(2, grid=(2, 2), drop=0.2, clusters=2, overlap=3, **options)
    (model, *_), _ = wire.run(4, lambda process: fit(solver, *arguments(kind, way, process)))
    root = np.sqrt(
        FEW if kind == "few" else SEEN * WEIGHTS if kind.startswith("weight") else SEEN, dtype=float
    )
    assert model.relative_error == pytest.approx(relative(root * model.to_dense(), root * X))
    if kind != "few":  # whose singular rows make rounding grow
        assert relative(model.to_dense(), fit(solver, *KINDS[kind](slice(None))).to_dense()) < 1e-6
    assert model.report.traffic["consensus"].bytes > 0


@pytest.mark.parametrize(
    "options", [{}, {"method": "als", "polish": False}, {"method": "als", "nonnegative": True}]
)
@pytest.mark.parametrize(("kind", "dtype"), [("sparse", "f8"), ("mask", "f4"), ("observed", "f8")])
def test_clusters_recover_what_they_never_saw(kind, dtype, options, rng):
    factors = [(rng.random((size, 2)) * (rng.random((size, 2)) < 0.7)).astype(dtype) for size in (10, 11, 24)]
    factors[0][5:] *= kind != "sparse"  # which leaves half of the nodes without an entry
    x = np.einsum("ir,jr,kr->ijk", *factors)
    seen = rng.random(x.shape) < 0.7
    given = {"sparse": [coo_array(x)], "mask": [x, seen], "observed": [listed(x, seen)]}[kind]
    model = DistributedCPD(2, clusters=2, grid=(2, 1), starts=1, **options).fit(*given)
    assert model.dtype == dtype
    assert relative(model.to_dense(), x) < max(1e-6, tolerance(dtype, 1e4))


@pytest.mark.parametrize("kind", ["mask", "observed"])
def test_rows_are_solved_in_turns(kind, sizes):
    sizes(ROW_GRAM_ENTRIES=8)
    options = {"init": START, "max_iter": 2, "tol": 0, "nonnegative": 1}
    (model, *_), _ = wire.run(3, lambda _: fit(DistributedCPD(2, **options), *KINDS[kind](slice(None))))
    assert relative(model.to_dense(), fit(CPD(2, **options), *KINDS[kind](slice(None))).to_dense()) < 1e-8


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("sparse", "c8"),
        ("sparse", "f8"),
        ("mask", "f4"),
        ("mask", "c16"),
        ("observed", "c8"),
        ("nonnegative", "f4"),
    ],
)
def test_default_fits_recover_what_they_never_saw(kind, dtype, rng):
    factors = [normal(rng, (size, 2), dtype) * (rng.random((size, 2)) < 0.7) for size in (12, 13, 14)]
    x = np.einsum("ir,jr,kr->ijk", *(map(np.abs, factors) if kind == "nonnegative" else factors))
    seen = rng.random(x.shape) < 0.6
    given = {"sparse": [coo_array(x)], "mask": [x, seen], "observed": [listed(x, seen)], "nonnegative": [x]}[
        kind
    ]
    solver = DistributedCPD(2, nonnegative=kind == "nonnegative", starts=2)
    (model, _), _ = wire.run(2, lambda _: solver.fit(*given))
    assert model.dtype == dtype
    assert relative(model.to_dense(), x) < max(1e-6, tolerance(dtype, 1e4))
    assert kind != "nonnegative" or all(factor.min() >= 0 for factor in model.factors)


@pytest.mark.parametrize("way", ["everywhere", "on one", "pieces"])
@pytest.mark.parametrize("options", [{"rank": 3}, {"rank": (None, 2, 3)}, {"max_error": 0.4}])
def test_the_sparse_hosvd_is_that_of_one_process(options, way):
    (model, *_), _ = wire.run(
        4, lambda process: DistributedHOSVD(**options).fit(arguments("sparse", way, process)[0])
    )
    central = HOSVD(**options).fit(coo_array(X * SEEN))
    assert relative(model.to_dense(), central.to_dense()) < 1e-7
    assert model.relative_error == pytest.approx(central.relative_error)


@pytest.mark.parametrize("options", [{"rank": 4}, {"max_error": 0.9}])
def test_and_so_it_is_for_scattered_entries_with_repeats(options, rng):
    points = (3000 * rng.random((3, 1500)) ** 6).astype(int)
    x = coo_array((normal(rng, 1500, complex), tuple(points)), shape=(3000, 3100, 3200))
    (model, *_), _ = wire.run(5, lambda _: DistributedHOSVD(**options).fit(x))
    central = HOSVD(**options).fit(x)
    assert (model.rank, model.relative_error) == (
        central.rank,
        pytest.approx(central.relative_error, rel=1e-6),
    )
    for found, values in zip(model.singular_values, central.singular_values, strict=True):
        np.testing.assert_allclose(found, values, atol=1e-6 * values[0])


@pytest.mark.parametrize("order", [2, 9])
def test_fibres_come_together_in_many_buckets_at_any_order(order, sizes, rng):
    """At order 9, a fibre's coordinates are too many for one key. Pairs of fibres differ only in the last of them."""
    sizes(BUCKET=100)
    points = rng.integers(1000, size=(order, 400)).repeat(4, axis=1)
    points[0] = rng.integers(6, size=1600)
    points[-1, ::2] = rng.integers(1000, size=800)
    x = coo_array((normal(rng, 1600, float), tuple(points)), shape=(6,) + (1000,) * (order - 1))
    halves = [points[0] < 3, points[0] >= 3]
    corners = [(3 * half,) + (0,) * (order - 1) for half in range(2)]
    blocks = [
        LocalBlock(
            coo_array((x.data[own], tuple((points.T[own] - at).T)), shape=(3, *x.shape[1:])), at, x.shape
        )
        for own, at in zip(halves, corners, strict=True)
    ]
    rank = (3,) + (1,) * (order - 2) + (3,)
    (model, _), _ = wire.run(2, lambda process: DistributedHOSVD(rank).fit(blocks[process]))
    np.testing.assert_allclose(model.singular_values[0], HOSVD(rank).fit(x).singular_values[0], rtol=1e-7)


@pytest.mark.parametrize(
    "x", [coo_array((4, 5, 6)), coo_array((np.ones(6), (range(6), range(6)[::-1], range(6))))]
)
def test_zeros_and_ties(x):
    for solver, central in (DistributedHOSVD, HOSVD), (DistributedCPD, CPD):
        (model, *_), _ = wire.run(3, lambda _, solver=solver: solver(2).fit(x))
        assert model.relative_error == pytest.approx(central(2).fit(x).relative_error)


@pytest.mark.parametrize(
    "given",
    [
        lambda x: (x, SEEN, None),
        lambda x: (x, None, SEEN * WEIGHTS),
        lambda x: (np.ma.array(x, mask=~SEEN), None, None),
    ],
    ids=["mask", "weights", "masked array"],
)
def test_the_gaps_may_hold_other_values_on_each_process(given):
    solver = DistributedCPD(2, init=START, max_iter=2, tol=0)
    (model, _), _ = wire.run(2, lambda process: fit(solver, *given(np.where(SEEN, X, 9.0 * process))))
    assert relative(model.to_dense(), fit(solver, *given(X)).to_dense()) < 1e-8


@pytest.mark.parametrize("options", [{}, {"method": "als", "init": "random", "polish": False}], ids=str)
def test_a_network_stays_in_step_on_processes_that_round_differently(options, monkeypatch, rng):
    def blurred(exact):
        return lambda *arguments: (
            (found := exact(*arguments)) * (1 + 4e-16 * rng.standard_normal(found.shape))
        )

    monkeypatch.setattr(np, "sqrt", blurred(np.sqrt))
    monkeypatch.setattr(np, "vecdot", blurred(np.vecdot))
    x = random_cp(rng, (8, 9, 20), 2)[0]  # exact, so that decisions near the end hang on the last bits
    models, _ = wire.run(3, lambda _: DistributedCPD(2, clusters=2, starts=2, **options).fit(x))
    assert all(np.array_equal(model.factors[0], models[0].factors[0]) for model in models)
    assert relative(models[0].to_dense(), x) < 1e-6


def test_gaps_and_weights_travel_in_small_messages(sizes, rng):
    sizes(MESSAGE_BYTES=4000)
    x, weights = rng.random((2, 20, 20, 20))
    seen, solver = rng.random(x.shape) < 0.7, DistributedCPD(2, method="als", init="random", max_iter=1)
    _, messages = wire.run(2, lambda process: solver.fit(None) if process else fit(solver, x, seen, weights))
    assert max(len(each.packed) for each in messages if each.stage == "input") < 10_000


def test_complex_weights_are_refused_before_they_travel():
    solver = DistributedCPD(2)
    with pytest.raises(TypeError, match="entry_weights must be real"):
        wire.run(2, lambda process: solver.fit(None) if process else fit(solver, X, None, 1j * WEIGHTS))


SPOILED = np.where(np.arange(X.size).reshape(X.shape) == X.size - 2, np.inf, X)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda _: (coo_array(SPOILED), None, None), r"infinity at index \(8, 1, 12\)"),
        (lambda _: (SPOILED, X[0, 0, 0] != X, None), r"infinity at index \(8, 1, 12\)"),
        (lambda _: (Observed(coo_array(SPOILED)), None, None), r"infinity at index \(8, 1, 12\)"),
        (lambda _: (X, SEEN & False, None), "nothing is observed"),
        (lambda _: (coo_array(X), SEEN, None), "mask is not supported for sparse"),
        (lambda process: (X, SEEN if process else None, None), "must pass its mask"),
        (lambda process: (coo_array(X) if process else X, None, None), "dense on process 0 but sparse"),
        (lambda process: (coo_array(X * (SEEN ^ bool(process))), None, None), "other values on process 1"),
        (lambda process: (np.where(SEEN, X + process, np.nan), SEEN, None), "other values on process 1"),
        (lambda process: (X, SEEN ^ bool(process), None), "other values on process 1"),
        (lambda process: (None, SEEN, None) if process else (X, None, None), "process 1 passes a mask"),
        (lambda _: ([LocalBlock(X, (0, 0, 0), X.shape)], SEEN, None), "mask must be a list"),
        (lambda process: ([LocalBlock(X, (0, 0, 0), X.shape)] * 2 * process, None, None), "overlap"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises(ValueError, match=message):
        wire.run(2, lambda process: fit(DistributedCPD(2), *given(process)))


def test_a_sample_of_a_spread_list_is_no_smaller_than_was_asked_for(sizes, monkeypatch):
    """One that fell short would be taken for scarce data, whose starts take many more sweeps."""
    x, spare, drawn = random_cp(np.random.default_rng(0), (12, 12, 12), 1)[0], [], SpreadWeighted._drawn

    def recorded(operand, count):
        spare.append((sample := drawn(operand, count)).observed - count)
        return sample

    monkeypatch.setattr(SpreadWeighted, "_drawn", recorded)
    sizes(LEAST_SAMPLE=301)  # Each of three equal parts has a share of 100.3.
    blocks = [LocalBlock(listed(x[i : i + 4], x[:4] != 0), (i, 0, 0), x.shape) for i in (0, 4, 8)]
    DistributedCPD(1, starts=1, max_iter=2).fit(blocks)
    assert 0 <= min(spare) <= max(spare) < 3
