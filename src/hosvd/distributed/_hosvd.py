"""The HOSVD of a tensor that is spread over processes."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from hosvd._arrays.regions import even_cuts, whole
from hosvd._arrays.tiles import Tile
from hosvd._linalg.sketch import Sketching
from hosvd._operands.base import CompleteOperand
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._tucker.hosvd import HOSVD
from hosvd._tucker.model import Tucker
from hosvd._tucker.projections import Projection
from hosvd._tucker.ranks import rank_by_position
from hosvd.distributed._comm.session import checking_options, session
from hosvd.distributed._data import open_input
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._sharding.sequential import sequential_in_place
from hosvd.distributed._sharding.shard import ShardedStore
from hosvd.distributed._sharding.tensor import InputTensor
from hosvd.distributed._spread.local import local_operands
from hosvd.distributed._spread.whole import run_on_whole

# A file is read in pages of about this many bytes, so a process that needs shorter runs reads others' entries too.
PAGE_BYTES = 4096
# Slabs along the last mode have such short runs, so that mode must be this many times as long as any other to be cut.
SHORT_RUN_PENALTY = 4


@dataclass(frozen=True, eq=False)
class DistributedHOSVD(HOSVD):
    """`HOSVD` for a dense or sparse tensor of which each MPI process handles one part.

    The processes add up their Gram matrices and their terms of the core, and process 0 solves the small
    eigenproblems. A process streams a dense part from disk if it lies there, but must have room for the model.
    The classical form gives the results of `HOSVD`. For a mode that is cut between processes, its exact spectrum
    makes them trade entries, which the sequential form does only with ``method="exact"``.

    Parameters
    ----------
    rank : int, sequence of int, or dict, optional
        The size of the core, as for `HOSVD`. With `max_error` it is a cap.
    max_error : float, optional
        Choose the ranks so that the relative error is at most this.
    sequential : bool
        Truncate each mode before the next is decomposed, which is faster. Modes that are cut come last, so the model
        may differ from `HOSVD`'s as it would for another order of the modes. Not for sparse input.
    method : {"auto", "exact", "sketch"}
        As for `HOSVD`. Here "auto" sketches only where that saves passes over the data. With `sequential`, only
        "exact" trades blocks, and the others may give just the kept singular values.
    comm : mpi4py.MPI.Intracomm, optional
        The processes that share the work. All must make the same call. By default, this process alone.
    threads : int, optional
        The threads of this process. By default the processes on a machine divide its cores among them.
    progress : bool
        Show a progress bar on process 0.

    Raises
    ------
    TypeError, ValueError
        If an option is invalid. With several processes, `fit` raises this instead, on all of them.

    See Also
    --------
    HOSVD : The same decomposition in one process, also of tensors that are larger than memory.
    DistributedCPD : A CP decomposition on MPI processes.
    LocalBlock : Passes a tensor of which each process already holds a piece.

    References
    ----------
    L. De Lathauwer et al., "A multilinear singular value decomposition", SIAM J. Matrix Anal. Appl. 21,
    pp. 1253-1278, 2000.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.random.default_rng(0).random((6, 7, 8))
    >>> model = hosvd.DistributedHOSVD(3, comm=None).fit(x)
    >>> np.allclose(model.core, hosvd.HOSVD(3).fit(x).core)
    True
    """

    _: KW_ONLY
    comm: Any = None

    def __post_init__(self) -> None:
        with checking_options(self, self.comm):
            super().__post_init__()

    def fit(self, x: Any) -> Tucker:
        """Decompose a tensor. An error on one process is raised on all.

        Parameters
        ----------
        x : array_like or sparse array of shape (I_1, ..., I_d), LocalBlock, list of LocalBlock, or None
            A real or complex tensor, passed in one of three ways. Every process passes the whole tensor, as
            anything with `shape`, `dtype` and slicing, and reads only its own slab. Or one process passes it
            and the others pass None. Or each passes its pieces as `LocalBlock`s.

        Returns
        -------
        Tucker
            The same model on every process, with a core of shape (R_1, ..., R_d) and factors of shape
            (I_n, R_n).

        Raises
        ------
        TypeError
            If `x` does not hold numbers, or is None on every process.
        ValueError
            If `x` has gaps or an entry that is not finite, if `rank` does not suit its order, or if the
            processes disagree on the tensor or the options.
        MemoryError
            If a process has no room for the part that it must receive.
        """
        with session(self, self.comm) as comm:
            tensor = open_input(comm, x)
            solver = self._with(rank=rank_by_position(self.rank, tensor.modes))
            if tensor.kind == "Observed" or tensor.gaps:
                raise _incomplete("has masked values" if tensor.gaps else "is Observed")
            model = solver._fit_sparse(tensor) if tensor.kind == "sparse" else solver._fit_dense(tensor)
        return self._warn_unless_met(model)._labelled(tensor.modes)

    def _fit_dense(self, tensor: InputTensor) -> Tucker:
        distribution = (tensor.blocks and tensor.distribution) or _slabs(tensor, self.sequential)
        tiles = cast(list[Tile], tensor.pieces_in(distribution))
        summary = tensor.summary(tiles)
        if not summary.is_complete:  # A lazy array shows its gaps only now.
            raise _incomplete("has masked values")
        scale = summary.scale(tensor.dtype, "x")
        store = ShardedStore(tensor.comm, distribution, tiles, tensor.dtype)
        operand = BlockedOperand(store, scale, squared_norm=summary.squared_norm(scale))
        return store.pool.run_on_root(lambda: self._fit(operand))

    def _fit_sparse(self, tensor: InputTensor) -> Tucker:
        parts = local_operands(tensor, tensor.own_pieces())
        if tensor.comm.size == len(parts.own) == 1:
            return self._fit(parts.own[0][1])
        return run_on_whole(parts, self._fit)

    def _hosvd(
        self,
        operand: CompleteOperand,
        ranks: list[int | None],
        allowance: float | None,
        sketching: Sketching | None,
    ) -> Projection:
        if self.sequential and self.method != "exact":  # Sparse input has been refused by now.
            blocked = cast(BlockedOperand, operand)
            if (processes := cast(ShardedStore, blocked.store).comm.size) > 1:
                return sequential_in_place(blocked, processes, ranks, allowance, sketching)
        return super()._hosvd(operand, ranks, allowance, sketching)


def _incomplete(fault: str) -> ValueError:
    return ValueError(f"x {fault}, and the HOSVD cannot leave entries out: use HOOI or DistributedCPD")


def _slabs(tensor: InputTensor, sequential: bool) -> Distribution:
    """One slab for each process, along the longest mode that has at least one storage chunk for each.

    The `sequential` form truncates the mode that is cut last. So it cuts the last mode, and keeps the order of `HOSVD`,
    unless a process would then read more than SHORT_RUN_PENALTY times its share of a file. A mode that is longer than
    all others together comes last anyway, so that one is cut.
    """
    shape, process_count, full = tensor.shape, tensor.comm.size, whole(tensor.shape)
    lengths = [*shape[:-1], shape[-1] / SHORT_RUN_PENALTY]
    run = shape[-1] // process_count * tensor.dtype.itemsize
    is_tall = max(shape) ** 2 > math.prod(shape)
    if sequential and not is_tall and min(process_count, PAGE_BYTES / max(run, 1)) <= SHORT_RUN_PENALTY:
        lengths[-1] = math.inf
    mode = max(range(len(shape)), key=lambda m: (shape[m] >= process_count * tensor.chunks[m], lengths[m]))
    cuts = even_cuts(shape[mode], process_count)
    regions = [[(*full[:mode], cut, *full[mode + 1 :])] if cut.start < cut.stop else [] for cut in cuts]
    return Distribution(regions, shape, tensor.chunks if tensor.distribution is None else None)
