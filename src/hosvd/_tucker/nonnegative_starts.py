"""The starts of a non-negative Tucker fit, which are made from the data's singular subspaces."""

from dataclasses import dataclass

import numpy as np

from hosvd._fit.run import Start
from hosvd._fit.starts import Starts, affordable_starts
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import expand, in_double
from hosvd._objectives.components import with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.grown_starts import GrownStarts
from hosvd._objectives.squares import SquaredError
from hosvd._operands.low_rank import CPValues, TuckerValues
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.nonnegative_sweeps import NONNEGATIVE, CompleteSweeps, Fit, WeightedSweeps
from hosvd.losses import Squares

USUAL_STARTS = 4  # Starts from the subspaces seldom end far apart.


def anchored_columns(rows: Array, preferences: Array | float) -> Array:
    """Columns that span the same subspace, and lie as far apart as they can with few negative entries.

    The wider their cone, the less it costs the core to be non-negative. So each column is 1 at an index of its own, its
    anchor, and 0 at those of the others. The anchors are the most extreme rows, as successive projection finds them
    (Gillis and Vavasis, 2014), after each row is multiplied by its entry of `preferences`.
    """
    anchors, rest = [], rows.T * preferences
    for _ in range(rows.shape[1]):
        lengths = np.einsum("ri,ri->i", rest, rest)
        anchors.append(lengths.argmax())
        direction = rest[:, anchors[-1]] / (np.sqrt(lengths.max()) or 1)
        rest -= np.outer(direction, direction @ rest)
    columns: Array = rows @ np.linalg.pinv(rows[anchors])
    return columns


def lifted_columns(rows: Array, preferences: Array | float) -> Array:
    """Anchored columns plus as much of the leading vector as makes them non-negative.

    Unlike clipping, that keeps the subspace. In data far from zero, clipping errs by more than all that varies, and
    shrinkage would then take that for noise. The anchors are sought among the rows scaled to one level.
    """
    level = np.maximum(np.abs(rows[:, 0]), np.finfo(float).eps)
    columns = anchored_columns(rows, preferences / level)
    lifted: Array = columns + np.outer(level, np.max(-columns / level[:, None], 0))
    return lifted


@dataclass
class NonnegativeStarts(Starts[TuckerValues]):
    """`subspaces` are as wide as the factors. The best anchors are a guess if the fit `takes_guess`.

    With gaps, a core takes many sweeps to find. So the starts convert the `core` of an HOSVD in those subspaces.
    """

    objective: CompleteSweeps | WeightedSweeps
    subspaces: Bases
    rng: np.random.Generator
    takes_guess: bool = True
    core: Array | None = None

    def begun(self, start: TuckerValues) -> Fit:
        return self.objective.begin(self.objective.fitted_core(*start))

    def _anchored(self, *, at_random: bool) -> Fit:
        factors, shape = list(self.subspaces), list(self.objective.operand.shape)
        columns_of = anchored_columns if at_random or self.core is None else lifted_columns
        for mode, basis in enumerate(self.subspaces):
            if basis is not None:
                preferences = self.rng.random(len(basis)) ** 2 if at_random else 1.0
                columns = np.maximum(columns_of(in_double(basis), preferences), 0)
                factors[mode] = with_unit_columns([columns], basis.dtype).factors[0]
                shape[mode] = basis.shape[1]
        if self.core is None:
            return self.begun(TuckerValues(np.zeros(shape), factors))
        pairs = zip(factors, self.subspaces, strict=True)
        changes = [
            None if new is None or old is None else np.linalg.pinv(in_double(new)) @ old for new, old in pairs
        ]
        return self.begun(TuckerValues(np.maximum(expand(in_double(self.core), changes), 0), factors))

    def guesses(self, count: int | None) -> tuple[list[Start[TuckerValues]], bool]:
        guesses: list[Start[TuckerValues]] = [lambda: self._anchored(at_random=False)]
        if isinstance(self.objective, WeightedSweeps):
            guesses.append(self._from_cp)
        return guesses * self.takes_guess, False

    def _from_cp(self) -> Fit:
        """A grown non-negative CP model, which suits data far from zero. A mode keeps its strongest columns."""
        operand, modes = self.objective.operand, range(len(self.subspaces))
        constraints = Constraints(dict.fromkeys(modes, NONNEGATIVE), {}, frozenset(modes))
        cp = SquaredError(operand, Squares(), constraints)
        weights, columns = GrownStarts(cp, self._widest, self.rng, lambda _: False, learns_noise=False).first
        order, factors, rows = np.argsort(-weights), [], []
        for basis, own in zip(self.subspaces, map(in_double, columns), strict=True):
            kept = own.take(order[: 0 if basis is None else basis.shape[1]], 1)
            factors.append(None if basis is None else kept.astype(operand.dtype))
            equations = NormalEquations((kept.T @ kept)[None], own.T @ kept)
            rows.append(own if basis is None else equations.solve_nonnegative().T)
        return self.begun(TuckerValues(CPValues(weights, rows).dense(), factors))

    @property
    def _widest(self) -> int:
        return max((basis.shape[1] for basis in self.subspaces if basis is not None), default=1)

    def random(self) -> Start[TuckerValues]:
        return lambda: self._anchored(at_random=True)

    @property
    def affordable(self) -> int:
        return int(
            np.clip(affordable_starts(self.objective.operand.sweep_work(self._widest)), 1, USUAL_STARTS)
        )
