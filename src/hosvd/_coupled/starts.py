"""The starts of a coupled fit: the CP model of one block with the others fitted to it, or random factors."""

import copy
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hosvd._coupled.alone import chance_gain, independent_share, own_model, with_one_fewer
from hosvd._coupled.objective import CoupledObjective, Coupling, Fit
from hosvd._coupled.terms import CoupledTerm, TermMisfit, slice_totals
from hosvd._fit.run import Run, Start
from hosvd._fit.starts import Restart, Starts, affordable_starts
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.bases import random_normal
from hosvd._objectives.abundance import is_scarce
from hosvd._objectives.components import Components, live_components, own_parts, with_unit_columns
from hosvd._objectives.constraints import is_mostly_negative
from hosvd._objectives.grown_starts import NEARLY_EXACT
from hosvd._objectives.loss_options import is_squares
from hosvd._objectives.prior import plain_noise
from hosvd._objectives.updates import Positive, Update
from hosvd._runtime.typing import Array

# Priors and noise that were learnt from random factors would keep a block unexplained. So a start first takes up to so
# many sweeps in which the blocks' weights are fixed, to this tolerance.
WARM_SWEEPS, WARM_TOL = 30, 1e-3
FOLLOWING_WEIGHT = 1e-4  # of the blocks that are fitted to a leading one, which they then hardly move
SIMPLER_SWEEPS, SIMPLER_TOL = 150, 1e-5  # Blocks that share few rows take about 100 sweeps to become exact.


