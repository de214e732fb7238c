"""When a fit's steps take momentum, and when they drop it."""

import math

import pytest

from hosvd._model.iteration import Momentum


def coefficients(momentum, objectives):
    """The coefficient of the step that follows each of these objectives."""
    found, before = [], math.inf
    for reached in objectives:
        if momentum.accepts(before, reached):
            before = reached
        found.append(momentum.coefficient)
    return found


def test_momentum_grows_until_a_step_gains_nothing():
    assert coefficients(Momentum(1e-8), [1, 0.9, 0.8, 0.85, 0.7]) == pytest.approx(
        [1 / 4, 2 / 5, 1 / 2, 0, 1 / 4]
    )


def test_after_a_warm_up_only_slow_convergence_takes_momentum():
    assert coefficients(Momentum(1e-8, warm_up=True), [1, 0.9, 0.899, 0.89899]) == [0, 0, 0, 0]
    assert coefficients(Momentum(1e-8, warm_up=True), [1, 0.9, 0.82, 0.75]) == pytest.approx(
        [0, 0, 1 / 4, 2 / 5]
    )
