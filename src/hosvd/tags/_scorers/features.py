"""The features that the blend weighs: for a block of queries, one matrix of queries × tags for each feature."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from operator import add

import numpy as np
from scipy.sparse import csr_array

from hosvd._core.ranking import neighbour_votes
from hosvd._runtime.typing import Array
from hosvd.tags._scorers.arrays import over_row_max, row_indices, with_data
from hosvd.tags._scorers.base import SMOOTHING
from hosvd.tags._scorers.pitf import PITF
from hosvd.tags._taggings import Taggings, run_starts


class Neighbourhood:
    """The tags of one label of a query, on labels like another: a user's own tags on similar items."""

    def __init__(self, taggings: Taggings, anchor: int, other: int, directions: Array) -> None:
        self.anchor, self.other, self.directions = anchor, other, directions
        modes = [anchor, other, taggings.tag_mode]
        shape = tuple(taggings.shape[mode] for mode in modes)
        triples = Taggings.count(list(taggings.coords[modes]), shape, taggings.counts)
        self.voter_starts = run_starts(triples.coords[:2])
        anchors, self.voters = np.ascontiguousarray(triples.coords[:2, self.voter_starts[:-1]])
        self.anchor_starts = np.searchsorted(anchors, np.arange(shape[0] + 1)).astype(np.int64)
        self.counts = triples.counts
        profiles = taggings.pairs(anchor, taggings.tag_mode)
        slots = np.arange(profiles.nnz) - profiles.indptr[row_indices(profiles)]
        self.slots = with_data(profiles, slots.astype(np.int32))[triples.coords[0], triples.coords[2]]

    def votes(self, queries: Array, profiles: csr_array) -> csr_array:
        """`profiles` are the tag counts of the queries' anchors, which show where votes can fall."""
        votes = np.zeros(profiles.nnz, np.float32)
        neighbour_votes(
            np.ascontiguousarray(queries[:, self.anchor]),
            np.ascontiguousarray(queries[:, self.other]),
            self.directions,
            self.anchor_starts,
            self.voters,
            self.voter_starts,
            self.slots,
            self.counts,
            profiles.indptr.astype(np.int64),
            votes,
        )
        return with_data(profiles, votes)


def _smoothed_log(matrix: csr_array) -> csr_array:
    """log(x + SMOOTHING), less its value at 0, which keeps the matrix sparse and changes no ranking."""
    return with_data(matrix, np.log1p(matrix.data / SMOOTHING))


@dataclass(frozen=True)
class FeatureValues:
    """In the order of the weights: the tags' overall frequency, PITF's logits, then the sparse terms."""

    overall: Array
    logits: Array
    sparse: Sequence[csr_array]

    def weighted(self, weights: Array) -> Array:
        weights = weights.astype(np.float32)
        scores = weights[1] * self.logits
        scores += weights[0] * self.overall
        for weight, feature in zip(weights[2:], self.sparse, strict=True):
            scores[row_indices(feature), feature.indices] += weight * feature.data
        return np.asarray(scores)

    def at(self, tags: Array) -> Array:
        """All terms at some tags of each query: queries × tags × terms."""
        rows = np.repeat(np.arange(len(tags)), tags.shape[1])
        sparse = [feature[rows, tags.ravel()].reshape(tags.shape) for feature in self.sparse]
        return np.stack([self.overall[tags], np.take_along_axis(self.logits, tags, axis=1), *sparse], axis=-1)


class Features:
    """Model files hold weights in the order of these terms, so a change here needs a new method name."""

    def __init__(
        self, taggings: Taggings, counts: bool, directions: Mapping[int, Array], pitf: PITF | None
    ) -> None:
        self.taggings, self.counts, self.pitf = taggings, counts, pitf
        self.overall = np.log(taggings.totals[-1] + 0.5).astype(np.float32)
        self.neighbourhoods = [
            Neighbourhood(taggings, anchor, other, directions[other])
            for anchor, other in permutations(directions, 2)
        ]

    def fixed_weights(self) -> Array:
        """The popularity mix, with lesser, equal voices for PITF and each mode's neighbours."""
        modes = len(self.taggings.context_modes)
        counts = [1] + [0, 0, 0] * modes if self.counts else []
        neighbours = [0.25 / max(modes - 1, 1)] * len(self.neighbourhoods)
        return np.array([0.01, 0.25, *counts, *neighbours])

    def values(self, queries: Array) -> FeatureValues:
        shape = (len(queries), len(self.overall))
        logits = self.pitf.logits(queries) if self.pitf else np.zeros(shape, np.float32)
        return FeatureValues(self.overall, logits, list(self._sparse_values(queries)))

    def _sparse_values(self, queries: Array) -> Iterator[csr_array]:
        taggings = self.taggings
        profiles = [taggings.profiles(m, queries[:, m], taggings.tag_mode) for m in taggings.context_modes]
        if self.counts:
            scaled = [over_row_max(profile) for profile in profiles]
            yield _smoothed_log(reduce(add, scaled))
            for profile, relative in zip(profiles, scaled, strict=True):
                yield _smoothed_log(relative)
                yield with_data(profile, np.log(profile.data))
                yield with_data(profile, np.ones_like(profile.data))
        for neighbourhood in self.neighbourhoods:
            yield _smoothed_log(over_row_max(neighbourhood.votes(queries, profiles[neighbourhood.anchor])))
