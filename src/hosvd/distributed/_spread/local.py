"""From the pieces that a process holds to operands for them, all on the one scale of the whole tensor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hosvd._arrays.regions import Region
from hosvd._arrays.tensor import Tensor
from hosvd._operands.convert import is_mostly_gaps, operand_of
from hosvd._runtime.typing import DType, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.tensor import InputTensor


class LocalOperands(NamedTuple):
    """This process's parts of a tensor. Those of all processes cover it, and only a network's slabs overlap.

    `own` pairs each region with its operand, whose indices count from the region's corner. `are_listed` says that those
    store a list of entries and not an array, and `have_gaps` that they are weighted. `known_squares` is the whole
    tensor's squared norm, if that was found on the way.
    """

    comm: Communicator
    shape: Shape
    dtype: DType
    scale: float
    own: Sequence[tuple[Region, Any]]
    are_listed: bool
    have_gaps: bool
    known_squares: float | None = None


def local_operands(
    tensor: InputTensor, pieces: Sequence[Tensor], scale: float | None = None
) -> LocalOperands:
    """Check the pieces and bring them into memory. All processes must call this together.

    By default the `scale` brings the norm of all processes' pieces near 1.
    """
    pieces = tensor.loaded(pieces)
    summary = tensor.summary(pieces)
    own_scale = summary.scale(tensor.dtype, "x")
    scale = scale or own_scale
    own = [(piece.region, operand_of(piece, summary, scale)) for piece in pieces]
    are_listed = tensor.kind != "dense" or is_mostly_gaps(summary)
    have_gaps = tensor.kind == "Observed" or not summary.is_complete
    squares = None if are_listed or have_gaps else summary.squared_norm(scale)
    return LocalOperands(tensor.comm, tensor.shape, tensor.dtype, scale, own, are_listed, have_gaps, squares)
