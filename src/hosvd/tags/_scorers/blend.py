"""The default method: a log-linear blend of counts, HOSVD neighbourhoods and PITF; latent search."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array
from hosvd.tags._labels import UNKNOWN
from hosvd.tags._scorers.arrays import over_max, sparse_cosines
from hosvd.tags._scorers.base import SMOOTHING, Scorer, ScorerOptions, partner_mode
from hosvd.tags._scorers.features import Features
from hosvd.tags._scorers.latent import LatentSpace
from hosvd.tags._scorers.pitf import PITF, train_pitf
from hosvd.tags._scorers.pitf import RANK as PITF_RANK
from hosvd.tags._scorers.weights import fit_weights, validation_posts
from hosvd.tags._taggings import Taggings

PARTS = ("counts", "neighbours", "pitf")
RANK = 128
# PITF is not trained anew for the sake of held-out posts that are a smaller share of all than this.
NEGLIGIBLE_SHARE = 0.005
# In a search, the exponent of the context's affinity, where the query's is 1.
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
    """The row of weights for each query: 0 if it lacks no mode, 1 + m if only mode m, else the last."""
    unknown = queries == UNKNOWN
    lacking = unknown.sum(axis=1)
    alone = (lacking == 1) & (queries.shape[1] > 1)
    return np.select([lacking == 0, alone], [0, 1 + unknown.argmax(axis=1)], queries.shape[1] + 1)


class Blend(Scorer):
    def __init__(self, taggings: Taggings, learnt: Mapping[str, Array], item_mode: int) -> None:
        super().__init__(taggings, learnt, item_mode)
        self.spaces = {
            mode: self._space(mode) for mode in range(len(taggings.shape)) if f"basis{mode}" in learnt
        }
        self.directions = {mode: space.directions() for mode, space in self.spaces.items()}
        counts, neighbours, pitf = self.array("parts", len(PARTS))
        self.features = Features(
            taggings,
            counts,
            {mode: self.directions[mode] for mode in taggings.context_modes} if neighbours else {},
            PITF(taggings, learnt, item_mode) if pitf else None,
        )
        self.weights = np.tile(self.features.fixed_weights(), (len(taggings.shape) + 1, 1))
        if "weights" in learnt:
            self.weights = self.array("weights", *self.weights.shape)
        self.learnt = {**learnt, "weights": self.weights}  # a saved model keeps even the fixed ones

    def _space(self, mode: int) -> LatentSpace:
        values = self.array(f"values{mode}")
        basis = self.array(f"basis{mode}", self.taggings.shape[mode], len(values))
        return LatentSpace.of(self.taggings, mode, basis, values)

    @staticmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]:
        learnt = {"parts": np.isin(PARTS, options.parts)}
        held = validation_posts(taggings, options.rng)
        if len(held):
            rest = taggings.without_posts(held)
            modes = taggings.context_modes if "neighbours" in options.parts else ()
            learnt |= _learn_pitf(rest, options)
            trial = Blend(rest, learnt | _learn_spaces(rest, item_mode, modes, options), item_mode)
            learnt["weights"] = trial._fit_weights(taggings.posts[held], taggings.tags_of_posts(held))
            del trial, rest
        if not 0 < len(held) < NEGLIGIBLE_SHARE * len(taggings.posts):
            learnt |= _learn_pitf(taggings, options)
        return learnt | _learn_spaces(taggings, item_mode, range(len(taggings.shape)), options)

    def _fit_weights(self, posts: Array, truth: csr_array) -> Array:
        """Weights for each case, from posts that this blend has never seen."""
        weights = self.weights.copy()
        for case in track(range(len(self.taggings.shape)), "weights", "case"):
            queries = posts.copy()
            if case:
                queries[:, case - 1] = UNKNOWN
            weights[case] = fit_weights(self.features, queries, truth)
        return weights

    def tag_scores(self, queries: Array) -> Array:
        scores = np.empty((len(queries), self.taggings.shape[-1]), np.float32)
        cases = _weight_rows(queries)
        for case in np.unique(cases):
            scores[cases == case] = self.features.values(queries[cases == case]).weighted(self.weights[case])
        scores[(queries == UNKNOWN).all(axis=1)] = self.features.overall
        return np.asarray(softmax(scores, axis=1))

    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """The geometric mean over the tags, so that a result must suit them all."""
        taggings, space = self.taggings, self.spaces[mode]
        literal = np.sqrt(taggings.profiles(taggings.tag_mode, tags, mode).toarray())
        # A rare tag may lie outside the latent space, and must still find the labels that have it.
        suits = (over_max(space.smooth(literal)) + over_max(literal)) / 2
        scores = np.exp(np.log(suits + SMOOTHING).mean(axis=0))
        for other, code in context.items():
            # A cosine with the context's own labels, since a sum over them would favour popular ones again.
            used = taggings.profiles(other, np.array([code]), mode).sqrt()
            affinity = self.directions[mode] @ (used @ self.directions[mode])[0]
            scores *= (over_max(affinity) + SMOOTHING) ** CONTEXT_WEIGHT
        return np.asarray(scores)

    def similarities(self, mode: int, code: int) -> Array:
        """The mean of the cosines in latent space and in counts, which tells rare labels apart."""
        counts = self.taggings.pairs(mode, partner_mode(mode, self.taggings.shape, self.item_mode))
        directions = self.directions[mode]
        return np.asarray((directions @ directions[code] + sparse_cosines(counts.sqrt(), code)) / 2)
