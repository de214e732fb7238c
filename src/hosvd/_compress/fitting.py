"""Compressing one part: its HOSVD, its levels, a check of their true error, and the choice of the smallest form."""

import math
from typing import NamedTuple

import numpy as np

from hosvd._arrays.dense import working_dtype
from hosvd._arrays.scaling import finite_norm
from hosvd._compress.budget import Budget, Errors
from hosvd._compress.coding import Coded, encode_exactly, encode_gaps, encode_levels
from hosvd._compress.filling import fill_gaps
from hosvd._compress.part import Part
from hosvd._compress.quantising import Quantised, Quantiser
from hosvd._compress.source import Block
from hosvd._linalg.products import expand, sum_of_squares
from hosvd._linalg.sketch import Sketching
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Bases, DType
from hosvd._tucker.projections import sequential_hosvd
from hosvd._tucker.ranks import largest_ranks

# The HOSVD may take this fraction of the error. The rounding then removes far more, and chooses better what to remove.
TRUNCATION = 1 / 5
# The least relative errors for which each precision is used, so that its rounding stays negligible. Below the second,
# the values are stored exactly. Single precision also needs a norm within these bounds.
SINGLE_ERROR, DOUBLE_ERROR = 5e-5, 1e-12
SINGLE_NORMS = 1e-20, 1e30
# The levels aim at this fraction of the allowance, so that their true error usually passes at once. Where it fails, or
# is below the second fraction, they aim again.
AIM, CLOSE_ENOUGH, MOST_AIMS = 0.99, 0.93, 8
COSTLY_FACTOR = 0.3  # a factor with this share of the bytes may cost more than it saves
SAMPLE_RUNS, SAMPLE_RUN = 8, 1024  # the entries from which the size of the exact form is estimated


class _Model(NamedTuple):
    """The HOSVD of a part's values times `scale`, and the squared error that it leaves to the levels."""

    core: Array
    bases: Bases
    scale: float
    allowance: float


def compress_part(block: Block, budget: Budget, dtype: DType) -> Part:
    """The smallest form of the part that is within its allowance, which is then taken from the budget."""
    check_fits("compressing a part of x", block.values.shape, float, "pass it as an array on disk", copies=5)
    allowed = budget.allowed(block)
    model = _model_of(block, budget, float(allowed[0]))
    coded, errors = (model and _checked(model, block, budget, allowed, dtype)) or (None, None)
    if coded is None or _may_fit_exactly(block.values, 1.2 * len(coded.content)):
        exact = encode_exactly(block.values.astype(dtype, copy=False))
        if coded is None or len(exact.content) <= len(coded.content):
            coded, errors = exact, None
    budget.spend(block, errors)
    return Part(coded, b"" if block.gaps is None else encode_gaps(block.gaps))


def _model_of(block: Block, budget: Budget, allowance: float) -> _Model | None:
    """None if the allowance is too small for any model."""
    dtype = working_dtype(block.values.dtype, "x")
    error = math.sqrt(allowance) * (1 if budget.standard else budget.unit)
    array = _working_values(block, budget, dtype)
    norm = finite_norm(array, "x")
    if error < DOUBLE_ERROR * norm or 0 < norm < 1e-280:
        return None
    if norm and (error < SINGLE_ERROR * norm or not SINGLE_NORMS[0] < norm < SINGLE_NORMS[1]):
        array = _working_values(block, budget, np.result_type(dtype, float))
    error = min(error, 2 * norm) or 1.0  # a model of zeros meets any larger error too
    if block.gaps is not None:
        fill_gaps(array, block.gaps, error)
    operand = DenseOperand.scaled(array)
    allowance = (error * operand.scale) ** 2
    tail = TRUNCATION**2 * allowance
    ranks = largest_ranks(array.shape)
    core, bases, spectra = sequential_hosvd(operand, ranks, tail, "kept", sketching=Sketching())
    # A sketched mode does not give the values that it left out, so it is taken to have used its share of the tail.
    left_out = sum(
        float(values[rank:] @ values[rank:]) if len(values) > rank or rank == most else tail / array.ndim
        for values, rank, most in zip(spectra, core.shape, ranks, strict=True)
    )
    return _Model(core, bases, operand.scale, allowance - min(left_out, tail))


def _working_values(block: Block, budget: Budget, dtype: DType) -> Array:
    """The part, standardised if that is asked for, with zeros in its gaps. It is a copy if there are any."""
    if budget.standard is None:
        return block.values.astype(dtype, copy=block.gaps is not None)
    standard = budget.standard.part(block.region)
    with np.errstate(over="ignore"):
        array = standard.applied(block.values, dtype)
    if block.gaps is not None:
        array[block.gaps] = 0
    return array


