"""The central unit: it starts the clusters, stitches and repairs their models, and runs the polish."""

import copy
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hosvd._arrays.regions import other_modes
from hosvd._cp.fit import CPFit
from hosvd._cp.solver import CPD
from hosvd._fit.loop import better_restart, minimise, raced
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate
from hosvd._fit.run import Run
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import StoppingRule
from hosvd._objectives.base import Fit
from hosvd._objectives.components import Components, congruences, with_unit_columns
from hosvd._operands.convert import check_observed
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.options import make_generator
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters import stitching
from hosvd.distributed._clusters.consensus_als import ClusterRun, ConsensusALS
from hosvd.distributed._clusters.local_nodes import local_nodes
from hosvd.distributed._clusters.operand import NetworkComplete, NetworkWeighted, Tally
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._clusters.stitching import STALLED_RATIO, Estimate
from hosvd.distributed._consensus.averaging import EXACT
from hosvd.distributed._consensus.plan import CommunicationPlan
from hosvd.distributed._model import ClusterReport, DistributedCP, Report
from hosvd.distributed._sharding.tensor import InputTensor

# The constants below are round numbers that were never tuned.

# The finest `tol` of a stage that another follows. Lower costs sweeps whose accuracy the next stage would reach anyway;
# higher leaves more sweeps to it.
EARLY_TOL = 1e-4
# That of the clusters after the default start, which has already crossed any plateau. What a cluster gains from there
# is mostly the noise of its own slab, which the stitching averages out again.
TOL_AFTER_START = 1e-3
# With method="auto", the start gets up to this many sweeps on the whole tensor. A start that is taken to convergence
# costs up to five times the messages where the rank is too high.
SETTLING_SWEEPS = 8
# With method="als", the clusters in need of repair are restarted from the averaged factors up to RESTARTS
# times, for as long as that lowers the error by the share RESTART_GAIN. Each restart costs a cluster's fit.
RESTARTS = 3
RESTART_GAIN = 0.01
# The congruence above which the components of two models count as the same.
SAME_MINIMUM = 0.95
# How many times the clusters' own error the joined model may have and still count as converged. Slabs of
# unequal norms and the averaging of factors make up some tens of percent.
DISAGREEMENT = 2


