import pickle
from pathlib import Path

import numpy as np
import pytest
from oracles import cp_dense, layouts, normal, random_cp, relative, tolerance, with_noise

import hosvd
from hosvd import CPD, ConvergenceWarning, DistributedCPD, LocalBlock, factor_match_score
from hosvd.distributed import adjacency

PAPER = {"clusters": 9, "overlap": 10, "grid": (4, 4)}
SMALL = {"clusters": 3, "overlap": 2, "grid": (2, 3)}
UNCONVERGED = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


def sources(seed):
    t = np.linspace(0, 1, 100)
    waves = [np.sin(19 * t), np.sign(np.sin(31 * t + 1)), 7 * t % 1 - 0.5, np.cos(70 * t), np.sin(110 * t)]
    return [
        *np.random.default_rng(seed).standard_normal((2, 20, 6)),
        np.column_stack([*waves, np.sin(90 * t**2)]),
    ]


def assert_finds(model, factors, score=1 - 1e-8):
    assert factor_match_score(model, (None, factors)) > score


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_the_papers_experiment(seed, polish, rng):
    factors = sources(seed)
    clean = cp_dense(np.ones(6), factors)
    model = DistributedCPD(6, polish=polish, **PAPER).fit(clean)
    assert_finds(model, factors)
    assert model.relative_error < 1e-12
    assert model.report.rounds == (1, 1, 2)
    noisy = with_noise(rng, clean, 0.1)
    model = DistributedCPD(6, polish=polish, **PAPER).fit(noisy)
    assert model.relative_error == pytest.approx(relative(model.to_dense(), noisy), rel=1e-9)
    central = relative(CPD(6).fit(noisy).to_dense(), clean)
    assert relative(model.to_dense(), clean) < (1.001 if polish else 1.005) * central
    # The start has settled, so each cluster needs one sweep to fit its slab and one to see that it has.
    assert {len(cluster.nmse) for cluster in model.report.clusters} == {2}
    assert model.report.bytes < 47 * noisy.nbytes


@UNCONVERGED
@pytest.mark.parametrize(
    "network",
    [
        *({"topology": name} for name in ("hamming", "complete", "mesh", "ring", "path")),
        *({"consensus": name, "topology": "mesh"} for name in ("metropolis", "best-constant", "all-reduce")),
        {"topology": adjacency("mesh", (3, 4)) | np.eye(12, k=2, dtype=bool) | np.eye(12, k=-2, dtype=bool)},
    ],
)
@pytest.mark.parametrize(("shape", "mode"), [((9, 10, 14), 2), ((7, 14, 9), 1)])
def test_exact_consensus_gives_the_iterates_of_central_als(network, shape, mode, rng):
    x = normal(rng, shape, complex)
    options = {
        "method": "als",
        "init": (None, [normal(rng, (n, 3), complex) for n in shape]),
        "max_iter": 4,
        "tol": 0,
    }
    model, central = (
        DistributedCPD(3, clusters=1, grid=(3, 4), **network, **options).fit(x),
        CPD(3, **options).fit(x),
    )
    assert model.report.mode == mode
    assert relative(model.to_dense(), central.to_dense()) < 1e-9
    np.testing.assert_allclose(model.history, central.history, rtol=1e-9)


@UNCONVERGED
def test_large_blocks_give_them_too(dtype, rng):
    x = normal(rng, (41, 45, 50), dtype)
    options = {"method": "als", "init": "svd", "max_iter": 3, "tol": 0}
    model, central = DistributedCPD(4, grid=(2, 2), **options).fit(x), CPD(4, **options).fit(x)
    assert relative(model.to_dense(), central.to_dense()) < tolerance(dtype, 1e5)
    np.testing.assert_allclose(model.history, central.history, rtol=tolerance(dtype, 1e3))


@UNCONVERGED
def test_too_few_rounds_cost_accuracy_that_the_polish_restores(rng):
    x = random_cp(rng, (9, 10, 30), 3, noise=0.05)[0]
    options = {"grid": (3, 4), "topology": "mesh", "consensus": "metropolis", "rounds": 1, "method": "als"}
    rough, best = DistributedCPD(3, polish=False, **options).fit(x), CPD(3).fit(x).relative_error
    assert rough.report.rounds == (1, 1, 1)
    assert rough.relative_error == pytest.approx(relative(rough.to_dense(), x))
    assert rough.relative_error > 1.001 * best
    assert DistributedCPD(3, **options).fit(x).relative_error == pytest.approx(best, rel=1e-6)


