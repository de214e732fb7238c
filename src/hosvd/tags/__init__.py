"""Tag recommendation and search, from a table of who tagged what with which word."""

try:
    import chardet  # noqa: F401
    import pandas  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"hosvd.tags needs {error.name}: pip install pandas chardet, or install hosvd with its extra [tags]",
        name=error.name,
    ) from error

from hosvd.tags._evaluation.comparison import evaluate
from hosvd.tags._labels import LabelWarning
from hosvd.tags._model import TagModel
from hosvd.tags._recommender import TagRecommender
from hosvd.tags._tables.reader import read_taggings

__all__ = ["LabelWarning", "TagModel", "TagRecommender", "evaluate", "read_taggings"]
