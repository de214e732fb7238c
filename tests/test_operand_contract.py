"""What every operand does, checked against plain NumPy. A new kind of storage adds a line to COMPLETE or WEIGHTED."""

import functools

import numpy as np
import pytest
from oracles import cp_dense, khatri_rao, layouts, normal, relative, tolerance, tucker_dense, unfold
from scipy.sparse import coo_array

from hosvd import Observed
from hosvd._linalg.equations import NormalEquations
from hosvd._operands.base import CompleteOperand
from hosvd._operands.convert import as_operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import CPValues, TuckerValues

SHAPE = 9, 8, 7


def on_disk(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


def listed(x, weights):
    return Observed(coo_array((x[weights > 0], weights.nonzero()), shape=x.shape))


def sparse_projection(x, weights, folder):
    operand = as_operand(coo_array(x))
    projection = operand.projected([np.eye(len(x), dtype=x.dtype), None, None])
    projection.scale = operand.scale
    return projection


# Each builds an operand from the values, their weights, and a folder.
COMPLETE = {
    "dense": lambda x, weights, folder: as_operand(np.asfortranarray(x)),
    "sparse": lambda x, weights, folder: as_operand(coo_array(x)),
    "sparse projection": sparse_projection,
    "on disk": lambda x, weights, folder: as_operand(on_disk(x, folder)),
}
WEIGHTED = {
    "masked": lambda x, weights, folder: as_operand(np.where(weights, x, np.nan), weights),
    "masked on disk": lambda x, weights, folder: as_operand(on_disk(x, folder), weights),
    "listed": lambda x, weights, folder: as_operand(listed(x, weights)),
    "weighted": lambda x, weights, folder: as_operand(np.where(weights, x, np.nan), weights=7 * weights),
    "weighted on disk": lambda x, weights, folder: as_operand(on_disk(x, folder), weights=weights),
    "weighted list": lambda x, weights, folder: as_operand(listed(x, weights), weights=weights),
}
KINDS = COMPLETE | WEIGHTED


@pytest.fixture(params=KINDS)
def case(request, dtype, rng, tmp_path, sizes, block_bytes):
    """An operand, the tensor that it stands for, and each entry's weight. All blocks are made small."""
    block_bytes(512)
    sizes(SMALL_PROJECTION=0, ROW_GRAM_ENTRIES=40, LONGEST_RUN=16)
    x = 1000 * normal(rng, SHAPE, dtype) * (rng.random(SHAPE) < 0.7)
    weights = np.ones(SHAPE) if request.param in COMPLETE else 1.0 * (rng.random(SHAPE) < 0.6)
    if request.param in WEIGHTED:
        weights[:, 2] = 0
    if "weighted" in request.param:
        weights *= 0.1 + rng.random(SHAPE)
        weights /= weights[weights > 0].mean()
    operand = KINDS[request.param](x, weights, tmp_path)
    return operand, x.astype(np.result_type(x, float)) * operand.scale, weights


def in_blocks(operand, mode, equations):
    """What `equations(rows)` gives for all blocks of rows together."""
    parts = [equations(rows) for rows in operand.row_blocks(mode, 3)]
    return NormalEquations(
        *(np.concatenate([getattr(part, name) for part in parts]) for name in ("grams", "rhs"))
    )


def assert_equations(equations, design, x, weights, mode):
    """`design` has a row for each column of the mode's unfolding."""
    grams = np.einsum("ik,kr,ks->irs", unfold(weights, mode), design, design.conj())
    limit = tolerance(design.dtype)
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
        equations = in_blocks(operand, mode, functools.partial(operand.normal_equations, factors, mode))
        assert_equations(
            equations,
            khatri_rao(factors[:mode] + factors[mode + 1 :]).astype(operand.dtype),
            x,
            weights,
            mode,
        )
        distance = np.sum(weights * np.abs(x - cp_dense(np.ones(3), factors)) ** 2)
        assert operand.squared_norm + equations.for_scales(factors[mode]).value(np.ones(3)) == pytest.approx(
            distance, rel=1e-5
        )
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
def test_tucker_equations_and_distance(case, mode, rng, sizes):
    if mode == 1:  # Gaps are taken out of the complete equations, and listed entries meet the whole core.
        sizes(GAP_WORK=0, SPARSE_SLAB_BLOCK=0)
    if mode == 2:
        sizes(CACHED_ENTRIES=100)
    operand, x, weights = case
    core = normal(rng, (2, 3, 4), operand.dtype)
    bases = [
        np.linalg.qr(normal(rng, sizes, operand.dtype)).Q for sizes in zip(SHAPE, core.shape, strict=True)
    ]
    design = unfold(
        tucker_dense(core, [np.eye(b.shape[1]) if m == mode else b for m, b in enumerate(bases)]), mode
    )
    others = [None if m == mode else b for m, b in enumerate(bases)]
    equations = in_blocks(operand, mode, functools.partial(operand.tucker_equations, core, others, mode))
    assert_equations(equations, design.T.astype(operand.dtype), x, weights, mode)
    distance = np.sum(weights * np.abs(x - tucker_dense(core, bases)) ** 2)
    assert operand.tucker_distance(core, bases) == pytest.approx(distance, rel=1e-5)


def test_with_zeros_in_the_gaps_it_is_a_complete_tensor_with_subspaces(case):
    operand, x, weights = case
    filled, complete = weights * x, operand.zero_filled()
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


@pytest.mark.parametrize("case", WEIGHTED, indirect=True)
@pytest.mark.parametrize("few_pairs", [False, True])
def test_uncertain_factors_add_their_variance(case, few_pairs, rng, sizes):
    operand, _, weights = case
    if few_pairs:
        sizes(PAIR_ENTRIES=0)
    factors = [normal(rng, (size, 3), operand.dtype) for size in SHAPE]
    for mode in 0, 1, 2, 0:
        variances = [rng.random((size, 3)) for size in SHAPE]
        squares, spread = (
            [a for m, a in enumerate(each) if m != mode]
            for each in ([np.abs(f) ** 2 for f in factors], variances)
        )
        expected = unfold(weights, mode) @ (
            khatri_rao(list(map(np.add, squares, spread))) - khatri_rao(squares)
        )
        equations = operand.normal_equations(factors, mode, np.s_[1:6], variances)
        assert relative(equations.variance, expected[1:6]) < tolerance(operand.dtype)
        assert relative(equations.grams, operand.normal_equations(factors, mode).grams[1:6]) < tolerance(
            operand.dtype
        )
        assert relative(operand.slice_weights(mode), unfold(weights, mode).sum(1)) < tolerance(operand.dtype)


@pytest.mark.parametrize("dtype", ["f", "d", "F", "D"])
@pytest.mark.parametrize("share", [0.02, 0.4])
def test_gaps_are_filled_from_each_model_in_turn(dtype, share, rng):
    shape = 7, 5, 300
    values, seen = normal(rng, shape, np.dtype(dtype)), rng.random(shape) > share
    factors = [normal(rng, (size, 2), np.dtype(dtype)) / 30 for size in shape]
    core = normal(rng, (2, 2, 2), np.dtype(dtype))
    whole = tucker_dense(core, [*factors[:2], np.eye(2, dtype=dtype)]), [None, None, factors[2]]
    for x in layouts(values):
        operand = as_operand(x, seen)
        for model, dense in [
            (CPValues(np.ones(2), factors), cp_dense(np.ones(2), factors)),
            (TuckerValues(core, factors), tucker_dense(core, factors)),
            (TuckerValues(*whole), tucker_dense(core, factors)),
        ]:
            filled, expected = operand.filled(model), np.where(seen, x * operand.scale, dense)
            assert relative(filled.project([None] * 3), expected) < tolerance(dtype)
            assert filled.squared_norm == pytest.approx(np.linalg.norm(expected) ** 2, tolerance(dtype))


@pytest.mark.parametrize("dtype", ["f", "d", "F", "D"])
def test_few_gaps_are_taken_out_of_the_complete_sums(dtype, rng):
    shape, dtype = (70, 60, 50), np.dtype(dtype)
    values, seen = normal(rng, shape, dtype), rng.random(shape) > 0.005
    factors, core = [normal(rng, (size, 5), dtype) / 30 for size in shape], normal(rng, (5, 5, 5), dtype)
    bases = [normal(rng, (70, 2), dtype), None, normal(rng, (50, 3), dtype)]
    for x in layouts(values):
        operand = as_operand(x, seen)
        x = x.astype(np.result_type(x, float)) * operand.scale
        for mode in range(3):
            design = khatri_rao(factors[:mode] + factors[mode + 1 :]).astype(dtype)
            assert_equations(operand.normal_equations(factors, mode), design, x, 1.0 * seen, mode)
            assert np.array_equal(operand.slice_weights(mode), unfold(seen, mode).sum(1))
        for model, dense in [
            (CPValues(np.ones(5), factors), cp_dense(np.ones(5), factors)),
            (TuckerValues(core, factors), tucker_dense(core, factors)),
        ]:
            expected = tucker_dense(seen * (x - dense), [bases[0].T.conj(), np.eye(60), bases[2].T.conj()])
            assert relative(operand.projected_residual(model, bases), expected) < tolerance(dtype)
        assert "_weight_tensor" not in vars(operand)


def test_a_slice_of_gaps_among_few_keeps_its_exact_equations(rng):
    x, seen = normal(rng, (400, 30, 30)), np.ones((400, 30, 30), bool)
    seen[7].flat[1:] = False
    factors = [normal(rng, (size, 8)) for size in x.shape]
    row = factors[1][0] * factors[2][0]
    assert relative(as_operand(x, seen).normal_equations(factors, 0).grams[7], np.outer(row, row)) < 1e-15


@pytest.mark.parametrize("case", WEIGHTED, indirect=True)
@pytest.mark.parametrize("kind", ["cp", "tucker"])
def test_residuals_and_changes(case, kind, rng):
    operand, x, weights = case
    factors, core = (
        [normal(rng, (size, 2), operand.dtype) / 3 for size in SHAPE],
        normal(rng, (2, 2, 2), operand.dtype),
    )
    model = CPValues(np.ones(2), factors) if kind == "cp" else TuckerValues(core, factors)
    residual = x - (cp_dense(np.ones(2), factors) if kind == "cp" else tucker_dense(core, factors))
    assert relative(operand.residual(model).project([None] * 3), weights * residual) < tolerance(
        operand.dtype
    )

    def change(batch):
        misses = batch.values - batch.predicted(model)
        weights = batch.weights / (1 + np.abs(misses) + batch.points[0])
        return misses * (batch.weights > 0) / batch.scale, weights

    assert_equations(
        operand.changed(change).normal_equations(factors, 1),
        khatri_rao(factors[::2]).astype(operand.dtype),
        residual,
        weights / (1 + np.abs(residual) + np.indices(SHAPE)[0]),
        1,
    )


@pytest.mark.parametrize("case", [k for k in KINDS if k != "sparse projection"], indirect=True)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"], indirect=True)
def test_entries_one_by_one(case, rng):
    operand, x, weights = case
    factors = [rng.random((size, 2)).astype(np.finfo(operand.dtype).dtype) for size in SHAPE]
    for each in operand, operand.weighted():
        found = np.zeros(SHAPE, x.dtype)
        for batch in each.batches():
            found[tuple(batch.points)] += batch.values * batch.weights
        assert relative(found, weights * x) < tolerance(operand.dtype)
        sums = np.broadcast_to(each.weight_sums(factors, 2), factors[2].shape)
        assert relative(sums, unfold(weights, 2) @ khatri_rao(factors[:2])) < tolerance(operand.dtype)


def test_a_sparse_projection_may_be_projected_again(sizes, rng):
    sizes(SMALL_PROJECTION=0)
    operand = as_operand(coo_array(normal(rng, SHAPE) * (rng.random(SHAPE) < 0.3) * (np.arange(7) != 1)))
    first, second = [normal(rng, (9, 4)), None, None], [normal(rng, (4, 3)), normal(rng, (8, 5)), None]
    lazy = operand.projected(first).projected(second)
    dense = DenseOperand(operand.project(first)).projected(second)
    factors, core = [normal(rng, (size, 2)) for size in dense.shape], normal(rng, (2, 2, 2))
    for ask in (
        lambda x: x.squared_norm,
        lambda x: x.subspace(0, 2).vectors,
        lambda x: x.subspace(2, 2).vectors,
        lambda x: x.project(factors),
        lambda x: x.mttkrp(factors, 1),
        lambda x: x.tucker_distance(core, factors),
        lambda x: x.cp_distance(np.ones(2), factors),
    ):
        np.testing.assert_allclose(ask(lazy), ask(dense), atol=1e-10)
