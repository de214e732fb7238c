import numpy as np
import pytest

from hosvd._core.ranking import pitf_steps
from hosvd.tags._counts import TagCounts
from hosvd.tags._scorers.arrays import unit_rows
from hosvd.tags._scorers.features import Affinity, Neighbourhood
from hosvd.tags._taggings import Taggings, sort_order


def steps_by_numpy(data, state, rate, bias_rate, penalty):
    (rows, starts, tags, pool, draws, negatives, log_expected), (context, factors, bias) = data, state
    for post, draw in enumerate(draws):
        own = tags[starts[post] : starts[post + 1]]
        drawn = [tag for tag in pool[draw : draw + negatives] if tag not in own]
        if not drawn:
            continue
        query = context[rows[post]].ravel()
        odds = np.exp(factors @ query + bias)
        rivals = odds[drawn] / np.exp(log_expected[drawn])
        lost = rivals.sum() / (rivals.sum() + odds[own])
        gradient = np.zeros_like(query)
        for tag, error in zip([*own, *drawn], [*lost, *(-rivals / rivals.sum() * lost.sum())], strict=True):
            gradient += error * factors[tag]
            step = min(rate, 2 / (abs(error) * query @ query)) * error
            factors[tag] += step * query - penalty * abs(step) * factors[tag]
            bias[tag] += bias_rate * error
        step = min(rate, 2 * len(own) / (gradient @ gradient))
        context[rows[post]] += step * (gradient - penalty * len(own) * query).reshape(rows.shape[1], -1)


@pytest.mark.parametrize(("modes", "rank"), [(1, 1), (2, 7), (3, 23), (2, 64)])
@pytest.mark.parametrize("rate", [0.05, 1.0])
def test_pitf_steps(rng, isa, modes, rank, rate):
    posts = [rng.choice(9, rng.integers(1, 10), replace=False) for _ in range(8)]
    rows = (rng.integers(4, size=(8, modes)) + 4 * np.arange(modes)).astype(np.int32)
    starts, tags = np.cumsum([0, *map(len, posts)]), np.concatenate(posts).astype(np.int32)
    pool, draws = rng.integers(9, size=50, dtype=np.int32), rng.integers(45, size=8)
    fixed = (rows, starts, tags, pool, draws, 5, rng.standard_normal(9, np.float32))
    found = [
        0.3 * rng.standard_normal(shape, np.float32) for shape in ((4 * modes, rank), (9, modes * rank), 9)
    ]
    expected = [array.astype(float) for array in found]
    pitf_steps(*fixed, *found, rate, 0.01, 0.04)
    steps_by_numpy(fixed, expected, rate, 0.01, 0.04)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4)


@pytest.mark.parametrize(("anchor", "other"), [(0, 1), (1, 0), (2, 1)])
def test_neighbour_votes(rng, isa, anchor, other):
    x = rng.poisson(0.2, (4, 600, 3, 6))
    taggings = Taggings.count(np.nonzero(x), x.shape, x[x > 0])
    directions = unit_rows(rng.standard_normal((x.shape[other], 19)) + 0.5)
    queries = np.column_stack([rng.integers(-1, min(size, 4), size=30) for size in x.shape[:3]]).astype(
        np.int32
    )
    profiles = TagCounts.of(taggings, "pairs").profiles(anchor, queries[:, anchor], 3)
    found = Neighbourhood(taggings, anchor, other, directions).votes(queries, profiles).toarray()

    weights = np.maximum(directions[queries[:, other]] @ directions.T, 0) ** 4
    counts = np.einsum(x, range(4), [anchor, other, 3])[queries[:, anchor]]
    known = (queries[:, [anchor, other]] >= 0).all(axis=1, keepdims=True)
    np.testing.assert_allclose(found, np.einsum("qo,qot->qt", weights, counts) * known, rtol=1e-4, atol=1e-6)

    found = Affinity(TagCounts.of(taggings, "pairs"), anchor, other, directions).votes(queries, profiles)
    places = unit_rows(np.sqrt(np.einsum(x, range(4), [3, other])) @ directions)
    weights = np.maximum(directions[queries[:, other]] @ places.T, 0) ** 2
    np.testing.assert_allclose(found.toarray(), weights * counts.sum(1) * known, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_sorting_in_passes_is_lexsort(count, rng):
    keys = (
        rng.random(count).round(1),
        rng.integers(3, size=count) << 40,
        rng.integers(9, size=count, dtype="i4"),
    )
    assert np.array_equal(sort_order(keys), np.lexsort(keys))
