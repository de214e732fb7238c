"""The sweeps of higher-order orthogonal iteration, with or without missing values."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hosvd._linalg.bases import fix_signs
from hosvd._linalg.products import expand
from hosvd._model.momentum import with_momentum
from hosvd._operands.base import Operand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._runtime.typing import Array
from hosvd._tucker.hosvd import Projection, projection_distance

Steps = Iterator[tuple[Projection, float]]

STAGE_SWEEPS = 200  # a stage that keeps gaining may be exact, and then higher ranks have nothing to spoil
STAGE_TOL = 3e-3


def first_bases(operand: Operand, ranks: Sequence[int | None]) -> list[Array | None]:
    """The classical HOSVD's bases, without the first, which a sweep computes before it is used."""
    modes = [mode for mode, rank in enumerate(ranks) if rank is not None][1:]
    return [
        operand.subspace(mode, rank, all_values=False).vectors if rank and mode in modes else None
        for mode, rank in enumerate(ranks)
    ]


def sweep(operand: Operand, ranks: Sequence[int | None], start: Sequence[Array | None]) -> Projection:
    """Give each mode in turn the best basis for those of the others."""
    bases, spectra = list(start), [np.empty(0)] * len(ranks)
    partial, last = operand, None
    for mode, rank in enumerate(ranks):
        if rank is not None:
            bases[mode] = None
            partial, last = operand.projected(bases), mode
            vectors, spectra[mode] = partial.subspace(mode, rank, all_values=False)
            bases[mode] = _with_idle_columns_spread(vectors, spectra[mode], operand)
    core = partial.project([basis if mode == last else None for mode, basis in enumerate(bases)])
    return Projection(core, bases, spectra)


def _with_idle_columns_spread(vectors: Array, values: Array, operand: Operand) -> Array:
    """Columns that caught nothing, replaced by random ones.

    On scattered data the modes' vectors may meet in no entry, and coordinate axes would keep it so.
    """
    nothing = operand.epsilon * operand.squared_norm**0.5
    if values[vectors.shape[1] - 1] > nothing or not nothing:
        return vectors
    found = vectors[:, : np.count_nonzero(values > nothing)]
    spread = np.random.default_rng(0).standard_normal((len(vectors), vectors.shape[1] - found.shape[1]))
    return fix_signs(np.linalg.qr(np.hstack([found, spread.astype(vectors.dtype)])).Q)


def plain_steps(operand: Operand, ranks: Sequence[int | None]) -> Steps:
    """One sweep after another, each with its relative error."""
    bases = first_bases(operand, ranks)
    digits = np.finfo(operand.dtype).precision // 2 + 1
    while True:
        fit = sweep(operand, ranks, bases)
        bases = fit.bases
        yield fit, operand.relative(projection_distance(operand, fit.core, bases, digits))


def filling_steps(operand: MaskedOperand, ranks: Sequence[int | None], tol: float) -> Steps:
    """Fill the gaps from the model and sweep, which cannot raise the error over the observed entries.

    The ranks grow in stages. At full rank from the start, a weak component would fit the first guess at
    the gaps rather than the data, and stay there.
    """
    start, width = None, 1
    while width < max(rank or 0 for rank in ranks):
        stage = [rank and min(rank, width) for rank in ranks]
        start = settle(_filling_steps_from(operand, stage, start, STAGE_TOL))
        width += max(1, width // 2)
    return _filling_steps_from(operand, ranks, start, tol)


def settle(steps: Steps) -> Projection:
    """The fit after a few steps, once it is roughly as good as it will get."""
    before = np.inf
    for fit, error in itertools.islice(steps, STAGE_SWEEPS):  # noqa: B007
        if before - error <= STAGE_TOL * error:
            break
        before = error
    return fit


def _filling_steps_from(
    operand: MaskedOperand, ranks: Sequence[int | None], start: Projection | None, tol: float
) -> Steps:
    def step(fit: Projection, previous: Projection, momentum: float) -> tuple[Projection, float]:
        guess = expand(fit.core * (1 + momentum), fit.bases)
        if momentum:
            guess -= expand(previous.core * momentum, previous.bases)
        fit = sweep(operand.completed(guess), ranks, fit.bases)
        return fit, operand.relative(operand.tucker_distance(fit.core, fit.bases))

    filled = operand.completed(None if start is None else expand(start.core, start.bases))
    return with_momentum(step, sweep(filled, ranks, first_bases(filled, ranks)), tol)
