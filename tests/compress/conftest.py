import io
import json

import numpy as np
import pytest


@pytest.fixture
def waves(rng):
    """A smooth field with a little noise, between about -1 and 1."""
    t, a, b = np.ogrid[0:3:12j, 0:6:20j, 0:6:36j]
    return np.sin(a + t + np.cos(b + 2 * t)) + 1e-3 * rng.standard_normal((12, 20, 36))


@pytest.fixture
def small_parts(sizes):
    sizes(LARGEST_PART=3000, LARGEST_STORED_PART=3000, GROWTH_WITHOUT_RESIDUAL=1)


@pytest.fixture
def first_layout():
    """Gives the layout that a compressed array's file has for its first part."""

    def read(field):
        field.save(file := io.BytesIO())
        with np.load(io.BytesIO(file.getvalue())) as members:
            return json.loads(members["hosvd"].tobytes())["fields"]["parts"][0]

    return read
