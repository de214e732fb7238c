"""The model that `DistributedCPD` returns, and its report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hosvd._archive import Archive
from hosvd._cp.model import CP
from hosvd._operands.arrays import read_only
from hosvd._runtime.typing import Array


class Traffic(NamedTuple):
    """Messages between nodes, and between heads and the central unit, wherever those are hosted.

    Attributes:
        rounds: Rounds of messages, one after another. Over clusters, which work side by side, the most.
        messages: Messages from one node to another.
        bytes: The numbers in them, in bytes.
    """

    rounds: int
    messages: int
    bytes: int


@dataclass(frozen=True, eq=False)
class ClusterReport:
    """How one cluster fared.

    Attributes:
        slices: Its slab's indices along the mode that was cut.
        grid: Its number of blocks along each other mode.
        nmse: After each of its sweeps, its squared error over its slab's squared norm.
        converged: Whether its head stopped it before `max_iter`.
        weight: Its share in the averages of the shared factors, as a mean over components.
        repair: None, or why its own factors were set aside: "stalled" if it fitted its slab worse than the
            other clusters' factors do, "unidentified" if it fitted as well but with other components.
        traffic: Its messages, by stage.
    """

    slices: range
    grid: tuple[int, ...]
    nmse: Array
    converged: bool
    weight: float
    repair: str | None
    traffic: Mapping[str, Traffic]

    def __post_init__(self) -> None:
        traffic = {stage: Traffic(*map(int, counts)) for stage, counts in self.traffic.items()}
        self.__dict__.update(
            grid=tuple(self.grid), nmse=read_only(np.array(self.nmse, float)), traffic=traffic
        )

    def __repr__(self) -> str:
        return (
            f"ClusterReport(slices={self.slices}, grid={self.grid}, sweeps={len(self.nmse)}, "
            f"nmse={self.nmse[-1]:.3g}, weight={self.weight:.3g}, repair={self.repair!r})"
        )


@dataclass(frozen=True, eq=False)
class Report:
    """What the network did.

    Attributes:
        mode: The mode that was cut into slabs.
        rounds: For each mode, the rounds that one average takes; the most, where clusters differ.
        clusters: One report for each.
    """

    mode: int
    rounds: tuple[int, ...]
    clusters: tuple[ClusterReport, ...]

    @property
    def traffic(self) -> dict[str, Traffic]:
        """The messages of each stage: "start", "consensus", "control", "stitching" and "polish"."""
        totals = {}
        for stage in self.clusters[0].traffic:
            rounds, messages, sizes = zip(*(cluster.traffic[stage] for cluster in self.clusters), strict=True)
            totals[stage] = Traffic(max(rounds), sum(messages), sum(sizes))
        return totals

    @property
    def messages(self) -> int:
        """The messages of all stages."""
        return sum(traffic.messages for traffic in self.traffic.values())

    @property
    def bytes(self) -> int:
        """The bytes in them."""
        return sum(traffic.bytes for traffic in self.traffic.values())

    def __repr__(self) -> str:
        repaired = sum(cluster.repair is not None for cluster in self.clusters)
        return (
            f"Report(mode={self.mode}, clusters={len(self.clusters)}, repaired={repaired}, rounds={self.rounds}, "
            f"messages={self.messages}, bytes={self.bytes})"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DistributedCP(CP):
    """A `CP` model with the report of its fit, which is saved with it.

    Attributes:
        report: The clusters' errors, weights and repairs, and the messages that they exchanged.
    """

    report: Report

    _kind: ClassVar[str] = "distributed-cp"

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields, arrays = super()._contents()
        clusters: list[dict[str, Any]] = []
        for index, cluster in enumerate(self.report.clusters):
            clusters.append(vars(cluster) | {"slices": [cluster.slices.start, cluster.slices.stop]})
            arrays[f"nmse_{index}"] = clusters[-1].pop("nmse")
        return fields | {"report": vars(self.report) | {"clusters": clusters}}, arrays

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        report = archive.fields["report"]
        clusters = tuple(
            ClusterReport(
                **saved | {"slices": range(*saved["slices"]), "nmse": archive.arrays[f"nmse_{index}"]}
            )
            for index, saved in enumerate(report["clusters"])
        )
        return super()._arguments(archive) | {
            "report": Report(report["mode"], tuple(report["rounds"]), clusters)
        }
