"""The central unit: it starts the clusters, stitches and repairs their models, and runs the polish."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._cp.constraints import Constraints
from hosvd._cp.driver import CPDriver, Entrants
from hosvd._model.iteration import converge
from hosvd._objectives.components import Components, congruences, with_unit_columns
from hosvd._objectives.squares import SquaredError
from hosvd._runtime.convergence import Iterate, Monitor
from hosvd._runtime.options import make_generator
from hosvd._runtime.typing import Array, Seed
from hosvd.distributed._clusters import stitching
from hosvd.distributed._clusters.cluster import Cluster, SweepOptions, SweepStatus
from hosvd.distributed._clusters.local_nodes import LocalNodes, ask_heads
from hosvd.distributed._clusters.operand import NetworkOperand
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._clusters.stitching import Average, Estimate
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._consensus.network import STAGES
from hosvd.distributed._consensus.plan import CommunicationPlan
from hosvd.distributed._model import ClusterReport, DistributedCP, Report
from hosvd.distributed._starts import InPlaceStarts

# The constants below are round numbers that were never tuned.

# The finest `tol` of the clusters when a polish follows. Lower costs consensus sweeps whose accuracy the
# polish would reach anyway; higher leaves more sweeps to the polish.
TOL_BEFORE_POLISH = 1e-4
# With method="auto", the start gets up to this many sweeps on the whole tensor, to show whether it has settled to
# TOL_BEFORE_POLISH. Each sends a small part of what a sweep by consensus does.
SETTLING_SWEEPS = 8
# The clusters' default `tol` if the start has settled and no polish follows. They can no longer improve the model of
# the whole tensor, so their sweeps only show how well it suits each slab.
TOL_AFTER_SETTLING = 1e-2
# With method="als", the clusters in need of repair are restarted from the averaged factors up to RESTARTS
# times, for as long as that lowers the error by the share RESTART_GAIN. Each restart costs a cluster's fit.
RESTARTS = 3
RESTART_GAIN = 0.01
# A cluster has stalled if its error is this many times what the averaged factors reach on its slab. Nearer
# to 1, clusters that merely stopped a little early would be reported too.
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


class FitOptions(NamedTuple):
    """Those of `DistributedCPD` that the central unit needs."""

    rank: int
    method: str
    init: Any
    starts: int | None
    nonnegative: Any
    rng: Seed
    polish: bool
    max_iter: int
    tol: float
    tol_is_default: bool
    exact_averages: bool


class CentralUnit:
    """One distributed CP fit, as the root process runs it. It reaches the nodes only through `pool`.

    The polish is ordinary ALS on the whole tensor, from the stitched model, with the nodes computing the
    MTTKRPs.
    """

    def __init__(
        self,
        solver: FitOptions,
        pool: WorkerPool[LocalNodes],
        slabs: Sequence[Slab],
        plans: Sequence[CommunicationPlan],
    ) -> None:
        self.solver, self.pool, self.slabs, self.plans = solver, pool, slabs, plans
        self.operand = NetworkOperand.over(pool, slabs)
        self.constraints = Constraints.resolve(self.operand, solver.rank, solver.nonnegative)
        self.loss = SquaredError(self.operand, self.constraints.updates)
        self.driver = CPDriver(self.loss, solver.method == "auto")
        self.mode = slabs[0].mode
        self.shared_modes = [mode for mode in range(len(self.operand.shape)) if mode != self.mode]
        # One cluster with exact averages already runs ALS on the whole tensor, so it needs no polish.
        self.is_plain_als = len(slabs) == 1 and solver.exact_averages
        self.polishes = solver.polish and not self.is_plain_als
        tol = max(solver.tol, TOL_BEFORE_POLISH) if self.polishes and solver.tol else solver.tol
        self.options = SweepOptions(
            solver.max_iter, tol, solver.method == "auto", self.constraints.nonnegative
        )
        self.errors: list[list[float]] = [[] for _ in slabs]
        self.converged = [False] * len(slabs)
        self.repairs: list[str | None] = [None] * len(slabs)
        self.weights = np.full(len(slabs), 1 / len(slabs))
        self.refitted: set[int] = set()  # clusters whose rows in the stitched model were solved for anew

    def fit(self) -> tuple[DistributedCP, bool]:
        """Return the model, and whether a callback stopped the fit."""
        operand, everywhere = self.operand, range(len(self.slabs))
        starts = InPlaceStarts(operand, self.solver.rank, self.constraints, make_generator(self.solver.rng))
        start, settled = self._common_start(starts)
        if settled and self.solver.tol_is_default:
            self.options = self.options._replace(tol=TOL_AFTER_SETTLING)
        self._begin(start, starts)
        monitor = self._monitor(0, final=not self.polishes)
        if start is not None and settled and self.polishes:
            # Each cluster would only move towards the best model of its own slab, and the polish back again.
            self.errors = [[error] for error in ask_heads(self.pool, Cluster.error).values()]
            self.converged, fit = [True] * len(self.slabs), start
        else:
            self._sweep(everywhere, monitor)
            fit = self._stitch(start, restart=not monitor.cancelled)
            monitor.converged = self._clusters_converged()
        if self.polishes:
            operand.activate("polish")
            monitor = self._monitor(self.solver.tol, final=True)
            fit = self.driver.fit(Entrants([self._polish_start(fit, start)]), monitor).state
        elif not self.is_plain_als or self.driver.has_few_digits(monitor.history[-1]):
            operand.activate("stitching")
            claimed, error = monitor.history[-1], self.loss.error_of(fit)
            if (
                start is not None
                and self.solver.method == "auto"
                and (before := self.loss.error_of(start)) < error
            ):
                fit, error, monitor.converged = start, before, monitor.converged or settled
            # The clusters' errors are those of their nodes' own copies of the factors. If inexact averages left
            # those far apart, the joined model is much worse, and nothing has converged.
            monitor.converged &= error <= DISAGREEMENT * claimed + operand.epsilon**0.5
            monitor.history[-1] = error
        best = Iterate(fit, monitor.history[-1], monitor.history[-1])
        return DistributedCP._of_fit(
            operand, best, self.constraints, self.solver.rank, monitor, report=self._report()
        ), monitor.cancelled

    def _clusters_converged(self) -> bool:
        """Whether the stitched model counts as converged.

        It does if every cluster that did not converge had its rows replaced, and if such clusters together
        have less than half of the weight in the averages of the shared factors.
        """
        unfinished = [index for index, done in enumerate(self.converged) if not done]
        return self.refitted.issuperset(unfinished) and bool(self.weights[unfinished].sum() < 0.5)

    def _monitor(self, tol: float, *, final: bool) -> Monitor:
        """A monitor for one stage. Only the `final` stage calls the user's callback."""

        def call_back(iteration: int, error: float) -> bool:
            return any(self.pool.map_reduce(LocalNodes.call_back, iteration, error))

        name = "DistributedCPD" if final else "clusters"
        return Monitor(name, self.solver.max_iter, tol, self.operand.dtype, call_back if final else None)

    def _common_start(self, starts: InPlaceStarts) -> tuple[Components | None, bool]:
        """The start that all clusters share, if there is one, and whether it has nearly converged already."""
        solver, auto = self.solver, self.solver.method == "auto"
        if not auto and solver.init == "random":
            return None, False
        self.operand.activate("start")
        found = starts.choose(solver.init, solver.starts if auto else 1, search=auto)
        run = self.driver.best_start(found, self._monitor(solver.tol, final=False))
        if not auto or self.is_plain_als or not solver.tol:
            return run.now.state, False

        tol = max(solver.tol, TOL_BEFORE_POLISH)
        monitor = Monitor("start", min(SETTLING_SWEEPS, solver.max_iter), tol, self.operand.dtype)
        return converge(run.steps(self.loss.sweep_all), monitor).state, monitor.converged

    def _begin(self, common: Components | None, starts: InPlaceStarts) -> None:
        """Send the clusters their starts. With method="als" there may be several, which each cluster races."""
        solver = self.solver
        count = (solver.starts or 1) if solver.method == "als" else 1
        self.pool.map_reduce(LocalNodes.prepare, self.operand.scale, False)

        def enter(start: Components, clusters: list[int] | None) -> None:
            given = dict(enumerate(start.factors)) | {self.mode: start.factors[self.mode] * start.weights}
            ask_heads(self.pool, Cluster.enter, given, self.options, of=clusters)

        if common is not None:
            enter(common, None)
        for index in range(len(self.slabs)):
            for _ in range(count - (common is not None)):
                enter(starts.random(), [index])
        # As in a central fit, the race counts for at most half of `max_iter`.
        self.errors = list(ask_heads(self.pool, Cluster.race, solver.max_iter // 2).values())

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
        restarts = RESTARTS if restart and self.solver.method == "als" and self.solver.tol else 0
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
            self._sweep(set(reasons), self._monitor(0, final=False))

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
        if start is None or np.abs(congruences(start.factors, stitched.factors)).max(1).min() > SAME_MINIMUM:
            return stitched
        return min(stitched, start, key=self.loss.error_of)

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
