"""An array in the bases of its plan."""

import functools

import numpy as np

from hosvd._compress.cosine import Cosines, in_panels
from hosvd._compress.planning import FITTED, HIGH_FREQUENCIES, WHOLE, Plan
from hosvd._compress.quantising import WORTH_A_COLUMN, Basis, Quantiser
from hosvd._linalg.products import sum_of_squares
from hosvd._linalg.sketch import Sketching
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import sequential_hosvd
from hosvd._tucker.ranks import largest_ranks

# A fitted basis may leave out this fraction of the error. Rounding then removes far more, and chooses better what.
TRUNCATION = 1 / 5
TRUSTED_ROUNDINGS = 1000  # a difference of squared norms is used only if it is this many times their rounding
COSTLY_RANK = 512  # from which a mode's whole spectrum takes longer than all the rest


def transformed(array: Array, chosen: Plan, coarseness: float = 1.0, *, overwrite: bool = False) -> Quantiser:
    """The core and the bases, for `coarseness` times the planned squared error. Fitted bases come first.

    `overwrite` says that no residual will follow, so the array is not needed again and the step is about final.
    """
    core, fitted, left_out = _in_fitted_bases(array, chosen, coarseness)
    panels = chosen.panels(array.shape)
    core = np.ascontiguousarray(in_panels(core, panels))
    bases: list[Basis] = []
    for basis, kind, count in zip(fitted, chosen.kinds, panels, strict=True):
        if count > 1:
            bases.append(None)  # the mode of the panels is left whole
        if kind in (WHOLE, FITTED):
            bases.append(basis)
        else:
            cosines = Cosines(core.shape[len(bases)], kind)
            core = cosines.transformed(
                core, len(bases), overwrite=overwrite or not np.may_share_memory(core, array)
            )
            # Under a loose bound the high frequencies all round to 0. Without them the other modes have half the work.
            low, high = np.array_split(core, 2, len(bases))
            if overwrite and (tail := sum_of_squares(high)) < HIGH_FREQUENCIES * (chosen.squares - left_out):
                core, left_out = np.ascontiguousarray(low), left_out + tail
            bases.append(cosines)
    return Quantiser(core, bases, left_out)


def _in_fitted_bases(
    array: Array, chosen: Plan, coarseness: float
) -> tuple[Array, list[Array | None], float]:
    """The sequential HOSVD of the modes that are to be fitted, and the squared error that it leaves."""
    if FITTED not in chosen.kinds:
        return array, [None] * array.ndim, 0.0
    limits = zip(chosen.kinds, chosen.ranks, largest_ranks(array.shape), strict=True)
    ranks, operand = [min(most) if kind == FITTED else None for kind, *most in limits], DenseOperand(array)
    # A short mode is cheap to fit, and leaves less for a long one to work on.
    modes = sorted((mode for mode, rank in enumerate(ranks) if rank), key=array.shape.__getitem__)
    tail = TRUNCATION**2 * chosen.squares * coarseness
    # Where the plan has cut the noise off, no rank within its limit would meet the tail.
    allowance = None if any(chosen.ranks[mode] < array.shape[mode] for mode in modes) else tail
    # Noise that is too weak for any column may still exceed the tail, which would take a long mode's whole spectrum. So
    # such a mode first gets only some more columns than its sample showed.
    seen = chosen.seen_ranks
    caps = {
        mode: 2 * seen[mode] + 8 for mode in modes if (ranks[mode] or 0) > max(COSTLY_RANK, 8 * seen[mode])
    }
    hosvd = functools.partial(
        sequential_hosvd, operand, allowance=allowance, accuracy="kept", modes=modes, sketching=Sketching()
    )
    core, bases, spectra = hosvd([caps.get(mode, rank) for mode, rank in enumerate(ranks)])
    least = WORTH_A_COLUMN * chosen.step**2 * coarseness
    if any(
        core.shape[mode] == cap and spectra[mode][cap - 1] ** 2 > least * array.shape[mode]
        for mode, cap in caps.items()
    ):
        core, bases, spectra = hosvd(ranks)
    left_out = operand.squared_norm - sum_of_squares(core)
    if left_out < TRUSTED_ROUNDINGS * float(np.finfo(core.dtype).eps) * operand.squared_norm:
        # A sketched mode does not give the values that it left out, so it is taken to have used its share of the tail.
        cuts = {mode: spectra[mode][core.shape[mode] :] for mode in modes}
        is_known = {mode: len(cuts[mode]) or core.shape[mode] == ranks[mode] for mode in modes}
        left_out = sum(
            float(cut @ cut) if is_known[mode] else tail / len(modes) for mode, cut in cuts.items()
        )
    return core, bases, left_out
