"""`hosvd compress` and `hosvd reconstruct`."""

import os
import time
from pathlib import Path

import numpy as np
import scipy.sparse

import hosvd
from hosvd._arrays.scaling import NotFiniteError
from hosvd._cli.info import describe_compressed, describe_tensor
from hosvd._cli.options import (
    Commands,
    NotNaN,
    Options,
    add_command,
    add_input,
    add_run_options,
    add_tensor_options,
    input_files,
    read_input,
)
from hosvd._cli.output import check_outputs, print_summary
from hosvd._runtime.progress import progress_scope


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "compress", compress)
    add_input(parser, "a dense array: .npy, HDF5, netCDF, Zarr, raw binary or any other tensor file")
    parser.add_argument("-o", "--output", required=True, metavar="NPZ", help="the file to write")
    parser.add_argument(
        "--max-error", type=float, required=True, metavar="E", help="a bound on the relative error"
    )
    parser.add_argument(
        "--standardize",
        type=_mode,
        metavar="MODE",
        help="centre and scale each slice of this mode, given by name or by position from 0",
    )
    parser.add_argument("--missing", action="store_true", help="take NaN for a missing value")
    add_tensor_options(parser)
    add_run_options(parser, seeded=False)

    parser = add_command(commands, "reconstruct", reconstruct)
    parser.add_argument("file", metavar="FILE", help="a compressed array, or a Tucker or CP model")
    parser.add_argument(
        "-o", "--output", required=True, metavar="ARRAY", help="ends in .npy, .h5, .hdf5 or .zarr"
    )
    add_run_options(parser, seeded=False)


def _mode(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def compress(options: Options) -> None:
    """Compress an array to as few bytes as an error allows."""
    check_outputs([options.output], input_files(options))
    x = read_input(options)
    if isinstance(x, hosvd.CP) or scipy.sparse.issparse(x):
        raise ValueError(
            f"{options.file!r} holds a {'CP model' if isinstance(x, hosvd.CP) else 'sparse tensor'}, not a dense array"
        )
    standardize = options.standardize
    if standardize is None and len(options.variable or ()) > 1:
        standardize = 1 if options.steps else 0  # the mode of the variables
    start = time.perf_counter()
    try:
        field = hosvd.compress(
            x,
            options.output,
            max_error=options.max_error,
            standardize=standardize,
            mask=NotNaN(x) if options.missing else None,
            threads=options.threads,
            progress=options.progress,
        )
    except NotFiniteError as error:
        remedy = "if NaN marks missing values, use --missing" if np.isnan(error.value) else "replace it"
        raise ValueError(f"the input has {error.value} at index {error.index}: {remedy}") from error
    seconds = time.perf_counter() - start
    size = os.path.getsize(options.output) if Path(options.output).is_file() else field.compressed_bytes
    print_summary(describe_compressed(field, size) | {"time": f"{seconds:.3g} s"})


def reconstruct(options: Options) -> None:
    """Write out a compressed array, or the tensor of a model, block by block."""
    if not Path(options.output).is_dir():  # a Zarr array is a folder
        check_outputs([options.output], [options.file])
    elif Path(options.file).resolve().is_relative_to(Path(options.output).resolve()):
        raise ValueError(f"cannot write {options.output!r}: it holds {options.file!r}; choose another name")
    source = hosvd.load(options.file)
    if not isinstance(source, hosvd.Compressed | hosvd.Tucker | hosvd.CP):
        raise ValueError(f"{options.file!r} holds a tag model, which has no dense tensor")
    with progress_scope(options.progress):
        source.to_dense(out=options.output, threads=options.threads)
    print_summary(describe_tensor(source))
