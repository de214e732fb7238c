"""`hosvd impute`."""

import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import hosvd
from hosvd._arrays.regions import whole
from hosvd._cli import arguments
from hosvd._cli.arguments import Commands, Options
from hosvd._cli.info import describe_tensor
from hosvd._cli.inputs import input_files, read_data
from hosvd._cli.output import check_outputs, print_summary, write_table
from hosvd._compress.writing import make_labels_storable, write_netcdf
from hosvd._model.outputs import new_array
from hosvd._runtime.optional import require
from hosvd._runtime.options import check_number

ARRAYS = (".npy", ".h5", ".hdf5", ".zarr")
LABELLED = {".csv": ("pandas", "tables"), ".nc": ("netCDF4", "netcdf")}  # with the library and its extra


def add_commands(commands: Commands) -> None:
    parser = arguments.add_command(commands, "impute", impute)
    arguments.add_input(parser, "a tensor whose gaps are NaN or fill values or, with --modes, a table")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="the filled array, as .npy, .h5 or .zarr; or with its labels and intervals, as .csv or .nc",
    )
    parser.add_argument("--low", metavar="ARRAY", help="write the intervals' lower bounds there")
    parser.add_argument("--high", metavar="ARRAY", help="and their upper bounds there")
    parser.add_argument("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    parser.add_argument(
        "--missing", action="store_const", const=None, help="NaN is a gap, with or without this"
    )
    parser.add_argument(
        "--absent", choices=["missing"], help="the entries that a sparse file leaves out are gaps"
    )
    arguments.add_table_options(parser)
    arguments.add_run_options(parser)


def impute(options: Options) -> None:
    """Fill the gaps of a tensor or a table, with an interval for each filled value."""
    check_number("--level", options.level, below=1)
    check_outputs([options.output, options.low, options.high], input_files(options), stores=True)
    suffix = Path(options.output).suffix.lower()
    arrays = [None if suffix in LABELLED else options.output, options.low, options.high]
    if stray := [path for path in arrays if path and Path(path).suffix.lower() not in ARRAYS]:
        raise ValueError(
            f"cannot write {stray[0]!r}: end it in {', '.join(ARRAYS)} or, for -o, in .csv or .nc"
        )
    if suffix in LABELLED:
        require(LABELLED[suffix][0], f"a {suffix} file", LABELLED[suffix][1])
    if options.modes is not None:
        options.absent = "missing"
    x = read_data(options)
    if hasattr(x, "nnz") and not isinstance(x, hosvd.Observed):
        raise ValueError(
            f"{options.file!r} is sparse: if what it leaves out is unknown, use --absent missing"
        )
    start = time.perf_counter()
    filled = hosvd.impute(x, rng=options.seed, threads=options.threads, progress=options.progress)
    seconds = time.perf_counter() - start
    # The arrays are put in place last, so that a failure leaves all outputs as they were.
    with ExitStack() as stack:
        for path, values in zip(arrays, (filled.to_dense(), *filled.interval(options.level)), strict=True):
            if path:
                array = stack.enter_context(new_array(path, filled.shape, filled.dtype, has_gaps=False))
                array[whole(filled.shape)] = values
        if suffix in LABELLED:
            _write_labelled(filled, getattr(x, "name", None), options, suffix)
    gaps = f"{np.count_nonzero(~filled.observed):,} of {filled.observed.size:,} entries"
    rows = {"filled": gaps, "held-out error": f"{filled.held_out_error:.4g}", "time": f"{seconds:.3g} s"}
    print_summary(describe_tensor(filled) | rows)


def _write_labelled(filled: hosvd.Imputed, variable: str | None, options: Options, suffix: str) -> None:
    """The values keep the name of their column or `variable`."""
    name = options.value or Path(variable or "value").name
    names = {"value": name} | {each: f"{name}_{each}" for each in ("low", "high", "observed")}
    if suffix == ".csv":
        write_table(filled.to_frame(options.level).rename(columns=names).reset_index(), options.output)
        return
    dataset = filled.to_xarray(options.level).rename(names)
    make_labels_storable(dataset)
    write_netcdf({"": dataset}, options.output)
