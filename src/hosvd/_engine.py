"""The engine through which xarray opens compressed files. xarray finds it by its entry point, and imports it."""

import os
from collections.abc import Iterable
from typing import Any

import xarray

from hosvd._archive import is_archive
from hosvd._compress.array import Compressed
from hosvd._compress.dataset import CompressedDataset
from hosvd._compress.xarray import as_dataset, decoded
from hosvd._load import load


class Engine(xarray.backends.BackendEntrypoint):
    """Opens the files of `hosvd.compress`, as in ``xarray.open_dataset("run.npz", engine="hosvd")``."""

    description = "Open arrays and datasets that hosvd has compressed"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        decode_coords: Any = True,
        use_cftime: bool | None = None,
    ) -> Any:
        is_name = isinstance(filename_or_obj, str | os.PathLike)
        content = load(os.path.expanduser(filename_or_obj) if is_name else filename_or_obj)
        if not isinstance(content, Compressed | CompressedDataset):
            raise ValueError(
                f"the file holds a {type(content).__name__}, not compressed data: open it with hosvd.load"
            )
        dataset = as_dataset(content._described()).drop_vars(drop_variables or [], errors="ignore")
        return decoded(
            dataset,
            decode_times=decode_times,
            decode_timedelta=decode_timedelta,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
        )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_file = isinstance(filename_or_obj, str | os.PathLike) and os.path.isfile(filename_or_obj)
        return is_file and os.fspath(filename_or_obj).endswith(".npz") and is_archive(filename_or_obj)
