"""The distributed CP solver."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hosvd._arrays.dense import read_only
from hosvd._cp.solver import CPD
from hosvd._cp.warnings import warn_of_cancellation
from hosvd._labels.modes import Mode, check_mode_or_name, position_of
from hosvd._model.runaway import warn_of_runaway
from hosvd._model.solver import IterativeSolver
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.convergence import Callback, asks_to_stop
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_choice, check_count, check_flag, make_generator
from hosvd._runtime.typing import Seed
from hosvd.distributed._clusters.central import CentralUnit
from hosvd.distributed._clusters.partition import Slab, adopt_blocks, freeze_grid, partition, placed_by_blocks
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._comm.session import checking_options, session
from hosvd.distributed._consensus.averaging import Consensus, Method, check_protocol
from hosvd.distributed._consensus.graphs import TOPOLOGIES, check_adjacency
from hosvd.distributed._consensus.lossy_links import check_drop
from hosvd.distributed._consensus.plan import CommunicationPlan, plan_communication
from hosvd.distributed._data import open_input
from hosvd.distributed._model import DistributedCP, combined_traffic
from hosvd.distributed._sharding.tensor import InputTensor
from hosvd.distributed._spread.fit import fit_in_step
from hosvd.distributed._spread.operands import SpreadOperand
from hosvd.losses import Loss
from hosvd.penalties import Penalty


@dataclass(frozen=True, eq=False)
class DistributedCPD(IterativeSolver):
    """The CP decomposition of a tensor whose blocks stay on the processes or nodes that hold them.

    By default, the MPI processes run the fit of `CPD` in step, on dense or sparse data, with or without gaps. They
    trade only the normal equations and the rows of the factors.

    A value other than the default for `clusters`, `overlap`, `grid`, `mode`, `topology`, `consensus`, `rounds`,
    `consensus_tol`, `drop` or `polish` asks for a *network* instead. The tensor is cut into overlapping slabs, one for
    each cluster, and each slab into a grid of blocks, one for each node. A cluster's nodes run alternating least
    squares (ALS), and agree on its normal equations by average consensus with their neighbours. A central unit then
    aligns, repairs and joins the clusters' models. The nodes can all run in this process, or be spread over MPI
    processes.

    Parameters
    ----------
    rank : int
        The number of components.
    clusters : int, optional
        The number of slabs. By default `clusters` and `grid` give each process one node, and each cluster at least two.
    overlap : int, optional
        The number of slices that neighbouring slabs share. By default it is `rank`, or a quarter of a slab
        if that is less.
    grid : sequence of int, or sequence of such sequences, optional
        The number of blocks along each mode other than `mode`, in order; or one such grid for each cluster.
    mode : int or name, optional
        The mode that is cut into slabs; by default the longest, or else one along which the `LocalBlock`s form slabs.
    comm : mpi4py.MPI.Intracomm, optional
        The processes that run the nodes. All must make the same call. By default every node runs in this
        process.
    topology : {"hamming", "complete", "mesh", "ring", "path"} or array_like of shape (nodes, nodes), optional
        The links within a cluster: a name, as in `adjacency`, or an adjacency matrix over the grid's nodes
        in C order. Any connected graph will do. By default "hamming".
    consensus : {"finite-time", "metropolis", "best-constant", "all-reduce"}
        How nodes compute an average; see `Consensus`.
    rounds : int, optional
        For "metropolis" and "best-constant", the rounds of messages in one average. By default there are
        enough to reach `consensus_tol`.
    consensus_tol : float
        The fraction of the nodes' initial deviation from their mean that may remain after an average.
    drop : float
        The probability, up to 0.99, that a message between nodes is lost; see `Consensus`.
    polish : bool
        Follow the stitching with ALS on the whole tensor, which makes the fit as good as a central one. False
        returns the stitched model, or the default start if that fits better.
    method : {"auto", "als"}
        "auto" starts from `CPD`'s search of the compressed tensor, and adds momentum and shrinkage. "als" is plain
        ALS.
    init : str, CP or (weights, factors), optional
        The start, as for `CPD`. With "random" and ``method="als"``, each cluster draws starts of its own. "svd"
        gives the exact singular vectors, for which the processes trade blocks.
    starts : int, optional
        How many starts to try, as for `CPD`. With ``method="als"``, each cluster of a network races them by itself.
    nonnegative, shrink, tol : optional
        As for `CPD`.
    fixed, penalties, loss : optional
        As for `CPD`, but not on a network. A loss or a penalty of your own is sent to the processes by pickle.
    rng : int, numpy.random.Generator or None
        The seed of the starts and of the lost messages; None draws a fresh seed. Only that of process 0 is used.
    max_iter : int
        The most iterations, as for `CPD`. In a network it holds for each stage: a cluster's sweeps from one start, and
        the polish. Reaching it in the last stage gives a `ConvergenceWarning`.
    callback : callable, optional
        Called on every process as ``callback(iteration, relative_error)`` after each iteration of the last
        stage. Returning True on any process stops the fit.
    checkpoint, checkpoint_seconds : optional
        As for `CPD`. Only process 0 reads and writes the file.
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
    CPD : The same decomposition in one process, which is faster if the tensor fits there.
    DistributedHOSVD : A Tucker decomposition on MPI processes.
    LocalBlock : Passes a tensor of which each process already holds a piece.

    Notes
    -----
    `LocalBlock`s that form slabs cut into grids become the nodes, in whatever order the processes hold them. Otherwise
    up to 16 nodes form a cluster by default, if each keeps 256 entries of a slice for each component, and processes
    without a node stay idle. Blocks are regular even for sparse data. Where slabs overlap, nodes keep sparse data or
    data with gaps twice. If the nodes that share a factor's rows are not connected among themselves, the whole cluster
    relays their values, in longer messages.

    A network's `history` is that of its last stage. If a polish follows, the clusters stop at a `tol` of 1e-3 or
    coarser, or with ``method="als"`` of 1e-4. The former also holds if the default start has converged by itself and no
    `tol` is given. Without a polish, the model has `converged` if the clusters that converged hold most of the weight,
    all others were repaired and, unless there is shrinkage, its error is at most twice the clusters' own. A single
    cluster with exact consensus is already central ALS, and gets no polish unless there is shrinkage.

    With ``method="als"``, a cluster that went wrong is restarted from the averaged factors, up to three times. The
    network ends by computing the default start too. If that has other components and an error over 1% lower, the fit
    has not `converged`, and the warning gives both errors.

    To go on from a checkpoint, a network must keep its slabs and grids. Races and repairs that were cut short are
    repeated, and the report counts only the last run's messages.

    References
    ----------
    A. L. F. de Almeida and A. Y. Kibangou, "Distributed computation of tensor decompositions in
    collaborative networks", IEEE CAMSAP 2013, pp. 232-235.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> rng = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *(rng.standard_normal((size, 6)) for size in (20, 20, 100)))
    >>> model = hosvd.DistributedCPD(6, clusters=9, overlap=10, grid=(4, 4)).fit(x)
    >>> model.relative_error < 1e-10, model.report.rounds
    (True, (1, 1, 2))
    """

    rank: int
    _: KW_ONLY
    clusters: int | None = None
    overlap: int | None = None
    grid: Sequence[int] | Sequence[Sequence[int]] | None = None
    mode: Mode | None = None
    comm: Any = None
    topology: Any = None
    consensus: Method = "finite-time"
    rounds: int | None = None
    consensus_tol: float = 1e-12
    drop: float = 0.0
    polish: bool = True
    method: Literal["auto", "als"] = "auto"
    init: Any = None
    starts: int | None = None
    nonnegative: bool | Mode | Sequence[Mode] = False
    fixed: Mode | Sequence[Mode] | Mapping[Any, ArrayLike] | None = None
    penalties: Mapping[Any, Penalty] | None = None
    loss: str | Loss = "squares"
    shrink: bool = True
    rng: Seed = 0

    def __post_init__(self) -> None:
        with checking_options(self, self.comm):
            super().__post_init__()
            self._check_options()

    def _check_options(self) -> None:
        central = self._central()
        if self.mode is not None:
            self.__dict__.update(mode=check_mode_or_name("mode", self.mode))
        for name, minimum in (("clusters", 1), ("overlap", 0)):
            if getattr(self, name) is not None:
                self.__dict__[name] = check_count(name, getattr(self, name), minimum=minimum)
        check_protocol(self.consensus, self.rounds, self.consensus_tol, ("consensus", "consensus_tol"))
        if isinstance(self.topology, str):
            check_choice("topology", self.topology, TOPOLOGIES)
        elif self.topology is not None:
            self.__dict__.update(topology=read_only(check_adjacency(self.topology, "topology")))
        grid = None if self.grid is None else freeze_grid(self.grid, self.clusters)
        self.__dict__.update(
            vars(central), drop=check_drop(self.drop), grid=grid, polish=check_flag("polish", self.polish)
        )
        others = {"fixed": central.fixed, "penalties": central.penalties, "loss": central.loss != "squares"}
        if (asked := self._network_options()) and (refused := [name for name in others if others[name]]):
            raise ValueError(
                f"{refused[0]} cannot be used on a network, whose nodes run plain least squares: leave it out, or "
                f"leave out the network options, here {', '.join(asked)}"
            )

    def _central(self) -> CPD:
        """The solver for one process that has the same options, as far as it knows them."""
        return CPD(**{field.name: getattr(self, field.name) for field in fields(CPD)})

    def _network_options(self) -> list[str]:
        """Those that differ from their defaults. Any one asks for a network."""
        shared = {"comm", *(field.name for field in fields(CPD))}
        own = [(f.name, getattr(self, f.name), f.default) for f in fields(self) if f.name not in shared]
        return [name for name, value, default in own if isinstance(value, np.ndarray) or value != default]

    def fit(
        self, x: Any, mask: ArrayLike | None = None, *, entry_weights: ArrayLike | None = None
    ) -> DistributedCP:
        """Decompose a tensor. An error on one process is raised on all.

        Parameters
        ----------
        x : array_like, sparse array or Observed of shape (I_1, ..., I_d), LocalBlock, list of LocalBlock, or None
            A real or complex tensor of order d >= 3, passed in one of three ways. Every process passes the
            whole tensor, as anything with `shape`, `dtype` and slicing, and reads only its own blocks. Or
            one process passes it and the others pass None. Or each passes its pieces as `LocalBlock`s.
        mask, entry_weights : array_like, optional
            As for `CPD.fit`, for what this process passes as `x`. For a list of blocks, a list with one for each.

        Returns
        -------
        DistributedCP
            The same model on every process: a `CP` with factors of shape (I_n, rank), and a `report`.

        Raises
        ------
        TypeError
            If `x` does not hold numbers, or is None on every process.
        ValueError
            If `x` has fewer than 3 modes or an observed entry that is not finite, if the partition or `init` does not
            suit its shape, or if the processes disagree on the tensor or the options.
        MemoryError
            If a process has no room for its blocks or for the factors.

        Warns
        -----
        ConvergenceWarning
            If the last stage stops at `max_iter`, if a network's plain ALS ends in a poor minimum, if components
            cancel each other, or if a fit without shrinkage has values in the gaps that dwarf the observed ones.
        """
        with session(self, self.comm) as comm:
            is_complex = comm.broadcast(self._central()._is_complex)
            tensor = open_input(comm, x, mask, entry_weights, complex_values=is_complex)
            central = comm.broadcast(None if comm.process else self._for_tensor(tensor))
            central = central._with(callback=_on_all_processes(comm, self.callback))
            operand: SpreadOperand
            if self._network_options():
                slabs, plans = comm.broadcast(None if comm.process else self._plan(tensor))
                unit = CentralUnit(central, tensor, slabs, plans, polish=self.polish, drop=self.drop)
                model, operand = unit.fit(), unit.operand
            else:
                model, operand = fit_in_step(central, tensor)
            model = comm.broadcast(model)
            if model.shrinkage is None and model._inverse_link is None:
                warn_of_runaway(
                    operand, CPValues(model.weights * operand.scale, model.factors), model.factors
                )
            traffic = combined_traffic(comm.all_gather(copy.deepcopy(comm.traffic)))
            model = replace(model, report=replace(model.report, between_processes=traffic))
            warn_of_cancellation(model)
        return model._labelled(tensor.modes)

    def _for_tensor(self, tensor: InputTensor) -> CPD:
        """The root's options, with modes as positions and with its seed, in a form that can be sent."""
        if len(tensor.shape) < 3:
            raise ValueError(
                f"x must have at least 3 modes, got shape {tensor.shape}: for a matrix, use svd or CPD"
            )
        rng = make_generator(None) if self.rng is None else self.rng
        return self._central()._by_position(tensor.modes)._with(rng=rng, callback=None)

    def _plan(self, tensor: InputTensor) -> tuple[list[Slab], list[CommunicationPlan]]:
        """Each cluster's slab and communication plan. The root computes them and broadcasts them."""
        shape = tensor.shape
        modes = sorted(range(len(shape)), key=lambda mode: -shape[mode])
        if self.mode is not None:
            modes = [position_of("mode", self.mode, tensor.modes, len(shape))]
        blocks, asked = tensor.blocks, (self.clusters, self.overlap, self.grid)
        adopted = (adopt_blocks(blocks, mode, *asked) for mode in modes) if blocks else ()
        if not (slabs := next(filter(None, adopted), None)):
            slabs = partition(shape, modes[0], self.rank, tensor.comm.size, *asked)
            slabs = placed_by_blocks(slabs, blocks) if blocks else slabs
        on_root = [slab for slab in slabs for process in slab.processes if process == 0]
        # The root holds whole factors, and each of its nodes some rows and a Gram matrix for each mode.
        # The estimate allows for four copies of those, as momentum and messages need.
        rows = sum(shape) + sum(
            cuts[0].stop - cuts[0].start + self.rank for slab in on_root for cuts in slab.cuts
        )
        # With gaps, each row has a Gram matrix too.
        width = self.rank * (self.rank + 2 if tensor.gaps or tensor.kind == "Observed" else 1)
        check_fits("the nodes' factors", (4, rows, width), float, "choose a smaller rank, or fewer nodes")
        make_consensus = functools.partial(
            Consensus, method=self.consensus, rounds=self.rounds, tol=self.consensus_tol
        )
        links = "hamming" if self.topology is None else self.topology
        plans = {
            grid: plan_communication(
                grid, slabs[0].mode, links, make_consensus, use_links=self.consensus != "all-reduce"
            )
            for grid in {slab.grid for slab in slabs}
        }
        return slabs, [plans[slab.grid] for slab in slabs]


def _on_all_processes(comm: Communicator, callback: Callback | None) -> Callback | None:
    """A callback that stops all processes if that of any asks to. None if no process has one, which saves messages."""
    if not comm.all_reduce(callback is not None, max):
        return None
    return lambda iteration, error: comm.all_reduce(asks_to_stop(callback, iteration, error), max)
