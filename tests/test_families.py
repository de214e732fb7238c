"""A slice of the seeded problems by which the defaults are judged. The slow tests and asv take more of them."""

import pytest

from benchmarks.asv.families import FAMILIES, verdicts


@pytest.mark.parametrize("family", FAMILIES)
def test_default_fits_are_near_the_oracle(family):
    verdict = next(verdicts(family, range(10)))
    assert verdict.is_good, verdict


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        pytest.param("coupled", 413, id="a spare component that is a mixture of the others"),
        pytest.param("coupled", 228, id="an exact table with subjects of its own"),
        pytest.param("coupled", 217, id="a spare component that fits a small table's noise"),
        pytest.param("non-negative Tucker", 52, id="data far from zero"),
        pytest.param("non-negative Tucker", 179, id="misfit that passes for the slices' noise"),
    ],
)
def test_hard_problems_are_solved(family, seed):
    (verdict,) = verdicts(family, [seed])
    assert verdict.is_good, verdict


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_nearly_all_are(family):
    found = list(verdicts(family, range(100, 160)))
    assert sum(verdict.is_good for verdict in found) >= 0.95 * len(found)
    assert not any(verdict.is_awful for verdict in found)