class CentralUnit:
    """A CP fit by a network, which all processes run in step.

    `solver` has the options that the fit shares with `CPD`. The start and the polish are ordinary ALS on the whole
    tensor, with the nodes computing the normal equations. Messages are lost with the probability `drop`.
    """

    def __init__(
        self,
        solver: CPD,
        tensor: InputTensor,
        slabs: Sequence[Slab],
        plans: Sequence[CommunicationPlan],
        *,
        polish: bool,
        drop: float,
    ) -> None:
        self.solver, self.comm, self.slabs, self.plans = solver, tensor.comm, slabs, plans
        self.auto, self.mode = solver.method == "auto", slabs[0].mode
        self.shared_modes = list(other_modes(len(tensor.shape), self.mode))
        # The losses have a stream of their own, so that `drop` does not change the starts.
        seed = int(copy.deepcopy(make_generator(solver.rng)).integers(2**63))
        clusters, owned = local_nodes(tensor, slabs, plans, drop, seed)
        self.tally = Tally(clusters.values())
        self.operand = (NetworkWeighted if owned.have_gaps else NetworkComplete)(owned, self.tally)
        check_observed(self.operand)
        self.rounding = self.operand.epsilon**0.5  # a relative error that may be nothing else
        self.comm.stage = "coordination"
        # Clusters can only go on from a checkpoint of the same slabs, so those are part of the fit's name.
        name = repr(([slab.cuts for slab in slabs], polish))
        self.central = CPFit(solver._with(callback=None), self.operand, name)
        self.constraints, self.objective = self.central.constraints, self.central.objective
        self.rule, self.checkpoint = self.central.monitor.rule, self.central.monitor.checkpoint
        self.clusters = ConsensusALS(self.comm, clusters, self.mode, self.constraints.nonnegative)
        schedules = [schedule for plan in plans for schedule in plan.schedules]
        exact_averages = all(each.error <= EXACT and (each.resends or not drop) for each in schedules)
        # One cluster with exact averages already runs ALS on the whole tensor, so it needs no polish.
        self.is_plain_als = len(slabs) == 1 and exact_averages and not self.objective.shrinks
        self.polishes = polish and not self.is_plain_als
        self.cluster_rule = self.rule
        if self.polishes and self.rule.tol:
            self.cluster_rule = self._coarsened(TOL_AFTER_START if self.auto else EARLY_TOL)
        self.runs: list[ClusterRun] = []
        self.errors: list[list[float]] = [[] for _ in slabs]
        self.converged = [False] * len(slabs)
        self.repairs: list[str | None] = [None] * len(slabs)
        self.weights = np.full(len(slabs), 1 / len(slabs))
        self.refitted: set[int] = set()  # clusters whose rows in the stitched model were solved for anew

    def fit(self) -> DistributedCP:
        """A start, consensus ALS in the clusters, their stitching and repair, and any polish."""
        count = self.solver.starts if self.auto else int(self.solver.init != "random")
        entrants = Entrants([]) if count == 0 else _entrants(self.central, count)
        fit, monitor = self._polished(entrants) if self.polishes else self._unpolished(entrants)
        lower_error = self._lower_error(fit) if monitor.converged and not self.auto else None
        monitor.conclude(fit.error, monitor.converged and lower_error is None)
        if lower_error is None:
            monitor.warn_unless_done()
        else:
            warn_convergence(
                f"DistributedCPD came to rest in a poor minimum, with a relative error of {fit.error:.3g} "
                f'where other components reach {lower_error:.3g}: raise starts, or use method="auto"'
            )
        return self.central.model(fit, DistributedCP, monitor, report=self._report())

    def _polished(self, entrants: Entrants[Components]) -> tuple[Fit, Monitor]:
        if saved := self.checkpoint.recalled("stitching"):
            model, self.errors, self.converged, self.repairs, self.weights = saved
        else:
            model = self._by_clusters(self._start(entrants), self._quiet_monitor())
            self.checkpoint.hold(
                "stitching", (model, self.errors, self.converged, self.repairs, self.weights)
            )
        self.tally.stage = "polish"
        monitor = self._final_monitor()
        entrants = entrants._replace(starts=[self.objective.start(model)])
        return minimise(self.objective, entrants, monitor), monitor

    def _unpolished(self, entrants: Entrants[Components]) -> tuple[Fit, Monitor]:
        """The stitched model, or a default start that is better."""
        start = self._start(entrants)
        monitor = self._final_monitor()
        if start is not None and self.auto and self.solver.tol is None and not self.objective.shrinks:
            # A start that has converged leaves the clusters as little to find as a polish would.
            run = Run(self.objective, self.objective.start(start.state), self.rule)
            start = run.until_converged(min(SETTLING_SWEEPS, self.solver.max_iter))
            if run.has_converged():
                self.cluster_rule = self._coarsened(TOL_AFTER_START)
        model = self._by_clusters(start, monitor)
        error = claimed = monitor.history[-1]
        self.tally.stage = "stitching"
        if not self.is_plain_als or self.objective.has_few_digits(error):
            error = self.objective.error_of(model)
        fit = Iterate(model, error, error)
        if self.objective.shrinks:  # A lower error may be overfitting, and only a sweep tells the objective.
            fit = self.objective.sweep(self.objective.begin(model))
        if start is not None and self.auto:
            fit = min(fit, self.objective.finished(start), key=lambda each: each.objective)
        # The clusters' errors are those of their nodes' own copies of the factors. If inexact averages left
        # those far apart, the joined model is much worse, and nothing has converged. With gaps they may overfit.
        agree = self.objective.shrinks or fit.error <= DISAGREEMENT * claimed + self.rounding
        monitor.converged = self._clusters_converged() and agree
        return fit, monitor

    def _start(self, entrants: Entrants[Components]) -> Fit | None:
        """The one that all clusters share, if any."""
        if not self.auto:
            return entrants.starts[0]() if entrants.starts else None
        start = self.checkpoint.recalled("start") or self._settled(self.central, entrants)
        self.checkpoint.hold("start", start)
        return start

    def _settled(self, fit: CPFit, entrants: Entrants[Components]) -> Fit:
        """The best start after a few sweeps. Restarts and shrinkage need all rows, so they cannot wait for clusters."""
        checkpoint, most = fit.monitor.checkpoint, self.solver.max_iter
        monitor = Monitor("start", most, self._coarsened(EARLY_TOL), None, checkpoint, "race")
        with progress_scope(False):
            run = raced(fit.objective, entrants, monitor).leader
            best = run.until_converged(len(run.objectives) + min(SETTLING_SWEEPS, most))
            if not fit.objective.shrinks:
                if not (run.has_converged() and (rival := better_restart(run, entrants))):
                    return best._replace(state=fit.objective.whole(best.state))
                best = rival.best
            return minimise(fit.objective, entrants._replace(starts=[lambda: best]), monitor)

    def _coarsened(self, tol: float) -> StoppingRule:
        return replace(self.rule, tol=max(self.rule.tol, tol))

    def _by_clusters(self, start: Fit | None, monitor: Monitor) -> Components:
        """Consensus ALS from a common `start` or from random ones, then the stitching."""
        if saved := self.checkpoint.recalled("clusters"):
            found, self.errors, self.converged = saved
            self.runs = [self._run(index, factors) for index, factors in enumerate(found)]
        else:
            self._begin(start and self.objective.whole(start.state))
        for _ in self._sweeps([index for index, done in enumerate(self.converged) if not done], monitor):
            if self.checkpoint.is_due():
                self._save_clusters()
        if self.checkpoint.path and not all(self.converged):
            self._save_clusters()
        return self._stitch(began_alike=start is not None, restart=not monitor.cancelled)

    def _save_clusters(self) -> None:
        self.checkpoint.hold("clusters", (self.clusters.factors(self.runs), self.errors, self.converged))
        self.checkpoint.write()

    def _lower_error(self, fit: Fit) -> float | None:
        """The error of the default start, if that has other components and fits clearly better.

        Plain ALS comes to rest in a poor minimum just as in the best one, so only a better model tells them apart.
        """
        if fit.error <= self.rounding:
            return None
        self.tally.stage = "start"
        solver = self.solver._with(method="auto", shrink=False, init=None, checkpoint=None)
        default = CPFit(solver, self.operand)
        rival = self._settled(default, Entrants(_entrants(default, None).starts[:1])).state
        likeness = np.abs(congruences(rival.factors, fit.state.factors)).max(1).min()
        error = math.inf if self.comm.broadcast(likeness > SAME_MINIMUM) else self.objective.error_of(rival)
        return error if fit.error > STALLED_RATIO * error + self.rounding else None

    def _clusters_converged(self) -> bool:
        """Whether the stitched model counts as converged.

        It does if every cluster that did not converge had its rows replaced, and if such clusters together
        have less than half of the weight in the averages of the shared factors.
        """
        unfinished = [index for index, done in enumerate(self.converged) if not done]
        return self.refitted.issuperset(unfinished) and bool(self.weights[unfinished].sum() < 0.5)

    def _quiet_monitor(self) -> Monitor:
        return Monitor("clusters", self.solver.max_iter, self.rule)

    def _final_monitor(self) -> Monitor:
        """That of the last stage, which alone calls the user's callback."""
        if not self.checkpoint.is_catching_up:
            self.checkpoint.history.clear()  # of the search for a start
        return Monitor(
            "DistributedCPD", self.solver.max_iter, self.rule, self.solver.callback, self.checkpoint
        )

    def _run(self, index: int, factors: Sequence[Array], stage: str = "start") -> ClusterRun:
        """A new run of a cluster, from factors of its slab."""
        return ClusterRun(index, self.clusters.hand_out(index, factors, stage), self.cluster_rule, self.auto)

    def _begin(self, common: Components | None) -> None:
        """Send the clusters their starts. With method="als" there may be several, which each cluster races."""
        count = 1 if self.auto else self.solver.starts or 1
        fields = []
        for index, slab in enumerate(self.slabs):
            models = [] if common is None else [common]
            models += [self.central.starts.drawn() for _ in range(len(models), count)]
            field = []
            for weights, factors in models:
                shared = [factors[mode] for mode in self.shared_modes]
                field.append(self._run(index, self._factors(shared, factors[self.mode][slab.rows] * weights)))
            fields.append(field)
        # As in a central fit, the race counts for at most half of `max_iter`.
        self.runs = self.clusters.race(fields, self.solver.max_iter // 2)
        self.errors = [list(run.objectives) for run in self.runs]

    def _sweeps(self, indices: Collection[int], monitor: Monitor) -> Iterator[None]:
        """Yield between sweeps of these clusters, until their heads or the `monitor` have stopped all."""
        running = [self.runs[index] for index in indices]
        for _ in monitor:
            self.clusters.sweep(running)
            for run in running:
                self.errors[run.index].append(run.error)
                self.converged[run.index] = run.has_converged(len(run.objectives))
            monitor.record(float(np.sqrt(np.mean([errors[-1] ** 2 for errors in self.errors]))))
            running = [run for run in running if not self._has_stopped(run)]
            if not running:
                return
            yield

    def _has_stopped(self, run: ClusterRun) -> bool:
        has_failed = run.has_stalled or not math.isfinite(run.error)
        return self.converged[run.index] or has_failed or len(run.objectives) >= self.solver.max_iter

    def _estimates(self) -> list[Estimate]:
        """The clusters' models, which only the root gets."""
        return [
            Estimate.of(factors, self.mode, self.slabs[index].rows, self.errors[index][-1])
            for index, factors in enumerate(self.clusters.factors(self.runs))
        ]

    def _stitch(self, *, began_alike: bool, restart: bool) -> Components:
        """Join the clusters' models into one model of the whole tensor.

        The shared factors are averaged, and each cluster solves for its rows of the slab mode's factor with
        those averages held fixed. That solution replaces the cluster's own rows if it needs repair. With
        `restart`, such clusters may then run again from the averages, and the best model seen is returned.
        """
        if len(self.slabs) == 1:
            alone = [self._components(estimate.shared, estimate.own) for estimate in self._estimates()]
            return self.comm.broadcast(alone)[0]
        # With method="auto" the start came from the whole tensor, so a restart has nothing better to offer.
        restarts = RESTARTS if restart and not self.auto and self.rule.tol else 0
        best = math.inf
        while True:
            estimates = self._estimates()
            average = stitching.average(estimates, began_alike=began_alike) if estimates else None
            shared = self.comm.broadcast(average and average.shared)
            refits = self.clusters.refit(dict(zip(self.shared_modes, shared, strict=True)))
            own, weights, reasons = self.comm.broadcast(
                average and stitching.repaired(average, refits, self.rounding)
            )
            for index, reason in reasons.items():
                self.repairs[index] = self.repairs[index] or reason
            reached = math.hypot(*(error for _, error in refits))
            has_gained = reached < (1 - RESTART_GAIN) * best
            if reached <= best:
                best, model = reached, self._components(shared, own)
                self.weights, self.refitted = weights, set(reasons)
            if not (reasons and restarts and has_gained):
                return model
            restarts -= 1
            for index in reasons:
                self.runs[index] = self._run(index, self._factors(shared, refits[index][0]), "stitching")
            list(self._sweeps(reasons, self._quiet_monitor()))

    def _factors(self, shared: list[Array], own: Array) -> list[Array]:
        return [*shared[: self.mode], own, *shared[self.mode :]]

    def _components(self, shared: list[Array], own: Array) -> Components:
        factors = self._factors(shared, own)
        feasible = [self.constraints.updates[mode].nearest(factor) for mode, factor in enumerate(factors)]
        return with_unit_columns(feasible, self.operand.dtype)

    def _report(self) -> Report:
        traffic = self.clusters.traffic()
        clusters = tuple(
            ClusterReport(
                range(slab.rows.start, slab.rows.stop),
                slab.grid,
                np.square(self.errors[index]),
                bool(self.converged[index]),
                float(self.weights[index]),
                self.repairs[index],
                traffic[index],
            )
            for index, slab in enumerate(self.slabs)
        )
        by_mode = zip(*(plan.schedules for plan in self.plans), strict=True)
        return Report(self.mode, tuple(max(len(each.rounds) for each in mode) for mode in by_mode), clusters)


def _entrants(fit: CPFit, count: int | None) -> Entrants[Components]:
    """The search for a start is not the last stage, and shows no progress."""
    with progress_scope(False):
        return fit.entrants(count)