def _checked(
    model: _Model, block: Block, budget: Budget, allowed: Array, dtype: DType
) -> tuple[Coded, Errors] | None:
    """The coded levels and their true errors, or None if no levels prove to be within the allowance.

    The prediction of the error does not know about gaps, which do not count, nor about rounding to the data's type.
    """
    aim = AIM * model.allowance
    quantiser, levels, coded = _with_worthwhile_factors(model, aim)
    first, best, too_high, low = levels, None, math.inf, 0.0
    for attempt in range(MOST_AIMS):
        values = levels._replace(step=levels.step / model.scale).values()
        with np.errstate(over="ignore", invalid="ignore"):
            errors = budget.measure(block, values.dense(), dtype)
        used = budget.used(block, errors, allowed)
        if used <= 1:
            best, low = (levels, errors), aim
            if used >= CLOSE_ENOUGH or levels.is_zero or len(coded.content) < 256:
                break
        else:
            too_high = aim
        if best and attempt >= 2:
            break
        aim *= min(max(AIM ** (attempt + 1) / max(used, 1e-9), 1 / 4), 4)
        if not low < aim < too_high:
            aim = math.sqrt(low * too_high)
        levels = quantiser.within(aim)
    if best is None:
        return None
    coded = coded if best[0] is first else encode_levels(best[0])
    extra = {"step": best[0].step / model.scale, "bits": np.finfo(model.core.dtype).bits}
    return coded._replace(layout=coded.layout | extra), best[1]


def _with_worthwhile_factors(model: _Model, aim: float) -> tuple[Quantiser, Quantised, Coded]:
    """Multiply each costly factor back into the core, which leaves its mode whole, as long as that saves bytes.

    It does for noise, which no factor concentrates, and above all for a long mode, whose factor is as large as the
    data.
    """
    core, bases = model.core, list(model.bases)
    quantiser = Quantiser(core, bases)
    coded = encode_levels(levels := quantiser.within(aim))
    while modes := _doubtful_modes(levels, coded, bases):
        core = expand(core, [basis if mode in modes else None for mode, basis in enumerate(bases)])
        bases = [None if mode in modes else basis for mode, basis in enumerate(bases)]
        trial = Quantiser(core, bases)
        trial_coded = encode_levels(trial_levels := trial.within(aim))
        if len(trial_coded.content) >= len(coded.content):
            break
        quantiser, levels, coded = trial, trial_levels, trial_coded
    return quantiser, levels, coded


def _doubtful_modes(levels: Quantised, coded: Coded, bases: Bases) -> list[int]:
    """The modes whose factors may cost more than they save."""
    sizes, total = coded.factor_bytes(), len(coded.content)
    if not sizes:
        return []
    shape = [levels.core.shape[levels.axes.index(m)] if b is None else len(b) for m, b in enumerate(bases)]
    # With no factors at all, the levels would have at most the entropy of Gaussian ones with the same variance.
    count = math.prod(shape) * (2 if np.iscomplexobj(levels.core) else 1)
    variance = sum_of_squares(levels.core) / count + 1 / 12
    if count * math.log2(2 * math.pi * math.e * variance) / 2 < 8 * total:
        return list(sizes)
    mode = max(sizes, key=sizes.__getitem__)
    rank = levels.core.shape[levels.axes.index(mode)]
    grows_little = levels.core.size // rank * shape[mode] <= 2 * (levels.core.size + rank * shape[mode])
    return [mode] if sizes[mode] >= COSTLY_FACTOR * total and grows_little else []


def _may_fit_exactly(values: Array, size: float) -> bool:
    """Whether the exact form seems to take fewer bytes than `size`, from a few runs of entries."""
    length = max(1, min(SAMPLE_RUN, values.size // SAMPLE_RUNS))
    starts = (np.arange(SAMPLE_RUNS) * 2 + 1) * (values.size - length) // (2 * SAMPLE_RUNS)
    sample = values[np.unravel_index((starts[:, None] + np.arange(length)).ravel(), values.shape)]
    # Deflate's own tables would make so short a sample seem larger than the whole is.
    most = size * sample.size / values.size + 200
    # One byte of each entry is quicker to try, and alone is usually too much.
    return all(
        len(encode_exactly(part).content) < most
        for part in (sample.view(np.uint8)[:: sample.itemsize], sample)
    )
