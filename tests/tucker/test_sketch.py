"""The sketched HOSVD: as good as the exact one, whatever the spectrum, or else it is the exact one."""

import numpy as np
import pytest
from oracles import (
    cp_dense,
    hilbert,
    layouts,
    normal,
    orthonormality,
    random_tucker,
    relative,
    tolerance,
    tucker_dense,
    with_noise,
)
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array

from hosvd import HOSVD

SHAPE = 48, 50, 46


def orthonormal(rng, rank):
    return [np.linalg.qr(normal(rng, (size, rank))).Q for size in SHAPE]


def decaying(rng):
    return tucker_dense(normal(rng, (40,) * 3), [f / np.arange(1, 41) for f in orthonormal(rng, 40)])


def heavy_fibres(rng):
    x = random_tucker(rng, SHAPE, 4, noise=0.01)
    x[:, [3, 17], [40, 5]] += normal(rng, (SHAPE[0], 2))
    return x


def lone_fibre(rng):
    """A strong fibre that shares no row, column or slice with the rest, so that no power step could lead to it."""
    x = np.zeros(SHAPE)
    x[:30, :49, :45] = random_tucker(rng, (30, 49, 45), 8, noise=0.01)
    x[30:, 49, 45] = 3 * normal(rng, 18)
    return x


TENSORS = {
    "planted": lambda rng: random_tucker(rng, SHAPE, 6, noise=0.01),
    "drowned": lambda rng: random_tucker(rng, SHAPE, 6, noise=5.0),
    "flat": lambda rng: normal(rng, SHAPE),
    "decaying": decaying,
    "tied": lambda rng: cp_dense(np.ones(9), orthonormal(rng, 9)),
    "nearly tied": lambda rng: with_noise(rng, cp_dense(1 + 1e-3 * np.arange(9), orthonormal(rng, 9)), 0.01),
    "heavy fibres": heavy_fibres,
    "lone fibre": lone_fibre,
    "heavy tails": lambda rng: decaying(rng) * rng.standard_cauchy(SHAPE[1:]),
    "repeated slices": lambda rng: np.repeat(decaying(rng)[:, :1], 50, 1),
    "steep": lambda rng: hilbert(48),
    "long mode": lambda rng: random_tucker(rng, (700, 12, 13), 6, noise=0.1),
    "matrix": lambda rng: decaying(rng).reshape(48, -1).T,
}


def error(model, x):
    return relative(model.to_dense(), x.astype(np.result_type(x, float)))


def was_sketched(model, mode=0):
    return len(model.singular_values[mode]) == model.rank[mode]


@pytest.mark.parametrize("name", TENSORS)
def test_the_error_is_that_of_the_exact_method(name, dtype, rng):
    """Each tensor meets both forms in each precision, one with real values and one with complex ones."""
    sequential = bool((list(TENSORS).index(name) + (dtype.itemsize == 8)) % 2)
    x = TENSORS[name](rng)
    x = (x * np.exp(1j * np.arange(x.shape[-1])) if dtype.kind == "c" else x).astype(dtype)
    for rank in 1, 6, 8:
        found, exact = (HOSVD(rank, sequential=sequential, method=m).fit(x) for m in ("sketch", "exact"))
        assert (found.rank, found.dtype) == (exact.rank, dtype)
        assert max(map(orthonormality, found.factors)) < tolerance(dtype)
        assert error(found, x) <= 1.001 * error(exact, x) + tolerance(dtype, 20)
        assert found.relative_error == pytest.approx(error(found, x), rel=1e-8, abs=tolerance(dtype))
        assert relative(found.singular_values[0][:rank], exact.singular_values[0][:rank]) < 1e-3


@pytest.mark.parametrize("kind", ["f4", "f8"])
@pytest.mark.parametrize(("rank", "noise", "offset"), [(16, 0, 0), (8, 1e-3, 0), (17, 0, 30)])
def test_heavy_fibres_that_are_added_together_are_not_lost(rank, noise, offset, kind, rng):
    for _ in range(12):
        x = offset + noise * normal(rng, (60, 2000))
        x[:, rng.choice(2000, 16, replace=False)] += normal(rng, (60, 16))
        x = x.astype(kind)
        found, exact = (HOSVD((rank, None), method=m).fit(x).relative_error for m in ("sketch", "exact"))
        assert found <= 1.001 * exact + tolerance(kind, 2)


@pytest.mark.parametrize("seed", [1035, 1194])
def test_a_near_tie_in_a_later_mode_does_not_magnify_the_error_too_far(seed):
    rng = np.random.default_rng(seed)
    x = gaussian_filter(normal(rng, (60, 60, 60)), rng.uniform(1, 6))
    found, exact = (HOSVD(2, sequential=True, method=m).fit(x) for m in ("sketch", "exact"))
    assert was_sketched(found)
    assert exact.singular_values[1][2] > 0.99 * exact.singular_values[1][1]
    assert found.relative_error <= 1.0005 * exact.relative_error


