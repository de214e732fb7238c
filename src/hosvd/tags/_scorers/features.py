"""The features that the blend weighs. For a block of queries, each is a matrix of shape (queries, tags)."""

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

# The weights for data that is too small to fit any, and the prior of fitted ones. The popularity mix has the
# weight 1. Overall frequency mostly breaks ties; PITF and each mode's neighbours, which need more data than
# counts do, get a smaller say than the mix.
FREQUENCY_WEIGHT, PITF_WEIGHT, NEIGHBOUR_WEIGHT = 0.01, 0.25, 0.25


class Neighbourhood:
    """A nearest-neighbour feature, such as the tags that the query's user gave to items like the query's item.

    In that example the user's mode is the `anchor` and the item's is the `other`. Each of the user's taggings
    votes for its tag with the weight max(cosine, 0)⁴, where the cosine is between the `directions` of the two
    items.
    """

    def __init__(self, taggings: Taggings, anchor: int, other: int, directions: Array) -> None:
        self.anchor, self.other, self.directions = anchor, other, directions
        modes = [anchor, other, taggings.tag_mode]
        shape = tuple(taggings.shape[mode] for mode in modes)
        triples = Taggings.count(list(taggings.coords[modes]), shape, taggings.counts)
        # The index arrays of `neighbour_votes`, whose docstring describes them.
        self.voter_starts = run_starts(triples.coords[:2])
        anchors, self.voters = np.ascontiguousarray(triples.coords[:2, self.voter_starts[:-1]])
        self.anchor_starts = np.searchsorted(anchors, np.arange(shape[0] + 1)).astype(np.int64)
        self.counts = triples.counts
        profiles = taggings.pairs(anchor, taggings.tag_mode)
        slots = np.arange(profiles.nnz) - profiles.indptr[row_indices(profiles)]
        self.slots = with_data(profiles, slots.astype(np.int32))[triples.coords[0], triples.coords[2]]

    def votes(self, queries: Array, profiles: csr_array) -> csr_array:
        """The votes for each query and tag. They have the sparsity pattern of `profiles`, the anchors' tag counts."""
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
    """log(x + SMOOTHING) - log(SMOOTHING). The constant keeps the matrix sparse, and changes no ranking."""
    return with_data(matrix, np.log1p(matrix.data / SMOOTHING))


@dataclass(frozen=True)
class FeatureValues:
    """The features of a block of queries, in the order of their weights.

    `overall`, of shape (tags,), is the log of each tag's count. `logits`, from PITF, and the `sparse`
    features have the shape (queries, tags).
    """

    overall: Array
    logits: Array
    sparse: Sequence[csr_array]

    def weighted(self, weights: Array) -> Array:
        """The weighted sum of the features, of shape (queries, tags)."""
        weights = weights.astype(np.float32)
        scores = weights[1] * self.logits
        scores += weights[0] * self.overall
        for weight, feature in zip(weights[2:], self.sparse, strict=True):
            scores[row_indices(feature), feature.indices] += weight * feature.data
        return np.asarray(scores)

    def at(self, tags: Array) -> Array:
        """The features of some `tags` for each query, in an array of shape (queries, those tags, features)."""
        rows = np.repeat(np.arange(len(tags)), tags.shape[1])
        sparse = [feature[rows, tags.ravel()].reshape(tags.shape) for feature in self.sparse]
        return np.stack([self.overall[tags], np.take_along_axis(self.logits, tags, axis=1), *sparse], axis=-1)


class Features:
    """Computes the features of queries. `counts`, `directions` and `pitf` switch on the three optional parts.

    Model files hold weights in the order of these features, so a change to them needs a new method name.
    """

    def __init__(
        self, taggings: Taggings, counts: bool, directions: Mapping[int, Array], pitf: PITF | None
    ) -> None:
        self.taggings, self.counts, self.pitf = taggings, counts, pitf
        # Half a count keeps the logarithm finite for a tag that occurs only in held-out posts.
        self.overall = np.log(taggings.totals[-1] + 0.5).astype(np.float32)
        self.neighbourhoods = [
            Neighbourhood(taggings, anchor, other, directions[other])
            for anchor, other in permutations(directions, 2)
        ]

    def fixed_weights(self) -> Array:
        """The weights that are used if none can be fitted."""
        modes = len(self.taggings.context_modes)
        counts = [1] + [0, 0, 0] * modes if self.counts else []
        neighbours = [NEIGHBOUR_WEIGHT / max(modes - 1, 1)] * len(self.neighbourhoods)
        return np.array([FREQUENCY_WEIGHT, PITF_WEIGHT, *counts, *neighbours])

    def values(self, queries: Array) -> FeatureValues:
        shape = (len(queries), len(self.overall))
        logits = self.pitf.logits(queries) if self.pitf else np.zeros(shape, np.float32)
        return FeatureValues(self.overall, logits, list(self._sparse_values(queries)))

    def _sparse_values(self, queries: Array) -> Iterator[csr_array]:
        """The features from counts, and then one for each neighbourhood.

        The first is the popularity mix: the sum of the context labels' tag counts, each over its largest.
        Each context mode then has three: that relative count, the count itself, and whether it is positive.
        All but those indicators are taken as logarithms.
        """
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
