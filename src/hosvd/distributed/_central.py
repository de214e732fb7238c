"""The central unit: it starts the clusters, stitches and repairs their models, and leads the polish."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hosvd._cp.als import ALS
from hosvd._cp.components import Components, congruences, with_unit_columns
from hosvd._cp.constraints import Constraints
from hosvd._cp.cpd import CPD
from hosvd._cp.race import race
from hosvd._cp.starts import random_start
from hosvd._runtime.convergence import Monitor
from hosvd._runtime.options import make_generator
from hosvd._runtime.typing import Array
from hosvd.distributed import _stitching as stitching
from hosvd.distributed._cluster import Cluster, Rules, Status
from hosvd.distributed._consensus import EXACT
from hosvd.distributed._host import Host, NetworkOperand, ask
from hosvd.distributed._model import ClusterReport, DistributedCP, Report
from hosvd.distributed._network import STAGES
from hosvd.distributed._partition import Slab
from hosvd.distributed._stitching import Average, Estimate
from hosvd.distributed._wiring import Wiring
from hosvd.distributed._world import Team

if TYPE_CHECKING:
    from hosvd.distributed._cpd import DistributedCPD

TOL_BEFORE_POLISH = 1e-4
RESTARTS = 3
OTHER_ATOM = 0.02  # the squared sine from which a cluster's component is not the common one
SAME_MINIMUM = 0.95


class CentralUnit:
    def __init__(
        self, solver: "DistributedCPD", team: Team[Host], slabs: Sequence[Slab], wirings: Sequence[Wiring]
    ) -> None:
        self.solver, self.team, self.slabs, self.wirings = solver, team, slabs, wirings
        self.operand = NetworkOperand.over(team, slabs)
        self.mode = slabs[0].mode
        self.shared_modes = [mode for mode in range(len(self.operand.shape)) if mode != self.mode]
        # One cluster with exact averages already runs ALS on the whole tensor.
        self.is_central = len(slabs) == 1 and all(each.error <= EXACT for each in wirings[0].averagings)
        self.polishes = solver.polish and not self.is_central
        tol = max(solver.tol, TOL_BEFORE_POLISH) if self.polishes and solver.tol else solver.tol
        self.rules = Rules(solver.max_iter, tol, solver.method == "auto")
        self.errors: list[list[float]] = [[] for _ in slabs]
        self.converged = [False] * len(slabs)
        self.repairs: list[str | None] = [None] * len(slabs)
        self.weights = np.ones(len(slabs))
        self.refitted: set[int] = set()  # clusters whose rows of the stitched model are not their own

    def fit(self) -> tuple[DistributedCP, bool]:
        """The model, and whether a callback stopped the fit."""
        operand = self.operand
        start = self._start()
        monitor = self._monitor(0, final=not self.polishes)
        self._sweep(range(len(self.slabs)), monitor)
        fit = self._stitch(start, restart=not monitor.cancelled)
        monitor.converged = self._has_settled()
        als = ALS(operand)
        if self.polishes:
            operand.take_over("polish")
            fit = self._sounder(als, fit, start)
            steps = als.accelerated_steps(fit, self.solver.tol) if self.rules.momentum else als.steps(fit)
            monitor = self._monitor(self.solver.tol, final=True)
            for _ in monitor:
                fit, error = next(steps)
                monitor.record(error)
        # The sweeps' figure is either a mean over clusters, or a difference of squares, which has few digits.
        if not (self.polishes or self.is_central) or als.has_few_digits(monitor.history[-1]):
            operand.take_over("polish" if self.polishes else "stitching")
            monitor.history[-1] = operand.relative(als.distance(fit))
        weights, factors = self._unconstrained().finish(fit, self.solver.rank)
        model = DistributedCP(
            operand.unscale(weights).astype(factors[0].real.dtype),
            tuple(factors),
            relative_error=monitor.history[-1],
            converged=monitor.converged,
            history=np.array(monitor.history),
            report=self._report(),
        )
        return model, monitor.cancelled

    def _has_settled(self) -> bool:
        """Whether the stitched model rests on clusters that converged: its rows, and most of its averages."""
        unfinished = [index for index, done in enumerate(self.converged) if not done]
        return self.refitted.issuperset(unfinished) and bool(self.weights[unfinished].sum() < 0.5)

    def _unconstrained(self) -> Constraints:
        return Constraints.resolve(self.operand, self.solver.rank, False, (), None)

    def _monitor(self, tol: float, *, final: bool) -> Monitor:
        """The callback follows the final stage, whose errors are the model's history."""

        def call_back(iteration: int, error: float) -> bool:
            return any(self.team.call(Host.call_back, iteration, error))

        name = "DistributedCPD" if final else "clusters"
        return Monitor(name, self.solver.max_iter, tol, self.operand.dtype, call_back if final else None)

    def _start(self) -> Components | None:
        """Start the clusters. Returns their common start, if they have one."""
        solver, operand = self.solver, self.operand
        start = None
        if not (solver.method == "als" and solver.init == "random"):
            operand.take_over("start")
            central = CPD(solver.rank, method=solver.method, init=solver.init, rng=solver.rng)
            start, *rivals = central._starts(operand, self._unconstrained())
            if rivals:
                entrants = [ALS(operand).accelerated_steps(each, solver.tol) for each in (start, *rivals)]
                start = next(race(entrants, operand.epsilon, solver.max_iter))[0]
        self.team.call(Host.prepare, operand.scale, False)
        rng = make_generator(solver.rng)
        for chosen in [None] if start else [[index] for index in range(len(self.slabs))]:
            weights, factors = start or random_start(operand, solver.rank, rng, ())
            given = dict(enumerate(factors)) | {self.mode: factors[self.mode] * weights}
            ask(self.team, Cluster.begin, given, self.rules, "start", of=chosen)
        return start

    def _sweep(self, running: Collection[int], monitor: Monitor) -> None:
        """Until each master has stopped its cluster."""
        for _ in monitor:
            answers: dict[int, Status] = ask(self.team, Cluster.sweep, of=running)
            for index, status in answers.items():
                self.errors[index].append(status.error)
                self.converged[index] = status.converged
            monitor.record(float(np.sqrt(np.mean([errors[-1] ** 2 for errors in self.errors]))))
            running = {index for index, status in answers.items() if not status.stopped}
            if not running:
                return

    def _estimates(self) -> list[Estimate]:
        found = ask(self.team, Cluster.estimate, range(len(self.operand.shape)))
        return [
            Estimate.of(found[i], self.mode, slab.rows, self.errors[i][-1])
            for i, slab in enumerate(self.slabs)
        ]

    def _stitch(self, start: Components | None, *, restart: bool) -> Components:
        if len(self.slabs) == 1:
            shared, own, _, _ = self._estimates()[0]
            return self._components(shared, own)
        common = None if start is None else [start.factors[mode] for mode in self.shared_modes]
        # A start from the search over the whole tensor leaves nothing better to restart from.
        restarts = RESTARTS if restart and self.solver.method == "als" and self.solver.tol else 0
        best = np.inf
        while True:
            average = stitching.average(self._estimates(), common)
            given = dict(zip(self.shared_modes, average.shared, strict=True))
            refits = ask(self.team, Cluster.refit, given)
            faults = {index: self._fault(average, index, *refit) for index, refit in refits.items()}
            faults = {index: fault for index, fault in faults.items() if fault}
            for index, fault in faults.items():
                self.repairs[index] = self.repairs[index] or fault
            reached = float(np.linalg.norm([error for _, error in refits.values()]))
            gain, best = 1 - reached / best, min(best, reached) or 1e-300
            if reached <= best:
                parts = [
                    refits[i][0] if i in faults else each.own for i, each in enumerate(average.estimates)
                ]
                fit = self._components(average.shared, stitching.merge(parts, [s.rows for s in self.slabs]))
                self.weights, self.refitted = average.weights.mean(1), set(faults)
            if not (faults and restarts and gain > 0.01):
                return fit
            restarts, common = restarts - 1, average.shared
            ask(self.team, Cluster.begin, given, self.rules, "stitching", of=set(faults))
            self._sweep(set(faults), self._monitor(0, final=False))

    def _fault(self, average: Average, index: int, refit: Array, error: float) -> str | None:
        """Why a cluster's own factor must give way to `refit`, which has this `error` with the average."""
        estimate, rounding = average.estimates[index], self.operand.epsilon**0.5
        if estimate.error > 1.01 * error + rounding:
            return "stalled"
        moved = np.linalg.norm(estimate.own - refit) > (error / 2 + rounding) * np.linalg.norm(refit)
        return "unidentified" if moved or average.gaps[index].max() > OTHER_ATOM else None

    def _components(self, shared: list[Array], own: Array) -> Components:
        return with_unit_columns([*shared[: self.mode], own, *shared[self.mode :]], self.operand.dtype)

    def _sounder(self, als: ALS, stitched: Components, start: Components | None) -> Components:
        """Slabs may lead their clusters away from the best model of the whole, where the start lay nearer."""
        if start is None or np.abs(congruences(start.factors, stitched.factors)).max(1).min() > SAME_MINIMUM:
            return stitched
        return min(stitched, start, key=als.distance)

    def _report(self) -> Report:
        traffic = np.zeros((len(self.slabs), len(STAGES), 3), np.int64)
        for index, counts in self.team.call(Host.traffic):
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
        by_mode = zip(*(wiring.averagings for wiring in self.wirings), strict=True)
        return Report(self.mode, tuple(max(len(each.rounds) for each in mode) for mode in by_mode), clusters)
