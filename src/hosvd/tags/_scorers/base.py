"""The interface of a scoring method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hosvd._runtime.typing import Array, Shape
from hosvd.tags._counts import Detail, TagCounts
from hosvd.tags._recency import Rate
from hosvd.tags._taggings import Taggings

# Added to a relative count (between 0 and 1) before its logarithm is taken, so that what was never seen is
# unlikely but not impossible. A smaller value punishes absence more. Saved blend weights depend on it.
SMOOTHING = 0.02


@dataclass(frozen=True)
class ScorerOptions:
    """The options of `TagRecommender` that a scorer needs, with the tags as the last mode."""

    ranks: Sequence[int] | None  # one for each mode, or None for the method's defaults
    parts: Sequence[str]
    rng: np.random.Generator
    rates: Sequence[Rate] = ()  # one for each context mode, if recent taggings count for more

    def rank(self, mode: int, default: int) -> int:
        return default if self.ranks is None else self.ranks[mode]


class Scorer(ABC):
    """A fitted method. It is built from counts and the arrays that `learn` returned, which a model file stores.

    `item_mode` is the context mode of the things that are tagged.
    """

    takes_time: ClassVar[bool] = False
    least_detail: ClassVar[Detail] = "totals"

    def __init__(self, counts: TagCounts, learnt: Mapping[str, Array], item_mode: int) -> None:
        counts.require(self.least_detail)
        self.counts = counts
        self.learnt = learnt
        self.item_mode = item_mode

    @classmethod
    def detail(cls, options: ScorerOptions) -> Detail:
        """How much of the taggings the method needs to answer. A model keeps no more."""
        return cls.least_detail

    @staticmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]:
        """Fit the method, and return by name the arrays that the constructor needs."""
        return {}

    def learn_more(self, new: Taggings, counts: TagCounts, rng: np.random.Generator) -> dict[str, Array]:
        """The learnt arrays that change with `new` taggings, whose modes may have further labels at their ends.

        `counts` include the new taggings. This scorer stays as it is.
        """
        return {}

    def unlearn(self, gone: Taggings, kept: Sequence[Array]) -> dict[str, Array]:
        """The learnt arrays that change without the taggings `gone`, with rows only for the labels marked as `kept`."""
        return {}

    def updated(self, counts: TagCounts, changes: Mapping[str, Array]) -> Self:
        """The scorer of `counts` to which taggings were added, given the `changes` from `learn_more`."""
        return type(self)(counts, {**self.learnt, **changes}, self.item_mode)

    @abstractmethod
    def tag_scores(self, queries: Array) -> Array:
        """A new float32 array of shape (queries, tags), in which higher is better.

        `queries` has the shape (queries, context modes), and holds codes, any of which may be UNKNOWN.
        """

    @abstractmethod
    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """A score for each label of `mode`: how well it suits all `tags`. `context` maps other modes to codes."""

    @abstractmethod
    def similarities(self, mode: int, code: int) -> Array:
        """The cosine similarity of each label of `mode` to the one with this `code`."""

    def floats_per_query(self) -> int:
        """The working memory of `tag_scores` for one query, which sets how many queries are scored at once."""
        return self.counts.shape[-1]

    def array(self, name: str, *leading: int) -> Array:
        """A learnt array, checked to be finite and to have a shape that begins with `leading`.

        It may come from a damaged file, and kernels do not check their indices.
        """
        array = self.learnt[name]
        if array.shape[: len(leading)] != leading or not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite, with a shape that begins {leading}, got {array.shape}")
        return array


def partner_mode(mode: int, shape: Shape, item_mode: int) -> int:
    """The mode whose counts best describe a label of `mode`: items for a tag, and tags for any other label."""
    return item_mode if mode == len(shape) - 1 else len(shape) - 1
