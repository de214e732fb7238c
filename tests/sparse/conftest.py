import tracemalloc

import numpy as np
import pytest
from scipy.sparse import coo_array


@pytest.fixture
def scattered(rng):
    """Makes a tensor of counts at random places, whose slice sizes follow a power law."""

    def make(shape, count):
        coords = tuple((size * rng.random(count) ** 4).astype(np.int64) for size in shape)
        return coo_array((rng.integers(1, 4, count).astype(float), coords), shape=shape)

    return make


@pytest.fixture
def peak_bytes():
    """Gives the result of a call and the most memory that it held."""

    def measure(call):
        tracemalloc.start()
        try:
            return call(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure
