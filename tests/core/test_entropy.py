import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosvd._core import entropy, quantiser


def decoded(segments, like):
    out = np.empty_like(like)
    entropy.decode(memoryview(b"".join(segments)), list(map(len, segments)), 4, out, 2)
    return out


@given(
    st.lists(st.integers(1, 7), min_size=1, max_size=5),
    st.floats(-3, 15),
    st.sampled_from("fd"),
    st.integers(1, 4),
)
def test_whole_numbers_of_any_size_come_back(shape, exponent, dtype, segments):
    rng = np.random.default_rng(0)
    values = np.rint(rng.laplace(size=shape) * 10 ** rng.uniform(exponent - 3, exponent + 2, shape)).astype(
        dtype
    )
    segments = min(segments, values.size // shape[-1])
    np.testing.assert_array_equal(decoded(entropy.encode(values, 4, segments, 2), values), values)


@pytest.mark.usefixtures("isa")
def test_the_bytes_are_the_same_everywhere():
    values = (np.arange(24.0).reshape(2, 3, 4) - 9) ** 3 // 50
    for dtype in "fd":
        assert (
            entropy.encode(values.astype(dtype), 4, 1, 1)[0].hex()
            == "f9ff8bf7512fb1307f0ddf7ce9f71afb009b380064effb03"
        )


@pytest.mark.parametrize("deviation", [0.3, 3, 3000])
def test_the_size_is_near_the_entropy(deviation, rng):
    values = np.rint(deviation * rng.standard_normal((40, 40, 100)))
    shares = np.unique(values, return_counts=True)[1] / values.size
    bits = max(-shares @ np.log2(shares), np.log2(deviation * np.sqrt(2 * np.pi * np.e)))
    assert 8 * len(entropy.encode(values, 4, 1, 1)[0]) / values.size < bits + 0.08


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**62])
def test_what_cannot_be_coded_is_refused(value):
    with pytest.raises(ValueError, match="whole numbers"):
        entropy.encode(np.array([1, value]), 4, 1, 1)


def test_wrong_bytes_give_an_error_or_numbers(rng):
    values = np.rint(30 * rng.standard_normal((20, 30)))
    (good,) = entropy.encode(values, 4, 1, 1)
    for content in (
        good[:-4],
        good[:9],
        good[:3],
        good + good,
        bytes(50),
        b"\xff" * 5000,
        rng.bytes(len(good)),
    ):
        with pytest.raises(ValueError, match="not valid"):
            decoded([content], values)
    outcomes = []
    for place in range(len(good)):
        try:
            outcomes.append(
                np.isfinite(
                    decoded([good[:place] + bytes([good[place] ^ 64]) + good[place + 1 :]], values)
                ).all()
            )
        except ValueError:
            outcomes.append(None)
    assert set(outcomes) == {True, None}


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shape", [(1, 1), (7, 531), (300, 700)])
def test_rounding_with_a_dead_zone(shape, dtype, rng):
    values = rng.standard_normal(shape).astype(dtype)
    expected = np.where(np.abs(values) < 0.75 / 4, 0, np.rint(4 * values)).astype(float)
    levels, errors, by_row, by_column = quantiser.quantise(values, 0.25, 0.75, 2)
    np.testing.assert_array_equal(levels, expected)
    np.testing.assert_allclose(errors, np.square(values - expected / 4).sum(1), rtol=1e-5)
    np.testing.assert_array_equal(by_row, np.square(expected).sum(1))
    np.testing.assert_array_equal(by_column, np.square(expected).sum(0))
    np.testing.assert_allclose(quantiser.estimate(values, 0.25, 0.75, 2)[1], errors, rtol=1e-5)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("deviation", [0.3, 1, 10, 1e5])
def test_the_estimate_is_near_the_coder_s_bits(deviation, rng):
    values = deviation * rng.standard_normal((200, 250))
    bits = 8 * len(entropy.encode(np.rint(values), 4, 1, 1)[0])
    assert quantiser.estimate(values, 1, 0.5, 2)[0].sum() == pytest.approx(bits, rel=0.08)


@pytest.mark.parametrize("share", [0, 0.002, 0.2, 1])
@pytest.mark.parametrize("width", [1, 2, 16, 47])
def test_sparse_and_unsigned_numbers_with_gaps_come_back(share, width, rng):
    shape = 9, 30, width
    values = (rng.integers(2**32, size=shape) >> rng.integers(33, size=shape)) * (rng.random(shape) < share)
    signed = values * rng.choice([-1.0, 1.0], shape)
    np.testing.assert_array_equal(decoded(entropy.encode(signed, 4, 2, 2), signed), signed)
    gaps, out = rng.random(shape) < 0.3, np.empty(shape, np.uint32)
    segments = entropy.encode(values.astype(np.uint32), 1, 2, 2, gaps)
    entropy.decode(memoryview(b"".join(segments)), list(map(len, segments)), 1, out, 2, gaps)
    np.testing.assert_array_equal(out, values * ~gaps)
