"""The engine through which xarray opens compressed files. xarray finds it by its entry point, and imports it."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import xarray

import hosvd
from hosvd._archive import is_archive


def _groups(file: Any) -> dict[str, Callable[..., Any]]:
    """For each group's path, the function that decodes it."""
    from hosvd._compress.xarray import decoded  # late, since xarray imports this module whatever it opens

    content = hosvd.load(os.path.expanduser(file) if isinstance(file, str | os.PathLike) else file)
    if not isinstance(content, hosvd.Compressed | hosvd.CompressedDataset):
        raise ValueError(
            f"the file holds a {type(content).__name__}, not compressed data: open it with hosvd.load"
        )
    return {path: partial(decoded, group) for path, group in content._described().tree.items()}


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
        return groups[group.strip("/")](
            drop_variables,
            decode_times=decode_times,
            decode_timedelta=decode_timedelta,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
        )

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, Any]:
        return {f"/{path}": decode(**options) for path, decode in _groups(filename_or_obj).items()}

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> Any:
        return xarray.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_file = isinstance(filename_or_obj, str | os.PathLike) and os.path.isfile(filename_or_obj)
        return is_file and os.fspath(filename_or_obj).endswith(".npz") and is_archive(filename_or_obj)
