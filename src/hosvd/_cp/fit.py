"""The one assembly of a CP fit, for one process, MPI or a network: from options and an operand to a model."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hosvd._cp.finishing import finished, with_empty_slices
from hosvd._cp.given_start import given_start
from hosvd._cp.model import CP
from hosvd._cp.options import resolve_constraints
from hosvd._cp.starts import DirectStarts
from hosvd._fit.loop import minimise
from hosvd._fit.monitor import Monitor
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import TIGHT_TOL, StoppingRule
from hosvd._labels.factors import padded
from hosvd._model.empty_slices import Occupied
from hosvd._model.runaway import warn_of_runaway
from hosvd._objectives.base import Fit
from hosvd._objectives.choice import objective_for
from hosvd._objectives.components import Components
from hosvd._objectives.grown_starts import GrownStarts
from hosvd._objectives.loss_options import as_loss, has_link, is_squares
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import make_generator

if TYPE_CHECKING:
    from hosvd._cp.solver import CPD

AnyCP = TypeVar("AnyCP", bound=CP)


def without_empty_slices(solver: "CPD", operand: Operand) -> tuple[Operand, Occupied | None]:
    """They stay if an option refers to rows by their position."""
    is_positional = isinstance(solver.init, tuple) or solver.fixed or solver.penalties
    occupied = None if is_positional else Occupied.of(operand)
    return operand.closed_up() if occupied else operand, occupied


class CPFit:
    """The `solver` names modes by position. `run` gives the best iterate, and `model` makes a model of that."""

    def __init__(
        self, solver: "CPD", whole: Operand, name: str = "CPD", *, learns_noise: bool = True
    ) -> None:
        self.learns_noise = learns_noise and solver.shrink
        self.solver, self.whole, rank, remedy = solver, whole, solver.rank, "choose a smaller rank"
        check_fits("the factors", (sum(whole.shape), rank), whole.dtype, remedy)
        if isinstance(solver.init, tuple):
            padded(solver.init[1], whole.shape)  # This checks its shape.
        self.operand, self.occupied = operand, _ = without_empty_slices(solver, whole)
        check_fits("the factors", (sum(operand.shape), rank), operand.dtype, remedy, copies=4)
        check_fits("the normal equations", (rank, rank), float, remedy, copies=len(operand.shape) ** 2)
        loss, accelerated = as_loss(solver.loss), solver.method == "auto"
        self.constraints = resolve_constraints(solver, operand.shape, operand.dtype, loss)
        self.objective = objective_for(
            operand, loss, self.constraints, accelerated=accelerated, shrink=solver.shrink
        )
        rule = StoppingRule(TIGHT_TOL, operand.dtype, self.objective.adapts)
        if accelerated or rule.adaptive or not is_squares(loss):  # Plain ALS has the plain rule.
            sizes = rank * sum(operand.shape), min(operand.observed, operand.stored)
            rule = StoppingRule.default(operand.dtype, rule.adaptive, *sizes)
        rng = make_generator(solver.rng)
        self.monitor = solver._monitor(rule, rng, operand, name=name)
        self.starts = DirectStarts(
            self.objective, rank, rng, self.monitor.note, checkpoint=self.monitor.checkpoint
        )

    def run(self) -> Fit:
        self.operand.collectives.begin_stage("start")
        entrants = self.entrants(self.solver.starts)
        self.operand.collectives.begin_stage("polish")
        return minimise(self.objective, entrants, self.monitor)

    def entrants(self, count: int | None) -> Entrants[Components]:
        """The starts. Making the first may show that the slices differ in noise, and so change the `objective`."""
        solver, objective, direct = self.solver, self.objective, self.starts
        is_given = isinstance(solver.init, tuple)
        first = (
            given_start(objective, solver.init)
            if is_given
            else direct.svd(exact=True)
            if solver.init == "svd"
            else None
        )
        if not objective.accelerated or (is_given and not self.constraints.fixed):
            count = count or 1
        if objective.grows and objective.has_momentum:
            given = first and self.constraints.impose(first)
            grown = GrownStarts(
                objective, solver.rank, direct.rng, direct.note, given, learns_noise=self.learns_noise
            )
            self.objective = grown.objective
            entrants = grown.entrants(count, given and grown.objective.start(grown.first))
            if is_given:
                return entrants
            return entrants._replace(
                restarts=lambda now: itertools.chain(
                    entrants.restarts(now), direct.recombinations(grown.objective, now)
                )
            )
        first = direct.drawn() if solver.init == "random" and not objective.shrinks else first
        direct = replace(direct, first=first, is_given=is_given)
        return direct.entrants(count, objective.start(first) if first and is_given else None)

    def model(self, fit: Fit, kind: type[AnyCP], monitor: Monitor | None = None, **fields: Any) -> AnyCP:
        """The model of the user's data. `monitor` is that of the last stage, if that had one of its own."""
        whole, monitor = self.whole, monitor or self.monitor
        fit = with_empty_slices(fit, self.occupied) if self.occupied else fit
        (weights, factors), shrinkage = finished(whole, fit, self.constraints, self.solver.rank)
        dtype = whole.dtype if np.iscomplexobj(weights) else np.finfo(whole.dtype).dtype
        return kind(
            whole.unscale(weights).astype(dtype),
            tuple(factors),
            nonnegative=tuple(sorted(self.constraints.nonnegative)),
            loss=self.solver.loss,
            relative_error=fit.error,
            objective=fit.objective,
            shrinkage=shrinkage,
            converged=monitor.converged,
            history=np.array(monitor.history),
            **fields,
        )

    def warn_of_runaway(self, fit: Fit) -> None:
        if not fit.learnt and not has_link(self.objective.loss):
            warn_of_runaway(self.operand, CPValues(*fit.state), fit.state.factors)
