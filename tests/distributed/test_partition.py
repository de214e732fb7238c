import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosvd.distributed._clusters.partition import adopt_blocks, partition
from hosvd.distributed._comm.session import Placement, threads_for
from hosvd.distributed._sharding.distribution import Distribution


def times_held(slabs, shape, owned):
    counts = np.zeros(shape, int)
    for slab in slabs:
        for region in slab.regions(owned=owned):
            assert counts[region].size
            counts[region] += 1
    return counts


def test_the_papers_partition():
    slabs = partition((20, 20, 100), 2, 6, 1, 9, 10, (4, 4))
    assert [slab.rows for slab in slabs] == [slice(start, start + 20) for start in range(0, 90, 10)]
    assert {np.empty((20, 20, 100))[region].shape for slab in slabs for region in slab.regions()} == {
        (5, 5, 20)
    }


@given(st.data())
def test_slabs_overlap_as_asked_and_each_entry_has_one_owner(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 11), min_size=3, max_size=4)))
    mode, process_count = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.integers(1, 12))
    clusters = data.draw(st.integers(1, shape[mode]))
    overlap = data.draw(st.none() | st.integers(0, shape[mode] - clusters))
    grid = data.draw(st.none() | st.tuples(*(st.integers(1, n) for m, n in enumerate(shape) if m != mode)))
    slabs = partition(
        shape, mode, 2, process_count, data.draw(st.sampled_from([clusters, None])), overlap, grid
    )
    assert (times_held(slabs, shape, owned=True) == 1).all()
    assert (slabs[0].rows.start, slabs[-1].rows.stop) == (0, shape[mode])
    for slab, following in itertools.pairwise(slabs):
        assert overlap in (None, slab.rows.stop - following.rows.start)
    assert all(slab.rows.start <= slab.owned.start < slab.owned.stop <= slab.rows.stop for slab in slabs)
    processes = [process for slab in slabs for process in slab.processes]
    assert processes == sorted(processes)
    assert processes[-1] < process_count


@pytest.mark.parametrize("shape", [(20, 20, 100), (500, 500, 520), (8, 9, 10, 100_000)])
@pytest.mark.parametrize("process_count", [1, 2, 3, 5, 12, 144])
def test_by_default_each_process_runs_one_node(shape, process_count):
    slabs = partition(shape, len(shape) - 1, 6, process_count, None, None, None)
    assert [process for slab in slabs for process in slab.processes] == list(range(process_count))


def test_clusters_are_cut_into_nodes_only_where_they_are_too_few_to_share_out():
    assert partition((20, 20, 100), 2, 2, 2, 3, None, None)[0].grid == (2, 1)
    assert partition((20, 20, 100), 2, 2, 2, 9, None, None)[0].grid == (1, 1)


def test_pieces_that_form_grids_stay_where_they_are():
    rows, left, right = slice(0, 4), slice(0, 1), slice(1, 4)
    pieces = [(rows, rows, slice(6, 9)), (right, rows, slice(0, 6)), (left, rows, slice(0, 6))]
    slabs = adopt_blocks(Distribution([[piece] for piece in pieces], (4, 4, 9)), 2, None, None, None)
    assert [(slab.grid, list(slab.processes)) for slab in slabs] == [((2, 1), [2, 1]), ((1, 1), [0])]
    assert adopt_blocks(Distribution([[piece] for piece in pieces], (4, 4, 9)), 0, None, None, None) is None


def test_threads_are_divided_among_the_processes_that_share_cores(monkeypatch):
    monkeypatch.setattr("hosvd.distributed._comm.session.default_threads", lambda: 8)
    monkeypatch.setattr("hosvd.distributed._comm.session.cpu_quota", lambda: np.inf)
    free, elsewhere = Placement("a", frozenset(range(8))), Placement("b", frozenset(range(8)))
    pinned = [Placement("a", frozenset(range(first, first + 4))) for first in (0, 4)]
    assert threads_for(free, [free, free, elsewhere]) == 4
    assert threads_for(free, [free] * 20) == 1
    assert threads_for(pinned[0], pinned) == 4
    monkeypatch.setattr("hosvd.distributed._comm.session.cpu_quota", lambda: 4)
    assert threads_for(pinned[0], pinned) == 2
