"""Giving a map's pages back must never lose an edit."""

import mmap

import numpy as np
import pytest

import hosvd

SHAPE = (8, 32, 32)
VIEWS = {
    "the map": lambda x: x,
    "a slice": lambda x: x[1:, ::2].T,
    "a view that lost the mode": lambda x: np.asarray(x).view(np.memmap),
    "a slice of that": lambda x: np.asarray(x)[1:].view(np.memmap)[1:],
    "a read-only view": lambda x: np.broadcast_to(x, x.shape).view(np.memmap),
    "a strided view": lambda x: np.lib.stride_tricks.as_strided(x, subok=True),
    "a buffer": lambda x: np.asarray(memoryview(x)).view(np.memmap),
}


@pytest.fixture(autouse=True)
def _streamed(block_bytes):
    block_bytes(1 << 14)


@pytest.fixture
def path(tmp_path):
    np.zeros(SHAPE).tofile(tmp_path / "x")
    return tmp_path / "x"


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("mode", ["c", "r+"])
def test_edits_stay(path, view, mode):
    x = np.memmap(path, float, mode, shape=SHAPE)
    x += 5
    assert hosvd.HOSVD(1).fit(VIEWS[view](x)).to_dense().min() == pytest.approx(5)
    assert x.min() == 5


@pytest.mark.parametrize("anonymous", [False, True])
def test_edits_to_a_private_map_made_by_hand_stay(path, anonymous):
    with open(path, "rb") as file:
        pages = mmap.mmap(-1 if anonymous else file.fileno(), path.stat().st_size, access=mmap.ACCESS_COPY)
    x = np.ndarray(SHAPE, float, pages)
    x += 5
    assert hosvd.HOSVD(1).fit(x.view(np.memmap)).to_dense().min() == pytest.approx(5)
    assert x.min() == 5


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="needs madvise")
@pytest.mark.parametrize("view", ["the map", "a slice", "a view that lost the mode"])
@pytest.mark.parametrize("mode", ["r", "r+", "w+"])
def test_other_maps_are_released(path, monkeypatch, view, mode):
    advice = []

    class Watched(mmap.mmap):
        def madvise(self, option):
            advice.append(option)

    monkeypatch.setattr(mmap, "mmap", Watched)
    hosvd.HOSVD(1).fit(VIEWS[view](np.memmap(path, float, mode, shape=SHAPE)))
    assert set(advice) == {mmap.MADV_DONTNEED}
