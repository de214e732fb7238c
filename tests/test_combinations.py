"""Walks the manual's table of options: each cell either gives the right model, or is refused by name."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from oracles import cp_dense, relative
from scipy.sparse import coo_array

import hosvd
from hosvd import Observed, penalties

PAGE = (Path(__file__).resolve().parents[1] / "docs/combinations.md").read_text(encoding="utf-8")
HEADING, _, *ROWS = (line.strip("| ").split(" | ") for line in PAGE.splitlines() if line.startswith("|"))
KINDS = {
    "Dense": ["Dense", "On disk"],
    "With gaps": ["Dense with gaps", "On disk with gaps", "Observed"],
    "Sparse": ["Sparse"],
}
CELLS = [
    (solver.strip("`"), kind, answer)
    for solver, *answers in ROWS
    for column, answer in zip(HEADING[1:], answers, strict=True)
    for kind in KINDS[column]
]

# Large counts of rank 2, whose factor of mode 1 is non-negative, unimodal, orthogonal and sparse all at once.
RNG = np.random.default_rng(0)
PEAKS = np.array([[1, 3, 4, 2, 0, 0, 0, 0], [0, 0, 0, 0, 2, 4, 3, 1.0]]).T
FACTORS = [0.1 + RNG.random((9, 2)), PEAKS, 0.1 + RNG.random((7, 2))]
RATES = cp_dense(np.full(2, 1e4), FACTORS)
X = RNG.poisson(RATES).astype(float)
SEEN = RNG.random(X.shape) < 0.8
WEIGHTS = SEEN * (0.5 + RNG.random(X.shape))
# For the losses that do not allow such counts: other data, its means, and the relative error that a fit must reach.
SAMPLES = {"gamma": (X + 100, RATES + 100, 0.1), "bernoulli": (1.0 * (RATES > 8e3), RATES > 8e3, 0.5)}


def inputs(x, kind, folder):
    """Each way to pass this kind of data: the tensor, the other arguments of `fit`, and the word for it."""

    def stored(name, array):
        if not kind.startswith("On disk"):
            return array
        np.save(folder / f"{name}.npy", array)
        return np.load(folder / f"{name}.npy", mmap_mode="r")

    if kind == "Sparse":
        return [(coo_array(x), {}, "sparse")]
    if kind == "Observed":
        entries = Observed(coo_array((x[SEEN], SEEN.nonzero()), shape=x.shape))
        return [(entries, {}, "Observed"), (entries, {"entry_weights": WEIGHTS[SEEN]}, "entry_weights")]
    if kind in ("Dense", "On disk"):
        return [(stored("x", x), {}, "dense")]
    assert kind in ("Dense with gaps", "On disk with gaps")
    holed = stored("x", np.where(SEEN, x, np.nan))
    return [
        (holed, {"mask": stored("mask", SEEN)}, "mask"),
        (holed, {"entry_weights": stored("weights", WEIGHTS)}, "entry_weights"),
        (np.ma.array(holed, mask=~SEEN), {}, "masked"),
    ]


def build(expression, penalty):
    """The solver of a row, with a small budget. Plain sweeps promise no search, so they start nearby."""
    solver = eval(
        expression, {name: getattr(hosvd, name) for name in hosvd.__all__} | {"a": FACTORS[0], "p": penalty}
    )
    if 'method="als"' in expression:
        solver = dataclasses.replace(solver, init=(None, [factor + 0.3 for factor in FACTORS]))
    return dataclasses.replace(solver, starts=1, tol=1e-3) if hasattr(solver, "starts") else solver


def fit(solver, x, shares_loss, **arguments):
    """A coupled solver also gets a table that shares the first mode."""
    if not isinstance(solver, hosvd.CoupledCPD):
        return solver.fit(x, **arguments)
    if not shares_loss:  # Under other losses, the search for the table's own model takes most of the time.
        solver = dataclasses.replace(solver, loss=[solver.loss, "squares"])
    lists = {name: [value, None] for name, value in arguments.items()}
    return solver.fit([x, X.sum(1)], [tuple("ijk"), tuple("im")], **lists).blocks[0]


@pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("expression", "kind", "answer"), CELLS)
def test_each_cell_works_or_is_refused_by_name(expression, kind, answer, is_thorough, tmp_path, block_bytes):
    has_weights = "gaps" in kind or "loss" in expression
    block_bytes(X.nbytes * (2.4 if has_weights else 0.5))
    choices = (
        [getattr(penalties, name)() for name in penalties.__all__ if "Penalty" not in name]
        if ": p}" in expression
        else [None]
    )
    data, means, error = next((SAMPLES[loss] for loss in SAMPLES if loss in expression), (X, RATES, 0.01))
    ways = inputs(data, kind, tmp_path)
    # Every penalty and every way to pass the data get a turn, though not every pair of them.
    # The quick run takes one turn in each cell, and another in the next row and column.
    own = sum(divmod(CELLS.index((expression, kind, answer)), len(CELLS) // len(ROWS)))
    for turn in range(max(len(choices), len(ways))) if is_thorough else [own]:
        penalty, (x, arguments, word) = choices[turn % len(choices)], ways[turn % len(ways)]
        if answer == "yes":
            model = fit(build(expression, penalty), x, is_thorough or kind == "Dense", **arguments)
            assert relative(model.to_dense(), 1.0 * means) < error, (penalty, word)
        else:
            assert answer == "no"
            cause = "loss cannot be used on a network" if re.search("grid.*loss", expression) else word
            with pytest.raises((TypeError, ValueError), match=cause):
                fit(build(expression, penalty), x, is_thorough or kind == "Dense", **arguments)


def test_the_table_has_every_solver_and_loss():
    solvers = [name for name in hosvd.__all__ if hasattr(getattr(hosvd, name), "fit")]
    assert {expression.partition("(")[0] for expression, _, _ in CELLS} == set(solvers) - {"Scaler"}
    others = {name.lower() for name in hosvd.losses.__all__} - {"loss", "squares"}
    assert others == set(re.findall(r'loss="(\w+)"', PAGE))
