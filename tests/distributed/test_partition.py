"""How a network cuts a tensor into slabs and blocks, as its report tells."""

import itertools
import math

import numpy as np
import pytest
import wire
from hypothesis import given
from hypothesis import strategies as st
from oracles import normal, relative, tolerance

from hosvd import CPD, DistributedCPD, LocalBlock

ONE_SWEEP = {"method": "als", "init": "random", "starts": 1, "max_iter": 1, "tol": 0}

pytestmark = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


def random(shape):
    return np.random.default_rng(0).random(shape)


def clusters_on(processes, shape, rank=2, **options):
    solver, x = DistributedCPD(rank, polish=False, **ONE_SWEEP, **options), random(shape)
    return wire.run(processes, lambda _: solver.fit(x))[0][0].report.clusters


def test_the_papers_partition():
    clusters = clusters_on(1, (20, 20, 100), 6, clusters=9, overlap=10, grid=(4, 4))
    assert [each.slices for each in clusters] == [range(start, start + 20) for start in range(0, 90, 10)]
    assert {each.grid for each in clusters} == {(4, 4)}


@given(st.data())
def test_slabs_overlap_as_asked_and_each_entry_counts_once(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 7), min_size=3, max_size=4)))
    mode, processes = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.integers(1, 3))
    count = data.draw(st.integers(1, shape[mode]))
    overlap = data.draw(st.none() | st.integers(0, shape[mode] - count))
    grid = data.draw(
        st.none() | st.tuples(*(st.integers(1, min(n, 3)) for m, n in enumerate(shape) if m != mode))
    )
    options = {"clusters": data.draw(st.sampled_from([count, None])), "overlap": overlap, "grid": grid}
    solver, x = DistributedCPD(1, mode=mode, **options, **ONE_SWEEP), random(shape)
    model = wire.run(processes, lambda _: solver.fit(x))[0][0]
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), abs=1e-7)
    slabs = [each.slices for each in model.report.clusters]
    assert (slabs[0].start, slabs[-1].stop) == (0, shape[mode])
    for slab, following in itertools.pairwise(slabs):
        assert slab.start < following.start <= slab.stop < following.stop
        assert overlap in (None, slab.stop - following.start)


@pytest.mark.parametrize("shape", [(20, 20, 100), (30, 30, 32), (3, 4, 5, 1000)])
@pytest.mark.parametrize("processes", [1, 2, 3, 5, 12])
def test_by_default_each_process_runs_one_node_or_a_cluster_of_two(shape, processes):
    nodes = [math.prod(each.grid) for each in clusters_on(processes, shape)]
    assert min(nodes) > 1
    assert sum(nodes) == processes or nodes == [2] * processes


def test_clusters_are_cut_into_more_nodes_only_where_they_are_too_few_to_share_out():
    assert math.prod(clusters_on(3, (20, 20, 100), clusters=2)[0].grid) == 3
    assert math.prod(clusters_on(3, (20, 20, 100), clusters=13)[0].grid) == 2


def test_pieces_that_form_grids_stay_where_they_are():
    x = random((4, 4, 9))
    pieces = [((0, 0, 6), x[..., 6:]), ((1, 0, 0), x[1:, :, :6]), ((0, 0, 0), x[:1, :, :6])]
    blocks = [LocalBlock(piece, corner, x.shape) for corner, piece in pieces]
    for mode in 2, 0:
        solver = DistributedCPD(1, mode=mode, **ONE_SWEEP)
        (model, *_), messages = wire.run(3, lambda process, solver=solver: solver.fit(blocks[process]))
        assert (wire.entries_sent(x, messages) == 0) == (mode == 2)
        assert model.relative_error == pytest.approx(relative(model.to_dense(), x))
        if mode == 2:
            found = [(each.slices, each.grid) for each in model.report.clusters]
            assert found == [(range(6), (2, 1)), (range(6, 9), (1, 1))]


@pytest.mark.parametrize("stacked", [True, False], ids=["small blocks", "large blocks"])
@pytest.mark.parametrize(
    ("shape", "grid"), [((9, 5, 20), (2, 5)), ((7, 5, 3, 9), (2, 2, 2)), ((27, 29, 31), (2, 2))]
)
def test_nodes_with_blocks_of_unequal_size_take_the_steps_of_als(
    shape, grid, stacked, dtype, isa, sizes, rng
):
    sizes(SMALL_NODE_BLOCK=1 << 20 if stacked else 0)
    x, start = normal(rng, shape, dtype), [normal(rng, (size, 3), dtype) for size in shape]
    options = {"method": "als", "init": (None, start), "max_iter": 2, "tol": 0}
    model, central = DistributedCPD(3, clusters=1, grid=grid, **options).fit(x), CPD(3, **options).fit(x)
    assert relative(model.to_dense(), central.to_dense()) < tolerance(dtype, 1000)
    assert relative(model.history, central.history) < tolerance(dtype)
