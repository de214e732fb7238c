"""From the pieces that a process holds to operands for them, all on the one scale of the whole tensor."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hosvd._arrays.coordinates import check_coordinates
from hosvd._arrays.regions import Region, extent, volume, whole, within
from hosvd._arrays.scaling import NotFiniteError, finite_norm, scaled_squared_norm, unit_scale
from hosvd._arrays.tiles import MaskedValuesError, Tile
from hosvd._arrays.weighted import Census, WeightedArray
from hosvd._core.tuning import CACHED_ENTRIES
from hosvd._operands.base import Operand
from hosvd._operands.blocked.stores import Survey
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._operands.observed.masked import LISTED_FRACTION, MaskedOperand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.typing import Array, DType, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.tensor import InputTensor, Piece


class Part(NamedTuple):
    """The operand for one region of the tensor, whose indices count from that region's corner."""

    region: Region
    operand: Operand


class Parts(NamedTuple):
    """This process's parts of a tensor. Those of all processes cover it, and only a network's slabs overlap.

    `are_listed` says that the parts store a list of entries and not an array, and `have_gaps` that they are weighted
    operands. `known_squares` is the whole tensor's squared norm, if that was found on the way.
    """

    comm: Communicator
    shape: Shape
    dtype: DType
    scale: float
    own: Sequence[Part]
    are_listed: bool
    have_gaps: bool
    known_squares: float | None = None


def local_parts(tensor: InputTensor, pieces: Sequence[Piece], scale: float | None = None) -> Parts:
    """Check the pieces and bring them into memory. All processes must call this together.

    By default the `scale` brings the norm of all processes' pieces near 1.
    """
    if tensor.kind != "dense":
        return (_sparse if tensor.kind == "sparse" else _observed)(tensor, pieces, scale)
    return (None if tensor.gaps else _complete(tensor, pieces, scale)) or _with_gaps(tensor, pieces, scale)


def _corner(region: Region) -> list[int]:
    return [cut.start for cut in region]


def _complete(tensor: InputTensor, pieces: Sequence[Piece], scale: float | None) -> Parts | None:
    """None if any process finds masked values, which a lazy array shows only once it is read."""
    regions, arrays, found = [piece.region for piece in pieces], [], None
    with suppress(MaskedValuesError):
        arrays = tensor.loaded([piece.tile(tensor.dtype) for piece in pieces])
        found = Survey("x")(zip(regions, arrays, strict=True))
    surveys = tensor.comm.all_gather(found)
    if None in surveys:
        return None
    norm = Survey.norm([item for survey in surveys for item in survey or ()])
    scale = scale or unit_scale(norm, tensor.dtype, "x")
    own = [Part(region, DenseOperand(array, scale)) for region, array in zip(regions, arrays, strict=True)]
    return Parts(
        tensor.comm, tensor.shape, tensor.dtype, scale, own, False, False, scaled_squared_norm(norm, scale)
    )


def _sparse(tensor: InputTensor, pieces: Sequence[Piece], scale: float | None) -> Parts:
    operands = []
    for piece in pieces:
        try:
            operands.append(SparseOperand.scaled(piece.data, tensor.dtype, "x"))
        except NotFiniteError as error:
            raise error.offset_by(_corner(piece.region)) from None
    norms = [math.sqrt(operand.squared_norm) / operand.scale for operand in operands]
    scale, own = scale or unit_scale(math.hypot(*tensor.comm.all_reduce(norms)), tensor.dtype, "x"), []
    for piece, operand in zip(pieces, operands, strict=True):
        if operand.scale != scale:  # Both are powers of two, so this rounds nothing.
            operand.tensor.entries.values[:] *= scale / operand.scale
            operand = SparseOperand(operand.tensor, tensor.dtype, scale)
        own.append(Part(piece.region, operand))
    return Parts(tensor.comm, tensor.shape, tensor.dtype, scale, own, True, False)