@UNCONVERGED
@pytest.mark.parametrize("start", [{}, {"method": "als", "init": "random"}])
def test_nodes_fail_alone_and_succeed_together(start, rng):
    x, factors = random_cp(rng, (8, 8, 30), 6)
    for i, j in np.ndindex(2, 2):
        rows = [slice(2 * i, 2 * i + 2), slice(2 * j, 2 * j + 2), slice(None)]
        own = (None, [factor[cut] for factor, cut in zip(factors, rows, strict=True)])
        alone = CPD(6).fit(x[tuple(rows)])
        assert not hosvd.kruskal_condition(own)
        assert alone.relative_error < 1e-6
        assert factor_match_score(alone, own) < 0.9
    assert_finds(DistributedCPD(6, clusters=2, grid=(4, 4), polish=False, **start).fit(x), factors)


def test_clusters_that_stall_from_their_own_starts_are_repaired():
    factors = sources(0)
    solver = DistributedCPD(6, method="als", init="random", polish=False, max_iter=100, tol=1e-6, **PAPER)
    model = solver.fit(cp_dense(np.ones(6), factors))
    assert_finds(model, factors)
    repairs = [cluster.repair for cluster in model.report.clusters]
    assert {None, "stalled"} <= set(repairs)
    assert sum(cluster.weight for cluster in model.report.clusters) == pytest.approx(1)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_slabs_in_which_a_source_is_silent_are_repaired(noise, rng):
    factors = sources(1)
    factors[2][50:, 0] = 0
    model = DistributedCPD(6, polish=False, **PAPER).fit(
        with_noise(rng, cp_dense(np.ones(6), factors), noise)
    )
    assert_finds(model, factors, 1 - noise**2 / 10 - 1e-8)
    assert [cluster.repair for cluster in model.report.clusters] == [None] * 5 + ["unidentified"] * 4


@UNCONVERGED
@pytest.mark.parametrize("trouble", [None, "silent", "collinear"])
def test_stitching_from_random_starts_comes_near_a_central_fit(trouble):
    factors = sources(7)
    if trouble == "silent":  # each source for half of the time, so that no slab has all
        factors[2][(np.arange(100)[:, None] - 17 * np.arange(6)) % 100 > 45] = 0
    if trouble == "collinear":
        factors[2][:70, 0], factors[2][30:, 2] = factors[2][:70, 1], -factors[2][30:, 3]
    clean = cp_dense(np.ones(6), factors)
    x = with_noise(np.random.default_rng(7), clean, 0.1)
    options = {"method": "als", "init": "random", "polish": False, "max_iter": 40, "tol": 1e-5}
    stitched = DistributedCPD(6, clusters=9, overlap=10, **options).fit(x)
    assert relative(stitched.to_dense(), clean) < 1.15 * relative(CPD(6).fit(x).to_dense(), clean)


def test_slabs_of_zeros_and_of_one_slice(rng):
    x, factors = random_cp(rng, (6, 7, 12), 3)
    x[..., 8:] = factors[2][8:] = 0
    assert_finds(DistributedCPD(3, clusters=12, overlap=0, grid=(2, 2), polish=False).fit(x), factors)


def test_the_polish_counts_each_slice_once(rng):
    x = random_cp(rng, (8, 9, 30), 3, noise=0.5)[0]
    model = DistributedCPD(3, clusters=4, overlap=14, grid=(2, 2), tol=1e-13).fit(x)
    assert relative(model.to_dense(), CPD(3, tol=1e-13).fit(x).to_dense()) < 1e-5


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((9, 8, 31), {}),
        ((31, 7, 8), SMALL),
        ((7, 8, 20), {"mode": -2, "clusters": 2}),
        ((7, 23, 8), {"grid": [(1, 1), (7, 2), (3, 3)]}),
        ((5, 6, 19, 4), {"clusters": 2, "grid": (2, 3, 3)}),
        ((3, 4, 3, 4, 9), {"clusters": 2, "grid": (3, 1, 2, 2), "topology": "ring"}),
    ],
)
def test_any_order_type_and_partition(shape, options, polish, dtype, rng):
    x, factors = random_cp(rng, shape, 3, dtype)
    model = DistributedCPD(3, polish=polish, **options).fit(x)
    assert model.dtype == dtype
    assert max(model.relative_error, relative(model.to_dense(), x)) < tolerance(dtype, 1000)
    assert_finds(model, factors, 0.9999)


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
@pytest.mark.parametrize("rank", [2, 4])
def test_any_scale_and_a_rank_above_the_true_one(scale, rank, rng):
    x = random_cp(rng, (3, 4, 30), 2)[0] * scale
    model = DistributedCPD(rank, **SMALL).fit(x)
    assert model.rank == rank
    assert max(model.relative_error, relative(model.to_dense(), x)) < 1e-12
    np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in model.factors], 1)


