"""`hosvd compress` and `hosvd reconstruct`."""

import argparse
import os
import stat
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import hosvd
from hosvd._arrays.conventions import netcdf_fill
from hosvd._arrays.scaling import NotFiniteError
from hosvd._cli import arguments
from hosvd._cli.arguments import Commands, Options
from hosvd._cli.compressed import describe_compressed
from hosvd._cli.info import describe_tensor
from hosvd._cli.inputs import input_files, mask_of, read_input
from hosvd._cli.output import check_outputs, print_summary
from hosvd._compress.compressor import spool_for
from hosvd._compress.description import is_within, path_of
from hosvd._compress.variables import data_variables, describe_groups, grid_variables
from hosvd._io.reading import kind_of
from hosvd._io.simulation.datasets import format_of, opened_groups
from hosvd._io.simulation.hdf5 import HDF5
from hosvd._io.simulation.netcdf import NETCDF
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import thread_scope

BOUNDS = {
    "max_abs_error": "on the error of every entry, in the data's units",
    "max_rms_error": "on the root-mean-square error, in the data's units",
    "max_error": "on the norm of the error over that of the data",
}
NOT_ONE_TENSOR = {
    "PARAFAC2Model": "slices, not one tensor: rebuild them in Python, by model.to_dense()",
    "CoupledCP": "several blocks: rebuild one in Python, by model.blocks[k].to_dense()",
    "TagModel": "a tag model, which has no dense tensor",
}


def add_commands(commands: Commands) -> None:
    parser = arguments.add_command(commands, "compress", compress)
    arguments.add_input(
        parser,
        "netCDF, HDF5 or Zarr, of which every variable is taken; or .npy, raw binary or another tensor file",
    )
    parser.add_argument("-o", "--output", required=True, metavar="NPZ", help="the file to write")
    bounds = parser.add_argument_group(
        "bounds", "Give at least one. Repeat one as NAME=E for single variables of a file."
    )
    for name, about in BOUNDS.items():
        bounds.add_argument(_flag(name), action="append", type=_bound, default=[], metavar="E", help=about)
    parser.add_argument(
        "--standardize",
        type=_mode,
        metavar="MODE",
        help="centre and scale each slice of this mode, given by name or by position from 0",
    )
    parser.add_argument("--missing", action="store_true", help="take NaN for a missing value")
    arguments.add_run_options(parser, seeded=False)
    parser.set_defaults(refuse=parser.error)

    parser = arguments.add_command(commands, "reconstruct", reconstruct)
    parser.add_argument("file", metavar="FILE", help="compressed data, or a Tucker or CP model")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="ARRAY",
        help="ends in .npy, .h5, .hdf5, .zarr or, for compressed data, .nc",
    )
    parser.add_argument("--variable", metavar="NAME", help="the one field to take from a compressed dataset")
    arguments.add_run_options(parser, seeded=False)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _bound(text: str) -> tuple[str, float]:
    """The name of a variable, which is empty for all of them, and its bound."""
    name, _, number = text.rpartition("=")
    try:
        return name, float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, or NAME=NUMBER, got {text!r}") from None


