"""The engine through which xarray opens compressed files. xarray finds it by its entry point, and imports it."""

import os
from collections.abc import Iterable
from typing import Any

import xarray

from hosvd._archive import is_archive
from hosvd._compress.array import Compressed
from hosvd._compress.dataset import CompressedDataset
from hosvd._compress.description import Description
from hosvd._compress.xarray import decoded
from hosvd._load import load


def _groups(file: Any) -> dict[str, Description]:
    content = load(os.path.expanduser(file) if isinstance(file, str | os.PathLike) else file)
    if not isinstance(content, Compressed | CompressedDataset):
        raise ValueError(
            f"the file holds a {type(content).__name__}, not compressed data: open it with hosvd.load"
        )
    return content._described().tree


class Engine(xarray.backends.BackendEntrypoint):
    """Opens the files of `hosvd.compress`, as in ``xarray.open_dataset("run.npz", engine="hosvd")``."""

    description = "Open arrays and datasets that hosvd has compressed"
    supports_groups = True

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        decode_coords: Any = True,
        use_cftime: bool | None = None,
        group: str = "/",
    ) -> Any:
        groups = _groups(filename_or_obj)
        if group.strip("/") not in groups:
            raise ValueError(f"group must be one of {[f'/{path}' for path in groups]}, got {group!r}")
        return decoded(
            groups[group.strip("/")],
            drop_variables,
            decode_times=decode_times,
            decode_timedelta=decode_timedelta,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
        )

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, Any]:
        return {f"/{path}": decoded(group, **options) for path, group in _groups(filename_or_obj).items()}

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> Any:
        return xarray.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_file = isinstance(filename_or_obj, str | os.PathLike) and os.path.isfile(filename_or_obj)
        return is_file and os.fspath(filename_or_obj).endswith(".npz") and is_archive(filename_or_obj)