def test_input_of_any_kind_gives_one_model_and_is_left_alone(rng):
    x = np.round(100 * random_cp(rng, (5, 6, 20), 2)[0])
    x.flags.writeable = False
    solver = DistributedCPD(2, **SMALL)
    expected = solver.fit(x).to_dense()
    np.testing.assert_array_equal(solver.fit(x).to_dense(), expected)
    for same in *layouts(x), x.astype(int), x.tolist(), LocalBlock(x, (0, 0, 0), x.shape):
        assert relative(solver.fit(same).to_dense(), expected) < 1e-8


@pytest.mark.parametrize("polish", [True, False])
def test_the_callback_and_the_history_follow_the_last_stage(polish, rng, capsys):
    x, seen = random_cp(rng, (5, 6, 20), 2, noise=0.1)[0], []
    options = {"polish": polish, "tol": 0, "max_iter": 4, **SMALL}
    with pytest.warns(ConvergenceWarning, match="DistributedCPD stopped at max_iter=4") as caught:
        model = DistributedCPD(2, callback=lambda *step: seen.append(step[0]), progress=True, **options).fit(
            x
        )
    assert caught[0].filename == __file__
    assert "DistributedCPD" in capsys.readouterr().err
    assert (seen, model.n_iter, model.converged) == ([1, 2, 3, 4], 4, False)
    assert {len(cluster.nmse) for cluster in model.report.clusters} == {4}
    assert DistributedCPD(2, callback=lambda sweep, error: sweep == 2, **options).fit(x).n_iter == 2


@pytest.mark.parametrize("init", ["random", "svd"])
def test_repairs_do_not_pass_for_convergence(init):
    solver = DistributedCPD(6, method="als", init=init, polish=False, max_iter=2, **PAPER)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = solver.fit(cp_dense(np.ones(6), sources(0)))
    assert all(cluster.repair and not cluster.converged for cluster in model.report.clusters)
    assert not model.converged


def test_each_head_stops_its_own_cluster(rng):
    x = random_cp(rng, (8, 9, 40), 3)[0]
    x[..., 25:] = with_noise(rng, x[..., 25:], 0.5)
    first, last = DistributedCPD(3, clusters=2, overlap=2, polish=False).fit(x).report.clusters
    assert first.nmse[-1] < 1e-20 < 0.05 < last.nmse[-1]
    assert len(first.nmse) != len(last.nmse)
    assert (np.diff(last.nmse) < 1e-15).all()


@UNCONVERGED
@pytest.mark.parametrize(("dtype", "entry"), [(float, 8), (complex, 16)])
def test_the_counts_follow_the_cost_model(dtype, entry, rng):
    rank, sweeps = 2, 3
    solver = DistributedCPD(rank, clusters=2, overlap=4, grid=(3, 4), method="als", max_iter=sweeps, tol=0)
    report = solver.fit(normal(rng, (9, 10, 30), dtype)).report
    rounds, neighbours, rows = np.array([1, 1, 3]), np.array([3, 2, 5]), np.array([9 / 3, 10 / 4, 17])
    messages = 12 * neighbours * rounds
    for cluster in report.clusters:
        consensus = rounds.sum(), messages.sum(), messages @ (rank + rows) * rank * entry
        control = 5, 23, 11 * 8 * (3 + 4 * rank) + 24
        assert cluster.traffic["consensus"] == tuple(sweeps * np.array(consensus))
        assert cluster.traffic["control"] == tuple(sweeps * np.array(control))
    assert report.messages == sum(t.messages for cluster in report.clusters for t in cluster.traffic.values())
    assert report.bytes == sum(traffic.bytes for traffic in report.traffic.values())


