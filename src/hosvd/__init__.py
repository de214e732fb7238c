"""Tucker and CP decompositions of dense, sparse and distributed tensors."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from hosvd import distributed, losses, penalties, plot
from hosvd._arrays.observed import Observed
from hosvd._compress.array import Compressed
from hosvd._compress.compressor import compress
from hosvd._compress.dataset import CompressedDataset
from hosvd._config import show_config
from hosvd._coupled.model import CoupledCP
from hosvd._coupled.solver import CoupledCPD
from hosvd._cp.diagnostics.consistency import core_consistency
from hosvd._cp.diagnostics.influence import Influence, influence
from hosvd._cp.diagnostics.match import FactorMatch, factor_match, factor_match_score
from hosvd._cp.diagnostics.scan import RankScan, rank_scan
from hosvd._cp.diagnostics.split_half import SplitHalf, split_half
from hosvd._cp.diagnostics.uniqueness import KruskalCheck, k_rank, kruskal_condition
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._io.reading import read_tensor
from hosvd._io.simulation.array import FileArray
from hosvd._io.writing import write_tensor
from hosvd._labels.labelled import Labelled
from hosvd._labels.labels import LabelWarning
from hosvd._labels.long_table import from_table
from hosvd._load import load
from hosvd._model.shrinkage import Shrinkage
from hosvd._parafac2.model import PARAFAC2Model
from hosvd._parafac2.solver import PARAFAC2
from hosvd._runtime.convergence import ConvergenceWarning
from hosvd._studies.bootstrap import Bootstrap, bootstrap
from hosvd._studies.impute import Imputed, impute
from hosvd._studies.scaler import Scaler
from hosvd._svd import svd
from hosvd._tucker.hooi import HOOI
from hosvd._tucker.hosvd import HOSVD
from hosvd._tucker.model import Tucker
from hosvd._tucker.nonnegative import NonnegativeTucker
from hosvd.distributed import DistributedCPD, DistributedHOSVD, LocalBlock

__version__ = _version("hosvd")

__all__ = [
    "CP",
    "CPD",
    "HOOI",
    "HOSVD",
    "PARAFAC2",
    "Bootstrap",
    "Compressed",
    "CompressedDataset",
    "ConvergenceWarning",
    "CoupledCP",
    "CoupledCPD",
    "DistributedCPD",
    "DistributedHOSVD",
    "FactorMatch",
    "FileArray",
    "Imputed",
    "Influence",
    "KruskalCheck",
    "LabelWarning",
    "Labelled",
    "LocalBlock",
    "NonnegativeTucker",
    "Observed",
    "PARAFAC2Model",
    "RankScan",
    "Scaler",
    "Shrinkage",
    "SplitHalf",
    "Tucker",
    "bootstrap",
    "compress",
    "core_consistency",
    "distributed",
    "factor_match",
    "factor_match_score",
    "from_table",
    "impute",
    "influence",
    "k_rank",
    "kruskal_condition",
    "load",
    "losses",
    "penalties",
    "plot",
    "rank_scan",
    "read_tensor",
    "show_config",
    "split_half",
    "svd",
    "write_tensor",
]


def __getattr__(name: str) -> _ModuleType:
    """`hosvd.sklearn` is imported on first use, since scikit-learn is optional and slow to import."""
    if name == "sklearn":
        return _import_module("hosvd.sklearn")
    raise AttributeError(f"module 'hosvd' has no attribute {name!r}")
