"""The scorer of each method."""

from hosvd.tags._scorers.base import Scorer
from hosvd.tags._scorers.baselines import MatrixSVD, PlainHOSVD, Popular
from hosvd.tags._scorers.blend import Blend
from hosvd.tags._scorers.pitf import PITF

METHODS: dict[str, type[Scorer]] = {
    "blend": Blend,
    "pitf": PITF,
    "hosvd": PlainHOSVD,
    "svd": MatrixSVD,
    "popular": Popular,
}
