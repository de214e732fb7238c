"""Whatever bytes and weights a file holds, the decoders stay within their arrays. `make test-asan` shows that."""

from contextlib import suppress

import numpy as np
import pytest

from hosvd._core import entropy, prediction

pytestmark = [
    pytest.mark.usefixtures("isa"),
    pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)]),
]


def random_shape(rng):
    return tuple(rng.integers(1, [3, 5, 9, 50][-rng.integers(1, 5) :]).tolist())


def test_damaged_segments_give_an_error_or_finite_numbers(count, rng):
    for _ in range(count):
        shape, dtype, memory = random_shape(rng), rng.choice(["f4", "f8", "u4"]), int(rng.integers(5))
        values = rng.integers(2**24, size=shape) >> rng.integers(25) * (rng.random(shape) < 2 * rng.random())
        values = (values * (rng.random(shape) < rng.random() ** 3)).astype(dtype)
        gaps = rng.random(shape) < 0.2 if dtype == "u4" and rng.random() < 0.5 else None
        content = np.frombuffer(entropy.encode(values, memory, 1, 1, gaps)[0], np.uint8).copy()
        places = rng.integers(len(content), size=rng.choice([1, 3, len(content)]))
        content[places] = rng.integers(256, size=len(places))
        content = np.resize(content, max(1, len(content) + rng.choice([0, 0, -4, 1, 400])))
        out = np.zeros(shape, dtype)
        with suppress(ValueError):
            entropy.decode(content.data, [len(content)], memory, out, 1, gaps, rng.random() < 0.8)
        assert np.isfinite(out).all()


def test_any_residuals_and_weights_give_levels_in_range(count, rng):
    for _ in range(count):
        shape, top = random_shape(rng), int(rng.integers(2**31) >> rng.integers(32))
        offsets = [
            step for step in rng.integers(-3, 4, (128, len(shape))).tolist() if step < [0] * len(shape)
        ]
        weights = rng.integers(-(2**31), 2**31, (2 ** len(shape), len(offsets))) >> rng.integers(32)
        levels = (rng.integers(-(2**31), 2**31, shape) >> rng.integers(32)).astype(np.int32)
        shift, bands = int(rng.integers(31)), int(rng.integers(shape[0])) + 1
        prediction.to_levels(levels, np.int8(offsets), weights.astype(np.int32), shift, top, bands, 2)
        assert 0 <= levels.min() <= levels.max() <= top
