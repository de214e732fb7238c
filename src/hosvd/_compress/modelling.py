"""A part as a rounded Tucker model and, where each entry has a bound, the rounded residual that the model leaves."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.dense import working_dtype
from hosvd._arrays.scaling import finite_norm
from hosvd._compress.budget import Errors, Target, largest_step
from hosvd._compress.cosine import FoldedValues, folded_shape, panel_count
from hosvd._compress.filling import are_scattered, complete_if_low_rank, refill, smooth_fill
from hosvd._compress.planning import ALL_STEPS, LARGEST_STEP, Plan, Tolerance, plan
from hosvd._compress.quantising import Quantised, Quantiser, fits_shape
from hosvd._compress.streams import Coded, Stream
from hosvd._compress.transform import transformed
from hosvd._compress.values import as_reals
from hosvd._core.tuning import CODING_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._linalg.deferred import computed, deferred, is_deferrable, reduced
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.typing import Array, DType, Shape

# Another processor, or a slice, adds a model's terms in another order. An entry then moves by up to this many roundings
# of the largest value, so the residual must come that much nearer. That may take up to this share of the bound.
ROUNDINGS, ROUNDING_SHARE = 64, 1 / 12
# The step is first sought by predicted errors, with this aim and precision. Then the true error is measured, and the
# search goes on until that is within the tolerance, or for a few trials.
AIM, PRECISION, TOLERANCE, TRIALS = 0.995, 0.015, 0.06, 3
# The work goes on only while the estimate is below these multiples of the bits without a model: after the plan, after
# the plan if gaps have yet to be filled well, and after the transform.
PROMISING, PROMISING_WITH_GAPS, STILL_PROMISING = 1.15, 2.0, 1.05
# A residual with this share of the bytes asks for a step this much finer.
LARGE_RESIDUAL, REFINEMENT = 0.4, 2.5
COSTLY_NOISE = 0.05  # of the bits, from which a residual is tried in place of factors that hold noise
MOST_MODES = 10  # A sample has two slices of every other mode, so its fibres double with each one.
RESIDUAL_MEMORY = 3  # of the coder. This is part of the file format.


class _Precision(NamedTuple):
    """The relative errors and the norms for which a precision's rounding and range do not matter."""

    least_error: float
    least_norm: float
    largest_norm: float


PRECISIONS = {32: _Precision(5e-5, 1e-20, 1e30), 64: _Precision(1e-12, 1e-280, math.inf)}


class Modelled(NamedTuple):
    """A decoded part in working units is `values` plus `centre`, in the precision of `dtype`."""

    values: FoldedValues
    centre: float
    dtype: DType

    def with_centre(self, block: Array) -> Array:
        """Add the centre to a new array of the model's values."""
        block = block.astype(self.dtype, copy=False)
        if self.centre:
            block += self.centre
        return block


class _Centred(NamedTuple):
    """A part in working units, less `centre` and times `scale`, which brings its norm near 1."""

    array: Array
    centre: float
    scale: float
    tolerance: Tolerance


def encode_model(target: Target, is_beaten: Callable[[float], bool]) -> tuple[Coded, Errors] | None:
    """The coded part and its errors; None if no model is within the bounds, or an estimate of its bits `is_beaten`."""
    if (centred := _centred(target)) is None:
        return None
    array, tolerance = centred.array, centred.tolerance
    gaps = None if target.gaps is None else target.gaps.reshape(array.shape)
    promising = PROMISING if gaps is None else PROMISING_WITH_GAPS
    if gaps is not None and are_scattered(gaps):
        complete_if_low_rank(array, gaps, tolerance)
        promising = math.inf  # their smooth values say too little about the bits
    chosen = plan(array, tolerance)
    if is_beaten(chosen.bits / promising):
        return None
    if gaps is not None:
        refill(array, gaps, chosen)
        if promising == math.inf:  # Their first values may also have hidden the best bases.
            chosen = min(chosen, plan(array, tolerance), key=lambda each: each.bits)
    # Noise is cheaper in a residual than in further columns, each of which costs a long mode's length.
    even, forms = Tolerance(math.inf, tolerance.even_reach, tolerance.size), []
    if even.reach == tolerance.reach or chosen.noise_bits > COSTLY_NOISE * chosen.bits:
        forms.append(_in_bases(target, centred, chosen, even, is_beaten))
    if tolerance.squares < math.inf and (even.reach < tolerance.reach or not any(forms)):
        forms.append(
            _in_bases(target, centred, chosen._replace(ranks=list(array.shape)), tolerance, is_beaten)
        )
    return min(filter(None, forms), key=lambda form: form[0].nbytes, default=None)


