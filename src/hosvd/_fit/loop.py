"""The loop that every iterative solver runs."""

from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate, Objective, State
from hosvd._fit.race import Race
from hosvd._fit.run import Run
from hosvd._fit.starts import Entrants


def minimise(objective: Objective[State], entrants: Entrants[State], monitor: Monitor) -> Iterate[State]:
    """Race the starts, and sweep from the winner until it converges and no restart does better."""
    run = winner(objective, entrants, monitor)
    for iteration in monitor:
        error, converged = objective.reported_error(run.step()), run.has_converged(iteration)
        if converged and iteration + 1 < monitor.max_iter and (rival := _better_restart(run, entrants)):
            run, converged = rival, False
        monitor.record(error, converged=converged, stalled=run.has_stalled)
    # A callback may have stopped the fit before its first sweep.
    best = objective.finished(run.best if run.objectives else run.step())
    monitor.conclude(best.error)
    return best


def winner(objective: Objective[State], entrants: Entrants[State], monitor: Monitor) -> Run[State]:
    runs = [Run(objective, start, monitor.rule) for start in entrants.starts]
    race = Race(runs, monitor.max_iter, entrants.together, entrants.agreement)
    for moving in race:
        for run, trial in zip(moving, objective.sweep_all([run.proposal() for run in moving]), strict=True):
            run.advance(trial)
        if monitor.note(objective.reported_error(race.leader.now) if race.leader in moving else 1.0):
            break
    return race.leader


def _better_restart(run: Run[State], entrants: Entrants[State]) -> Run[State] | None:
    """The sweeps of a restart that fails are not shown to the user."""
    rule = run.rule
    for start, sweeps, slack in entrants.restarts(run.now):
        if run.error <= rule.floor and not slack:
            continue
        rival, margin = Run(run.problem, start, rule), rule.resolution * run.objective
        goal = run.objective * (1 + slack) + rule.floor if slack else run.objective - 10 * margin
        for sweep in range(1, sweeps + 1):
            is_lower, is_at_rest = rival.step().objective < goal, rival.has_settled(rule.resolution)
            # An objective that adapts is not to be trusted until it has.
            if is_lower and (is_at_rest or sweep == sweeps or not rule.adaptive):
                return rival
            if is_at_rest or abs(rival.objective - run.objective) <= margin:
                break
    return None