@dataclass
class CoupledStarts(Starts[Coupling]):
    """The blocks' own models also show how far each is to be believed, and so settle the `objective`."""

    objective: CoupledObjective
    rank: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        terms, given = self.objective.terms, self.objective.updates
        self._models: dict[int, Components] = {}
        if self.objective.block_weights is None and len(terms) > 1:
            self._models = {k: own_model(term, self.rank, given, self.rng) for k, term in enumerate(terms)}
            shares = np.array(
                [independent_share(term, self._models[k], self.rng) for k, term in enumerate(terms)]
            )
            self.objective = replace(self.objective, independent_share=shares / shares.max())
        # Penalties wait, since they would hold on to a rough model's first shape.
        plain = [
            each if isinstance(each, Positive) else Update(nonnegative=each.nonnegative) for each in given
        ]
        self._warming = replace(self.objective, updates=plain, shrinks=False, has_ridge=True)

    @property
    def _order(self) -> list[int]:
        """Blocks with many modes and entries come first, since their models are the most likely to be unique."""
        operands = [term.operand for term in self.objective.terms]
        return sorted(range(len(operands)), key=lambda k: (len(operands[k].shape) < 3, -operands[k].observed))

    def guesses(self, count: int | None) -> tuple[list[Start[Coupling]], bool]:
        order = self._order
        starts: list[Start[Coupling]] = [functools.partial(self._led_by, k) for k in order]
        if count or not self._needs_every_component(order[0]):
            return starts, False
        models = dict(self._models)
        first = starts[0]()
        if all(map(self._fits_as_if_alone, self.objective.terms, models.values(), first.residuals)):
            return [lambda: first], True
        return [lambda: first, *starts[1:]], False

    def _needs_every_component(self, k: int) -> bool:
        """Whether a block is a tensor, and each component of its own model explains more than that model leaves."""
        term, model = self.objective.terms[k], self._models.get(k)
        if model is None or len(term.operand.shape) < 3 or is_scarce(term.operand, self.rank):
            return False
        distance = term.misfit(model).squares * math.prod(term.operand.shape) / term.operand.observed
        least = max(distance, NEARLY_EXACT**2 * term.total_squares)
        return bool(own_parts(model.factors, model.weights).min() ** 2 > least)

    def _fits_as_if_alone(self, term: CoupledTerm, own: Components, coupled: TermMisfit) -> bool:
        """Whether a block loses no more by the coupling than its `own` model gained by fitting noise."""
        observed = term.operand.observed
        noise = plain_noise(term.misfit(own).squares, term.objective.unknowns(self.rank), observed)
        return is_squares(term.loss) and coupled.squares <= noise * observed

    def random(self) -> Start[Coupling]:
        return lambda: self._begun(self._warmed(self._drawn()))

    @property
    def affordable(self) -> int:
        terms = self.objective.terms
        return max(3, affordable_starts(sum(term.objective.sweep_work(self.rank) for term in terms)))

    def restarts(self, now: Fit) -> Iterator[Restart[Coupling]]:
        """A fit with a component fewer, if some block is nearly exact.

        Hardly anything is then shrunk. A spare component lives on as a mixture of the others, and the rows that only
        a table has are no longer determined.
        """
        objective, errors = self.objective, np.array([misfit.error for misfit in now.residuals])
        rank = now.state.weights.shape[1] - 1
        has_penalties = any(type(update) not in (Update, Positive) for update in objective.updates)
        if not (now.learnt and errors.min() < NEARLY_EXACT and rank) or has_penalties:
            return
        fewer, k = copy.copy(self), self._order[0]
        term, fewer.rank, fewer._models = objective.terms[k], rank, {}
        # A core knows nothing of signs, and may outgrow a sparse block. Such a block is fitted afresh.
        is_free = not any(objective.updates[number].nonnegative for number in term.block.factors)
        if is_free and math.prod(min(size, rank + 1) for size in term.operand.shape) <= term.operand.stored:
            fewer._models[k] = with_one_fewer(term, objective.model_of(now.state, k), self.rng)
        rule = StoppingRule(SIMPLER_TOL, objective.dtype, True)
        rival = Run(objective, lambda: fewer._led_by(k), rule).until_converged(SIMPLER_SWEEPS)
        # Each block may lose what one component gains by chance, and an exact one half of its digits.
        losses = [new.squares - old.squares for new, old in zip(rival.residuals, now.residuals, strict=True)]
        by_chance = objective.noises(now.residuals) * [chance_gain(term) for term in objective.terms]
        if np.all(losses <= by_chance + objective.terms[0].operand.epsilon * objective.totals):
            yield Restart(lambda: rival._replace(objective=math.inf), sweeps=1, slack=math.inf)

    def _drawn(self) -> Coupling:
        objective = self.objective
        dtype = np.result_type(objective.dtype, float)
        factors = [
            self.rng.random((size, self.rank))
            if update.nonnegative
            else random_normal(self.rng, (size, self.rank), dtype)
            for size, update in zip(objective.sizes, objective.updates, strict=True)
        ]
        levels = [term.level.weights[0] * term.loss.nonnegative / self.rank for term in objective.terms]
        weights = np.outer(levels, np.ones(self.rank, dtype))
        return Coupling(weights, with_unit_columns(factors, objective.dtype).factors)

    def _led_by(self, k: int) -> Fit:
        """Components that this block has no use for stay random, so that the others can take them."""
        term, updates, (weights, factors) = self.objective.terms[k], self._warming.updates, self._drawn()
        model = self._models.pop(k, None) or own_model(term, self.rank, updates, self.rng)
        dtype = self.objective.dtype
        live = live_components(model.weights, dtype)
        for number, rows, own in zip(*term.block[1:], model.factors, strict=True):
            whole = np.tile(own.mean(0), (len(factors[number]), 1))
            whole[slice(None) if rows is None else rows] = own
            factors[number] = updates[number].nearest(np.where(live, whole, factors[number]))
        lengths = {n: with_unit_columns([factors[n]], dtype) for n in term.block.factors}
        for number, (_, (unit,)) in lengths.items():
            factors[number] = unit
        found = model.weights * np.prod([lengths[n].weights for n in term.block.factors], 0)
        if max(map(term.block.factors.count, term.block.factors)) == 1:
            weights[k] = np.where(live, found, weights[k] * 1e-3)
        others = [number for number in range(len(factors)) if number not in term.block.factors]
        start = self._warmed(Coupling(weights, factors), others)
        # Rows that this block lacks come from the others, whose misfit there would otherwise pass for their noise.
        # They wait until now, since random factors would lead them astray.
        pairs = zip(*term.block[1:], slice_totals(term.operand), strict=True)
        lacking = {number for number, rows, totals in pairs if rows is not None or not totals.all()}
        shares = np.where(np.arange(len(weights)) == k, 1, FOLLOWING_WEIGHT)
        return self._begun(self._warmed(start, sorted(lacking) + others, shares) if lacking else start)

    def _warmed(
        self, start: Coupling, free: list[int] | None = None, shares: Array | float = 1.0
    ) -> Coupling:
        """The blocks count by their `shares`. The first sweep finds only the weights."""
        warming = replace(self._warming, free=free, block_weights=shares / self.objective.totals)
        weighing, rule = replace(warming, free=()), StoppingRule(WARM_TOL, warming.dtype, True)
        run = Run(warming, lambda: weighing.sweep(weighing.begin(start)), rule)
        return run.until_converged(WARM_SWEEPS).state

    def _begun(self, start: Coupling) -> Fit:
        """A column that may not change sign is turned upright before its constraint is imposed."""
        objective, weights, factors = self.objective, start.weights, list(start.factors)
        for number, update in enumerate(objective.updates):
            if type(update) not in (Update, Positive):
                signs: Array = np.where(is_mostly_negative(factors[number]) & (not update.signed), -1, 1)
                factors[number] = update.nearest(factors[number] * signs).astype(objective.dtype)
                weights = weights * [signs ** term.block.factors.count(number) for term in objective.terms]
        return objective.begin(Coupling(weights, factors))
