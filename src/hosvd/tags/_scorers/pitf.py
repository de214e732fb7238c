"""Pairwise interaction tensor factorisation (Rendle and Schmidt-Thieme, 2010), with a term for each mode.

A tag scores its bias plus, for each context mode, the product of that label's factors and the tag's own
factors for the mode. Training ranks each post's tags above the rest by a sampled softmax.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
from scipy.special import softmax

from hosvd._core.ranking import pitf_steps
from hosvd._runtime.memory import check_fits
from hosvd._runtime.progress import track
from hosvd._runtime.tasks import side_by_side
from hosvd._runtime.typing import Array
from hosvd.tags._scorers.arrays import cosines, rows_or
from hosvd.tags._scorers.base import Scorer, ScorerOptions
from hosvd.tags._taggings import Taggings, ranges

RANK = 64
MEMBERS = 2  # trained side by side and averaged; a fixed number, so that threads do not change the model
NEGATIVES = 32
SLIDE = 4  # negatives that are new in each step; the rest are still in the cache from the last
POSITIVES = 16  # a longer post takes several steps
RATE = 0.05
BIAS_RATE = 0.1  # relative to RATE
PENALTY = 0.04
START_SCALE = 0.05
# Passes over the posts: as many as make STEPS steps, within these bounds.
STEPS, FEWEST_PASSES, MOST_PASSES = 30_000_000, 5, 25
STEPS_PER_CALL = 2**16


class PITFTrainer:
    """One model in training."""

    def __init__(self, taggings: Taggings, rank: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.tags = taggings.coords[-1]
        seen = np.concatenate(taggings.totals[:-1]) > 0
        self.context_factors = self.start((len(seen), rank))
        self.context_factors[~seen] = 0
        self.tag_factors = self.start((taggings.shape[-1], rank * len(taggings.context_modes)))
        frequency = np.bincount(self.tags, minlength=taggings.shape[-1]) + 0.5
        self.bias = np.log(frequency / frequency.sum()).astype(np.float32)
        # Common tags are the hard negatives, and rare ones need some too: draw by the root of the frequency.
        chance = np.sqrt(frequency) / np.sqrt(frequency).sum()
        self.pool = rng.choice(len(chance), NEGATIVES * max(len(chance), 2048), p=chance).astype(np.int32)
        self.log_expected = np.log(NEGATIVES * chance).astype(np.float32)
        self.waiting = np.empty(0, np.int64)

    def start(self, shape: tuple[int, int]) -> Array:
        """Random factors that begin on a cache line, so that no vector straddles two."""
        count = shape[0] * shape[1]
        spare = START_SCALE * self.rng.standard_normal(count + 16, np.float32)
        factors = spare[-spare.ctypes.data % 64 // 4 :][:count]
        factors[:] = spare[:count]
        return factors.reshape(shape)

    def train(self, rows: Array, starts: Array, steps: int, rate: float) -> None:
        """Step through the next posts of a random order, which is drawn anew for each pass."""
        if not len(self.waiting):
            self.waiting = self.rng.permutation(len(rows))
        posts, self.waiting = self.waiting[:steps], self.waiting[steps:]
        lengths = starts[posts + 1] - starts[posts]
        pitf_steps(
            rows[posts],
            np.concatenate([[0], np.cumsum(lengths)]),
            self.tags[ranges(starts[posts], lengths)],
            self.pool,
            (self.rng.integers(len(self.pool)) + SLIDE * np.arange(len(posts)))
            % (len(self.pool) - NEGATIVES),
            NEGATIVES,
            self.log_expected,
            self.context_factors,
            self.tag_factors,
            self.bias,
            rate,
            BIAS_RATE * rate,
            PENALTY,
        )


def _first_rows(taggings: Taggings) -> Array:
    """Where each context mode begins in the one table of context factors, and where the last ends."""
    return np.cumsum([0, *taggings.shape[:-1]], dtype=np.int32)


def train_pitf(taggings: Taggings, rank: int, rng: np.random.Generator) -> dict[str, Array]:
    """Factors of the members' mean, which is a PITF model of MEMBERS times the rank."""
    modes, tags = len(taggings.context_modes), taggings.shape[-1]
    first_rows = _first_rows(taggings)
    check_fits("PITF's table", (first_rows[-1] + modes * tags, 2 * MEMBERS * rank), np.float32, "lower rank")
    lengths = np.diff(taggings.post_starts)
    starts = np.flatnonzero(ranges(np.zeros_like(lengths), lengths) % POSITIVES == 0)
    rows = np.ascontiguousarray(taggings.coords[:-1, starts].T + first_rows[:-1])
    starts = np.append(starts, len(taggings.counts))

    members = [
        PITFTrainer(taggings, rank, np.random.default_rng(seed)) for seed in rng.integers(2**63, size=MEMBERS)
    ]
    steps = max(STEPS_PER_CALL * RANK // max(rank, RANK), 1)
    calls = int(np.clip(STEPS // len(rows), FEWEST_PASSES, MOST_PASSES)) * -(-len(rows) // steps)
    work = 3 * min(steps, len(rows)) * NEGATIVES * modes * rank
    for call in track(range(calls), "PITF"):
        rate = RATE * (1 - call / calls)
        side_by_side(work, [partial(member.train, rows, starts, steps, rate) for member in members])

    by_mode = [member.tag_factors.reshape(tags, modes, rank) for member in members]
    return {
        "context_factors": np.hstack([member.context_factors for member in members]) / MEMBERS,
        "tag_factors": np.concatenate(by_mode, axis=2),
        "bias": np.mean([member.bias for member in members], axis=0),
    }


class PITF(Scorer):
    def __init__(self, taggings: Taggings, learnt: Mapping[str, Array], item_mode: int) -> None:
        super().__init__(taggings, learnt, item_mode)
        first_rows = _first_rows(taggings)
        table = self.array("context_factors", int(first_rows[-1]))
        self.context_factors = np.split(table, first_rows[1:-1])
        self.tag_factors = self.array("tag_factors", taggings.shape[-1], taggings.tag_mode, table.shape[1])
        self.bias = self.array("bias", taggings.shape[-1])

    @staticmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]:
        return train_pitf(taggings, options.rank(-1, RANK), options.rng)

    def logits(self, queries: Array) -> Array:
        joined = np.hstack(
            [rows_or(factors, queries[:, m], 0) for m, factors in enumerate(self.context_factors)]
        )
        logits = joined @ self.tag_factors.reshape(len(self.bias), -1).T
        logits += self.bias
        return np.asarray(logits)

    def tag_scores(self, queries: Array) -> Array:
        return np.asarray(softmax(self.logits(queries), axis=1))

    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """The mode's own term. No term joins two context modes, so a context counts as its common tags."""
        query = self.tag_factors[tags, mode].sum(axis=0)
        for other, code in context.items():
            used = self.taggings.profiles(other, np.array([code]), self.taggings.tag_mode)
            query += used.data @ self.tag_factors[used.indices, mode] / used.data.sum()
        return np.asarray(self.context_factors[mode] @ query)

    def similarities(self, mode: int, code: int) -> Array:
        return cosines([*self.context_factors, self.tag_factors[:, self.item_mode]][mode], code)