def _pooled(comm: Communicator, own: list[Census]) -> Census:
    """The census of the whole tensor, from those of each process's pieces."""
    counted = [census for census in comm.all_reduce(own) if census.observed]
    if not counted:
        return Census(0, 1.0, True, 0.0)
    observed, units = sum(census.observed for census in counted), [census.weight_unit for census in counted]
    unit = max(units) * sum(each.weight_unit / max(units) * each.observed for each in counted) / observed
    uniform = all(census.uniform for census in counted) and math.isclose(
        min(units), max(units), rel_tol=1e-12
    )
    norm = math.hypot(*(census.norm * math.sqrt(census.weight_unit / unit) for census in counted))
    return Census(observed, unit, uniform, norm)


def _with_gaps(tensor: InputTensor, pieces: Sequence[Piece], scale: float | None) -> Parts:
    # The data, its copy with zeros, the weights, and their copy in the data's type.
    tensor.check_room((piece.region for piece in pieces), copies=4)
    sources = []
    for data, frame, region, mask, weights in pieces:
        tile = Tile(data, whole(extent(frame)), within(region, frame), tensor.dtype)
        try:
            sources.append(WeightedArray(tile, mask, weights, CACHED_ENTRIES).counted())
        except NotFiniteError as error:
            raise error.offset_by(_corner(frame)) from None
    census = _pooled(tensor.comm, [source.census for source in sources if source.census])
    scale = scale or unit_scale(census.norm, tensor.dtype, "x")
    size = tensor.comm.all_reduce(sum(volume(piece.region) for piece in pieces))
    is_complete, are_few = (
        census.uniform and census.observed == size,
        census.observed < LISTED_FRACTION * size,
    )
    own = []
    for piece, source in zip(pieces, sources, strict=True):
        values, weights = replace(source, census=census).read(source.tile.region)
        # Other pieces have weights, and this one's are all 1.
        if source.weights is None and not census.uniform:
            weights = (weights / census.weight_unit).astype(values.real.dtype)
        operand: Operand = (
            DenseOperand(values, scale) if is_complete else MaskedOperand(values, weights, scale)
        )
        if are_few:
            points = np.nonzero(weights)
            listed = None if census.uniform else weights[points]
            operand = ListedOperand.of(points, values[points], listed, values.shape, tensor.dtype, scale)
        own.append(Part(piece.region, operand))
    return Parts(tensor.comm, tensor.shape, tensor.dtype, scale, own, are_few, not is_complete)


def _observed(tensor: InputTensor, pieces: Sequence[Piece], scale: float | None) -> Parts:
    lists = [_weighted_entries(piece, tensor.dtype) for piece in pieces]
    census = _pooled(tensor.comm, [census for *_, census in lists])
    scale, own = scale or unit_scale(census.norm, tensor.dtype, "x"), []
    for piece, (points, values, weights, _) in zip(pieces, lists, strict=True):
        relative = None if census.uniform else np.broadcast_to(weights / census.weight_unit, len(values))
        operand = ListedOperand.of(points, values, relative, extent(piece.region), tensor.dtype, scale)
        own.append(Part(piece.region, operand))
    return Parts(tensor.comm, tensor.shape, tensor.dtype, scale, own, True, True)


def _weighted_entries(piece: Piece, dtype: DType) -> tuple[Sequence[Array], Array, Array, Census]:
    """The coordinates, values and weights of the entries that count. One weight stands for all if none were given."""
    points, values, weights = piece.data.coords, piece.data.data, np.ones(1)
    check_coordinates(points, extent(piece.region), "x")
    if piece.weights is not None:
        kept = piece.weights > 0
        points, values, weights = [indices[kept] for indices in points], values[kept], piece.weights[kept]
    values = np.require(values, dtype, "A")
    if not len(values):
        return points, values, weights, Census(0, 1.0, True, 0.0)
    unit = float(weights.max() * (weights / weights.max()).mean())  # in this order, the sum cannot overflow
    try:
        norm = finite_norm(values * np.sqrt(weights / unit), "x")
    except NotFiniteError as error:
        index = tuple(int(indices[error.index]) for indices in points)
        raise NotFiniteError("x", error.value, index).offset_by(_corner(piece.region)) from None
    return points, values, weights, Census(len(values), unit, bool(weights.min() == weights.max()), norm)
