"""The default method: a log-linear blend of counts, HOSVD latent spaces and PITF."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from hosvd._labels.labels import UNKNOWN
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array
from hosvd.tags._counts import Detail, TagCounts
from hosvd.tags._scorers.arrays import by_blocks, over_max, sparse_cosines
from hosvd.tags._scorers.base import SMOOTHING, Scorer, ScorerOptions, partner_mode
from hosvd.tags._scorers.features import Features
from hosvd.tags._scorers.latent import LatentSpace
from hosvd.tags._scorers.pitf import PITF, train_pitf
from hosvd.tags._scorers.pitf import RANK as PITF_RANK
from hosvd.tags._scorers.weights import fit_weights, validation_posts
from hosvd.tags._taggings import Taggings

# A model file has a flag for each part, in this order. Format version 1 has only the first three.
PARTS = ("counts", "neighbours", "pitf", "latent")
# These need no taggings to answer.
DEFAULT_PARTS = ("counts", "latent", "pitf")
# The default rank of a latent space. A higher one tells more labels apart, but smooths less and takes longer.
RANK = 128
# PITF is first trained without the validation posts, and then again on all. The second training, which doubles
# its cost, is skipped if the validation posts are a smaller fraction of all than this.
NEGLIGIBLE_SHARE = 0.005
# In a search, the exponent of a result's affinity to the context, where that of its match with the tags is 1.
# A larger one makes results more personal and less relevant. No benchmark measures it.
CONTEXT_WEIGHT = 0.5


def _learn_spaces(
    taggings: Taggings, item_mode: int, modes: Sequence[int], options: ScorerOptions
) -> dict[str, Array]:
    learnt = {}
    for mode in track(modes, "latent spaces", "mode"):
        partner = partner_mode(mode, taggings.shape, item_mode)
        space = LatentSpace.learn(taggings, mode, partner, options.rank(mode, RANK))
        learnt[f"basis{mode}"], learnt[f"values{mode}"] = space
    return learnt


def _learn_pitf(taggings: Taggings, options: ScorerOptions) -> dict[str, Array]:
    rank = min(options.rank(-1, PITF_RANK), PITF_RANK)
    return train_pitf(taggings, rank, options.rng) if "pitf" in options.parts else {}


def _weight_rows(queries: Array) -> Array:
    """For each query, the row of `Blend.weights` that applies.

    That is row 0 if all its labels are known, row 1 + m if only that of mode m is unknown and others remain,
    and otherwise the last row.
    """
    unknown = queries == UNKNOWN
    lacking = unknown.sum(axis=1)
    alone = (lacking == 1) & (queries.shape[1] > 1)
    return np.select([lacking == 0, alone], [0, 1 + unknown.argmax(axis=1)], queries.shape[1] + 1)


class Blend(Scorer):
    """A tag's probability is the softmax of a weighted sum of `Features`.

    `weights` has one row for each pattern of unknown labels in a query; see `_weight_rows`. After an update, the
    `earlier` features spare computing again what has not changed.
    """

    takes_time = True

    def __init__(
        self, counts: TagCounts, learnt: Mapping[str, Array], item_mode: int, earlier: Features | None = None
    ) -> None:
        super().__init__(counts, learnt, item_mode)
        parts = list(compress(PARTS, self.array("parts")))
        counts.require("taggings" if "neighbours" in parts else "pairs")
        self.spaces = {
            mode: self._space(mode) for mode in range(len(counts.shape)) if f"basis{mode}" in learnt
        }
        self.pitf = PITF(counts, learnt, item_mode) if "pitf" in parts else None
        self.features = Features(counts, parts, self.spaces, self.pitf, earlier)
        self.weights = np.tile(self.features.fixed_weights(), (len(counts.shape) + 1, 1))
        if "weights" in learnt:
            self.weights = self.array("weights", *self.weights.shape)
        # Even fixed weights are saved, so that a saved model outlives a change of their defaults.
        self.learnt = {**learnt, "weights": self.weights}

    def updated(self, counts: TagCounts, changes: Mapping[str, Array]) -> Self:
        return type(self)(counts, {**self.learnt, **changes}, self.item_mode, self.features)

    def _space(self, mode: int) -> LatentSpace:
        values = self.array(f"values{mode}")
        basis = self.array(f"basis{mode}", self.counts.shape[mode], len(values))
        return LatentSpace(basis, values, self.counts.totals[mode])

    @classmethod
    def detail(cls, options: ScorerOptions) -> Detail:
        return "taggings" if "neighbours" in options.parts else "pairs"

    @staticmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]:
        """Fit the weights on posts that a first blend does not see, and then the rest on all taggings."""
        learnt = {"parts": np.isin(PARTS, options.parts)}
        held = validation_posts(taggings, options.rng)
        if len(held):
            rest = taggings.without_posts(held)
            modes = taggings.context_modes if {"latent", "neighbours"} & set(options.parts) else ()
            learnt |= _learn_pitf(rest, options)
            counts = TagCounts.of(rest, Blend.detail(options), options.rates)
            unweighted = Blend(counts, learnt | _learn_spaces(rest, item_mode, modes, options), item_mode)
            learnt["weights"] = unweighted._fit_weights(taggings.posts[held], taggings.tags_of_posts(held))
            del unweighted, counts, rest
        if not 0 < len(held) < NEGLIGIBLE_SHARE * len(taggings.posts):
            learnt |= _learn_pitf(taggings, options)
        return learnt | _learn_spaces(taggings, item_mode, range(len(taggings.shape)), options)

    def learn_more(self, new: Taggings, counts: TagCounts, rng: np.random.Generator) -> dict[str, Array]:
        """Place new labels in the latent spaces, and train PITF further. The weights stay."""
        learnt = self.pitf.learn_more(new, counts, rng) if self.pitf else {}
        for mode, space in self.spaces.items():
            if counts.shape[mode] > len(space.basis):
                partner = partner_mode(mode, counts.shape, self.item_mode)
                pairs = counts.tag_counts[partner].T if mode == counts.tag_mode else counts.tag_counts[mode]
                learnt[f"basis{mode}"] = space.extended(pairs, counts.totals[mode], counts.totals[partner])
        return learnt

    def unlearn(self, gone: Taggings, kept: Sequence[Array]) -> dict[str, Array]:
        bases = {f"basis{mode}": space.basis[kept[mode]] for mode, space in self.spaces.items()}
        return bases | (self.pitf.unlearn(gone, kept) if self.pitf else {})

    def _fit_weights(self, posts: Array, truth: csr_array) -> Array:
        """Fit each row of weights but the last, on `posts` that this blend has not seen and their true tags."""
        weights = self.weights.copy()
        for case in track(range(len(self.counts.shape)), "weights", "case"):
            queries = posts.copy()
            if case:
                queries[:, case - 1] = UNKNOWN
            weights[case] = fit_weights(self.features, queries, truth)
        return weights

    def tag_scores(self, queries: Array) -> Array:
        scores = np.empty((len(queries), self.counts.shape[-1]), np.float32)
        cases = _weight_rows(queries)
        for case in np.unique(cases):
            scores[cases == case] = self.features.values(queries[cases == case]).weighted(self.weights[case])
        scores[(queries == UNKNOWN).all(axis=1)] = self.features.overall
        return np.asarray(softmax(scores, axis=1))

    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """The geometric mean of a label's matches with each tag, so that a result must suit them all."""
        counts, space = self.counts, self.spaces[mode]

        def log_matches(block: slice) -> tuple[Array]:
            literal = np.sqrt(counts.profiles(counts.tag_mode, tags[block], mode).toarray())
            # A rare tag may lie outside the latent space, so its literal counts are mixed with the smoothed ones.
            matches = (over_max(space.smooth(literal)) + over_max(literal)) / 2
            return (np.log(matches + SMOOTHING).sum(axis=0, keepdims=True),)

        scores = np.exp(by_blocks(log_matches, len(tags), counts.shape[mode])[0].sum(axis=0) / len(tags))
        for other, code in context.items():
            # The affinity is a result's similarity to what the context (say, a user) has tagged. It uses unit
            # vectors, since their lengths would favour popular results for every user.
            used = counts.profiles(other, np.array([code]), mode)
            # Counts are damped by their square root. Estimates below 1 are not, since that would raise them.
            used.data /= np.sqrt(np.maximum(used.data, 1))
            affinity = space.directions @ (used @ space.directions)[0]
            scores *= (over_max(affinity) + SMOOTHING) ** CONTEXT_WEIGHT
        return np.asarray(scores)

    def similarities(self, mode: int, code: int) -> Array:
        """The mean of two cosines: in latent space, and between counts, which tells rare labels apart."""
        counts = self.counts.pairs(mode, partner_mode(mode, self.counts.shape, self.item_mode))
        directions = self.spaces[mode].directions
        return np.asarray((directions @ directions[code] + sparse_cosines(counts.sqrt(), code)) / 2)
