"""Opening a saved model of any kind."""

import importlib
import os
from typing import Any

from hosvd._archive import read_archive
from hosvd._runtime.typing import PathLike

# Kind in the file -> module and class, which has `_from_archive`. Imported late: tags needs pandas.
MODELS = {
    "tucker": ("hosvd._tucker.model", "Tucker"),
    "cp": ("hosvd._cp.model", "CP"),
    "distributed-cp": ("hosvd.distributed._model", "DistributedCP"),
    "tags": ("hosvd.tags", "TagModel"),
}


def load(path: PathLike) -> Any:
    """Open a model written by its `save` method. No code in the file is run.

    Args:
        path: The file.

    Returns:
        A model of the class that was saved.

    Raises:
        ValueError: The file is not a model, is damaged, or comes from a later release.
    """
    archive = read_archive(path)
    name = repr(os.fspath(path))
    if archive.kind not in MODELS:
        raise ValueError(f"{name} holds a model of the unknown kind {archive.kind!r}: upgrade hosvd")
    module, model_class = MODELS[archive.kind]
    try:
        return getattr(importlib.import_module(module), model_class)._from_archive(archive)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is a damaged {archive.kind} model ({error!r})") from error
