"""What a method must offer, and the array operations that methods share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._runtime.typing import Array, Shape
from hosvd.tags._taggings import Taggings

# Before a logarithm, a share gets this floor: a tag that was never seen is unlikely, not impossible.
SMOOTHING = 0.02


@dataclass(frozen=True)
class ScorerOptions:
    ranks: Sequence[int] | None  # one for each mode
    parts: Sequence[str]
    rng: np.random.Generator

    def rank(self, mode: int, default: int) -> int:
        return default if self.ranks is None else self.ranks[mode]


class Scorer(ABC):
    """A method, fitted: the taggings, and the arrays learnt from them. A model file holds both."""

    def __init__(self, taggings: Taggings, learnt: Mapping[str, Array], item_mode: int) -> None:
        self.taggings = taggings
        self.learnt = learnt
        self.item_mode = item_mode

    @staticmethod
    @abstractmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]: ...

    @abstractmethod
    def tag_scores(self, queries: Array) -> Array:
        """A new float32 array, queries × tags. A query is a row of context codes, which may be UNKNOWN."""

    @abstractmethod
    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """How well each label of `mode` suits all of the tags, given codes in other modes."""

    @abstractmethod
    def similarities(self, mode: int, code: int) -> Array: ...

    def floats_per_query(self) -> int:
        return self.taggings.shape[-1]

    def array(self, name: str, *leading: int) -> Array:
        """A learnt array, checked, since it may come from a damaged file and go to a kernel."""
        array = self.learnt[name]
        if array.shape[: len(leading)] != leading or not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite, with a shape that begins {leading}, got {array.shape}")
        return array


def partner_mode(mode: int, shape: Shape, item_mode: int) -> int:
    """The mode that says most about a label: an item's or a user's tags, a tag's items."""
    return item_mode if mode == len(shape) - 1 else len(shape) - 1
