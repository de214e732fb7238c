"""The loop that every iterative solver runs."""

import itertools
import math

from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate, Objective, State
from hosvd._fit.race import Race
from hosvd._fit.run import Run
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import StoppingRule
from hosvd._runtime.progress import progress_scope


def minimise(objective: Objective[State], entrants: Entrants[State], monitor: Monitor) -> Iterate[State]:
    """Race the starts, and sweep from the winner until it converges and no restart does better.

    All that changes on the way is in the race and its runs, so that is what a checkpoint keeps.
    """
    checkpoint, has_whole_starts = monitor.checkpoint, not monitor.cancelled
    race = raced(objective, entrants, monitor)
    run = race.leader
    for iteration in monitor:
        error, converged = run.problem.reported_error(run.step()), run.has_converged(iteration)
        if converged and iteration + 1 < monitor.max_iter and (rival := better_restart(run, entrants)):
            run, converged, race.contestants = rival, False, [rival]
        monitor.record(error, converged=converged, stalled=run.has_stalled)
        if not converged and checkpoint.is_due():
            _save(race, monitor)
    if checkpoint.path and not monitor.converged and has_whole_starts:
        _save(race, monitor)
    # A callback may have stopped the fit before its first sweep.
    best = run.problem.finished(run.best if run.objectives else run.step())
    monitor.conclude(best.error)
    return best


def fitted_start(
    objective: Objective[State],
    entrants: Entrants[State],
    rule: StoppingRule,
    most_sweeps: int,
    outer: Monitor,
) -> State:
    """A whole fit that only makes a start for the `outer` one, and shares its callback, bar and checkpoint."""
    checkpoint = outer.checkpoint
    state: State | None = checkpoint.recalled("start")
    if state is None:
        monitor = Monitor(
            outer.name, most_sweeps, rule, lambda _, error: outer.note(error), checkpoint, "search"
        )
        outer.note(1.0)  # This opens the user's bar, which must stay the only one.
        with progress_scope(False):
            state = minimise(objective, entrants, monitor).state
    if not outer.cancelled:
        checkpoint.hold("start", state)
    return state


def raced(objective: Objective[State], entrants: Entrants[State], monitor: Monitor) -> Race[Run[State]]:
    """The race once it is decided, or the callback has stopped it."""
    runs = [Run(objective, start, monitor.rule) for start in entrants.starts]
    race = Race(runs, monitor.max_iter, entrants.together, entrants.agreement)
    if saved := monitor.checkpoint.recalled(monitor.stage):
        # Only in the first round has any run yet to begin, and then all are still in the order of their starts.
        race.place, pairs = saved[0], zip(itertools.cycle(runs), saved[1])
        race.contestants = [run.resumed(progress) for run, progress in pairs]
    for moving in race:
        for run, trial in zip(moving, objective.sweep_all([run.proposal() for run in moving]), strict=True):
            run.advance(trial)
        if monitor.note(objective.reported_error(race.leader.now) if race.leader in moving else 1.0):
            break
        if monitor.checkpoint.is_due():
            _save(race, monitor)
    return race


def _save(race: Race[Run[State]], monitor: Monitor) -> None:
    monitor.checkpoint.hold(monitor.stage, (race.place, [run.progress() for run in race.contestants]))
    monitor.checkpoint.write()


def better_restart(run: Run[State], entrants: Entrants[State]) -> Run[State] | None:
    """The sweeps of a restart that fails are not shown to the user."""
    rule = run.rule
    for start, sweeps, slack, objective in entrants.restarts(run.now):
        # An objective that adapts may rise again after a restart, and further ones would go round in a circle.
        if not slack and (run.error <= rule.floor or run.objective > run.to_beat):
            continue
        rival, margin = Run(objective or run.problem, start, rule), rule.resolution * run.objective
        goal = run.objective * (1 + slack) + rule.floor if slack else run.objective - 10 * margin
        for sweep in range(1, sweeps + 1):
            is_lower, is_at_rest = rival.step().objective < goal, rival.has_settled(rule.resolution)
            # An objective that adapts is not to be trusted until it has.
            if is_lower and (is_at_rest or sweep == sweeps or not rule.adaptive):
                rival.to_beat = math.inf if slack else goal
                return rival
            if is_at_rest or abs(rival.objective - run.objective) <= margin:
                break
    return None
