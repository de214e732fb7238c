import numpy as np
import pytest

from hosvd._linalg.deferred import computed, deferred, kept, reduced
from hosvd._runtime.threads import thread_scope

FORMULAS = [
    lambda a, b: np.maximum(a / b * 0.3 + (1 - 0.3), b) - np.abs(a),
    lambda a, b: np.rint((a.astype(np.float32) * 7.1).clip(-3, 4.5)) * b.astype(float),
    lambda a, b: np.minimum(b, np.exp(a) * a),
    lambda a, b: kept(b > 2, a) + 1,
    lambda a, b: (1j * a - b) * a,
]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("types", ["dd", "ff", "fd", "if", "d?", "dh"])
def test_a_deferred_formula_has_the_bits_of_numpy(isa, formula, types, rng):
    a, b = (3 * rng.standard_normal((5, 2001, 14))).astype(types[0]), rng.integers(1, 9, (5, 2001, 14))
    if a.dtype.kind == "f":
        a[3, 7, 2:4] = np.nan, np.inf
    b = b.astype(types[1])
    for first, second in [
        (a, b),
        (a, b[0, 0]),
        (a, b[:, :, :1]),
        (a.T, b.T[:, ::-1]),
        (a.ravel(), b.ravel()),
    ]:
        with np.errstate(all="ignore"), thread_scope(2):
            found, expected = computed(formula(deferred(first), second)), formula(first, second)
        assert found.dtype == expected.dtype
        assert np.array_equal(found, expected, equal_nan=True)


def test_in_place_arithmetic_writes_only_where_it_is_told_to(rng):
    a, out = rng.random((400, 400)), np.ones((400, 800), np.float32)
    before, formula = a.copy(), deferred(a).astype(float)
    formula *= ~deferred(a > 0.5)
    formula += 2
    out[:, ::2] += formula
    assert np.array_equal(a, before)
    assert np.array_equal(out[:, ::2], (a * (a <= 0.5) + 2 + 1).astype(np.float32))
    assert (out[:, 1::2] == 1).all()


def test_integers_wrap_round(rng):
    numbers = rng.integers(-(2**31), 2**31, 200_000, np.int32)
    expected = numbers - numbers.min()
    assert np.array_equal(np.subtract(deferred(numbers), int(numbers.min()), out=numbers), expected)


@pytest.mark.parametrize("dtype", "fdD")
@pytest.mark.parametrize("shape", [(9, 4), (140_001, 1), (30_011, 7), (500, 300), (200, 700)])
@pytest.mark.parametrize("axis", [None, 0])
def test_reductions_do_not_depend_on_the_threads(dtype, shape, axis, rng):
    a, found = rng.random(shape).astype(dtype), []
    for threads in 1, 2:
        with thread_scope(threads):
            pairs = (np.add, deferred(a) * a), (np.minimum, deferred(a)), (np.maximum, deferred(a))
            found.append(reduced(*pairs, by_column=axis == 0))
    assert np.array_equal(*found)
    assert np.allclose(found[0][0], (a * a).astype(complex).sum(axis), 1e-6 if dtype == "f" else 1e-13, 0)
    assert np.array_equal(found[0][1:], [a.min(axis), a.max(axis)])


def test_extremes_show_a_nan():
    for place in 0, 70_001, 199_999:
        a = np.ones(200_000)
        a[place] = np.nan
        assert np.isnan(reduced((np.minimum, deferred(a)), (np.maximum, deferred(a)))).all()
