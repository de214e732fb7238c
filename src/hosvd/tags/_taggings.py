"""Taggings as a sparse tensor of counts, and the labelled table that it comes from."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array

from hosvd._labels.labels import Labels
from hosvd._labels.tables.columns import Wanted
from hosvd._labels.tables.reader import read_table
from hosvd._runtime.typing import Array, PathLike, Shape
from hosvd.tags._reading import read_taggings
from hosvd.tags._spelling import labels_class
from hosvd.tags._times import Clock, encode_times

FrameOrPath: TypeAlias = pd.DataFrame | PathLike

NO_TIMES = np.empty(0)


def item_mode(context_modes: Sequence[str]) -> int:
    """The mode of the things that are tagged: "item", or else the second, as in (user, item, ..., tag)."""
    return context_modes.index("item") if "item" in context_modes else min(1, len(context_modes) - 1)


def sort_order(keys: Array | Sequence[Array]) -> Array:
    """`numpy.lexsort` for keys that are not negative, as a radix sort, so that Ctrl-C is answered between passes."""
    order = np.arange(len(keys[0]))
    for key in keys:
        bits = key.view(f"u{key.itemsize}")  # floats that are not negative have the order of their bits
        for shift in range(0, int(bits.max(initial=0)).bit_length(), 16):
            order = order[(bits >> shift).astype(np.uint16)[order].argsort(kind="stable")]
    return order


def padded(array: Array, rows: int, value: float = 0) -> Array:
    """A copy that is extended to this number of rows."""
    return np.concatenate([array, np.full((rows - len(array), *array.shape[1:]), value, array.dtype)])


def enlarged(matrix: csr_array, shape: tuple[int, int]) -> csr_array:
    """The same entries in a matrix of a larger shape."""
    return csr_array((matrix.data, matrix.indices, padded(matrix.indptr, shape[0] + 1, matrix.nnz)), shape)


def run_starts(columns: Array) -> Array:
    """The index at which each run of equal columns begins, followed by the number of columns."""
    changes = np.flatnonzero((columns[:, 1:] != columns[:, :-1]).any(axis=0)) + 1
    return np.concatenate([[0], changes, [columns.shape[1]]], dtype=np.int64)


def ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)` for each start and length."""
    return np.asarray(np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths))


