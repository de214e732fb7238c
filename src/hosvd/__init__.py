"""Tucker and CP decompositions of dense, sparse and distributed tensors."""

import importlib as _importlib
import typing as _typing

# OpenMP is loaded at once, so that threadpoolctl's limits reach it, and a fork is noticed.
from hosvd import _core  # noqa: F401

# Everything else is imported on first use, so that a program waits only for the parts that it calls.
_SUBMODULES = "distributed", "losses", "penalties", "plot", "sklearn"
_NAMES = {
    "_arrays.observed": "Observed",
    "_compress.array": "Compressed",
    "_compress.compressor": "compress",
    "_compress.dataset": "CompressedDataset",
    "_config": "show_config",
    "_coupled.model": "CoupledCP",
    "_coupled.solver": "CoupledCPD",
    "_cp.diagnostics.consistency": "core_consistency",
    "_cp.diagnostics.influence": "Influence influence",
    "_cp.diagnostics.match": "FactorMatch factor_match factor_match_score",
    "_cp.diagnostics.scan": "RankScan rank_scan",
    "_cp.diagnostics.split_half": "SplitHalf split_half",
    "_cp.diagnostics.uniqueness": "KruskalCheck k_rank kruskal_condition",
    "_cp.model": "CP",
    "_cp.solver": "CPD",
    "_io.reading": "read_tensor",
    "_io.simulation.array": "FileArray",
    "_io.writing": "write_tensor",
    "_labels.labelled": "Labelled",
    "_labels.labels": "LabelWarning",
    "_labels.long_table": "from_table",
    "_load": "load",
    "_model.shrinkage": "Shrinkage",
    "_parafac2.model": "PARAFAC2Model",
    "_parafac2.solver": "PARAFAC2",
    "_runtime.convergence": "ConvergenceWarning",
    "_studies.bootstrap": "Bootstrap bootstrap",
    "_studies.impute": "Imputed impute",
    "_studies.scaler": "Scaler",
    "_svd": "svd",
    "_tucker.hooi": "HOOI",
    "_tucker.hosvd": "HOSVD",
    "_tucker.model": "Tucker",
    "_tucker.nonnegative": "NonnegativeTucker",
    "distributed": "DistributedCPD DistributedHOSVD LocalBlock",
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}

if _typing.TYPE_CHECKING:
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

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            value = _importlib.import_module(f"hosvd.{name}")
        elif name in _MODULE_OF:
            value = getattr(_importlib.import_module(f"hosvd.{_MODULE_OF[name]}"), name)
        elif name == "__version__":
            value = _importlib.import_module("importlib.metadata").version("hosvd")
        else:
            raise AttributeError(f"module 'hosvd' has no attribute {name!r}")
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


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
