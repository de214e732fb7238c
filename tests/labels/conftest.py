import numpy as np
import pandas as pd
import pytest
import xarray

COORDS = {
    "sample": list("abcdef"),
    "wavelength": np.arange(250.0, 257),
    "day": pd.date_range("2024-03-01", periods=6),
}


@pytest.fixture
def x(rng):
    """Of rank 2. Two modes have the same length, so that a mix-up by position would pass unnoticed."""
    factors = [0.1 + rng.random((len(labels), 2)) for labels in COORDS.values()]
    return xarray.DataArray(np.einsum("ir,jr,kr->ijk", *factors), COORDS)


@pytest.fixture
def scramble(rng):
    """Puts the modes and labels of a DataArray in another order."""

    def scramble(array):
        shuffled = array.isel({dim: rng.permutation(size) for dim, size in array.sizes.items()})
        return shuffled.transpose(*array.dims[::-1])

    return scramble
