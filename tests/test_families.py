"""A slice of the seeded problems by which the defaults are judged. The slow tests and asv take more of them."""

import pytest

from benchmarks.asv.families import FAMILIES, verdicts


@pytest.mark.parametrize("family", FAMILIES)
def test_default_fits_are_near_the_oracle(family):
    verdict = next(verdicts(family, range(10)))
    assert verdict.is_good, verdict


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_nearly_all_are(family):
    found = list(verdicts(family, range(100, 160)))
    assert sum(verdict.is_good for verdict in found) >= 0.95 * len(found)
    assert not any(verdict.is_awful for verdict in found)
