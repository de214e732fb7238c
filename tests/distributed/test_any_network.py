"""Irregular graphs, lost messages and races of starts."""

import networkx as nx
import numpy as np
import pytest
import wire
from oracles import cp_dense, normal, random_cp, relative, with_noise

from hosvd import CPD, ConvergenceWarning, DistributedCPD, factor_match_score
from hosvd.distributed import Consensus, adjacency

SENSORS = [
    nx.to_numpy_array(graph)
    for graph in (nx.random_geometric_graph(12, 0.45, seed=seed) for seed in range(6))
    if nx.is_connected(graph)
]
UNCONVERGED = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


@UNCONVERGED
@pytest.mark.parametrize("links", [*SENSORS, nx.to_numpy_array(nx.star_graph(11))])
@pytest.mark.parametrize("drop", [0, 0.3])
def test_any_connected_graph_gives_the_iterates_of_central_als(links, drop, rng):
    x = normal(rng, (9, 10, 14), complex)
    options = {
        "method": "als",
        "init": (None, [normal(rng, (n, 2), complex) for n in x.shape]),
        "max_iter": 3,
        "tol": 0,
    }
    model = DistributedCPD(2, grid=(3, 4), topology=links, drop=drop, **options).fit(x)
    assert relative(model.to_dense(), CPD(2, **options).fit(x).to_dense()) < 1e-8


@UNCONVERGED
def test_so_does_one_on_which_finite_time_consensus_gives_way_to_an_iteration(rng):
    links, x = nx.to_numpy_array(nx.barabasi_albert_graph(60, 2, seed=0)), normal(rng, (6, 10, 14), float)
    assert Consensus(links).method == "chebyshev"
    options = {
        "method": "als",
        "init": (None, [normal(rng, (n, 2), float) for n in x.shape]),
        "max_iter": 3,
        "tol": 0,
    }
    (model, _), _ = wire.run(2, lambda _: DistributedCPD(2, grid=(6, 10), topology=links, **options).fit(x))
    assert relative(model.to_dense(), CPD(2, **options).fit(x).to_dense()) < 1e-8


@pytest.mark.parametrize("method", ["finite-time", "metropolis", "best-constant", "all-reduce"])
def test_resending_keeps_an_average_exact_at_the_expected_cost(method, rng):
    values = normal(rng, (12, 3), complex)
    lossless, consensus, messages = (
        Consensus(SENSORS[0], method=method),
        Consensus(SENSORS[0], method=method, drop=0.3),
        0,
    )
    repeats = 1 + 5000 // lossless.messages
    for _ in range(repeats):
        assert np.abs(consensus.average(values) - values.mean(0)).max() < 1e-10
        messages += consensus.messages
    # A copy and its receipt both arrive with the probability 0.7², and each copy that arrives is answered.
    assert messages / (repeats * lossless.messages) == pytest.approx(1 / 0.7**2 + 1 / 0.7, rel=0.05)
    assert consensus.rounds > 2 * lossless.rounds


def test_running_sums_reach_the_true_mean_without_resending(rng):
    values = normal(rng, (12, 3), complex)

    def deviation(rounds, **losses):
        consensus = Consensus(SENSORS[0], method="metropolis", rounds=rounds, **losses)
        deviation = np.abs(consensus.average(values) - values.mean(0)).max()
        assert consensus.messages == rounds * SENSORS[0].sum()
        return deviation

    assert (
        deviation(40) < deviation(40, drop=0.5) == deviation(40, drop=0.5) != deviation(40, drop=0.5, rng=1)
    )
    assert deviation(1500, drop=0.5) < 1e-10


def test_a_lost_share_waits_for_the_next_message_that_arrives():
    outcomes = {
        tuple(
            Consensus(np.ones((2, 2)), method="metropolis", rounds=1, drop=0.5, rng=seed).average([0.0, 1.0])
        )
        for seed in range(40)
    }
    assert outcomes == {(0, 1), (0.5, 1), (0, 0.5), (0.5, 0.5)}  # each direction is lost by itself


@pytest.mark.parametrize("network", [{}, {"consensus": "metropolis", "rounds": 40}])
def test_a_fit_with_losses_is_repeatable_and_reaches_the_central_one(network, rng):
    x = random_cp(rng, (8, 9, 20), 3, noise=0.1)[0]
    options = {"grid": (2, 3), "polish": False, "method": "als", **network}
    first, again, other = (DistributedCPD(3, drop=0.2, rng=seed, **options).fit(x) for seed in (0, 0, 1))
    assert first.relative_error == pytest.approx(CPD(3).fit(x).relative_error, rel=1e-6)
    assert first.report.traffic == again.report.traffic != other.report.traffic
    assert first.report.messages > DistributedCPD(3, **options).fit(x).report.messages


