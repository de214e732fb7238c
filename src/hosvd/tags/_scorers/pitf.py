"""Pairwise interaction tensor factorisation, or PITF (Rendle and Schmidt-Thieme, WSDM 2010).

A tag's score is its bias plus one inner product for each context mode: that of the query's label's factors
with the tag's factors for this mode. Training is stochastic gradient descent that ranks each post's tags
above the others. It uses a sampled softmax, where the paper compares with one sampled tag at a time.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hosvd._core.ranking import pitf_steps
from hosvd._core.sparse import aligned_empty
from hosvd._runtime.memory import check_fits
from hosvd._runtime.progress import track
from hosvd._runtime.tasks import side_by_side
from hosvd._runtime.typing import Array, Shape
from hosvd.tags._counts import TagCounts
from hosvd.tags._scorers.arrays import cosines, rows_or
from hosvd.tags._scorers.base import Scorer, ScorerOptions
from hosvd.tags._taggings import Taggings, ranges

# The default number of factors of one model. Time and memory grow in proportion to it.
RANK = 64
# Models that are trained in parallel and averaged; two gain 0.005 in F1@5 over one. The number is fixed, so
# that the result does not depend on the threads.
MEMBERS = 2
# The tags that are sampled as negatives in one step. More estimate the softmax better, and cost more.
NEGATIVES = 32
# A step's negatives are a window of a pool of sampled tags, which moves on by SLIDE, so that most of their
# factors are still in the cache. Drawing all anew gave no better F1@5.
SLIDE = 4
# The pool has at least this many windows' worth of samples, so that windows seldom repeat if tags are few.
# An update copies out the factors of every tag in its pool, so it takes a smaller one.
FEWEST_WINDOWS, FEWEST_UPDATE_WINDOWS = 2048, 128
# The most tags of a post in one step; a longer post takes several. The kernel refuses too many.
POSITIVES = 16
# The learning rate at the start; it falls linearly to 0. A higher one learns sooner, but with more noise.
RATE = 0.05
# The learning rate of the biases, relative to RATE. They start near their final values, and 1 did as well.
BIAS_RATE = 0.1
# The weight decay of the factors. Without it, F1@5 is 0.024 lower.
PENALTY = 0.04
# The standard deviation of the random starting factors: enough to break their symmetry, and little noise.
START_SCALE = 0.05
# Training makes as many passes over the posts as take STEPS steps, within these bounds. So large data gets
# fewer passes, which bounds its time at some cost in accuracy.
STEPS, FEWEST_PASSES, MOST_PASSES = 30_000_000, 5, 25
# An update makes this many passes, from this learning rate. More of either makes the model forget the old posts.
UPDATE_PASSES, UPDATE_RATE = 10, 0.02
# The steps in one call of the kernel. Between calls the rate is lowered and Ctrl-C is answered.
STEPS_PER_CALL = 2**16


class Member(NamedTuple):
    """One model while it is trained. Its first three arrays are laid out as those of `PITF`.

    Its negatives come from a `pool` of sampled tags. `log_expected` has, for each tag, the log of how often a window
    of the pool is expected to hold it.
    """

    context_factors: Array
    tag_factors: Array
    bias: Array
    pool: Array
    log_expected: Array
    rng: np.random.Generator


def _negatives(frequency: Array, windows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """A member's `pool` and `log_expected`, with tags drawn in proportion to the square root of their frequency.

    Common tags are the hardest to rank below the true ones, but rare tags must be drawn sometimes too.
    """
    chance = np.sqrt(frequency) / np.sqrt(frequency).sum()
    pool = rng.choice(len(chance), NEGATIVES * windows, p=chance)
    return pool.astype(np.int32), np.log(NEGATIVES * chance).astype(np.float32)


def _random_factors(shape: Shape, rng: np.random.Generator) -> Array:
    return START_SCALE * rng.standard_normal(shape, np.float32)


def _aligned(factors: Array) -> Array:
    """A copy that starts on a cache line, so that no SIMD load straddles two lines."""
    copy = aligned_empty(1, factors.size, np.float32).reshape(factors.shape)
    copy[:] = factors
    return copy


def _log_shares(frequency: Array) -> Array:
    return np.asarray(np.log(frequency / frequency.sum()), np.float32)


def _first_rows(shape: Shape) -> Array:
    """The context modes' factors are stacked in one table. Return each mode's first row, then its length."""
    return np.cumsum([0, *shape[:-1]], dtype=np.int32)


def _generators(rng: np.random.Generator) -> list[np.random.Generator]:
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=MEMBERS)]


def train_pitf(taggings: Taggings, rank: int, rng: np.random.Generator) -> dict[str, Array]:
    """Train MEMBERS models, and return the mean of their scores as one model of MEMBERS times the rank."""
    modes, tags = len(taggings.context_modes), taggings.shape[-1]
    seen = np.concatenate(taggings.totals[:-1]) > 0
    check_fits("PITF's table", (len(seen) + modes * tags, 2 * MEMBERS * rank), np.float32, "lower rank")
    frequency = np.bincount(taggings.coords[-1], minlength=tags) + 0.5
    windows = max(min(tags, len(taggings.counts)), FEWEST_WINDOWS)
    members = []
    for generator in _generators(rng):
        context = _aligned(_random_factors((len(seen), rank), generator))
        context[~seen] = 0
        start = context, _aligned(_random_factors((tags, modes, rank), generator)), _log_shares(frequency)
        members.append(Member(*start, *_negatives(frequency, windows, generator), generator))
    return _named(*_trained(members, taggings, MOST_PASSES, RATE))


def _trained(
    members: Sequence[Member], taggings: Taggings, most_passes: int, first_rate: float
) -> tuple[Array, Array, Array]:
    """The arrays of the members' mean, once each has taken a gradient step on each post in each shuffled pass."""
    # Post i has the rows `rows[i]` of the context factors, and the entries `starts[i]:starts[i + 1]` of the taggings.
    lengths = np.diff(taggings.post_starts)
    starts = np.flatnonzero(ranges(np.zeros_like(lengths), lengths) % POSITIVES == 0)
    rows = np.ascontiguousarray(taggings.coords[:-1, starts].T + _first_rows(taggings.shape)[:-1])
    starts = np.append(starts, len(taggings.counts))

    def descend(member: Member, posts: Array, rate: float) -> None:
        lengths = starts[posts + 1] - starts[posts]
        windows = member.rng.integers(len(member.pool)) + SLIDE * np.arange(len(posts))
        pitf_steps(
            rows[posts],
            np.concatenate([[0], np.cumsum(lengths)]),
            taggings.coords[-1][ranges(starts[posts], lengths)],
            member.pool,
            windows % (len(member.pool) - NEGATIVES),
            NEGATIVES,
            member.log_expected,
            member.context_factors,
            member.tag_factors.reshape(len(member.bias), -1),
            member.bias,
            rate,
            BIAS_RATE * rate,
            PENALTY,
        )

    _, modes, rank = members[0].tag_factors.shape
    steps = max(STEPS_PER_CALL * RANK // max(rank, RANK), 1)
    firsts = list(range(0, len(rows), steps)) * int(np.clip(STEPS // len(rows), FEWEST_PASSES, most_passes))
    work = 3 * min(steps, len(rows)) * NEGATIVES * modes * rank
    for call, first in enumerate(track(firsts, "PITF")):
        if first == 0:
            orders = [member.rng.permutation(len(rows)) for member in members]
        rate = first_rate * (1 - call / len(firsts))
        batches = [order[first : first + steps] for order in orders]
        side_by_side(work, [partial(descend, *pair, rate) for pair in zip(members, batches, strict=True)])
    return (
        np.hstack([member.context_factors for member in members]) / MEMBERS,
        np.concatenate([member.tag_factors for member in members], axis=2),
        np.mean([member.bias for member in members], axis=0),
    )


def _named(context_factors: Array, tag_factors: Array, bias: Array) -> dict[str, Array]:
    return {"context_factors": context_factors, "tag_factors": tag_factors, "bias": bias}


class PITF(Scorer):
    """`tag_factors` has the shape (tags, context modes, rank), and `context_factors[m]` (labels, rank)."""

    least_detail = "pairs"

    def __init__(self, counts: TagCounts, learnt: Mapping[str, Array], item_mode: int) -> None:
        super().__init__(counts, learnt, item_mode)
        first_rows = _first_rows(counts.shape)
        table = self.array("context_factors", int(first_rows[-1]))
        self.context_factors = np.split(table, first_rows[1:-1])
        self.tag_factors = self.array("tag_factors", counts.shape[-1], counts.tag_mode, table.shape[1])
        self.bias = self.array("bias", counts.shape[-1])

    @staticmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]:
        return train_pitf(taggings, options.rank(-1, RANK), options.rng)

    def learn_more(self, new: Taggings, counts: TagCounts, rng: np.random.Generator) -> dict[str, Array]:
        """Give new labels a full training on their taggings, and then train everything gently on all new posts.

        Training works on a small model, of just the labels in the new taggings and the sampled negatives.
        """
        frequency = counts.totals[-1] + 0.5
        windows = max(min(len(frequency), len(new.counts)), FEWEST_UPDATE_WINDOWS)
        drawn = [(*_negatives(frequency, windows, each), each) for each in _generators(rng)]
        small, (*labels, tags) = new.closed_up([pool for pool, _, _ in drawn])
        rows = np.concatenate(list(map(np.add, labels, _first_rows(counts.shape))))
        table, tag_factors, bias = self._grown(counts.shape, frequency, rng)

        def trained(taggings: Taggings, passes: int, rate: float) -> tuple[Array, Array, Array]:
            members = []
            for (pool, log_expected, generator), context, own in zip(
                drawn, np.split(table[rows], MEMBERS, 1), np.split(tag_factors[tags], MEMBERS, 2), strict=True
            ):
                negatives = np.searchsorted(tags, pool).astype(np.int32), log_expected[tags]
                members.append(
                    Member(_aligned(MEMBERS * context), _aligned(own), bias[tags], *negatives, generator)
                )
            return _trained(members, taggings, passes, rate)

        # A full training moves the known labels' factors too far for so few posts, so only the new labels keep theirs.
        if (has_new_label := (self.counts.shape <= new.coords.T).any(axis=1)).any():
            context, own, biases = trained(small.select(np.asarray(has_new_label)), MOST_PASSES, RATE)
            new_rows, known = (
                np.concatenate(list(map(np.greater_equal, labels, self.counts.shape))),
                len(self.bias),
            )
            table[rows[new_rows]] = context[new_rows]
            tag_factors[known:], bias[known:] = own[tags >= known], biases[tags >= known]
        table[rows], tag_factors[tags], bias[tags] = trained(small, UPDATE_PASSES, UPDATE_RATE)
        return _named(table, tag_factors, bias)

    def _grown(self, shape: Shape, frequency: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Copies of the arrays with rows for new labels. Those of new tags are random, which breaks the symmetry."""
        parts = []
        for factors, size in zip(self.context_factors, shape, strict=False):
            parts += [factors, np.zeros((size - len(factors), factors.shape[1]), np.float32)]
        more = _random_factors((shape[-1] - len(self.bias), *self.tag_factors.shape[1:]), rng)
        bias = np.append(self.bias, _log_shares(frequency)[len(self.bias) :])
        return np.concatenate(parts), np.concatenate([self.tag_factors, more]), bias

    def unlearn(self, gone: Taggings, kept: Sequence[Array]) -> dict[str, Array]:
        table = self.learnt["context_factors"][np.concatenate(kept[:-1])]
        return _named(table, self.tag_factors[kept[-1]], self.bias[kept[-1]])

    def logits(self, queries: Array) -> Array:
        """Scores of shape (queries, tags), before the softmax. An unknown label adds nothing."""
        joined = np.hstack(
            [rows_or(factors, queries[:, m], 0) for m, factors in enumerate(self.context_factors)]
        )
        logits = joined @ self.tag_factors.reshape(len(self.bias), -1).T
        logits += self.bias
        return np.asarray(logits)

    def tag_scores(self, queries: Array) -> Array:
        return np.asarray(softmax(self.logits(queries), axis=1))

    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """The interaction of each label of `mode` with the tags.

        PITF has no interaction between two context modes, so a context label adds the mean of its own tags to
        the query.
        """
        query = self.tag_factors[tags, mode].sum(axis=0)
        for other, code in context.items():
            used = self.counts.profiles(other, np.array([code]), self.counts.tag_mode)
            query += used.data @ self.tag_factors[used.indices, mode] / used.data.sum()
        return np.asarray(self.context_factors[mode] @ query)

    def similarities(self, mode: int, code: int) -> Array:
        return cosines([*self.context_factors, self.tag_factors[:, self.item_mode]][mode], code)
