"""The features that the blend weighs. For a block of queries, each is a matrix of shape (queries, tags)."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from operator import add

import numpy as np
from scipy.sparse import csr_array

from hosvd._core.ranking import neighbour_votes
from hosvd._labels.labels import UNKNOWN
from hosvd._runtime.typing import Array
from hosvd.tags._counts import TagCounts
from hosvd.tags._scorers.arrays import over_row_max, row_indices, unit_rows, with_data
from hosvd.tags._scorers.base import SMOOTHING
from hosvd.tags._scorers.latent import LatentSpace
from hosvd.tags._scorers.pitf import PITF
from hosvd.tags._taggings import Taggings, padded, run_starts

# The weights for data that is too small to fit any, and the prior of fitted ones. The popularity mix has the
# weight 1. Overall frequency mostly breaks ties; PITF and each mode's votes, which need more data than
# counts do, get a smaller say than the mix.
FREQUENCY_WEIGHT, PITF_WEIGHT, VOTE_WEIGHT = 0.01, 0.25, 0.25


class Affinity:
    """A feature such as the tags of the query's user that lie near the query's item. It needs no taggings.

    In that example the user's mode is the `anchor` and the item's is the `other`. A tag's place in the items' latent
    space is the mean of the `directions` of the items that have it. Each use of a tag by the user votes for it with the
    weight max(cosine, 0)², where the cosine is between that place and the query's item.
    """

    def __init__(
        self, counts: TagCounts, anchor: int, other: int, directions: Array, earlier: "Affinity | None" = None
    ) -> None:
        """Only the tags whose totals differ from those of an `earlier` affinity are placed anew."""
        self.anchor, self.other, self.totals = anchor, other, counts.totals[-1]
        before = earlier.totals if earlier else self.totals[:0]
        kept = earlier.directions[: len(before)] if earlier else directions[:0]
        room = np.zeros((len(self.totals) - len(before), directions.shape[1]), np.float32)
        # The tags' places, followed by the directions of the other mode.
        self.directions: Array = np.vstack([kept, room, directions])
        changed = np.flatnonzero(padded(before, len(self.totals)) != self.totals)
        sums = counts.tag_counts[other][:, changed].sqrt().T @ directions
        self.directions[changed] = unit_rows(sums, longest=1)

    def votes(self, queries: Array, profiles: csr_array) -> csr_array:
        """The votes for each query and tag. They have the sparsity pattern of `profiles`, the anchors' tag counts."""
        others, starts = queries[:, self.other], profiles.indptr.astype(np.int64)
        fourth_powers = np.zeros(profiles.nnz, np.float32)
        # For the kernel, each query is an anchor whose voters are its tags, and each of these votes once, for itself.
        neighbour_votes(
            np.arange(len(queries), dtype=np.int32),
            np.where(others == UNKNOWN, UNKNOWN, profiles.shape[1] + others).astype(np.int32),
            self.directions,
            starts,
            profiles.indices.astype(np.int32),
            np.arange(profiles.nnz + 1, dtype=np.int64),
            _slots(profiles),
            np.ones_like(fourth_powers),
            starts,
            fourth_powers,
        )
        return with_data(profiles, profiles.data * np.sqrt(fourth_powers))


def _slots(matrix: csr_array) -> Array:
    """The place of each stored entry within its row."""
    return np.asarray(np.arange(matrix.nnz) - matrix.indptr[row_indices(matrix)], np.int32)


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
        self.slots = with_data(profiles, _slots(profiles))[triples.coords[0], triples.coords[2]]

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


def popularity_mix(profiles: Sequence[csr_array]) -> csr_array:
    """The sum of the context labels' tag counts, each over its largest."""
    return reduce(add, map(over_row_max, profiles))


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
            places = row_indices(feature) * scores.shape[1] + feature.indices
            np.add.at(scores.reshape(-1), places, weight * feature.data)
        return np.asarray(scores)

    def at(self, tags: Array) -> Array:
        """The features of some `tags` for each query, in an array of shape (queries, those tags, features)."""
        rows = np.repeat(np.arange(len(tags)), tags.shape[1])
        sparse = [feature[rows, tags.ravel()].reshape(tags.shape) for feature in self.sparse]
        return np.stack([self.overall[tags], np.take_along_axis(self.logits, tags, axis=1), *sparse], axis=-1)


class Features:
    """Computes the features of queries, for these `parts` of the blend.

    Model files hold weights in the order of these features, so a change to them needs a new name for their part.
    """

    def __init__(
        self,
        counts: TagCounts,
        parts: Collection[str],
        spaces: Mapping[int, LatentSpace],
        pitf: PITF | None,
        earlier: "Features | None",
    ) -> None:
        self.counts, self.counting, self.pitf = counts, "counts" in parts, pitf
        # Half a count keeps the logarithm finite for a tag that occurs only in held-out posts.
        self.overall = np.log(counts.totals[-1] + 0.5).astype(np.float32)
        self.voters: list[Affinity | Neighbourhood] = []
        for pair, (anchor, other) in enumerate(permutations(counts.context_modes, 2)):
            if "latent" in parts:
                before = earlier.affinities[pair] if earlier else None
                self.voters.append(Affinity(counts, anchor, other, spaces[other].directions, before))
            if "neighbours" in parts and counts.taggings is not None:
                self.voters.append(Neighbourhood(counts.taggings, anchor, other, spaces[other].directions))
        self.affinities: list[Affinity] = [voter for voter in self.voters if isinstance(voter, Affinity)]

    def fixed_weights(self) -> Array:
        """The weights that are used if none can be fitted."""
        modes = len(self.counts.context_modes)
        # With times, the plain and the recent popularity mix share the weight 1.
        recent = [0.5] + [0] * (modes + len(self.affinities)) if self.counts.recent else []
        counts = [0.5 if recent else 1] + [0, 0, 0] * modes if self.counting else []
        votes = [VOTE_WEIGHT * modes / len(self.voters) for _ in self.voters]
        return np.array([FREQUENCY_WEIGHT, PITF_WEIGHT, *counts, *votes, *recent])

    def values(self, queries: Array) -> FeatureValues:
        shape = (len(queries), len(self.overall))
        logits = self.pitf.logits(queries) if self.pitf else np.zeros(shape, np.float32)
        return FeatureValues(self.overall, logits, list(self._sparse_values(queries)))

    def _sparse_values(self, queries: Array) -> Iterator[csr_array]:
        """The features from counts, then one for each voter, and then those from recent counts.

        The first is the popularity mix. Each context mode then has three: a tag's count over the label's largest,
        the count itself, and whether it is positive.
        All but those indicators are taken as logarithms. Recent counts give their own popularity mix, relative
        counts and affinities.
        """
        profiles = self.counts.tag_profiles(queries)
        if self.counting:
            yield _smoothed_log(popularity_mix(profiles))
            for profile in profiles:
                yield _smoothed_log(over_row_max(profile))
                yield with_data(profile, np.log(profile.data))
                yield with_data(profile, np.ones_like(profile.data))
        for voter in self.voters:
            yield _smoothed_log(over_row_max(voter.votes(queries, profiles[voter.anchor])))
        if recent := self.counts.recent_profiles(queries):
            yield _smoothed_log(popularity_mix(recent))
            yield from (_smoothed_log(over_row_max(profile)) for profile in recent)
            for voter in self.affinities:
                yield _smoothed_log(over_row_max(voter.votes(queries, recent[voter.anchor])))
