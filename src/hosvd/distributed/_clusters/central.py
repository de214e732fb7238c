"""The central unit: it starts the clusters, stitches and repairs their models, and runs the polish."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from hosvd._cp.fit import CPFit
from hosvd._cp.solver import CPD
from hosvd._fit.loop import minimise, raced
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import StoppingRule
from hosvd._objectives.base import Fit
from hosvd._objectives.components import Components, congruences, with_unit_columns
from hosvd._operands.convert import check_observed
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters import stitching
from hosvd.distributed._clusters.cluster import Cluster, SweepOptions, SweepStatus
from hosvd.distributed._clusters.local_nodes import LocalNodes, ask_heads
from hosvd.distributed._clusters.operand import network_operand
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._clusters.stitching import Average, Estimate
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._consensus.network import STAGES
from hosvd.distributed._consensus.plan import CommunicationPlan
from hosvd.distributed._model import ClusterReport, DistributedCP, Report

# The constants below are round numbers that were never tuned.

# The finest `tol` of the clusters when a polish follows. Lower costs consensus sweeps whose accuracy the
# polish would reach anyway; higher leaves more sweeps to the polish.
TOL_BEFORE_POLISH = 1e-4
# With method="auto", the start gets up to this many sweeps on the whole tensor, to show whether it has settled to
# TOL_BEFORE_POLISH and so needs no clusters. Each sends a small part of what a sweep by consensus does.
SETTLING_SWEEPS = 8
# With method="als", the clusters in need of repair are restarted from the averaged factors up to RESTARTS
# times, for as long as that lowers the error by the share RESTART_GAIN. Each restart costs a cluster's fit.
RESTARTS = 3
RESTART_GAIN = 0.01
# A cluster or a fit has stalled if its error is this many times what other factors reach on the same data. Nearer
# to 1, those that merely stopped a little early would be reported too.
STALLED_RATIO = 1.01
# The squared sine (about 8 degrees) beyond which a cluster's component is not the averaged one. Lower takes
# noise for a wrong component; higher lets wrong components into the stitched model.
DIFFERENT_COMPONENT = 0.02
# The congruence above which the components of two models count as the same. Higher costs two more passes
# over the data, to compare their errors; lower may polish the worse model.
SAME_MINIMUM = 0.95
# How many times the clusters' own error the joined model may have and still count as converged. Slabs of
# unequal norms and the averaging of factors make up some tens of percent.
DISAGREEMENT = 2


class Outcome(NamedTuple):
    """A model and the monitor of its last stage. If it lies in a poor minimum, a `lower_error` was found elsewhere."""

    model: DistributedCP
    monitor: Monitor
    lower_error: float | None


class CentralUnit:
    """One distributed CP fit, as the root process runs it. It reaches the nodes only through `pool`.

    `solver` has the options that the fit shares with `CPD`. The start and the polish are ordinary ALS on the whole
    tensor, with the nodes computing the normal equations.
    """

    def __init__(
        self,
        solver: CPD,
        pool: WorkerPool[LocalNodes],
        slabs: Sequence[Slab],
        plans: Sequence[CommunicationPlan],
        *,
        polish: bool,
        exact_averages: bool,
    ) -> None:
        self.solver, self.pool, self.slabs, self.plans = solver, pool, slabs, plans
        self.operand, self.auto = network_operand(pool), solver.method == "auto"
        check_observed(self.operand)
        self.central = CPFit(solver, self.operand)
        self.constraints, self.objective = self.central.constraints, self.central.objective
        self.tol = self.central.monitor.rule.tol
        self.mode = slabs[0].mode
        self.shared_modes = [mode for mode in range(len(self.operand.shape)) if mode != self.mode]
        # One cluster with exact averages already runs ALS on the whole tensor, so it needs no polish.
        self.is_plain_als = len(slabs) == 1 and exact_averages
        self.may_skip_clusters, self.polishes = polish, polish and not self.is_plain_als
        tol = max(self.tol, TOL_BEFORE_POLISH) if self.polishes and self.tol else self.tol
        self.options = SweepOptions(solver.max_iter, tol, self.auto, self.constraints.nonnegative)
        self.errors: list[list[float]] = [[] for _ in slabs]
        self.converged = [False] * len(slabs)
        self.repairs: list[str | None] = [None] * len(slabs)
        self.weights = np.full(len(slabs), 1 / len(slabs))
        self.refitted: set[int] = set()  # clusters whose rows in the stitched model were solved for anew

    def fit(self) -> Outcome:
        solver, lower_error = self.solver, None
        if not self.auto:
            given = None if solver.init == "random" else _entrants(self.central, 1).starts[0]().state
            fit, monitor = self._by_clusters(given)
            if monitor.converged and (lower_error := self._lower_error(fit)) is not None:
                monitor.conclude(fit.error, converged=False)
        elif self.operand.has_gaps_or_weights:
            # Shrinkage and the warm-up learn from all rows at once, which no cluster has.
            fit, monitor = self._without_clusters(_entrants(self.central, solver.starts))
        else:
            entrants = _entrants(self.central, solver.starts)
            start, settled = self._settled(self.central, entrants)
            if settled and self.may_skip_clusters:
                # Each cluster would only move away from it, towards the best model of its own slab.
                fit, monitor = self._without_clusters(entrants._replace(starts=[self.objective.start(start)]))
            else:
                if settled and solver.tol is None and not self.is_plain_als:
                    # The user asked for the stitched model. Further sweeps could not improve it, so one will do.
                    self.options = self.options._replace(tol=math.inf)
                fit, monitor = self._by_clusters(start)
        return Outcome(
            self.central.model(fit, DistributedCP, monitor, report=self._report()), monitor, lower_error
        )

    def _settled(self, fit: CPFit, entrants: Entrants[Components]) -> tuple[Components, bool]:
        """The best start after a few sweeps on the whole tensor, and whether it has nearly converged."""
        run = raced(fit.objective, entrants, self._quiet_monitor(self.tol)).leader
        if not self.tol:
            return (run.now if run.objectives else run.proposal()).state, False
        run.rule = StoppingRule(max(self.tol, TOL_BEFORE_POLISH), self.operand.dtype)
        best = run.until_converged(len(run.objectives) + min(SETTLING_SWEEPS, self.solver.max_iter))
        return best.state, run.has_converged()

    def _without_clusters(self, entrants: Entrants[Components]) -> tuple[Fit, Monitor]:
        """Let the start's sweeps go on to the end. The clusters only measure the result on their slabs."""
        monitor = self._final_monitor()
        fit = minimise(self.objective, entrants, monitor)
        self.pool.map_reduce(LocalNodes.turn_to, "slabs")
        ask_heads(self.pool, Cluster.begin, self._for_nodes(fit.state), self.options, "start")
        self.errors = [[error] for error in ask_heads(self.pool, Cluster.error).values()]
        self.converged = [monitor.converged] * len(self.slabs)
        return fit, monitor

    def _by_clusters(self, start: Components | None) -> tuple[Fit, Monitor]:
        """Consensus ALS from a common `start` or from random ones, then stitching and any polish."""
        self._begin(start)
        monitor = self._quiet_monitor(0) if self.polishes else self._final_monitor()
        self._sweep(range(len(self.slabs)), monitor)
        fit = self._stitch(start, restart=not monitor.cancelled)
        if self.polishes:
            self.operand.stage, monitor = "polish", self._final_monitor()
            entrants = Entrants([self.objective.start(self._polish_start(fit, start))])
            return minimise(self.objective, entrants, monitor), monitor
        error, converged = monitor.history[-1], self._clusters_converged()
        if not self.is_plain_als or self.objective.has_few_digits(error):
            self.operand.stage = "stitching"
            claimed, error = error, self.objective.error_of(fit)
            if start is not None and self.auto and (before := self.objective.error_of(start)) < error:
                fit, error = start, before
            # The clusters' errors are those of their nodes' own copies of the factors. If inexact averages left
            # those far apart, the joined model is much worse, and nothing has converged.
            converged &= error <= DISAGREEMENT * claimed + self.operand.epsilon**0.5
        monitor.conclude(error, converged)
        return Iterate(fit, error, error), monitor

    def _lower_error(self, fit: Fit) -> float | None:
        """The error of the default start, if that has other components and fits clearly better.

        Plain ALS comes to rest in a poor minimum just as in the best one, so only a better model tells them apart.
        """
        rounding = self.operand.epsilon**0.5
        if fit.error <= rounding:
            return None
        self.operand.stage = "start"
        default = CPFit(self.solver._with(method="auto", shrink=False, init=None), self.operand)
        rival, _ = self._settled(default, Entrants(_entrants(default, None).starts[:1]))
        error = math.inf if _same_minimum(rival, fit.state) else self.objective.error_of(rival)
        return error if fit.error > STALLED_RATIO * error + rounding else None

    def _clusters_converged(self) -> bool:
        """Whether the stitched model counts as converged.

        It does if every cluster that did not converge had its rows replaced, and if such clusters together
        have less than half of the weight in the averages of the shared factors.
        """
        unfinished = [index for index, done in enumerate(self.converged) if not done]
        return self.refitted.issuperset(unfinished) and bool(self.weights[unfinished].sum() < 0.5)

    def _quiet_monitor(self, tol: float) -> Monitor:
        return Monitor("clusters", self.solver.max_iter, StoppingRule(tol, self.operand.dtype))

    def _final_monitor(self) -> Monitor:
        """That of the last stage, which alone calls the user's callback."""

        def callback(iteration: int, error: float) -> bool:
            return any(self.pool.map_reduce(LocalNodes.call_back, iteration, error))

        return Monitor("DistributedCPD", self.solver.max_iter, self.central.monitor.rule, callback)

    def _for_nodes(self, model: Components) -> dict[int, Array]:
        """The factors by mode, with the weights in that of the slab mode."""
        return dict(enumerate(model.factors)) | {self.mode: model.factors[self.mode] * model.weights}

    def _begin(self, common: Components | None) -> None:
        """Send the clusters their starts. With method="als" there may be several, which each cluster races."""
        count = 1 if self.auto else self.solver.starts or 1
        self.pool.map_reduce(LocalNodes.turn_to, "slabs")
        if common is not None:
            ask_heads(self.pool, Cluster.enter, self._for_nodes(common), self.options)
        for index in range(len(self.slabs)):
            for _ in range(count - (common is not None)):
                ask_heads(
                    self.pool,
                    Cluster.enter,
                    self._for_nodes(self.central.starts.drawn()),
                    self.options,
                    of=[index],
                )
        # As in a central fit, the race counts for at most half of `max_iter`.
        self.errors = list(ask_heads(self.pool, Cluster.race, self.solver.max_iter // 2).values())

    def _sweep(self, running: Collection[int], monitor: Monitor) -> None:
        """Run sweeps in the `running` clusters until each one's head has stopped it, or `monitor` stops all."""
        for _ in monitor:
            answers: dict[int, SweepStatus] = ask_heads(self.pool, Cluster.sweep, of=running)
            for index, status in answers.items():
                self.errors[index].append(status.error)
                self.converged[index] = status.converged
            monitor.record(float(np.sqrt(np.mean([errors[-1] ** 2 for errors in self.errors]))))
            running = {index for index, status in answers.items() if not status.stopped}
            if not running:
                return

    def _estimates(self) -> list[Estimate]:
        """Fetch every cluster's current model."""
        found = ask_heads(self.pool, Cluster.estimate, range(len(self.operand.shape)))
        return [
            Estimate.of(found[i], self.mode, slab.rows, self.errors[i][-1])
            for i, slab in enumerate(self.slabs)
        ]

    def _stitch(self, start: Components | None, *, restart: bool) -> Components:
        """Join the clusters' models into one model of the whole tensor.

        The shared factors are averaged, and each cluster solves for its rows of the slab mode's factor with
        those averages held fixed. That solution replaces the cluster's own rows if it needs repair. With
        `restart`, such clusters may then run again from the averages, and the best model seen is returned.
        """
        if len(self.slabs) == 1:
            shared, own, _, _ = self._estimates()[0]
            return self._components(shared, own)
        common = None if start is None else [start.factors[mode] for mode in self.shared_modes]
        # With method="auto" the start came from the whole tensor, so a restart has nothing better to offer.
        restarts = RESTARTS if restart and not self.auto and self.tol else 0
        best = np.inf
        while True:
            average = stitching.average(self._estimates(), common)
            given = dict(zip(self.shared_modes, average.shared, strict=True))
            refits = ask_heads(self.pool, Cluster.refit, given)
            reasons = {index: self._repair_reason(average, index, *refit) for index, refit in refits.items()}
            reasons = {index: reason for index, reason in reasons.items() if reason}
            for index, reason in reasons.items():
                self.repairs[index] = self.repairs[index] or reason
            reached = float(np.linalg.norm([error for _, error in refits.values()]))
            gain, best = 1 - reached / best, min(best, reached) or 1e-300
            if reached <= best:
                parts = [
                    refits[i][0] if i in reasons else each.own for i, each in enumerate(average.estimates)
                ]
                fit = self._components(average.shared, stitching.merge(parts, [s.rows for s in self.slabs]))
                self.weights, self.refitted = average.weights.mean(1), set(reasons)
            if not (reasons and restarts and gain > RESTART_GAIN):
                return fit
            restarts, common = restarts - 1, average.shared
            ask_heads(self.pool, Cluster.begin, given, self.options, "stitching", of=set(reasons))
            self._sweep(set(reasons), self._quiet_monitor(0))

    def _repair_reason(self, average: Average, index: int, refit: Array, error: float) -> str | None:
        """Why a cluster needs repair, as in `ClusterReport.repair`, or None if it does not.

        `refit` is the least-squares factor of its slab for the averaged shared factors, and `error` is the
        relative error of that model on the slab.
        """
        estimate, rounding = average.estimates[index], self.operand.epsilon**0.5
        if estimate.error > STALLED_RATIO * error + rounding:
            return "stalled"
        # Noise of relative size `error` explains a difference between the two factors of about that size.
        moved = np.linalg.norm(estimate.own - refit) > (error / 2 + rounding) * np.linalg.norm(refit)
        return "unidentified" if moved or average.gaps[index].max() > DIFFERENT_COMPONENT else None

    def _components(self, shared: list[Array], own: Array) -> Components:
        factors = [*shared[: self.mode], own, *shared[self.mode :]]
        feasible = [self.constraints.updates[mode].nearest(factor) for mode, factor in enumerate(factors)]
        return with_unit_columns(feasible, self.operand.dtype)

    def _polish_start(self, stitched: Components, start: Components | None) -> Components:
        """The stitched model, or the common start if that has other components and a lower error.

        Each cluster fits only its own slab, which can lead it away from the best model of the whole tensor.
        """
        if start is None or _same_minimum(start, stitched):
            return stitched
        return min(stitched, start, key=self.objective.error_of)

    def _report(self) -> Report:
        traffic = np.zeros((len(self.slabs), len(STAGES), 3), np.int64)
        for index, counts in self.pool.map_reduce(LocalNodes.traffic):
            traffic[index] += counts
        clusters = tuple(
            ClusterReport(
                range(slab.rows.start, slab.rows.stop),
                slab.grid,
                np.square(self.errors[index]),
                bool(self.converged[index]),
                float(self.weights[index]),
                self.repairs[index],
                dict(zip(STAGES, traffic[index], strict=True)),
            )
            for index, slab in enumerate(self.slabs)
        )
        by_mode = zip(*(plan.schedules for plan in self.plans), strict=True)
        return Report(self.mode, tuple(max(len(each.rounds) for each in mode) for mode in by_mode), clusters)


def _entrants(fit: CPFit, count: int | None) -> Entrants[Components]:
    """The search for a start is not the last stage, and shows no progress."""
    with progress_scope(False):
        return fit.entrants(count)


def _same_minimum(first: Components, second: Components) -> bool:
    """Whether each component of the `first` model has its like in the `second`."""
    return bool(np.abs(congruences(first.factors, second.factors)).max(1).min() > SAME_MINIMUM)
