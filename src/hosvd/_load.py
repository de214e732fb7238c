"""Opening a saved model of any kind."""

import importlib
from typing import Any

from hosvd._archive import describe_file, read_archive
from hosvd._runtime.typing import File
from hosvd._schema import check_contents

# Kind in the file -> module and class, which has `_from_archive`. Imported late: tags needs pandas.
MODELS = {
    "tucker": ("hosvd._tucker.model", "Tucker"),
    "cp": ("hosvd._cp.model", "CP"),
    "parafac2": ("hosvd._parafac2.model", "PARAFAC2Model"),
    "coupled-cp": ("hosvd._coupled.model", "CoupledCP"),
    "compressed": ("hosvd._compress.array", "Compressed"),
    "compressed-dataset": ("hosvd._compress.dataset", "CompressedDataset"),
    "distributed-cp": ("hosvd.distributed._model", "DistributedCP"),
    "tags": ("hosvd.tags", "TagModel"),
}


def load(path: File) -> Any:
    """Open a model written by its `save` method, or data written by `compress`. No code in the file is run.

    Parameters
    ----------
    path : str, path-like or file object
        The file, or one that is open for reading bytes.

    Returns
    -------
    Tucker, CP, PARAFAC2Model, CoupledCP, Compressed, CompressedDataset, DistributedCP or TagModel
        A model of the class that was saved.

    Raises
    ------
    ValueError
        The file is not a model, is damaged, or comes from a later release.
    OSError
        The file cannot be opened.

    See Also
    --------
    read_tensor : Read a tensor, or another program's CP model.

    Examples
    --------
    >>> import hosvd
    >>> hosvd.HOSVD(1).fit([[1, 2], [2, 4]]).save("model.npz")
    >>> hosvd.load("model.npz").rank
    (1, 1)
    """
    archive = read_archive(path)
    name = describe_file(path)
    if archive.kind == "checkpoint":
        raise ValueError(f"{name} is a checkpoint, not a model: run its fit again to go on from it")
    if archive.kind not in MODELS:
        raise ValueError(f"{name} holds a model of the unknown kind {archive.kind!r}: upgrade hosvd")
    module, class_name = MODELS[archive.kind]
    model_class = getattr(importlib.import_module(module), class_name)
    try:
        check_contents(archive)
        return model_class._from_archive(archive)
    except MemoryError:
        raise
    except Exception as error:  # the contents also pass through NumPy, SciPy and pandas
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is a damaged {archive.kind} model ({cause})") from error
