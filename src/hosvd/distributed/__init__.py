"""Decompositions by collaborating nodes, in one process or on MPI."""

from hosvd.distributed._consensus.averaging import Consensus
from hosvd.distributed._consensus.graphs import adjacency
from hosvd.distributed._cpd import DistributedCPD
from hosvd.distributed._data import LocalBlock
from hosvd.distributed._hosvd import DistributedHOSVD
from hosvd.distributed._model import ClusterReport, DistributedCP, Report, Traffic

__all__ = [
    "ClusterReport",
    "Consensus",
    "DistributedCP",
    "DistributedCPD",
    "DistributedHOSVD",
    "LocalBlock",
    "Report",
    "Traffic",
    "adjacency",
]