def _mode(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def compress(options: Options) -> None:
    """Compress a file's variables, or an array, to as few bytes as the bounds on the error allow."""
    if not any(getattr(options, name) for name in BOUNDS):
        options.refuse(f"give at least one of {', '.join(map(_flag, BOUNDS))}")
    if options.standardize is not None and not options.max_error:
        options.refuse("--standardize says what --max-error is relative to: give that too")
    check_outputs([options.output], input_files(options))
    start = time.perf_counter()
    names = [name.removeprefix("/") for name in options.variable or ()]
    # Steps are stacked, and so are variables that are to be standardised by their position or as the mode "variable".
    is_stacked = options.steps or isinstance(options.standardize, int) or options.standardize == "variable"
    is_array = is_stacked or options.dtype or options.shape or stat.S_ISFIFO(os.stat(options.file).st_mode)
    format = None if is_array else format_of(kind_of(options.file))
    # Plain HDF5 names no dimensions, so its chosen arrays are read as `read_tensor` reads them.
    format = None if names and format == HDF5 else format
    content = None
    if format:
        with opened_groups(options.file, format) as groups:
            if groups and set(names) <= set(data_variables(groups)):
                content = _compress_groups(
                    _chosen(groups, names) if names else groups, options, format == NETCDF
                )
    if content is None:
        content = _compress_array(options)
    seconds = time.perf_counter() - start
    size = os.path.getsize(options.output) if Path(options.output).is_file() else content.compressed_bytes
    print_summary(describe_compressed(content, max(size, 1)) | {"time": f"{seconds:.3g} s"})


def _chosen(groups: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The named variables with what describes their grids, and the coordinates of the groups above theirs."""
    kept, homes = {}, {name.rpartition("/")[0] for name in names}
    for path, dataset in groups.items():
        own = [name for name in dataset.data_vars if path_of(path, name) in names]
        if any(home != path and is_within(home, path) for home in homes):
            own += dataset.coords
        elif not own:
            continue
        kept[path] = dataset[list(dict.fromkeys([*own, *grid_variables(dataset, dataset[own].variables)]))]
    return kept


def _compress_groups(groups: dict[str, Any], options: Options, is_netcdf: bool) -> Any:
    """A file with one field is saved as that array, which carries the rest of the file with it."""
    given = {}
    for option in BOUNDS:
        named = dict(getattr(options, option))
        for_all = dict.fromkeys(data_variables(groups), named.pop("")) if "" in named else {}
        given[option] = (for_all | named) if getattr(options, option) else None
    spool = spool_for(options.output, *groups.values())
    default_fill = netcdf_fill if is_netcdf else lambda _: None
    with thread_scope(options.threads), progress_scope(options.progress):
        description = describe_groups(groups, given, options.standardize, spool, default_fill)
    content = (
        hosvd.Compressed._of(description)
        if len(description.fields) == 1
        else hosvd.CompressedDataset(description)
    )
    content.save(options.output)
    return content


def _compress_array(options: Options) -> Any:
    bounds: dict[str, Any] = {option: dict(getattr(options, option)) for option in BOUNDS}
    if any(name for named in bounds.values() for name in named):
        raise ValueError("a bound of the form NAME=E is for the variables of one netCDF file or Zarr group")
    x = read_input(options)
    if isinstance(x, hosvd.CP) or scipy.sparse.issparse(x):
        what = "CP model" if isinstance(x, hosvd.CP) else "sparse tensor"
        raise ValueError(f"{options.file!r} holds a {what}, not a dense array")
    standardize = options.standardize
    if standardize is None and options.max_error and len(options.variable or ()) > 1:
        standardize = 1 if options.steps else 0  # the mode of the variables
    try:
        return hosvd.compress(
            x,
            options.output,
            **{option: named.get("") for option, named in bounds.items()},
            standardize=standardize,
            mask=mask_of(x, options),
            threads=options.threads,
            progress=options.progress,
        )
    except NotFiniteError as error:
        remedy = "if NaN marks missing values, use --missing" if np.isnan(error.value) else "replace it"
        raise ValueError(f"the input has {error.value} at index {error.index}: {remedy}") from error


def reconstruct(options: Options) -> None:
    """Write out compressed data, or the tensor of a model, block by block."""
    check_outputs([options.output], [options.file], stores=True)
    source: Any = hosvd.load(options.file)
    if options.variable is not None:
        fields = source._described().fields if hasattr(source, "_described") else {}
        if options.variable not in fields:
            raise ValueError(f"{options.file!r} has no field {options.variable!r}, only {list(fields)}")
        source = hosvd.CompressedDataset(source._described())[options.variable]
    if contents := NOT_ONE_TENSOR.get(type(source).__name__):
        raise ValueError(f"{options.file!r} holds {contents}")
    with progress_scope(options.progress):
        source.to_dense(out=options.output, threads=options.threads)
    if isinstance(source, hosvd.CompressedDataset):
        print_summary({"fields": ", ".join(map(str, source))})
    else:
        print_summary(describe_tensor(source))