@pytest.mark.slow
@UNCONVERGED
def test_a_race_finds_what_a_lone_start_misses():
    x, factors = random_cp(np.random.default_rng(0), (8, 8, 20), 5)
    options = {"grid": (2, 2), "method": "als", "init": "random", "max_iter": 200, "tol": 1e-4}

    def finds(seed, starts):
        model = DistributedCPD(5, starts=starts, rng=seed, **options).fit(x)
        assert len(model.report.clusters[0].nmse) <= 200
        return factor_match_score(model, (None, factors)) > 0.999

    missed = next(seed for seed in range(50) if not finds(seed, 1))
    assert finds(missed, 6)


@pytest.mark.parametrize(
    "options", [{}, {"polish": False, "method": "als"}, {"nonnegative": [0, 2], "polish": False}]
)
def test_nonnegative_factors_by_consensus(options, rng):
    x = np.einsum("ir,jr,kr->ijk", *(np.maximum(rng.standard_normal((n, 2)), 0) for n in (8, 9, 30)))
    x += 0.02 * rng.standard_normal(x.shape)
    options = {"nonnegative": True} | options
    model = DistributedCPD(2, clusters=2, grid=(2, 2), topology=adjacency("path", (4,)), **options).fit(x)
    assert min(model.factors[0].min(), model.factors[2].min()) == 0
    assert model.relative_error < 1.02 * CPD(2, nonnegative=options["nonnegative"]).fit(x).relative_error


@pytest.mark.parametrize(
    "network",
    [
        {"clusters": 9, "overlap": 10, "grid": (4, 4)},
        {"grid": (3, 4), "topology": SENSORS[0]},
    ],
)
def test_the_clusters_run_however_good_the_start_is(network, rng):
    x = random_cp(rng, (20, 20, 100), 6, noise=0.1)[0]
    model = DistributedCPD(6, **network).fit(x)
    assert model.converged
    assert model.relative_error == pytest.approx(CPD(6).fit(x).relative_error, rel=1e-6)
    assert model.report.traffic["consensus"].bytes > 0
    assert all(len(cluster.nmse) > 1 for cluster in model.report.clusters)
    assert all(cluster.nmse[-1] == pytest.approx(0.01, rel=0.5) for cluster in model.report.clusters)


@pytest.mark.parametrize("share", [1, 0.5, 0.08])
def test_a_network_predicts_as_well_as_a_central_fit(share, rng):
    clean = random_cp(rng, (16, 16, 60), 3)[0]
    x, seen = with_noise(rng, clean, 0.2), None if share == 1 else rng.random(clean.shape) < share
    central = relative(CPD(3).fit(x, seen).to_dense(), clean)
    for polish in True, False:
        model = DistributedCPD(3, clusters=4, overlap=4, grid=(2, 2), polish=polish).fit(x, seen)
        assert model.converged
        assert relative(model.to_dense(), clean) < 1.03 * central
        assert all(len(each.nmse) > 1 and each.traffic["consensus"].bytes for each in model.report.clusters)


@pytest.mark.parametrize("seed", [2, 3, 7])
def test_a_weak_component_costs_no_race_of_starts(seed):
    """With these seeds the core catches only part of it. A race would take 800 to 1350 rounds."""
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((size, 6)) for size in (20, 20, 100)]
    x = with_noise(rng, cp_dense(np.array([1, 1, 1, 1, 1, 0.25]), factors), 0.1)
    model = DistributedCPD(6, grid=(2, 2)).fit(x)
    assert factor_match_score(model, (None, factors)) > 0.98
    assert model.report.traffic["start"].rounds < 400


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_poor_minimum_does_not_count_as_converged(noise, polish, rng):
    """The start lacks the strongest component, which is orthogonal to the others, so ALS rests there."""
    factors = [np.linalg.qr(rng.standard_normal((size, 3))).Q for size in (6, 7, 12)]
    x = with_noise(rng, cp_dense(np.array([3, 2, 1]), factors), noise)
    options = {"grid": (2, 2), "method": "als", "polish": polish, "tol": 1e-4}
    with pytest.warns(ConvergenceWarning, match="poor minimum.*raise starts"):
        poor = DistributedCPD(2, init=(None, [factor[:, 1:] for factor in factors]), **options).fit(x)
    assert not poor.converged
    assert poor.n_iter < 10
    assert DistributedCPD(2, init=(None, [factor[:, :2] for factor in factors]), **options).fit(x).converged


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_a_consensus_fit_that_falls_apart_has_not_converged(rng):
    x = random_cp(rng, (20, 20, 40), 4, noise=0.03)[0]
    network = {"clusters": 1, "grid": (4, 4), "topology": "mesh", "consensus": "best-constant", "rounds": 1}
    for seed in range(4):
        model = DistributedCPD(
            4, **network, polish=False, method="als", init="random", rng=seed, max_iter=200
        ).fit(x)
        assert not model.converged or model.relative_error < 0.1


@pytest.mark.parametrize("options", [{"clusters": 3}, {"topology": "ring"}, {"drop": 0.3}], ids=str)
def test_one_network_option_is_enough_for_consensus(options, rng):
    x = random_cp(rng, (12, 12, 12), 2)[0]
    model = DistributedCPD(2, **options).fit(x)
    assert model.report.traffic["consensus"].messages > 0
    assert model.relative_error < 1e-8
