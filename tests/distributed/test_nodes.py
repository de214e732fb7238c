import numpy as np
import pytest
from oracles import cp_dense, khatri_rao, mttkrp, normal, relative, tolerance

from hosvd._operands.dense.operand import DenseOperand
from hosvd.distributed._clusters.blocks import LargeBlocks, SmallBlocks


@pytest.mark.parametrize("kind", [SmallBlocks, LargeBlocks])
@pytest.mark.parametrize("padded", [(5, 1, 20), (4, 3, 2, 5), (14, 15, 16)])
def test_each_nodes_terms_solution_and_distance(kind, padded, dtype, isa, rng):
    shapes = [padded, tuple(max(1, size - 1) for size in padded)] * 5
    arrays = [normal(rng, shape, dtype) for shape in shapes]
    own = [[normal(rng, (size, 3), dtype) for size in shape] for shape in shapes]
    stacks = [np.zeros((len(shapes), size, 3), np.result_type(dtype, float)) for size in padded]
    for node, factors in enumerate(own):
        for stack, factor in zip(stacks, factors, strict=True):
            stack[node, : len(factor)] = factor
    operands = [DenseOperand(array, 0.5) for array in arrays]
    blocks = SmallBlocks(operands, padded) if kind is SmallBlocks else LargeBlocks(operands)
    for mode in range(len(padded)):
        terms = blocks.terms(stacks, mode)
        solutions = blocks.solve(terms)
        for node, (array, factors) in enumerate(zip(arrays, own, strict=True)):
            others, rows = khatri_rao(factors[:mode] + factors[mode + 1 :]), array.shape[mode]
            assert relative(terms[node, :3], others.T @ others.conj()) < tolerance(dtype)
            assert relative(terms[node, 3 : 3 + rows], mttkrp(array / 2, factors, mode)) < tolerance(dtype)
            assert relative(solutions[node] @ terms[node, :3], terms[node, 3:]) < tolerance(dtype, 1000)
    expected = [
        np.linalg.norm(x / 2 - cp_dense(np.ones(3), f)) ** 2 for x, f in zip(arrays, own, strict=True)
    ]
    for after_sweep in True, False:
        assert relative(blocks.distances(stacks, after_sweep=after_sweep), expected) < tolerance(dtype)
