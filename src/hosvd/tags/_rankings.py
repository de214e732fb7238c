"""Scores turned into ranked tables of labels."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hosvd._labels.labels import Labels
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array
from hosvd.tags._scorers.arrays import by_blocks
from hosvd.tags._scorers.base import Scorer

# A rough figure for the memory of one row of results while it is built, to refuse a batch that cannot fit.
BYTES_PER_RESULT = 80


def top_k(scores: Array, k: int) -> tuple[Array, Array, Array]:
    """The k highest scores of each row, as three flat arrays: row, place in the ranking (from 0), and column.

    Scores of -inf are left out, and of equal scores the lower column comes first.
    """
    cut = max(scores.shape[1] - k, 0)
    least = np.maximum(np.partition(scores, cut, axis=1)[:, cut, None], np.finfo(scores.dtype).min)
    rows, columns = np.divmod(np.flatnonzero(scores >= least), scores.shape[1])
    columns = columns[np.lexsort((-scores[rows, columns], rows))]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = places <= scores.shape[1] - 1 - cut
    return rows[kept], places[kept], columns[kept]


def ranking_table(labels: Labels, places: Array, codes: Array, scores: Array) -> pd.DataFrame:
    found = pd.Series(labels.values[codes], dtype=labels.values.dtype)
    return pd.DataFrame({"rank": places + 1, labels.name: found, "score": scores.astype(np.float64)})


def best_tags(
    scorer: Scorer, tags: Labels, queries: Array, k: int, never: Array, excluded: csr_array
) -> pd.DataFrame:
    """The table for a batch of queries. It leaves out the tags `never`, and those that `excluded` marks for a query."""
    check_fits("the result", (len(queries), k), f"V{BYTES_PER_RESULT}", "lower k, or ask in several batches")

    def answer(block: slice) -> tuple[Array, Array, Array, Array]:
        scores = scorer.tag_scores(queries[block])
        scores[:, never] = scores[excluded[block].nonzero()] = -np.inf
        rows, places, codes = top_k(scores, k)
        return rows + block.start, places, codes, scores[rows, codes]

    rows, *ranking = by_blocks(answer, len(queries), scorer.floats_per_query()) or [np.empty(0, np.int64)] * 4
    result = ranking_table(tags, *ranking)
    result.insert(0, "query", rows)
    return result


def best_labels(labels: Labels, scores: Array, k: int, excluded: Array) -> pd.DataFrame:
    """The table for one score of each label. It overwrites the `excluded` scores."""
    scores[excluded] = -np.inf
    _, places, codes = top_k(scores[None], k)
    return ranking_table(labels, places, codes, scores[codes])
