"""The operand for a HOSVD of a large array in memory, whose check shares a pass with the first mode's sum.

Checking that an array is finite, and finding its norm, takes a tenth of a sequential HOSVD's time if it is a pass of
its own. Here the scale is guessed from a sample instead, and the first Gram matrix or sketch gives the norm. Scales are
powers of two, so the guess changes no digit of the model.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from hosvd._arrays.dense import is_ready
from hosvd._arrays.scaling import is_ordinary, unit_scale
from hosvd._core.tuning import SMALL_INTERMEDIATE
from hosvd._linalg.products import sum_of_squares
from hosvd._linalg.subspace import is_long
from hosvd._linalg.unfolding import Unfolding
from hosvd._operands.dense.operand import DenseOperand

Model = TypeVar("Model")

SAMPLED_ENTRIES = 1000  # a round number: a poor guess costs only a second try
# The factor by which a guess may miss the norm. It leaves single precision room to square what is squared.
LEEWAY = 1e4


class _MisjudgedError(Exception):
    """The array is not finite, or its norm is far from the guess."""


class _UncheckedOperand(DenseOperand):
    def _check(self, squared_norm: float) -> None:
        if not LEEWAY**-2 < squared_norm < LEEWAY**2:
            raise _MisjudgedError
        self._squared_norm = self._squared_norm or squared_norm

    @property
    def squared_norm(self) -> float:
        self._check(super().squared_norm)
        return super().squared_norm

    def _unfolding(self, mode: int) -> Unfolding:
        unfolding = super()._unfolding(mode)
        # A long or tall mode may begin with another product, which does not give the norm.
        if is_long(unfolding) or unfolding.shape[0] > unfolding.shape[1]:
            self._check(self.squared_norm)
        return unfolding._replace(on_norm=self._check)


def fit_unchecked(x: Any, fit: Callable[[DenseOperand], Model]) -> Model | None:
    """`fit` of `x`, which must begin with a mode's subspace; or None if `x` needs converting or checking first."""
    if not (is_ready(x) and x.ndim > 1 and x.size > SMALL_INTERMEDIATE):
        return None
    sample = Unfolding(x, 0).sample(SAMPLED_ENTRIES).array
    norm = math.sqrt(sum_of_squares(sample) * x.size / sample.size)
    if is_ordinary(norm, x.dtype):
        with suppress(_MisjudgedError):
            return fit(_UncheckedOperand(x, unit_scale(norm, x.dtype, "x")))
    return None