def _in_bases(
    target: Target, centred: _Centred, chosen: Plan, tolerance: Tolerance, is_beaten: Callable[[float], bool]
) -> tuple[Coded, Errors] | None:
    """The model in the bases of a plan, for a `tolerance` that may be stricter than the part's own."""
    array = centred.array
    quantiser = transformed(array, chosen, overwrite=tolerance.reach == math.inf)
    step, bits = tolerance.best_step(quantiser.estimate, ALL_STEPS)
    if is_beaten(bits / STILL_PROMISING):
        return None
    panels, expected = chosen.panels(array.shape), tolerance.residual_bits(quantiser.estimate(step)[1]) / 8
    checked = functools.partial(_checked, target, centred, tolerance, quantiser, panels)
    best = checked(step)
    # The step suits errors that are alike everywhere. Where they gather in a few places, a finer one leaves less over.
    while best and (left := _residual_bytes(best[0])) > 2 * expected + LARGE_RESIDUAL * best[0].nbytes:
        if is_beaten(8 * (best[0].nbytes - left)):
            break
        step /= REFINEMENT
        finer = checked(step)
        if finer is None or finer[0].nbytes >= best[0].nbytes:
            break
        best = finer
    return best


def _residual_bytes(coded: Coded) -> int:
    return len(coded.streams[-1].content) if "residual" in coded.layout else 0


def _centred(target: Target) -> _Centred | None:
    """None if the bounds are too tight for any model."""
    value_set, is_complex = target.value_set, target.values.dtype.kind == "c"
    size = target.values.size * (1 + is_complex)
    error = min(target.error, target.reach * math.sqrt(size))
    must_be_exact = not error or (value_set.grid and target.largest < abs(value_set.grid.scale))
    if must_be_exact or target.values.size == 1:
        return None
    # Far from 0, an offset would take up the digits of single precision.
    centre = value_set.low / 2 + value_set.high / 2
    centre = float(np.float32(centre)) if value_set.dtype == np.float32 else centre
    if target.standard or is_complex or value_set.high - value_set.low > abs(centre):
        centre = 0.0
    for dtype in map(np.dtype, "FD" if is_complex else "fd"):  # single precision, if that will do
        array, limits = _working_array(target, centre, dtype), PRECISIONS[np.finfo(dtype).bits]
        reals = deferred(as_reals(array))
        peak = float(reduced((np.maximum, np.abs(reals)))[0])
        norm = finite_norm(array, "x") if peak < math.inf else peak
        slack = ROUNDINGS * float(np.finfo(dtype).eps) * peak
        has_digits = error >= limits.least_error * norm and slack <= ROUNDING_SHARE * target.reach
        if has_digits and limits.least_norm < norm < limits.largest_norm:
            break
    else:
        return None
    if not target.standard:  # adding the centre rounds once more
        slack += 2 * float(np.finfo(np.result_type(dtype, value_set.dtype)).eps) * value_set.peak
    if slack > target.reach / 2:
        return None
    scale = math.ldexp(1, -math.frexp(norm)[1])
    np.multiply(reals, scale, out=as_reals(array))
    if target.gaps is not None:
        array *= ~target.gaps
        array = smooth_fill(array, (~target.gaps).astype(np.float32))
    # The errors in the gaps do not count, and are about as large as the others.
    squares = min(target.error * scale, 1e100) ** 2 * target.values.size / target.known
    tolerance = Tolerance(squares if squares < 1e100 else math.inf, (target.reach - slack) * scale, size)
    return _Centred(
        array.reshape(_model_shape(array.shape, min(array.ndim, MOST_MODES))), centre, scale, tolerance
    )


def _working_array(target: Target, centre: float, dtype: DType) -> Array:
    array = np.empty(target.values.shape, dtype)
    is_ready = dtype == target.values.dtype and not target.standard
    with np.errstate(over="ignore"):
        for cut in target.cuts:
            values = deferred(target.values[cut]) if is_ready else target.working(cut)
            np.subtract(values, centre, out=array[cut])
    return array