def test_the_report_is_saved_and_pickled(rng, tmp_path):
    model = DistributedCPD(2, **SMALL).fit(random_cp(rng, (5, 6, 20), 2, noise=0.1)[0])
    model.save(tmp_path / "model.npz")
    for copy in hosvd.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert isinstance(copy, hosvd.CP)
        np.testing.assert_array_equal(copy.to_dense(), model.to_dense())
        assert repr(copy.report) == repr(model.report)
        for found, expected in zip(copy.report.clusters, model.report.clusters, strict=True):
            np.testing.assert_equal(vars(found), vars(expected))


def test_the_traffic_between_processes_is_saved():
    report = hosvd.load(Path(__file__).parents[1] / "saved" / "distributed-cp-processes-2.npz").report
    assert report.between_processes.keys() == {"input", "start", "polish", "coordination"}
    assert report.bytes == sum(traffic.bytes for traffic in report.between_processes.values()) > 0


def test_a_model_from_the_first_release_opens():
    model = hosvd.load(Path(__file__).parents[1] / "saved" / "distributed-cp-1.npz")
    np.testing.assert_allclose(model.to_dense(), np.einsum("i,j,k", [1, 2], [1, 3], [1, 2, 3, 4, 5, 6]))
    assert [cluster.slices for cluster in model.report.clusters] == [range(4), range(2, 6)]
    assert model.report.rounds == (1, 1, 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"clusters": 0}, ValueError, "clusters must be at least 1"),
        ({"clusters": 10**12}, ValueError, "mode 2 has 20"),
        ({"clusters": 2, "overlap": 19}, ValueError, "needs at least 21 slices"),
        ({"overlap": -1}, ValueError, "overlap must be at least 0"),
        ({"grid": 4}, TypeError, "grid must list"),
        ({"grid": (2, 2.5)}, TypeError, r"grid\[1\] must be an integer"),
        ({"grid": (2, 2, 2)}, ValueError, "needs 2 entries"),
        ({"grid": (2, 7)}, ValueError, "cuts mode 1 into 7 blocks, but it has only 6"),
        ({"grid": (100, 100)}, ValueError, "more than 4096 nodes"),
        ({"grid": [(1, 1)] * 2, "clusters": 3}, ValueError, "2 grids, but clusters=3"),
        ({"mode": 3}, ValueError, "mode must be at most 2"),
        ({"topology": "star"}, ValueError, "topology must be one of"),
        ({"topology": np.eye(4)}, ValueError, "topology is not connected"),
        ({"topology": np.ones((3, 3)), "grid": (2, 2)}, ValueError, "topology has 3 nodes"),
        ({"drop": 1}, ValueError, "drop must be at least 0 and below 1"),
        ({"drop": 0.999}, ValueError, "drop must be at most 0.99"),
        ({"starts": 0}, ValueError, "starts must be at least 1"),
        ({"nonnegative": 3}, ValueError, "a mode in nonnegative"),
        ({"consensus": "gossip"}, ValueError, "consensus must be one of"),
        ({"rounds": 3}, ValueError, "rounds=3 needs consensus="),
        ({"polish": "no"}, TypeError, "polish must be True or False"),
        ({"comm": "world"}, TypeError, "comm must be None or"),
        ({"init": (None, [np.ones((6, 2))] * 3)}, ValueError, "init has shape"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        DistributedCPD(2, **options).fit(np.ones((5, 6, 20)))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.ones((4, 20)), ValueError, "at least 3 modes"),
        (np.ones((4, 0, 20)), ValueError, "empty"),
        (None, TypeError, "None on every process"),
        (np.full((4, 4, 20), "a"), TypeError, "real or complex"),
        (np.ma.masked_all((4, 4, 20)), ValueError, "nothing is observed"),
        (
            np.pad(np.full((1, 1, 2), np.inf), ((3, 0), (2, 1), (13, 5))),
            ValueError,
            r"infinity at index \(3, 2, 13\)",
        ),
        (LocalBlock(np.ones((4, 4, 9)), (0, 0, 0), (4, 4, 20)), ValueError, "hold 144 of its 320"),
        (LocalBlock(np.ones((4, 4, 9)), (0, 0, 12), (4, 4, 20)), ValueError, "reaches beyond"),
        (LocalBlock(np.ones((4, 4, 9)), 0, (4, 4, 9)), ValueError, "3 integers each"),
    ],
)
def test_bad_input(x, error, message):
    with pytest.raises(error, match=message):
        DistributedCPD(2, **SMALL).fit(x)


def test_a_rank_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(MemoryError, match="smaller rank"):
        DistributedCPD(10**7).fit(np.ones((5, 6, 20)))