class Taggings:
    """A sparse tensor of counts: `coords`, of shape (modes, entries), are distinct and sorted.

    The last mode holds the tags, and the others are the context. A post is all entries with one context, and
    these are consecutive. `times` is empty, or has a time for each tagging: as many for an entry as its count.
    """

    def __init__(self, coords: Array, counts: Array, shape: Shape, times: Array = NO_TIMES) -> None:
        self.coords = np.ascontiguousarray(coords, np.int32)
        self.counts = np.ascontiguousarray(counts, np.float32)
        self.shape = shape
        self.times = times
        self.context_modes = range(len(shape) - 1)
        self.tag_mode = len(shape) - 1
        self._pairs: dict[tuple[int, int], csr_array] = {}

    @classmethod
    def count(
        cls, coords: Sequence[Array], shape: Shape, counts: Array | None = None, times: Array = NO_TIMES
    ) -> "Taggings":
        """From taggings in any order, which may repeat. They may have either `counts` or `times`."""
        tensor = coo_array(
            (np.ones(len(coords[0])) if counts is None else counts, tuple(coords)), shape=shape
        )
        keys = list(tensor.coords[::-1])
        order = sort_order([times - times.min(), *keys] if len(times) else keys)
        ordered = np.array([labels[order] for labels in tensor.coords])
        firsts = run_starts(ordered)[:-1] if tensor.nnz else order
        return cls(
            ordered[:, firsts],
            np.add.reduceat(tensor.data[order], firsts),
            shape,
            times[order] if len(times) else times,
        )

    def recoded(self, codes: Sequence[Array], shape: Shape) -> "Taggings":
        """The same taggings, where label i of mode m has the code `codes[m][i]`."""
        coords = [np.repeat(new[old], self.repeats) for new, old in zip(codes, self.coords, strict=True)]
        return Taggings.count(coords, shape, times=self.times)

    def plus(self, other: "Taggings", sign: int = 1) -> "Taggings":
        """The sum or difference of the counts, without times. `other` may have further labels."""
        coords = np.hstack([self.coords, other.coords])
        return Taggings.count(list(coords), other.shape, np.append(self.counts, sign * other.counts))

    def select(self, keep: Array) -> "Taggings":
        times = self.times[np.repeat(keep, self.repeats)] if len(self.times) else self.times
        return Taggings(self.coords[:, keep], self.counts[keep], self.shape, times)

    def closed_up(self, more_tags: Sequence[Array] = ()) -> tuple["Taggings", list[Array]]:
        """The taggings among just the labels that they use and `more_tags`, and each mode's codes of those labels."""
        labels = list(map(np.unique, [*self.coords[:-1], np.concatenate([self.coords[-1], *more_tags])]))
        coords = np.array(list(map(np.searchsorted, labels, self.coords)))
        return Taggings(coords, self.counts, tuple(map(len, labels))), labels

    @property
    def tensor(self) -> coo_array:
        return coo_array((self.counts, tuple(self.coords)), shape=self.shape)

    @cached_property
    def repeats(self) -> Array:
        """The counts as integers."""
        return self.counts.astype(np.int64)

    @cached_property
    def post_starts(self) -> Array:
        return run_starts(self.coords[:-1])

    @cached_property
    def posts(self) -> Array:
        """The context of each post, in an array of shape (posts, context modes)."""
        return np.ascontiguousarray(self.coords[:-1, self.post_starts[:-1]].T)

    @cached_property
    def totals(self) -> list[Array]:
        """For each mode, the number of taggings of each label."""
        return [
            np.bincount(codes, self.counts, size) for codes, size in zip(self.coords, self.shape, strict=True)
        ]

    def pairs(self, rows: int, columns: int) -> csr_array:
        """The matrix of counts between two modes, summed over all others. It is cached."""
        if (rows, columns) not in self._pairs:
            entries = (self.counts, (self.coords[rows], self.coords[columns]))
            self._pairs[rows, columns] = csr_array(entries, shape=(self.shape[rows], self.shape[columns]))
        return self._pairs[rows, columns]

    def tags_of_posts(self, posts: Array) -> csr_array:
        """A boolean matrix of shape (these posts, tags) that marks each one's tags."""
        indicator = (np.ones(len(self.counts), bool), self.coords[-1], self.post_starts)
        return csr_array(indicator, shape=(len(self.posts), self.shape[-1]))[posts]

    def without_posts(self, posts: Array) -> "Taggings":
        keep = np.ones(len(self.posts), bool)
        keep[posts] = False
        return self.select(np.repeat(keep, np.diff(self.post_starts)))

    def draw_posts(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """The indices of the posts that may be held out, shuffled, and each one's place among its user's.

        Places are random or, if there are times, from the latest post back, with ties broken at random.
        The user is the label in the first mode. One post of every user is left out of the result, so that it
        stays in the training data. The posts with place 0 are one for each user who has two or more.
        """
        users = self.posts[:, 0]
        ages = []
        if len(self.times):
            firsts = (np.cumsum(self.repeats) - self.repeats)[self.post_starts[:-1]]
            ages = [self.times.max() - np.maximum.reduceat(self.times, firsts)]
        shuffled = sort_order((rng.random(len(users)), *ages, users))
        starts = run_starts(users[None])
        places = np.arange(len(users)) - np.repeat(starts[:-1], np.diff(starts))
        spare = rng.permutation(np.flatnonzero(users[:-1] == users[1:]))
        return shuffled[spare], places[spare]


def encode(
    table: FrameOrPath, modes: Sequence[str], time: str | None = None, oldest: float | None = None
) -> tuple[Taggings, list[Labels], Clock | None]:
    """Count the taggings of a DataFrame or a file, with the modes in this order. See `encode_times` for `oldest`."""
    if isinstance(table, str | os.PathLike):
        table = read_taggings(table, modes=modes, time=time)
    found = read_table(table, Wanted({name: name for name in (modes if time is None else [*modes, time])}))
    coded, complete = found.coded(modes)
    times, clock = (NO_TIMES, None) if time is None else encode_times(found.frame[time][complete], oldest)
    in_use = [
        labels_class(m).in_use(m, codes[complete], values)
        for m, (codes, values) in zip(modes, coded, strict=True)
    ]
    labels = [mode_labels for mode_labels, _ in in_use]
    return Taggings.count([codes for _, codes in in_use], tuple(map(len, labels)), times=times), labels, clock
