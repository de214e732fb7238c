import numpy as np
import pytest


@pytest.fixture
def waves(rng):
    """A smooth field with a little noise, between about -1 and 1."""
    t, a, b = np.ogrid[0:3:12j, 0:6:20j, 0:6:36j]
    return np.sin(a + t + np.cos(b + 2 * t)) + 1e-3 * rng.standard_normal((12, 20, 36))


@pytest.fixture
def small_parts(monkeypatch):
    for name in "LARGEST_PART", "LARGEST_STORED_PART":
        monkeypatch.setattr(f"hosvd._compress.source.{name}", 3000)
    monkeypatch.setattr("hosvd._compress.source.GROWTH_WITHOUT_RESIDUAL", 1)
