"""What every operand does, checked against plain NumPy. A new kind of storage adds a line to KINDS."""

import numpy as np
import pytest
from oracles import cp_dense, khatri_rao, normal, relative, tolerance, tucker_dense, unfold
from scipy.sparse import coo_array

from hosvd._operands.base import CompleteOperand
from hosvd._operands.convert import as_operand

SHAPE = 9, 8, 7


def on_disk(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


def sparse_projection(x, seen, folder):
    operand = as_operand(coo_array(x))
    projection = operand.projected([np.eye(len(x), dtype=x.dtype), None, None])
    projection.scale = operand.scale
    return projection


# Each builds an operand from the values, the places where they are observed, and a folder.
COMPLETE = {
    "dense": lambda x, seen, folder: as_operand(np.asfortranarray(x)),
    "sparse": lambda x, seen, folder: as_operand(coo_array(x)),
    "sparse projection": sparse_projection,
    "on disk": lambda x, seen, folder: as_operand(on_disk(x, folder)),
}
KINDS = COMPLETE | {
    "masked": lambda x, seen, folder: as_operand(np.where(seen, x, np.nan), seen),
}


@pytest.fixture(params=KINDS)
def case(request, dtype, rng, tmp_path, monkeypatch):
    """An operand, the tensor that it stands for, and each entry's weight."""
    for module in "blocked.tiles", "convert":
        monkeypatch.setattr(f"hosvd._operands.{module}.SMALLEST_BLOCK", 512)
    monkeypatch.setattr("hosvd._operands.sparse.operand.SMALL_PROJECTION", 0)
    x = 1000 * normal(rng, SHAPE, dtype) * (rng.random(SHAPE) < 0.7)
    seen = np.ones(SHAPE, bool) if request.param in COMPLETE else rng.random(SHAPE) < 0.6
    operand = KINDS[request.param](x, seen, tmp_path)
    return operand, x.astype(np.result_type(x, float)) * operand.scale, seen * 1.0


def assert_equations(equations, design, x, weights, mode):
    """`design` has a row for each column of the mode's unfolding."""
    grams = np.einsum("ik,kr,ks->irs", unfold(weights, mode), design, design.conj())
    limit = tolerance(equations.rhs.dtype if x.dtype == design.dtype else np.float32)
    assert relative(np.broadcast_to(equations.grams, grams.shape), grams) < limit
    assert relative(equations.rhs, unfold(weights * x, mode) @ design.conj()) < limit


def test_size_and_norm(case):
    operand, x, weights = case
    assert (operand.shape, operand.observed) == (SHAPE, np.count_nonzero(weights))
    assert isinstance(operand, CompleteOperand) == weights.all()
    assert operand.squared_norm == pytest.approx(np.sum(weights * np.abs(x) ** 2))
    assert 0.25 <= operand.squared_norm <= 1


def test_cp_equations_follow_changing_factors(case, rng):
    operand, x, weights = case
    factors = [normal(rng, (size, 3), operand.dtype) for size in SHAPE]
    for mode in 0, 1, 2, 0, 2, 1:
        equations = operand.normal_equations(factors, mode)
        assert_equations(
            equations,
            khatri_rao(factors[:mode] + factors[mode + 1 :]).astype(operand.dtype),
            x,
            weights,
            mode,
        )
        distance = np.sum(weights * np.abs(x - cp_dense(np.ones(3), factors)) ** 2)
        assert operand.squared_norm + equations.value(factors[mode]) == pytest.approx(distance, rel=1e-5)
        assert operand.cp_distance(np.ones(3, operand.dtype), factors) == pytest.approx(distance, rel=1e-5)
        factors[mode] = normal(rng, factors[mode].shape, operand.dtype)


def test_a_factor_changed_in_place_never_gets_a_stale_result(case, rng):
    operand, x, weights = case
    stack = normal(rng, (3, 9, 3), operand.dtype)
    factors = [part[:size] for part, size in zip(stack, SHAPE, strict=True)]
    operand.normal_equations(factors, 0)
    for array in factors[1], factors[2], stack:
        if array.flags.writeable:
            array *= 2
    assert_equations(
        operand.normal_equations(factors, 0), khatri_rao(factors[1:]).astype(operand.dtype), x, weights, 0
    )


@pytest.mark.parametrize("mode", range(3))
def test_tucker_equations_and_distance(case, mode, rng):
    operand, x, weights = case
    core = normal(rng, (2, 3, 4), operand.dtype)
    bases = [
        np.linalg.qr(normal(rng, sizes, operand.dtype)).Q for sizes in zip(SHAPE, core.shape, strict=True)
    ]
    design = unfold(
        tucker_dense(core, [np.eye(b.shape[1]) if m == mode else b for m, b in enumerate(bases)]), mode
    )
    equations = operand.tucker_equations(core, [None if m == mode else b for m, b in enumerate(bases)], mode)
    assert_equations(equations, design.T.astype(operand.dtype), x, weights, mode)
    distance = np.sum(weights * np.abs(x - tucker_dense(core, bases)) ** 2)
    assert operand.tucker_distance(core, bases) == pytest.approx(distance, rel=1e-5)


def test_imputation_gives_a_complete_tensor_with_its_subspaces(case, rng):
    operand, x, weights = case
    guess = normal(rng, SHAPE, operand.dtype) / 30
    filled, complete = np.where(weights > 0, x, guess), operand.imputed(guess.copy())
    bases = [complete.subspace(mode, 3).vectors for mode in range(3)]
    for mode, basis in enumerate(bases):
        values = np.linalg.svd(unfold(filled, mode), compute_uv=False)
        assert np.linalg.norm(basis.T.conj() @ unfold(filled, mode)) == pytest.approx(
            np.linalg.norm(values[:3])
        )
    core = tucker_dense(filled, [basis.T.conj() for basis in bases])
    assert relative(complete.project(bases), core) < tolerance(operand.dtype)
    assert relative(complete.projected([bases[0], None, None]).project([None, *bases[1:]]), core) < tolerance(
        operand.dtype
    )


def test_equations_of_parts_add_up_to_those_of_the_whole(rng):
    x, seen = normal(rng, SHAPE), rng.random(SHAPE) < 0.5
    seen[:, :, :3] = True
    factors = [normal(rng, (size, 3)) for size in SHAPE]
    parts = []
    for cut in np.s_[:3], np.s_[3:]:
        operand = as_operand(x[:, :, cut], seen[:, :, cut])
        parts.append(operand.normal_equations([*factors[:2], factors[2][cut]], 0))
        parts[-1].rhs = parts[-1].rhs / operand.scale
    assert_equations(parts[0] + parts[1], khatri_rao(factors[1:]), x, seen * 1.0, 0)
