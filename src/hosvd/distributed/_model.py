"""The model that `DistributedCPD` returns, and its report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hosvd._archive import Archive
from hosvd._arrays.dense import read_only
from hosvd._cp.model import CP
from hosvd._runtime.typing import Array


class Traffic(NamedTuple):
    """A count of messages: between nodes, between cluster heads and the central unit, or between processes.

    A message between nodes is counted whether or not its two ends run in the same process. Lost messages and
    receipts count too.

    Attributes
    ----------
    rounds : int
        The rounds of messages, which follow one another. Clusters work in parallel, so for several clusters
        this is the largest of their counts.
    messages : int
        The messages, each from one sender to one receiver.
    bytes : int
        The size of the numbers in the messages between nodes, and of the whole pickles between processes.

    See Also
    --------
    Report.traffic : These counts for each stage of a fit.
    """

    rounds: int
    messages: int
    bytes: int


def combined_traffic(tables: Iterable[Mapping[str, Sequence[int]]]) -> dict[str, Traffic]:
    """By stage, the traffic of senders that work at the same time."""
    combined: dict[str, Traffic] = {}
    for stage, (rounds, messages, size) in (item for table in tables for item in table.items()):
        known = combined.get(stage, Traffic(0, 0, 0))
        combined[stage] = Traffic(
            max(known.rounds, int(rounds)), known.messages + int(messages), known.bytes + int(size)
        )
    return combined


@dataclass(frozen=True, eq=False)
class ClusterReport:
    """The outcome of one cluster's fit to its slab, as found in `Report.clusters`.

    Attributes
    ----------
    slices : range
        The slab's indices along the mode that was cut.
    grid : tuple of d - 1 ints
        The number of blocks along each other mode.
    nmse : ndarray of shape (sweeps,)
        The normalised mean squared error after each sweep: the squared error over the slab's squared norm.
    converged : bool
        Whether the cluster met its tolerance within `max_iter` sweeps.
    weight : float
        The cluster's weight in the averages of the shared factors, as a mean over the components. The
        weights of all clusters add up to 1.
    repair : {None, "stalled", "unidentified"}
        Why the cluster's own factors were replaced, if they were. "stalled": it fitted its slab worse than
        the averaged factors do. "unidentified": it fitted as well, but with other components.
    traffic : dict of str to Traffic
        The cluster's messages in each stage.
    """

    slices: range
    grid: tuple[int, ...]
    nmse: Array
    converged: bool
    weight: float
    repair: str | None
    traffic: Mapping[str, Traffic]

    def __post_init__(self) -> None:
        nmse = read_only(np.array(self.nmse, float))
        self.__dict__.update(grid=tuple(self.grid), nmse=nmse, traffic=combined_traffic([self.traffic]))

    def __repr__(self) -> str:
        return (
            f"ClusterReport(slices={self.slices}, grid={self.grid}, sweeps={len(self.nmse)}, "
            f"nmse={self.nmse[-1]:.3g}, weight={self.weight:.3g}, repair={self.repair!r})"
        )


@dataclass(frozen=True, eq=False)
class Report:
    """The errors, repairs and messages of a `DistributedCPD` fit, as found in `DistributedCP.report`.

    Attributes
    ----------
    mode : int
        The mode that was cut into slabs.
    rounds : tuple of d ints
        For each mode, the rounds of messages that one average takes; the largest, where clusters differ. Without a
        network they are 0.
    clusters : tuple of ClusterReport
        One for each cluster, in the order of their slabs. A fit without a network has one, for the whole tensor.
    between_processes : dict of str to Traffic
        By stage, what the processes sent each other besides the messages of their nodes.

    Notes
    -----
    Let the model have rank R, a number take s bytes, and a block meet Jₙ of the Iₙ rows of factor n.

    Without a network, the sweeps count under "polish". In each, a process receives at most 2sR Σ Jₙ bytes besides the
    Gram matrices or, with gaps, about sR ((R + 2) Σ Jₙ + 2 Σ Iₙ).

    In a cluster of L nodes, let a node have kₙ neighbours with the same rows, and an average take tₙ rounds. A sweep
    sends L Σ tₙ kₙ messages in double precision, each of sR (R + Jₙ) bytes or, with gaps, sR (R + 1) Jₙ. So more
    clusters with smaller grids send less.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> report = hosvd.DistributedCPD(1, clusters=2, overlap=2, grid=(2, 2)).fit(np.ones((4, 4, 10))).report
    >>> report.clusters[1].slices
    range(4, 10)
    >>> report.traffic["consensus"].messages < report.messages
    True
    """

    mode: int
    rounds: tuple[int, ...]
    clusters: tuple[ClusterReport, ...]
    between_processes: Mapping[str, Traffic] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.__dict__.update(between_processes=combined_traffic([self.between_processes]))

    @property
    def traffic(self) -> dict[str, Traffic]:
        """The messages of each stage: "start", "consensus", "control", "stitching" and "polish".

        On several processes there are also "input", which includes any cutting of the tensor anew, and
        "coordination", by which process 0 hands out the model, and the processes of a network keep in step. That
        includes the sums and broadcasts that they carry for their nodes.
        """
        return combined_traffic([*(cluster.traffic for cluster in self.clusters), self.between_processes])

    @property
    def messages(self) -> int:
        """The number of messages in all stages."""
        return sum(traffic.messages for traffic in self.traffic.values())

    @property
    def bytes(self) -> int:
        """The number of bytes in the messages of all stages."""
        return sum(traffic.bytes for traffic in self.traffic.values())

    def __repr__(self) -> str:
        repaired = sum(cluster.repair is not None for cluster in self.clusters)
        return (
            f"Report(mode={self.mode}, clusters={len(self.clusters)}, repaired={repaired}, rounds={self.rounds}, "
            f"messages={self.messages}, bytes={self.bytes})"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DistributedCP(CP):
    """A `CP` model with the report of its distributed fit, which is saved with it.

    Attributes
    ----------
    report : Report
        The clusters' errors, weights and repairs, and the messages that they exchanged.

    See Also
    --------
    hosvd.DistributedCPD : The solver that returns it.
    hosvd.CP : The other attributes.
    """

    report: Report

    _kind: ClassVar[str] = "distributed-cp"

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields, arrays = super()._contents()
        clusters: list[dict[str, Any]] = []
        for index, cluster in enumerate(self.report.clusters):
            clusters.append(vars(cluster) | {"slices": [cluster.slices.start, cluster.slices.stop]})
            arrays[f"nmse_{index}"] = clusters[-1].pop("nmse")
        report = vars(self.report) | {"clusters": clusters}
        if not self.report.between_processes:
            del report["between_processes"]
        return fields | {"report": report}, arrays

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        report = archive.fields["report"]
        clusters = tuple(
            ClusterReport(
                **saved | {"slices": range(*saved["slices"]), "nmse": archive.arrays[f"nmse_{index}"]}
            )
            for index, saved in enumerate(report["clusters"])
        )
        loaded = Report(
            report["mode"], tuple(report["rounds"]), clusters, report.get("between_processes", {})
        )
        return super()._arguments(archive) | {"report": loaded}
