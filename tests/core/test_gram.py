import numpy as np
import pytest
from oracles import layouts, normal, relative

from hosvd._core import gram


@pytest.mark.parametrize(
    ("shape", "row_axes"),
    [((1, 1), 1), ((7, 3, 5), 1), ((5, 6, 300), 2), ((49, 20, 33), 1), ((130, 100), 1), ((350, 3, 101), 1)],
)
def test_gram_and_norm_are_summed_in_double_precision(shape, row_axes, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    matrix = 0.5 * x.reshape(np.prod(shape[:row_axes]), -1).astype(np.result_type(dtype, float))
    for layout, threads in zip(layouts(x), (1, 2, 3, 2), strict=True):
        found = gram.gram(layout, row_axes, 0.5, threads)
        assert relative(found, matrix @ matrix.conj().T) < 1e-14
        assert np.array_equal(found, found.conj().T)
        assert gram.sum_of_squares(layout, 0.5, threads) == pytest.approx(np.trace(found).real, rel=1e-13)


@pytest.mark.parametrize(
    ("shape", "threads"), [((61, 300), 5), ((100, 400), 64), ((490, 130), 2), ((9, 40_000), 2)], ids=str
)
def test_every_cut_into_slices_and_panels_repeats_exactly(shape, threads, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    exact = x.astype(np.result_type(dtype, float))
    exact = exact @ exact.conj().T
    for layout in (x, np.asfortranarray(x)):
        found = gram.gram(layout, 1, 1.0, threads)
        assert relative(found, exact) < 1e-14
        assert np.array_equal(found, gram.gram(layout, 1, 1.0, threads))
        if x.real.itemsize == 4:
            found, squared_norm, heaviest = gram.single_gram(layout, 1, 1.0, threads)
            assert relative(found, exact) < 1e-6
            assert squared_norm == pytest.approx(np.trace(exact).real, rel=1e-7)
            assert 0.5 < heaviest / (128 * squared_norm / shape[1]) < 1.3


@pytest.mark.parametrize(
    "shape", [(1, 9001), (2, 8209), (3, 5, 1801), (4, 907, 11), (7, 6, 6, 6, 7, 7)], ids=str
)
def test_a_few_rows_with_many_columns(shape, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    matrix = x.reshape(len(x), -1).astype(np.result_type(dtype, float))
    exact = matrix @ matrix.conj().T
    for layout, threads in zip(layouts(x), (1, 2, 3, 2), strict=True):
        found = gram.gram(layout, 1, 1.0, threads)
        assert relative(found, exact) < 1e-14
        assert np.array_equal(found, found.conj().T)
        if x.real.itemsize == 4:
            found, squared_norm, _ = gram.single_gram(layout, 1, 1.0, threads)
            assert relative(found, exact) < 1e-6
            assert squared_norm == pytest.approx(np.trace(exact).real, rel=1e-7)


def test_a_sum_longer_than_one_batch(rng):
    x = normal(rng, (9, 300_001))
    assert relative(gram.gram(x, 1, 1.0, 2), x @ x.T) < 1e-14
    assert gram.sum_of_squares(x, 1.0, 3) == pytest.approx(np.sum(x**2), rel=1e-14)


@pytest.mark.parametrize("kind", ["f4", "c8"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 3, 5), (49, 20, 33), (130, 700)])
def test_products_in_single_precision(shape, kind, isa, rng):
    x = normal(rng, shape, kind)
    for layout, threads in zip(layouts(x), (1, 2, 3, 2), strict=True):
        found, squared_norm, heaviest = gram.single_gram(layout, 1, 0.5, threads)
        assert relative(found, gram.gram(x, 1, 0.5, 1)) < 1e-6
        assert np.array_equal(found, found.conj().T)
        assert 0.99 * min(1, 128 * len(x) / x.size) <= heaviest / np.trace(found).real <= 1.01
        assert squared_norm == pytest.approx(gram.sum_of_squares(x, 0.5, 1), rel=1e-6 / x.size**0.5)


def test_the_rounding_of_equal_blocks_averages_out(isa, rng):
    block = 3 + rng.random((40, 128), "f4")
    once, often = (
        relative(gram.single_gram(x, 1, 1.0, 1)[0], gram.gram(x, 1, 1.0, 1))
        for x in (block, np.tile(block, 400))
    )
    assert often < once / 8
