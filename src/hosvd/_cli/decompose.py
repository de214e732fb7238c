"""`hosvd tucker` and `hosvd cp`."""

import time
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
from scipy.sparse import coo_array

import hosvd
from hosvd import plot
from hosvd._arrays.scaling import NotFiniteError
from hosvd._cli.factors import check_factor_files, factor_files, factors_written
from hosvd._cli.info import describe_model
from hosvd._cli.launcher import add_launcher_options, share_of_host
from hosvd._cli.options import (
    Commands,
    Options,
    Parser,
    add_checkpoint_options,
    add_command,
    add_input,
    add_run_options,
    add_table_format,
    add_tensor_options,
    checkpoint_settings,
    given,
    input_files,
    integers,
    not_nan,
    ranks,
    read_input,
    table_columns,
    table_format,
    words,
)
from hosvd._cli.output import check_outputs, check_plot, plot_written, print_summary, report
from hosvd._io.parts import is_plain_frostt, own_box, read_part
from hosvd._io.reading import check_index_base, check_sizes
from hosvd._io.simulation.array import FileArray
from hosvd._objectives.loss_options import BUILT_IN
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._comm.session import open_communicator

DENSE = np.ndarray, FileArray
DISTRIBUTED_COMMANDS = ("tucker", "cp")
TABLE_OPTIONS = ("value", "decimal", "column", "separator", "encoding", "unquoted", "sheet")
TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".zip"}


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "tucker", tucker)
    parser.add_argument("-r", "--rank", type=ranks, help="one for all modes, or one for each: 40,40,10")
    parser.add_argument("--max-error", type=float, metavar="E", help="choose ranks for this relative error")
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--sequential", action="store_true", help="truncate mode by mode, which is faster")
    method.add_argument("--hooi", action="store_true", help="iterate towards the best model of --rank")
    method.add_argument("--nonnegative", action="store_true", help="the same, with no negative entry in it")
    parser.add_argument(
        "--method",
        choices=["auto", "exact", "sketch"],
        help="default: a sketch where --sequential gains by it",
    )
    _add_shared_options(parser, "each mode's singular values or, with --nonnegative, the factors")
    add_run_options(parser, seeded=False)

    parser = add_command(commands, "cp", cp)
    parser.add_argument("-r", "--rank", type=int, required=True, help="the number of components")
    parser.add_argument(
        "--method",
        choices=["auto", "als"],
        default="auto",
        help="auto (default) searches for the best minimum; als is plain ALS",
    )
    parser.add_argument(
        "--starts", type=int, metavar="N", help="how many to try (default: to suit the problem)"
    )
    parser.add_argument("--nonnegative", action="store_true", default=None, help="in all modes")
    parser.add_argument("--loss", choices=list(BUILT_IN), help="default: squares")
    parser.add_argument("--clusters", type=int, metavar="N", help="the slabs of a network, one to a cluster")
    parser.add_argument("--overlap", type=int, metavar="N", help="the slices that neighbouring slabs share")
    parser.add_argument("--grid", type=integers, metavar="A,B", help="a slab's blocks along each other mode")
    _add_shared_options(parser, "the factors")
    parser.add_argument(
        "--categorical", type=words, metavar="A,B", help="numbered modes that --plot draws as categories"
    )
    add_run_options(parser)


def _add_shared_options(parser: Parser, drawn: str) -> None:
    add_input(parser, "a tensor (NumPy, MATLAB, HDF5, netCDF, Zarr, raw or text) or, with --modes, a table")
    parser.add_argument("-o", "--output", metavar="MODEL", help="the model file to write")
    parser.add_argument("--factors", metavar="FOLDER", help="write each factor there as CSV, with its labels")
    parser.add_argument("--plot", metavar="IMAGE", help=f"draw {drawn}")
    parser.add_argument("--max-iter", type=int, metavar="N", help="the most iterations (default: 1000)")
    parser.add_argument(
        "--tol", type=float, help="stop once a sweep lowers the objective by this fraction or less"
    )
    parser.add_argument("--missing", action="store_true", default=None, help="take NaN for a missing value")
    parser.add_argument(
        "--absent",
        choices=["zero", "missing"],
        help="what the entries that a table or a sparse file leaves out are (default for the latter: zero)",
    )
    parser.add_argument(
        "--no-shrink", action="store_true", default=None, help="fit data with gaps by plain least squares"
    )
    parser.add_argument(
        "--init", metavar="MODEL", help="start from this model; the data may have grown since"
    )
    add_checkpoint_options(parser)
    add_tensor_options(parser)
    add_launcher_options(parser)
    add_table_options(parser)


def add_table_options(parser: Parser) -> None:
    table = parser.add_argument_group("tables with a row for each entry (CSV, Parquet, Excel, JSON Lines)")
    table.add_argument("--modes", type=words, metavar="A,B,C", help="the columns of labels")
    table.add_argument("--value", metavar="COLUMN", help="the column of values (default: count the rows)")
    table.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma (default: detected)"
    )
    add_table_format(table)


