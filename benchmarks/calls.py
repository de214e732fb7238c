"""Calls other than long fits, small and large, beside the plain route, with results checked: calls.py [GROUP ...]."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.optimize
import tensorly
from asv.common import blas_core, cp_model, low_rank, normal, tucker_model
from timing import compare, header, seconds

import hosvd


class Case(NamedTuple):
    """Two ways to one result. `seen` turns ours into what the peer returns."""

    work: str
    ours: Callable
    peer: Callable
    seen: Callable = lambda result: result
    route: str = "NumPy"


def named(shape):
    return " × ".join(map(str, shape))


def cp_entries(model, index):
    first, *others = (factor[rows] for factor, rows in zip(model.factors, index, strict=True))
    for rows in others:
        first = first * rows
    return first @ model.weights


def tucker_entries(model, index):
    a, b, c = (factor[rows] for factor, rows in zip(model.factors, index, strict=True))
    partial = (a @ unfold(model.core, 0)).reshape(*a.shape[:-1], *model.rank[1:])
    return (b[..., None, :] @ partial @ c[..., None])[..., 0, 0]


def fibres(model, pairs):
    a, b, c = model.factors
    if isinstance(model, hosvd.CP):
        return (a[pairs[0]] * b[pairs[1]] * model.weights) @ c.T
    return np.einsum("np,nq,pqr->nr", a[pairs[0]], b[pairs[1]], model.core, optimize=True) @ c.T


def cp_block(model, index):
    a, b, c = (np.atleast_2d(factor[rows]) for factor, rows in zip(model.factors, index, strict=True))
    return (
        (((a * model.weights)[:, None] * b).reshape(-1, model.rank) @ c.T)
        .reshape(len(a), len(b), -1)
        .squeeze()
    )


def tucker_block(model, index):
    block = model.core
    for factor, rows in zip(model.factors, index, strict=True):
        block = np.tensordot(block, factor[rows], (0, -1))
    return block


def unfold(x, mode):
    return np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)


def imports():
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).returncode

    peer = partial(python, "-c", "import scipy.linalg")
    for work, arguments in [
        ("Import `HOSVD` and `CPD`", ["-c", "from hosvd import CPD, HOSVD"]),
        ("`hosvd --version`", ["-m", "hosvd", "--version"]),
    ]:
        yield Case(work, partial(python, *arguments), peer, route="importing `scipy.linalg`")


def values():
    rng, whole = np.random.default_rng(0), slice(None)
    for kind, build, rank, entries, block in [
        ("CP", cp_model, 30, cp_entries, cp_block),
        ("Tucker", tucker_model, 12, tucker_entries, tucker_block),
    ]:
        for shape in (12, 9, 7), (300, 300, 300), (20_000, 90, 5):
            model = build(shape, rank)
            yield Case(f"{kind} {named(shape)}, whole", model.to_dense, partial(block, model, (whole,) * 3))
        model = build((700, 400, 50), rank)
        for work, index in ("a slice", (5, whole, whole)), ("a fibre", (5, whole, 3)):
            yield Case(f"{kind}, {work}", partial(model.to_dense, index), partial(block, model, index))
        pairs = tuple(rng.integers(size, size=2000) for size in model.shape[:2])
        yield Case(f"{kind}, 2,000 fibres", partial(model.to_dense, pairs), partial(fibres, model, pairs))
        seen = rng.random(model.shape) < 0.3
        yield Case(
            f"{kind}, under a mask",
            partial(model.to_dense, seen),
            lambda block=block, model=model, seen=seen: block(model, (whole,) * 3)[seen],
        )
        for count in 1, 20, 3000, 500_000:
            index = tuple(rng.integers(size, size=count) for size in model.shape) if count > 1 else (1, 2, 3)
            work = f"{kind}, {count:,} {'entries' if count > 1 else 'entry'}"
            yield Case(work, partial(model.to_dense, index), partial(entries, model, index))


def tables():
    rng, names = np.random.default_rng(0), ["user", "item", "day"]
    model = cp_model((5000, 800, 30), 10)
    labels = [
        pd.Index([f"{name}{k}" for k in range(n)], name=name)
        for name, n in zip(names, model.shape, strict=True)
    ]
    model = hosvd.CP(model.weights, list(map(pd.DataFrame, model.factors, labels)))

    def predicted(table):
        return pd.Series(
            cp_entries(model, [each.get_indexer(table[each.name]) for each in labels]), table.index
        )

    def tensor_of(table):
        codes = [pd.factorize(table[name], sort=True)[0] for name in names]
        return np.unique(np.ravel_multi_index(codes, model.shape)).size

    for count in 10, 300_000:
        cells = np.unravel_index(rng.choice(np.prod(model.shape), count, replace=False), model.shape)
        table = pd.DataFrame(
            {each.name: each[rows] for each, rows in zip(labels, cells, strict=True)} | {"value": 1.0}
        )
        yield Case(
            f"`predict`, {count:,} rows",
            partial(model.predict, table),
            partial(predicted, table),
            route="pandas",
        )
        yield Case(
            f"`from_table`, {count:,} rows",
            partial(hosvd.from_table, table, names, value="value", absent="zero"),
            partial(tensor_of, table),
            lambda found: found.data.sum(),
            "pandas",
        )


def fits():
    def kept(model):
        return np.linalg.norm(model.core)

    for shape, rank in (
        ((10,) * 3, 3),
        ((40,) * 3, 8),
        ((90, 25, 14), 5),
        ((12, 11, 10, 9), 4),
        ((500, 30, 8), 6),
    ):
        x, ranks = low_rank(shape, rank, 0.1), [rank] * len(shape)
        for name, sequential in ("Classical", False), ("Sequential", True):
            yield Case(
                f"{name} HOSVD {named(shape)}",
                partial(hosvd.HOSVD(rank, sequential=sequential).fit, x),
                lambda x=x, ranks=ranks, flag=sequential: np.linalg.norm(blas_core(x, ranks, flag)),
                kept,
            )
        yield Case(
            f"HOOI {named(shape)}",
            partial(hosvd.HOOI(rank).fit, x),
            lambda x=x, ranks=ranks: kept(tensorly.decomposition.tucker(x, ranks)),
            kept,
            "TensorLy",
        )
    for shape in (6, 4), (30, 30), (100, 70), (5000, 12), (40, 900):
        a = normal(shape)
        yield Case(
            f"`svd` {named(shape)}",
            partial(hosvd.svd, a),
            lambda a=a: np.linalg.svd(a, full_matrices=False).S,
            lambda found: found[1],
        )


def cp_rows(model, x):
    _, b, c = model.factors
    right = (x.reshape(-1, len(c)) @ c).reshape(len(x), len(b), -1)
    return np.linalg.solve((b.T @ b) * (c.T @ c), np.einsum("ijr,jr->ri", right, b)).T / model.weights


def tucker_rows(model, x):
    _, b, c = model.factors
    return np.linalg.lstsq(unfold(model.core, 0).T, unfold(b.T @ (x @ c), 0).T)[0].T


def consistency(model, x):
    first, *others = model.factors
    core = tensorly.tenalg.multi_mode_dot(x, list(map(np.linalg.pinv, [first * model.weights, *others])))
    core[np.diag_indices(model.rank, 3)] -= 1
    return 100 * (1 - np.sum(core**2) / model.rank)


def match_score(first, second):
    scores = np.abs(np.prod([a.T @ b for a, b in zip(first.factors, second.factors, strict=True)], 0))
    return scores[scipy.optimize.linear_sum_assignment(scores, maximize=True)].mean()


def slice_residuals(model, x):
    return np.sqrt(np.square(x - cp_block(model, (slice(None),) * 3)).mean((1, 2)))


def standardised(x):
    centred = x - x.mean(0)
    return centred / np.sqrt(np.mean(centred**2, (0, 2), keepdims=True))


def models():
    for shape, rank in ((15, 12, 10), 3), ((400, 150, 90), 8):
        x, size = low_rank(shape, rank, 0.1), named(shape)
        cp, tucker = hosvd.CPD(rank).fit(x), hosvd.HOSVD(rank).fit(x)
        yield Case(f"CP `project` {size}", partial(cp.project, x), partial(cp_rows, cp, x))
        yield Case(f"Tucker `project` {size}", partial(tucker.project, x), partial(tucker_rows, tucker, x))
        yield Case(
            f"`core_consistency` {size}", partial(hosvd.core_consistency, cp, x), partial(consistency, cp, x)
        )
        yield Case(
            f"`influence` {size}",
            partial(hosvd.influence, cp, x),
            partial(slice_residuals, cp, x),
            lambda found: found.residual,
        )
        yield Case(
            f"`factor_match_score` {size}",
            partial(hosvd.factor_match_score, cp, cp),
            partial(match_score, cp, cp),
        )
        scaler = hosvd.Scaler(center=0, scale=1)
        yield Case(f"`Scaler` {size}", partial(scaler.fit_transform, x), partial(standardised, x))


def files():
    def loaded(path):
        with np.load(path) as archive:
            return {name: archive[name] for name in archive}["core"]

    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.npz"), Path(folder, "theirs.npz")
        for shape, rank in ((15, 12, 10), 3), ((3000, 500, 200), 120):
            model = tucker_model(shape, rank)
            yield Case(
                f"`save`, rank {rank}",
                partial(model.save, ours),
                partial(np.savez, theirs, *model.factors, core=model.core),
            )
            yield Case(
                f"`load`, rank {rank}",
                partial(hosvd.load, ours),
                partial(loaded, theirs),
                lambda found: found.core,
            )


GROUPS = {group.__name__: group for group in (imports, values, tables, fits, models, files)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
    for group in sys.argv[1:] or GROUPS:
        header("Work", "hosvd", "Peer", "Ratio")
        for case in GROUPS[group]():
            found, expected = case.seen(case.ours()), case.peer()
            assert expected is None or np.allclose(found, expected, 1e-4), case.work
            compare(case.work, seconds(case.ours), {case.route: seconds(case.peer)})
