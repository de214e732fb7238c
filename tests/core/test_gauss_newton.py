import numpy as np
import pytest
from oracles import cp_dense, normal, random_cp, relative

from hosvd._core import gauss_newton


def damped_step(core, factors, damping):
    """One step from the explicit Jacobian."""
    columns = []
    for mode, factor in enumerate(factors):
        for unit in np.eye(factor.size):
            moved = [*factors[:mode], unit.reshape(factor.shape), *factors[mode + 1 :]]
            columns.append(cp_dense(np.ones(factor.shape[1]), moved).ravel())
    jacobian = np.array(columns).T
    residual = (core - cp_dense(np.ones(factors[0].shape[1]), factors)).ravel()
    system = jacobian.conj().T @ jacobian + damping * np.eye(len(columns))
    return np.linalg.solve(system, jacobian.conj().T @ residual).reshape(-1, factors[0].shape[1])


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(
    ("shape", "split", "rank"),
    [((4, 3, 5), 2, 2), ((9, 8, 7), 1, 8), ((3, 4, 2, 3, 2), 2, 3), ((13, 14, 11), 2, 27)],
)
def test_a_step_is_the_damped_gauss_newton_step(shape, split, rank, kind, isa, rng):
    factors = [f / np.linalg.norm(f, axis=0) for f in random_cp(rng, shape, rank, kind)[1]]
    core = cp_dense(np.ones(rank), [f + 0.01 * normal(rng, f.shape, kind) for f in factors])
    stacks = np.array([np.concatenate(factors)] * 3)
    progress = gauss_newton.new_progress(3, 0.5)
    gauss_newton.advance(core, split, stacks, progress, 1, 100, 0.0, 3)
    assert np.array_equal(stacks[0], stacks[2])
    assert relative(stacks[0] - np.concatenate(factors), damped_step(core, factors, 0.5)) < 0.03
    reached = cp_dense(np.ones(rank), np.split(stacks[0], np.cumsum(shape)[:-1]))
    assert progress["distance"][0] == pytest.approx(np.linalg.norm(core - reached) ** 2)
