import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from oracles import normal

from hosvd.distributed import Consensus, adjacency

METHODS = ["finite-time", "metropolis", "best-constant", "all-reduce"]


def deviation(consensus, rng):
    values = normal(rng, (len(consensus.adjacency), 3, 2), complex)
    return np.abs(consensus.average(values) - values.mean(0)).max()


@pytest.mark.parametrize(
    ("topology", "grid", "expected"),
    [
        ("hamming", (4, 3), nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(3))),
        ("mesh", (4, 3), nx.grid_2d_graph(4, 3)),
        ("complete", (2, 3), nx.complete_graph(6)),
        ("ring", (3, 2, 2), nx.cycle_graph(12)),
        ("path", (3, 3), nx.path_graph(9)),
        ("ring", (2,), nx.path_graph(2)),
        ("ring", (1, 1), nx.path_graph(1)),
    ],
)
def test_topologies(topology, grid, expected):
    assert nx.is_isomorphic(nx.from_numpy_array(adjacency(topology, grid)), expected)


@pytest.mark.parametrize(
    ("topology", "grid", "rounds"),
    [
        ("hamming", (4, 4), 2),
        ("hamming", (4,), 1),
        ("hamming", (3, 4), 3),
        ("hamming", (2, 2, 2), 3),
        ("ring", (16,), 8),
        ("path", (64,), 63),
        ("path", (1,), 0),
    ],
)
def test_finite_time_takes_a_round_for_each_distinct_eigenvalue(topology, grid, rounds, rng):
    consensus = Consensus(adjacency(topology, grid))
    assert (consensus.method, consensus.rounds) == ("finite-time", rounds)
    assert consensus.messages == rounds * consensus.adjacency.sum()
    assert deviation(consensus, rng) < 1e-11


@pytest.mark.parametrize(
    ("graph", "most_rounds"),
    [
        (nx.barabasi_albert_graph(60, 2, seed=0), 120),
        (nx.grid_2d_graph(9, 11), 200),
        (nx.barbell_graph(40, 20), 4000),
        (nx.path_graph(500), 5000),
        (nx.lollipop_graph(150, 150), 20_000),
    ],
)
def test_finite_time_gives_way_to_an_iteration_where_rounding_spoils_it(graph, most_rounds, rng):
    consensus = Consensus(nx.to_numpy_array(graph))
    assert consensus.method == "chebyshev"
    assert consensus.rounds <= most_rounds
    assert deviation(consensus, rng) < 1e-11


def test_finite_time_stays_where_it_meets_the_tolerance(rng):
    consensus = Consensus(adjacency("path", (500,)), tol=1e-8)
    assert (consensus.method, consensus.rounds) == ("finite-time", 499)
    assert deviation(consensus, rng) < 1e-8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("nodes", [1, 2, 3, 7, 8, 21])
def test_every_method_averages_on_any_connected_graph(method, nodes, rng):
    links = nx.to_numpy_array(nx.random_labeled_tree(nodes, seed=nodes)) + (rng.random((nodes, nodes)) < 0.1)
    assert deviation(Consensus(scipy.sparse.csr_array(links + links.T), method=method), rng) < 1e-10


def test_a_round_is_equation_11_with_metropolis_weights():
    star = nx.to_numpy_array(nx.star_graph(3))
    weights = Consensus(star, method="metropolis", rounds=1).average(np.eye(4))
    np.testing.assert_allclose(weights, star / 4 + np.diag([1, 3, 3, 3]) / 4)


@pytest.mark.parametrize("method", ["metropolis", "best-constant"])
def test_a_value_travels_one_link_in_each_round(method):
    heard = Consensus(adjacency("path", (9,)), method=method, rounds=3).average(np.eye(9)[0])
    assert heard[3] > 0
    assert not heard[4:].any()


@pytest.mark.parametrize("method", ["metropolis", "best-constant"])
def test_an_iteration_takes_just_enough_rounds(method):
    links = adjacency("mesh", (3, 4))

    def left(consensus):
        return np.linalg.norm(consensus.average(np.eye(12)) - 1 / 12, 2)

    enough = Consensus(links, method=method, tol=1e-4)
    assert left(enough) <= 1e-4 < left(Consensus(links, method=method, rounds=enough.rounds - 1))
    assert enough.error == pytest.approx(left(enough))


def test_types_are_kept_and_values_are_left_alone(dtype):
    values = np.arange(4).astype(dtype)
    result = Consensus(np.ones((4, 4))).average(values)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, 1.5)
    np.testing.assert_array_equal(values, np.arange(4))


@pytest.mark.parametrize(
    ("links", "options", "message"),
    [
        (np.kron(np.eye(2), [[0, 1], [1, 0]]), {}, "not connected.* to node 2"),
        ([[0, 1], [0, 0]], {}, "symmetric"),
        (np.ones((2, 3)), {}, "square"),
        (np.ones((0, 0)), {}, "square"),
        ([[0, -1], [-1, 0]], {}, "positive"),
        ([[0, np.nan], [np.nan, 0]], {}, "positive"),
        (scipy.sparse.eye_array(10**6), {}, "at most 4096"),
        (np.ones((2, 2)), {"method": "gossip"}, "method must be one of"),
        (np.ones((2, 2)), {"rounds": 2}, "rounds=2 needs method='metropolis'"),
        (np.ones((2, 2)), {"method": "metropolis", "rounds": 0}, "rounds must be at least 1"),
        (np.ones((2, 2)), {"tol": 0}, "tol must be above 0"),
        (adjacency("path", (300,)), {"method": "metropolis"}, "add links"),
    ],
)
def test_refusals(links, options, message):
    with pytest.raises(ValueError, match=message):
        Consensus(links, **options)


def test_values_must_fit_the_graph():
    with pytest.raises(ValueError, match="each of 3 nodes"):
        Consensus(np.ones((3, 3))).average(np.ones((2, 3)))
