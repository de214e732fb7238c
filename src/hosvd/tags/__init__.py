"""Tag recommendation and search, from a table of who tagged what with which word.

A *tagging* is one row of that table, and a *mode* is one of its columns. The values in a column are the
mode's *labels*. The *target* mode holds the tags, and the other modes are the *context*. A *post* is all the
tags that share one context, such as those that one user gave one item.
"""

try:
    import chardet  # noqa: F401
    import pandas  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"hosvd.tags needs {error.name}: pip install pandas chardet, or install hosvd with its extra [tags]",
        name=error.name,
    ) from error

from hosvd._labels.labels import LabelWarning
from hosvd.tags._evaluation.comparison import evaluate
from hosvd.tags._model import TagModel
from hosvd.tags._reading import read_taggings
from hosvd.tags._recommender import TagRecommender

__all__ = ["LabelWarning", "TagModel", "TagRecommender", "evaluate", "read_taggings"]
