"""Blocks stay on the processes that hold them, in any order, and may overlap."""

import numpy as np
import pytest
import wire
from oracles import random_cp, relative
from scipy.sparse import coo_array

from hosvd import CPD, HOSVD, DistributedCPD, DistributedHOSVD, LocalBlock

X = random_cp(np.random.default_rng(0), (24, 24, 60), 2, noise=0.2)[0]
SEEN = np.random.default_rng(1).random(X.shape) < 0.7
HALVES = slice(13, 24), slice(0, 13)
QUARTERS = [(rows, columns, slice(0, 60)) for columns in HALVES for rows in HALVES]
SLABS = [(slice(0, 24), slice(0, 24), slice(first, first + 24)) for first in (24, 0, 36, 12)]


def fitted(solver, regions, kind="dense"):
    """The model, and the bytes that the processes traded before the fit."""

    def job(process):
        region = regions[process]
        piece = coo_array(X[region]) if kind == "sparse" else X[region]
        block = LocalBlock(piece, [cut.start for cut in region], X.shape)
        return solver.fit(block, SEEN[region]) if kind == "gaps" else solver.fit(block)

    models, messages = wire.run(len(regions), job)
    return models[0], sum(len(each.packed) for each in messages if each.stage == "input")


@pytest.mark.parametrize(
    ("regions", "options", "kind"),
    [
        (QUARTERS, {"grid": (2, 2)}, "dense"),
        (QUARTERS, {"grid": (2, 2), "clusters": 1}, "gaps"),
        (SLABS, {"clusters": 4, "overlap": 12}, "dense"),
        (SLABS, {"drop": 0.1}, "gaps"),
        (SLABS, {"grid": (1, 1)}, "sparse"),
        (SLABS, {}, "gaps"),
        (SLABS, {}, "sparse"),
    ],
)
def test_no_entry_moves_and_each_counts_once(regions, options, kind):
    model, moved = fitted(DistributedCPD(2, **options), regions, kind)
    assert moved < X.nbytes / 8
    assert relative(model.to_dense(), CPD(2).fit(X, SEEN if kind == "gaps" else None).to_dense()) < 1e-3


def test_the_nodes_of_another_partition_go_where_most_of_their_blocks_are():
    model, moved = fitted(DistributedCPD(2, grid=(4, 4)), QUARTERS)
    assert model.report.clusters[0].grid == (4, 4)
    assert moved < X.nbytes / 4
    assert relative(model.to_dense(), CPD(2).fit(X).to_dense()) < 1e-3


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_overlapping_slabs_may_be_cut_anew(kind):
    model, _ = fitted(DistributedCPD(2, clusters=2, grid=(2, 1)), SLABS, kind)
    assert relative(model.to_dense(), CPD(2).fit(X).to_dense()) < 1e-3
    assert relative(fitted(DistributedHOSVD(2), SLABS, kind)[0].to_dense(), HOSVD(2).fit(X).to_dense()) < 1e-6


def test_slabs_stay_along_a_mode_that_is_not_the_longest():
    regions = [(slice(first, first + 9), slice(0, 24), slice(0, 60)) for first in (5, 0, 15, 10)]
    model, moved = fitted(DistributedCPD(2, clusters=4), regions)
    assert moved < X.nbytes / 8
    assert relative(model.to_dense(), CPD(2).fit(X).to_dense()) < 1e-3


def test_blocks_stay_where_two_processes_share_every_cluster():
    def job(process):
        regions = [(HALVES[process], slice(0, 24), slab) for slab in (slice(0, 34), slice(26, 60))]
        blocks = [LocalBlock(X[region], [cut.start for cut in region], X.shape) for region in regions]
        return DistributedCPD(2, clusters=2, grid=(2, 1), drop=0.1).fit(blocks)

    (model, _), messages = wire.run(2, job)
    assert sum(len(each.packed) for each in messages if each.stage == "input") < X.nbytes / 8
    assert relative(model.to_dense(), CPD(2).fit(X).to_dense()) < 1e-3


@pytest.mark.parametrize("mode", [0, 2])
def test_the_sequential_hosvd_of_a_few_long_fibres_sends_about_their_size(mode, rng):
    x = np.moveaxis(np.einsum("ir,jr,kr->ijk", *(rng.random((size, 3)) for size in (5000, 4, 4))), 0, mode)
    solver = DistributedHOSVD(max_error=1e-3, sequential=True)
    models, messages = wire.run(3, lambda _: solver.fit(x))
    assert np.linalg.norm(models[0].to_dense() - x) <= 1e-3 * np.linalg.norm(x)
    assert sum(len(message.packed) for message in messages) < 3 * x.nbytes
