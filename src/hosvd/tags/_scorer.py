"""What a method must offer, and the array operations that methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from hosvd._runtime.progress import track
from hosvd._runtime.tasks import WORTH_A_THREAD, side_by_side
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape
from hosvd.tags._labels import UNKNOWN
from hosvd.tags._taggings import Taggings

BLOCK_SCORES = 2**21
BLOCK_QUERIES = 256
# Before a logarithm, a share gets this floor: a tag that was never seen is unlikely, not impossible.
FLOOR = 0.02


@dataclass(frozen=True)
class Settings:
    ranks: Sequence[int] | None  # one for each mode
    parts: Sequence[str]
    rng: np.random.Generator

    def rank(self, mode: int, default: int) -> int:
        return default if self.ranks is None else self.ranks[mode]


class Scorer(ABC):
    """A method, fitted: the taggings, and the arrays learnt from them. A model file holds both."""

    def __init__(self, taggings: Taggings, learnt: Mapping[str, Array], item_mode: int) -> None:
        self.taggings = taggings
        self.learnt = learnt
        self.item_mode = item_mode

    @staticmethod
    @abstractmethod
    def learn(taggings: Taggings, item_mode: int, settings: Settings) -> dict[str, Array]: ...

    @abstractmethod
    def tag_scores(self, queries: Array) -> Array:
        """A new float32 array, queries × tags. A query is a row of context codes, which may be UNKNOWN."""

    @abstractmethod
    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """How well each label of `mode` suits all of the tags, given codes in other modes."""

    @abstractmethod
    def similarities(self, mode: int, code: int) -> Array: ...

    def floats_per_query(self) -> int:
        return self.taggings.shape[-1]

    def array(self, name: str, *leading: int) -> Array:
        """A learnt array, checked, since it may come from a damaged file and go to a kernel."""
        array = self.learnt[name]
        if array.shape[: len(leading)] != leading or not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite, with a shape that begins {leading}, got {array.shape}")
        return array


def partner_mode(mode: int, shape: Shape, item_mode: int) -> int:
    """The mode that says most about a label: an item's or a user's tags, a tag's items."""
    return item_mode if mode == len(shape) - 1 else len(shape) - 1


def by_blocks(work: Callable[[slice], tuple[Array, ...]], count: int, floats_per_query: int) -> list[Array]:
    """The arrays that `work` returns for each block of queries, joined. A thread has one block at a time."""
    size, threads = int(np.clip(BLOCK_SCORES // floats_per_query, 1, BLOCK_QUERIES)), thread_count()
    calls = [partial(work, slice(first, first + size)) for first in range(0, count, size)]
    results = []
    for first in track(range(0, len(calls), threads), "scores"):
        results += side_by_side(WORTH_A_THREAD, calls[first : first + threads])
    return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]


def best(scores: Array, k: int) -> tuple[Array, Array, Array]:
    """Row, place from 0, and column of each row's k highest scores above -inf. Ties go by column."""
    cut = max(scores.shape[1] - k, 0)
    least = np.maximum(np.partition(scores, cut, axis=1)[:, cut, None], np.finfo(scores.dtype).min)
    rows, columns = np.divmod(np.flatnonzero(scores >= least), scores.shape[1])
    columns = columns[np.lexsort((-scores[rows, columns], rows))]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = places <= scores.shape[1] - 1 - cut
    return rows[kept], places[kept], columns[kept]


def row_indices(matrix: csr_array) -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_data(matrix: csr_array, data: Array) -> csr_array:
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def shares(matrix: csr_array) -> csr_array:
    """Each entry over the largest in its row."""
    rows = row_indices(matrix)
    largest = np.full(matrix.shape[0], np.finfo(np.float32).tiny, matrix.dtype)
    np.maximum.at(largest, rows, matrix.data)
    return with_data(matrix, matrix.data / largest[rows])


def dense_shares(values: Array) -> Array:
    """The positive part of each entry over the largest in its row."""
    return np.asarray(np.maximum(values, 0) / np.maximum(values.max(axis=-1, keepdims=True), 1e-30))


def rows_or(table: Array, codes: Array, otherwise: Array | float) -> Array:
    return np.where((codes == UNKNOWN)[:, None], otherwise, table[codes])


def unit_rows(vectors: Array) -> Array:
    """Rows of length 1, but 0 for those that hold only rounding noise and so have no direction."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.ascontiguousarray(
        vectors / np.where(lengths > 1e-5 * lengths.max(), lengths, np.inf), np.float32
    )


def cosines(vectors: Array, row: int) -> Array:
    directions = unit_rows(vectors)
    return np.asarray(directions @ directions[row])


def sparse_cosines(vectors: csr_array, row: int) -> Array:
    lengths = np.sqrt(vectors.power(2).sum(axis=1))
    return np.asarray(vectors @ vectors[[row]].toarray()[0] / (lengths * lengths[row]))