def _checked(
    target: Target,
    centred: _Centred,
    tolerance: Tolerance,
    quantiser: Quantiser,
    panels: list[int],
    first: float,
) -> tuple[Coded, Errors] | None:
    """The coarsest levels, from about the `first` step, whose true error proves to be within the bounds.

    A predicted error knows nothing of gaps, of the data's range, or of rounding to the data's type.
    """
    array, centre, scale, loosest = centred
    # Slices of a model agree only to its precision, which should be the data's. One with a residual is rebuilt whole.
    has_residual, own = tolerance.reach < math.inf, working_dtype(target.values.dtype, "x")
    precision = array.dtype if has_residual else np.result_type(array, own)
    wide = np.result_type(precision, target.values.dtype)
    best: tuple[Quantised, Array | None, float, Errors] | None = None

    rounded = functools.lru_cache(1)(quantiser.at)

    def used_at(step: float) -> float:
        nonlocal best
        # A residual that serves a bound on the sum of squares grows and shrinks with the step.
        width = 2 * tolerance.reach / scale * (step / first if tolerance.reach < loosest.reach else 1)
        # One of NumPy's floats would raise the precision, unlike the step that a reader finds in a file.
        levels = rounded(step)[0]._replace(step=float(step / scale)).astype(precision)
        model = Modelled(levels.values(array.shape, panels), centre, wide)
        residual, is_small = None, levels.core.size <= target.values[target.cuts[0]].size
        # A small core is expanded a cut at a time, which needs no room for the whole.
        rebuilt: Callable[[Any], Array] = model.values.block
        if has_residual or not is_small or array.shape != target.values.shape:
            dense = model.values.dense(consume=True)
            if has_residual:
                residual = _residual(array, dense, scale, width, target.gaps)
            rebuilt = dense.reshape(target.values.shape).__getitem__
        errors = target.errors(lambda cut: model.with_centre(deferred(rebuilt(cut))))
        if (used := target.used(errors)) <= 1:
            best = levels, residual, width, errors
        return used

    step = first
    most = min(first * loosest.reach / tolerance.reach, LARGEST_STEP) if has_residual else LARGEST_STEP
    if tolerance.squares < math.inf:
        aim = AIM * tolerance.squares
        step = largest_step(lambda step: rounded(step)[1] / aim, step, most, PRECISION) or step
    largest_step(used_at, step, most, TOLERANCE, TRIALS)
    if best is None:
        return None
    levels, residual, width, errors = best
    layout, streams = levels.encoded()
    layout |= {"panels": panels, "centre": centre}
    if residual is not None and (precision != own or residual.any()):
        layout["residual"] = width
        streams.append(Stream.of(residual, RESIDUAL_MEMORY))
    return Coded(layout, streams), errors


def _residual(array: Array, dense: Array, scale: float, width: float, gaps: Array | None) -> Array:
    """The multiples of `width` that bring `dense` nearest to `array / scale`. They are added to it."""
    residual = np.empty(array.shape, array.dtype)
    for cut in blocks(array.shape, array.size if is_deferrable(array) else CODING_BLOCK):
        piece = deferred(array[cut]) * (1 / scale)
        piece -= dense[cut]
        piece *= 1 / width
        np.rint(piece, out=piece)
        if gaps is not None:
            piece *= ~deferred(gaps.reshape(array.shape)[cut])
        dense[cut] += deferred(computed(piece, residual[cut])) * width
    return residual


def _model_shape(shape: Shape, order: int) -> Shape:
    """A vector is a matrix with one row. Beyond `order` modes, the two neighbours with the fewest entries merge."""
    sizes = list(shape) if len(shape) > 1 else [1, *shape]
    while len(sizes) > max(order, 2):
        mode = min(range(len(sizes) - 1), key=lambda mode: sizes[mode] * sizes[mode + 1])
        sizes[mode : mode + 2] = [sizes[mode] * sizes[mode + 1]]
    return tuple(sizes)


def check_model(layout: dict[str, Any], shape: Shape) -> Shape:
    """Whatever a file says, decoding a part must take no more memory than a part of this shape could need."""
    panels = layout["panels"]
    shape = _model_shape(shape, len(panels))
    are_panels = len(panels) == len(shape) and all(
        count in (1, panel_count(size)) for count, size in zip(panels, shape, strict=True)
    )
    if not (layout["bits"] in (32, 64) and are_panels and fits_shape(layout, folded_shape(shape, panels))):
        raise ValueError(f"the layout of a part does not fit its shape {shape}")
    return shape


def decode_model(layout: dict[str, Any], streams: Iterator[Stream], shape: Shape, dtype: DType) -> Modelled:
    own, panels = check_model(layout, shape), layout["panels"]
    working = np.result_type(f"f{layout['bits'] // 8}", np.complex64 if dtype.kind == "c" else np.float32)
    levels = Quantised.decoded(layout, streams, folded_shape(own, panels), working)
    values = levels.values(own, panels)
    if "residual" in layout or len(own) < len(shape):
        dense = values.dense(consume=True)
        if "residual" in layout:
            residual = next(streams).numbers(own, working, RESIDUAL_MEMORY)
            dense += np.multiply(residual, layout["residual"], out=residual)
        dense = np.atleast_2d(dense.reshape(shape))
        values = FoldedValues(TuckerValues(dense, [None] * dense.ndim), dense.shape, [1] * dense.ndim)
    return Modelled(values, layout["centre"], np.result_type(working, dtype))