def tucker(options: Options) -> None:
    """Fit a Tucker model by HOSVD or HOOI, or a non-negative one."""
    settings = _run_settings(options)
    if options.hooi or options.nonnegative:
        flag, solver = ("--hooi", hosvd.HOOI) if options.hooi else ("--nonnegative", hosvd.NonnegativeTucker)
        _refuse(options, f"with {flag}", "max_error", "method")
        if options.rank is None:
            raise ValueError(f"{flag} needs --rank")
        if options.comm is not None:
            raise ValueError(f"{flag} cannot be shared among processes: run it on one")
        _run(
            solver(
                options.rank,
                shrink=not options.no_shrink,
                **given(max_iter=options.max_iter, tol=options.tol),
                **checkpoint_settings(options),
                **settings,
            ),
            options,
        )
        return
    _refuse(
        options,
        "without --hooi",
        "max_iter",
        "tol",
        "missing",
        "no_shrink",
        "init",
        "checkpoint",
        "checkpoint_seconds",
    )
    settings |= {"max_error": options.max_error, "sequential": options.sequential} | given(
        method=options.method
    )
    if options.comm is None:
        _run(hosvd.HOSVD(options.rank, **settings), options)
    else:
        _run(hosvd.DistributedHOSVD(options.rank, comm=options.comm, **settings), options)


def cp(options: Options) -> None:
    """Fit a CP model."""
    settings = given(method=options.method, max_iter=options.max_iter, tol=options.tol, rng=options.seed)
    settings |= _run_settings(options)
    network = given(comm=options.comm, clusters=options.clusters, overlap=options.overlap, grid=options.grid)
    settings |= given(starts=options.starts, nonnegative=options.nonnegative, shrink=not options.no_shrink)
    settings |= given(loss=options.loss) | checkpoint_settings(options)
    if network:
        _run(hosvd.DistributedCPD(options.rank, **network, **settings), options)
    else:
        _run(hosvd.CPD(options.rank, **settings), options)


def _run_settings(options: Options) -> dict[str, Any]:
    # A shared fit divides the cores itself.
    alone_by_default = options.threads is None and options.comm is None
    return {"threads": share_of_host() if alone_by_default else options.threads, "progress": options.progress}


def _refuse(options: Options, where: str, *names: str) -> None:
    if "missing" in names and options.absent == "missing":
        raise ValueError(f"--absent missing cannot be used {where}")
    for name in names:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} cannot be used {where}")


def read_data(options: Options) -> Any:
    return _read_tensor(options) if options.modes is None else _read_table(options)


def _read_table(options: Options) -> hosvd.Labelled:
    _refuse(options, "with --modes", "variable", "index_base", "shape", "dtype")
    if options.steps:
        raise ValueError(f"--modes takes one table, got {len(options.steps) + 1} files")
    if options.missing and options.absent != "missing":
        raise ValueError("--missing is for tensors: if a table has blank values, use --absent missing")
    return hosvd.from_table(
        options.file,
        options.modes,
        options.value,
        absent=options.absent,
        columns=table_columns(options),
        decimal=options.decimal,
        **table_format(options),
    )


def _read_tensor(options: Options, comm: Communicator | None = None) -> Any:
    """With `comm`, all of its processes call this, and each gets a part of a FROSTT file."""
    if stray := [name for name in TABLE_OPTIONS if getattr(options, name)]:
        raise ValueError(f"--{stray[0]} is for a table: name its columns of labels with --modes")
    try:
        x = read_input(options) if comm is None else _read_part(options, comm)
    except ValueError as error:
        if TABLE_SUFFIXES.isdisjoint(PurePath(options.file.lower()).suffixes):
            raise
        raise ValueError(f"{error}. If it is a table, name its columns with --modes and --value") from error
    if isinstance(x, hosvd.CP):
        raise ValueError(f"{options.file!r} holds a CP model, not a tensor to decompose")
    if isinstance(x, DENSE):
        if options.absent == "missing":
            raise ValueError(
                f"{options.file!r} is dense, so nothing is absent: if NaN marks its gaps, use --missing"
            )
        return x
    if options.absent == "missing":
        x = observed_entries(x, options, comm or Communicator())
    elif options.missing:
        raise ValueError(
            "--missing is for dense tensors: if what a sparse one leaves out is unknown, use --absent missing"
        )
    as_kind = hosvd.Observed if options.absent == "missing" else lambda entries: entries
    if comm is None:
        return as_kind(x)
    box = own_box(comm, x)
    return box and replace(box, array=as_kind(box.array))


def _read_part(options: Options, comm: Communicator) -> coo_array:
    bases = None if options.index_base is None else check_index_base(options.index_base)
    return read_part(comm, options.file, bases, None if options.shape is None else check_sizes(options.shape))


