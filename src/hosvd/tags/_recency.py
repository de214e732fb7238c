"""Counts in which a tagging's weight halves with each half-life of its age, and the learning of those half-lives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from hosvd._runtime.typing import Array
from hosvd.tags._taggings import Taggings, enlarged, padded

# No weight falls below this. Recent counts thus have the same sparsity pattern as plain ones.
LEAST_WEIGHT = 2.0**-30
# More halvings than this would underflow.
MOST_HALVINGS = 100
# What is left of a sum of float32 weights is rounding error, if it is a smaller part of the sum than this.
ROUNDING_ERROR = 2.0**-20
# In all modes but the users', times are rounded to this many periods of the data's span. With exact times on both
# sides, a user's tags could be matched to the items' tags, which would give the taggings away.
PERIODS = 16
# The half-lives that are tried are the span times powers of 4. The usual one is a quarter of the span, and another
# must beat its log-likelihood by EVIDENCE, so that a few posts cannot choose an extreme.
POWERS, USUAL_POWER, EVIDENCE = range(1, -12, -1), -1, 2.0
# The steps of expectation maximisation for the shares of a mixture. Half-lives are ranked alike long before it settles.
MIXTURE_STEPS = 20


class Rate(NamedTuple):
    """How one mode's counts fade. Times are first rounded down to a multiple of `period`, unless that is 0."""

    half_life: float
    period: float


@dataclass(frozen=True)
class Recent:
    """One mode's faded tag counts, of shape (labels, tags). A tagging at its label's `latest` time has the weight 1."""

    rate: Rate
    latest: Array
    counts: csr_array

    @classmethod
    def of(cls, taggings: Taggings, mode: int, rate: Rate) -> "Recent":
        labels, tags = (np.repeat(taggings.coords[m], taggings.repeats) for m in (mode, -1))
        times = np.floor(taggings.times / rate.period) * rate.period if rate.period else taggings.times
        latest = np.full(taggings.shape[mode], -np.inf)
        np.maximum.at(latest, labels, times)
        weights = _faded(np.ones(len(times)), latest[labels] - times, rate)
        return cls(rate, latest, csr_array((weights, (labels, tags)), (len(latest), taggings.shape[-1])))

    def added(self, other: "Recent") -> "Recent":
        """The sum with counts that may have more labels and tags, and may be older or newer."""
        latest = np.maximum(padded(self.latest, len(other.latest), -np.inf), other.latest)
        shape = other.counts.shape
        return Recent(self.rate, latest, self._as_of(latest, shape) + other._as_of(latest, shape))

    def without(self, other: "Recent", plain: csr_array) -> "Recent":
        """The difference from counts of the same shape, on the pattern of the `plain` counts that are left.

        Each weight lies between LEAST_WEIGHT and 1, so the plain counts bound the recent ones, whatever times were
        given. A label that has only fully faded taggings left thus ranks its tags by the plain counts.
        """
        entries = plain.tocoo().coords
        before, taken = self.counts[entries], other._as_of(self.latest, plain.shape)[entries]
        left = np.where(before - taken > ROUNDING_ERROR * before, before - taken, 0)
        weights = np.clip(left, LEAST_WEIGHT * plain.data, plain.data).astype(np.float32)
        return Recent(self.rate, self.latest, csr_array((weights, plain.indices, plain.indptr), plain.shape))

    def _as_of(self, latest: Array, shape: tuple[int, int]) -> csr_array:
        """The counts in a matrix of this shape, faded to each label's `latest` time."""
        matrix = enlarged(self.counts, shape)
        ages = np.repeat(latest[: len(self.latest)] - self.latest, np.diff(self.counts.indptr))
        matrix.data = _faded(matrix.data, ages, self.rate)
        return matrix

    @property
    def distant_past(self) -> float:
        """A time at which a tagging has the least weight, for every label."""
        return float(self.latest.min() - MOST_HALVINGS * self.rate.half_life)


def _faded(weights: Array, ages: Array, rate: Rate) -> Array:
    halvings = np.clip(ages / rate.half_life, 0, MOST_HALVINGS)
    return np.asarray(np.maximum(weights * np.exp2(-halvings), LEAST_WEIGHT), np.float32)


def learn_rates(taggings: Taggings, rng: np.random.Generator) -> list[Rate]:
    """For each context mode, the half-life under which the rest of the taggings best predicts each user's latest post.

    The prediction is a mixture of the overall tag frequencies, each label's own, and this mode's recent ones.
    """
    # A few wrong dates, such as 1970 for an unknown one, must not set the span.
    span = float(np.ptp(np.quantile(taggings.times, [0.01, 0.99])) or np.ptp(taggings.times) or 1)
    posts, places = taggings.draw_posts(rng)
    held = posts[places == 0]
    rest, truth = taggings.without_posts(held), taggings.tags_of_posts(held)
    lengths = np.diff(truth.indptr)
    labels = np.repeat(taggings.posts[held], lengths, axis=0)
    weights = np.repeat(1 / lengths, lengths)

    def chances(counts: csr_array, mode: int) -> Array:
        totals = counts.sum(axis=1)[labels[:, mode]]
        return np.asarray(counts[labels[:, mode], truth.indices] / np.maximum(totals, LEAST_WEIGHT))

    overall = rest.totals[-1] + 0.5
    plain = [overall[truth.indices] / overall.sum()]
    plain += [chances(rest.pairs(mode, rest.tag_mode), mode) for mode in rest.context_modes if len(held)]

    def best(mode: int) -> Rate:
        period = span / PERIODS if mode else 0.0
        usual = Rate(span * 4.0**USUAL_POWER, period)

        def merit(rate: Rate) -> float:
            recent = chances(Recent.of(rest, mode, rate).counts, mode)
            return _mixture_likelihood([*plain, recent], weights) + EVIDENCE * (rate == usual)

        rates = [Rate(span * 4.0**power, period) for power in POWERS if span * 4.0**power >= period]
        return max(rates, key=merit) if len(held) else usual

    return [best(mode) for mode in taggings.context_modes]


def _mixture_likelihood(components: Sequence[Array], weights: Array) -> float:
    """The weighted log-likelihood of the best mixture. A component is the chance that it gives to each true tag."""
    chances = np.array(components, float)
    shares = np.full(len(chances), 1 / len(chances))
    for _ in range(MIXTURE_STEPS):
        shares *= chances @ (weights / (shares @ chances)) / weights.sum()
    return float(weights @ np.log(shares @ chances))