def test_values_that_are_lost_in_the_norms_rounding_are_found_exactly():
    x = hilbert(48).astype("f4")
    found, exact = (HOSVD(12, sequential=True, method=m).fit(x) for m in ("sketch", "exact"))
    assert error(found, x) <= 1.001 * error(exact, x)


@pytest.mark.parametrize(
    ("name", "sketched"),
    [
        ("planted", True),
        ("decaying", True),
        ("steep", True),
        ("heavy fibres", True),
        ("flat", False),
        ("tied", False),
    ],
)
def test_it_falls_back_only_where_the_cut_is_unclear(name, sketched, rng):
    x = TENSORS[name](rng)
    for layout in layouts(x):
        assert was_sketched(HOSVD(6, method="sketch").fit(layout)) == sketched


@pytest.mark.parametrize("name", TENSORS)
@pytest.mark.parametrize(("kind", "max_error"), [("f8", 0.3), ("f4", 0.02), ("c8", 1e-4), ("c16", 1e-11)])
def test_max_error_is_met_with_about_the_same_core(name, kind, max_error, rng):
    x = TENSORS[name](rng).astype(kind)
    found, exact = (HOSVD(max_error=max_error, sequential=True, method=m).fit(x) for m in ("sketch", "exact"))
    assert found.converged
    assert error(found, x) <= max_error
    assert sum(found.rank) <= sum(exact.rank) + 2


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_scale_changes_nothing(scale, rng):
    x = random_tucker(rng, SHAPE, 3)
    assert error(HOSVD(5, method="sketch").fit(scale * x), scale * x) < 1e-14


def test_the_default_sketches_only_large_sequential_fits(rng):
    x = random_tucker(rng, (200, 150, 140), 5, noise=0.01)
    model = HOSVD(5, sequential=True).fit(x)
    assert was_sketched(model)
    assert np.array_equal(model.core, HOSVD(5, sequential=True).fit(x).core)
    assert was_sketched(HOSVD(max_error=0.05, sequential=True).fit(x))
    assert not was_sketched(HOSVD(5).fit(x))
    assert not was_sketched(HOSVD(5, sequential=True, method="exact").fit(x))
    assert not was_sketched(HOSVD(100, sequential=True).fit(x))
    assert not was_sketched(HOSVD(5, sequential=True).fit(x[:20, :20, :20]))


def test_bad_methods(rng):
    with pytest.raises(ValueError, match="method must be one of"):
        HOSVD(2, method="random")
    with pytest.raises(ValueError, match='method="sketch" is for dense x'):
        HOSVD(2, method="sketch").fit(coo_array(normal(rng, (4, 4, 4))))


@pytest.mark.slow
def test_many_structured_tensors_at_low_ranks():
    """Where few values matter, a small turn of one mode's basis changes most what the next modes can keep."""
    for seed in range(300):
        rng = np.random.default_rng(seed)
        size, count = rng.choice([30, 45, 60]), rng.choice([8, 14, 25, 60])
        factors = [normal(rng, (size, count)) + rng.choice([0, 0, 0.7]) for _ in range(3)]
        x = cp_dense(np.arange(1.0, count + 1) ** -rng.choice([0, 0.25, 0.5, 1]), factors)
        for _ in range(seed % 5):
            x[:, rng.integers(size), rng.integers(size)] += (
                normal(rng, size) * np.linalg.norm(x) / (5 * size**0.5)
            )
        x = with_noise(rng, x, rng.choice([0.001, 0.05, 0.3]))
        for rank in 1, 2, 4, 7, (5, 2, 2):
            found, exact = (HOSVD(rank, sequential=True, method=m).fit(x) for m in ("sketch", "exact"))
            assert found.relative_error <= 1.001 * exact.relative_error


@pytest.mark.parametrize(("fall", "in_single"), [(0.6, True), (0.3, False)])
def test_single_precision_need_resolve_only_the_kept_values(fall, in_single, sizes, rng):
    sizes(SINGLE_GRAM_WORK=0)
    values = fall ** np.arange(24)
    left, right = (np.linalg.qr(normal(rng, (size, 24))).Q for size in (24, 6400))
    x = (left * values @ right.T).reshape(24, 80, 80).astype("f4")
    found, exact = (HOSVD((6, None, None), sequential=True, method=m).fit(x) for m in ("auto", "exact"))
    reported = found.singular_values[0]
    assert (6 < len(reported) < 24) == in_single
    assert len(exact.singular_values[0]) == 24
    assert np.abs(reported - values[: len(reported)]).max() < 1e-5
    assert error(found, x) <= 1.0001 * error(exact, x)