def observed_entries(x: coo_array, options: Options, comm: Communicator) -> coo_array:
    """Those of this process's entries that are observations. The processes hold a file's lines in their order."""
    kept = ~np.isnan(x.data) if options.missing else np.ones(x.nnz, bool)
    # `write_tensor` ends a FROSTT file with a zero in the last corner if nothing else would reach the shape.
    counts, corner = comm.all_gather(x.nnz), np.array(x.shape) - 1
    has_last = bool(x.nnz) and not any(counts[comm.process + 1 :])
    others = np.array([indices[: x.nnz - has_last].max(initial=-1) for indices in x.coords])
    falls_short = sum(counts) > 1 and (comm.all_reduce(others, np.maximum) < corner).any()
    is_mark = has_last and falls_short and x.data[-1] == 0 and ([i[-1] for i in x.coords] == corner).all()
    if is_mark:
        kept[-1] = False
    if comm.all_reduce(bool(is_mark), max):  # only the root's reports are shown
        report(
            "warning",
            f"the zero on the last line of {options.file!r} is taken to mark the shape, not as a value",
        )
    return coo_array((x.data[kept], tuple(indices[kept] for indices in x.coords)), shape=x.shape)


def _run(solver: Any, options: Options) -> None:
    with open_communicator(options.comm) as comm:  # an error on one process ends all
        x, in_parts = None, False
        if comm.process == 0:
            check_plot(options.plot)
            check_outputs([options.output, options.plot, options.checkpoint], input_files(options))
            if options.init is not None:  # Only the root's is used. The output may replace it.
                solver = replace(solver, init=_first_model(options.init, solver))
            may_split = comm.size > 1 and options.modes is None
            is_one_text = len(input_files(options)) == 1 and options.dtype is None
            in_parts = may_split and is_one_text and is_plain_frostt(options.file)
        if comm.broadcast(in_parts):
            x = _read_tensor(options, comm)
        elif comm.process == 0:
            x = read_data(options)
        if comm.process == 0 and x is not None:
            _categorical(options, len(x.shape))
            if options.factors is not None:
                is_cp = isinstance(solver, hosvd.CPD | hosvd.DistributedCPD)
                files = factor_files(options.factors, getattr(x, "dims", None), len(x.shape), is_cp=is_cp)
                check_factor_files(
                    options.factors,
                    files,
                    [*input_files(options), options.output, options.plot, options.checkpoint],
                )
        # Each process takes its own blocks of data that stays on disk. Of anything else, the root sends them.
        if comm.broadcast(isinstance(x, np.memmap | FileArray)) and comm.process:
            x = read_data(options)
    start = time.perf_counter()
    try:
        model = solver.fit(x, not_nan(x)) if options.missing and isinstance(x, DENSE) else solver.fit(x)
    except NotFiniteError as error:
        remedy = "if NaN marks missing values, use --missing with cp or with tucker --hooi"
        raise ValueError(f"{options.file!r} has {error.value} at index {error.index}: {remedy}") from error
    if comm.process == 0:
        processes = f" on {comm.size} processes" if comm.size > 1 else ""
        _deliver(model, options, {"time": f"{time.perf_counter() - start:.3g} s{processes}"})


def _first_model(path: str, solver: Any) -> Any:
    kind = hosvd.CP if isinstance(solver, hosvd.CPD | hosvd.DistributedCPD) else hosvd.Tucker
    if not isinstance(model := hosvd.load(path), kind):
        raise ValueError(f"--init needs a {kind.__name__} model, but {path!r} holds a {type(model).__name__}")
    return model


def _categorical(options: Options, order: int) -> list[int]:
    """The positions of the modes that --categorical gives by name or by position."""
    chosen = getattr(options, "categorical", None) or []
    if chosen and options.plot is None:
        raise ValueError("--categorical needs --plot")
    positions = {str(mode): mode for mode in range(order)}
    positions |= {name: mode for mode, name in enumerate(options.modes or ())}
    if stray := [name for name in chosen if name not in positions]:
        raise ValueError(f"--categorical takes the modes {', '.join(positions)}, got {stray[0]!r}")
    return [positions[name] for name in chosen]


def _deliver(model: Any, options: Options, remarks: dict[str, object]) -> None:
    if isinstance(model, hosvd.CP):
        categorical = _categorical(options, order := len(model.shape))
        plotted = plot_written(
            options.plot, lambda axes: plot.factors(model, categorical=categorical, axes=axes), order
        )
    elif model.nonnegative:
        panels = len(model.shape) - len(model.whole_modes)
        plotted = plot_written(options.plot, lambda axes: plot.factors(model, axes=axes), panels)
    else:
        plotted = plot_written(options.plot, lambda axes: plot.spectra(model, ax=axes))
    with plotted, factors_written(options.factors, model):
        if options.output is not None:
            model.save(options.output)
    print_summary(describe_model(model) | remarks)
