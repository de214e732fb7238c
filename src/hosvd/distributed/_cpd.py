"""The distributed CP solver."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from hosvd._cp.constraints import check_init_fits, freeze_init
from hosvd._cp.cpd import warn_of_cancellation
from hosvd._model.base import read_only
from hosvd._model.solver import IterativeSolver
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_choice, check_count, check_flag, check_mode, make_generator
from hosvd._runtime.typing import Seed
from hosvd.distributed._central import CentralUnit
from hosvd.distributed._consensus import Consensus, Method, check_protocol
from hosvd.distributed._data import Source, open_source
from hosvd.distributed._graphs import TOPOLOGIES, check_adjacency
from hosvd.distributed._host import Host
from hosvd.distributed._model import DistributedCP
from hosvd.distributed._partition import Slab, adopted, freeze_grid, partition
from hosvd.distributed._session import checking_options, session
from hosvd.distributed._wiring import Wiring, wire
from hosvd.distributed._world import Team


@dataclass(frozen=True)
class DistributedCPD(IterativeSolver):
    """The CP decomposition of a dense tensor, by clusters of nodes that each hold one block of it.

    The tensor is cut into overlapping slabs, one for each cluster, and each slab into a grid of blocks. A
    cluster's nodes run ALS and agree on its normal equations by average consensus with their neighbours. A
    central unit then aligns, repairs and joins the clusters' models (de Almeida and Kibangou, 2013).

    Attributes:
        rank: The number of components.
        clusters: The number of slabs. Left out, this and the next two suit the shape, rank and processes.
        overlap: The slices that neighbouring slabs share.
        grid: The number of blocks along each mode but `mode`, in order; or one such grid for each cluster.
        mode: The mode that is cut into slabs; by default the longest.
        comm: An mpi4py communicator, whose ranks host the nodes and all make the same call. With None, all
            nodes run in this process.
        topology: The links within a cluster: "hamming", "complete", "mesh", "ring", "path", or an adjacency
            matrix over the nodes in C order, in which nodes that share a factor's rows are connected.
        consensus: "finite-time", "metropolis", "best-constant" or "all-reduce", as in `Consensus`.
        rounds: For "metropolis" and "best-constant", the rounds in one average; by default, enough for
            `consensus_tol`.
        consensus_tol: The share of the nodes' deviation from their mean that an average may leave.
        polish: Finish with ALS between the clusters' masters, which makes the fit as good as a central one.
        method: "auto" starts from `CPD`'s search of the compressed tensor, and adds momentum. "als" is plain
            alternating least squares.
        init: As for `CPD`. With "random" and `method="als"`, each cluster draws a start of its own.
        rng: A seed or a `numpy.random.Generator`; None draws a fresh seed. Rank 0's is used.
        max_iter: The most sweeps of a cluster from one start, and of the polish. Stopping there in the last
            stage gives a `ConvergenceWarning`.
        tol: Stop once a sweep lowers the error by no more than this share of it; 0 runs all `max_iter`.
        callback: Called on every rank as `callback(iteration, relative_error)` after each sweep of the last
            stage. Returning True on any rank stops the fit.
        threads: The threads of this rank; by default, its share of the cores of its host.
        progress: Show a progress bar on rank 0.

    Examples:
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
    mode: int | None = None
    comm: Any = None
    topology: Any = "hamming"
    consensus: Method = "finite-time"
    rounds: int | None = None
    consensus_tol: float = 1e-12
    polish: bool = True
    method: Literal["auto", "als"] = "auto"
    init: Any = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        with checking_options(self, self.comm):
            super().__post_init__()
            self._check_options()

    def _check_options(self) -> None:
        rank = check_count("rank", self.rank)
        for name, minimum in (("clusters", 1), ("overlap", 0), ("mode", -64)):
            if getattr(self, name) is not None:
                self.__dict__[name] = check_count(name, getattr(self, name), minimum=minimum)
        check_protocol(self.consensus, self.rounds, self.consensus_tol, ("consensus", "consensus_tol"))
        check_choice("method", self.method, ("auto", "als"))
        make_generator(self.rng)
        if isinstance(self.topology, str):
            check_choice("topology", self.topology, TOPOLOGIES)
        else:
            self.__dict__.update(topology=read_only(check_adjacency(self.topology, "topology")))
        self.__dict__.update(
            rank=rank,
            grid=None if self.grid is None else freeze_grid(self.grid, self.clusters),
            polish=check_flag("polish", self.polish),
            init=freeze_init(self.init, rank),
        )

    def fit(self, x: Any) -> DistributedCP:
        """Decompose a dense tensor with at least 3 modes. An error on one rank is raised on all.

        Args:
            x: On every rank, the tensor, as anything with `shape`, `dtype` and slicing, of which the rank
                reads only its own blocks; or that on rank 0 and None elsewhere; or each rank's `LocalBlock`.

        Returns:
            The same model on every rank: a `CP` with a `report`.
        """
        with session(self, self.comm) as world:
            given = [self.init[0], *self.init[1]] if isinstance(self.init, tuple) else []
            source = open_source(world, x, complex_values=world.broadcast(any(map(np.iscomplexobj, given))))
            slabs, wirings = world.broadcast(None if world.rank else self._plan(source))
            team = Team(world, Host(source, slabs, wirings, self.callback))
            model, cancelled = team.lead(lambda: CentralUnit(self, team, slabs, wirings).fit())
            monitor = self._monitor(model.dtype)
            monitor.history, monitor.converged, monitor.cancelled = (
                list(model.history),
                model.converged,
                cancelled,
            )
            monitor.warn_unless_done()
            warn_of_cancellation(model)
        return model

    def _plan(self, source: Source) -> tuple[list[Slab], list[Wiring]]:
        shape = source.shape
        if len(shape) < 3:
            raise ValueError(f"x must have at least 3 modes, got shape {shape}: for a matrix, use svd or CPD")
        if isinstance(self.init, tuple):
            check_init_fits(self.init, shape)
        mode = int(np.argmax(shape)) if self.mode is None else check_mode("mode", self.mode, len(shape))
        slabs = None
        if source.layout and source.in_pieces and (self.clusters, self.overlap, self.grid) == (None,) * 3:
            slabs = adopted(source.layout, mode)
        slabs = slabs or partition(
            shape, mode, self.rank, source.world.size, self.clusters, self.overlap, self.grid
        )
        hosted = [slab for slab in slabs for host in slab.hosts if host == 0]
        rows = sum(shape) + sum(
            cuts[0].stop - cuts[0].start + self.rank for slab in hosted for cuts in slab.cuts
        )
        check_fits("the nodes' factors", (4, rows, self.rank), float, "choose a smaller rank, or fewer nodes")
        agree = functools.partial(
            Consensus, method=self.consensus, rounds=self.rounds, tol=self.consensus_tol
        )
        wirings = {
            grid: wire(grid, mode, self.topology, agree, linked=self.consensus != "all-reduce")
            for grid in {slab.grid for slab in slabs}
        }
        return slabs, [wirings[slab.grid] for slab in slabs]
