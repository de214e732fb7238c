"""Non-negative Tucker and coupled CP, with results checked: models.py [nonnegative] [coupled] [held_out].

Each of our whole default fits stands against one default start of TensorLy.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import tensorly
from asv.coupled import MODES, tensor_and_table
from tensorly.decomposition import coupled_matrix_tensor_3d_factorization, non_negative_tucker_hals
from timing import compare, header, row, seconds

import hosvd

DATA = Path(__file__).resolve().parents[2] / "shared/data"


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def timed(fit, repeats):
    results = []
    return seconds(lambda: results.append(fit()), repeats), results[-1]


def nonnegative():
    header("Work", "hosvd", "Peer", "Ratio")
    for name, x, rank in [
        ("Oslo's bicycles", np.load(DATA / "studies/oslo_bike.npz")["x"], [5, 2, 3, 5]),
        ("Hangzhou's metro", hosvd.read_tensor(DATA / "traffic/hangzhou.mat"), [6, 4, 6]),
    ]:
        values = np.asarray(x, float)
        ours, model = timed(partial(hosvd.NonnegativeTucker(rank).fit, values), 3)
        peer, theirs = timed(partial(non_negative_tucker_hals, values, rank, random_state=0), 2)
        assert relative(model.to_dense(), values) <= relative(tensorly.tucker_to_tensor(theirs), values)
        compare(f"Non-negative Tucker of {name}, ranks {tuple(rank)}", ours, {"TensorLy": peer})


def coupled():
    header("Work", "hosvd", "Peer", "Ratio")
    for size in 30, 200:
        clean, blocks = tensor_and_table(size, 5)
        ours, model = timed(partial(hosvd.CoupledCPD(5).fit, blocks, MODES), 3)
        peer, theirs = timed(partial(coupled_matrix_tensor_3d_factorization, *blocks, 5), 2)
        for found, other, truth in zip(model.to_dense(), theirs[:2], clean, strict=True):
            assert relative(found, truth) <= 1.01 * relative(tensorly.cp_to_tensor(other), truth)
        compare(f"Coupled CP of {size}³ and a table, rank 5", ours, {"TensorLy": peer})


def held_out():
    header("Tensor, table", "The default", "`shrink=False`", "`CPD` of each alone")
    for name in "periodontitis", "hiv_serology":
        blocks = [np.load(DATA / f"studies/{name}.npz")[key] for key in ("tensor", "matrix")]
        errors = []
        for rng in map(np.random.default_rng, range(5)):
            masks = [np.isfinite(x) & (rng.random(x.shape) < 0.8) for x in blocks]
            hidden = [np.isfinite(x) & ~mask for x, mask in zip(blocks, masks, strict=True)]
            fits = [
                hosvd.CoupledCPD(3, shrink=s).fit(blocks, MODES, mask=masks).blocks for s in (True, False)
            ]
            fits.append(list(map(hosvd.CPD(3).fit, blocks, masks)))
            errors.append(
                [
                    [relative(m.to_dense()[h], x[h]) for m, x, h in zip(fit, blocks, hidden, strict=True)]
                    for fit in fits
                ]
            )
        row(name, *(f"{first:.2f}, {second:.2f}" for first, second in np.median(errors, 0)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
    groups = {"nonnegative": nonnegative, "coupled": coupled, "held_out": held_out}
    for group in sys.argv[1:] or groups:
        groups[group]()
