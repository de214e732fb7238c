"""`hosvd tucker` and `hosvd cp`."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
from scipy.sparse import coo_array

import hosvd
from hosvd._cli import arguments, fitting
from hosvd._cli.arguments import Commands, Options, Parser, given, input_files, not_nan, read_input, words
from hosvd._cli.launcher import add_launcher_options, share_of_host
from hosvd._cli.output import report
from hosvd._io.parts import is_plain_frostt, own_box, read_part
from hosvd._io.reading import check_index_base, check_sizes
from hosvd._io.simulation.array import FileArray
from hosvd._objectives.loss_options import BUILT_IN
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._comm.session import open_communicator

DENSE = np.ndarray, FileArray
DISTRIBUTED_COMMANDS = ("tucker", "cp")
DISTRIBUTED_OPTIONS = ("comm", "clusters", "overlap", "grid")
ITERATION_OPTIONS = ("max_iter", "tol", "missing", "no_shrink", "init", "checkpoint", "checkpoint_seconds")
TABLE_OPTIONS = ("value", "decimal", "column", "separator", "encoding", "unquoted", "sheet")
TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".zip"}


def add_commands(commands: Commands) -> None:
    parser = arguments.add_command(commands, "tucker", tucker)
    parser.add_argument(
        "-r", "--rank", type=arguments.ranks, help="one for all modes, or one for each: 40,40,10"
    )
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
    _add_shared_options(parser, "each mode's singular values or, with --nonnegative, the factors", False)

    parser = arguments.add_command(commands, "cp", cp)
    fitting.add_component_options(parser)
    parser.add_argument(
        "--method",
        choices=["auto", "als"],
        default="auto",
        help="auto (default) searches for the best minimum; als is plain ALS",
    )
    parser.add_argument("--nonnegative", action="store_true", default=None, help="in all modes")
    parser.add_argument("--loss", choices=list(BUILT_IN), help="default: squares")
    parser.add_argument("--clusters", type=int, metavar="N", help="the slabs of a network, one to a cluster")
    parser.add_argument("--overlap", type=int, metavar="N", help="the slices that neighbouring slabs share")
    parser.add_argument(
        "--grid", type=arguments.integers, metavar="A,B", help="a slab's blocks along each other mode"
    )
    _add_shared_options(parser, "the factors", True)
    parser.add_argument(
        "--categorical", type=words, metavar="A,B", help="numbered modes that --plot draws as categories"
    )


def _add_shared_options(parser: Parser, drawn: str, seeded: bool) -> None:
    arguments.add_input(
        parser, "a tensor (NumPy, MATLAB, HDF5, netCDF, Zarr, raw or text) or, with --modes, a table"
    )
    fitting.add_fit_options(parser, drawn, seeded=seeded)
    arguments.add_absent(parser, "zero in a sparse file")
    parser.add_argument(
        "--no-shrink", action="store_true", default=None, help="fit data with gaps by plain least squares"
    )
    parser.add_argument(
        "--init", metavar="MODEL", help="start from this model; the data may have grown since"
    )
    add_launcher_options(parser)
    arguments.add_table_options(parser)


def tucker(options: Options) -> None:
    """Fit a Tucker model by HOSVD or HOOI, or a non-negative one."""
    if options.hooi or options.nonnegative:
        flag, solver = ("--hooi", hosvd.HOOI) if options.hooi else ("--nonnegative", hosvd.NonnegativeTucker)
        _refuse(options, f"with {flag}", "max_error", "method")
        if options.rank is None:
            raise ValueError(f"{flag} needs --rank")
        if options.comm is not None:
            raise ValueError(f"{flag} cannot be shared among processes: run it on one")
        _run(solver(options.rank, shrink=not options.no_shrink, **_settings(options)), options)
        return
    _refuse(options, "without --hooi", *ITERATION_OPTIONS)
    settings = _settings(options, "max_error", "sequential", "method", "comm")
    _run((hosvd.HOSVD if options.comm is None else hosvd.DistributedHOSVD)(options.rank, **settings), options)


def cp(options: Options) -> None:
    """Fit a CP model."""
    settings = _settings(options, "method", "starts", "nonnegative", "loss", *DISTRIBUTED_OPTIONS)
    solver = hosvd.DistributedCPD if settings.keys() & DISTRIBUTED_OPTIONS else hosvd.CPD
    _run(solver(options.rank, shrink=not options.no_shrink, **settings), options)


def _settings(options: Options, *names: str) -> dict[str, Any]:
    threads = share_of_host() if options.comm is None else None  # A shared fit divides the cores itself.
    return given(threads=threads) | fitting.solver_settings(options, *names)


def _refuse(options: Options, where: str, *names: str) -> None:
    if "missing" in names and options.absent == "missing":
        raise ValueError(f"--absent missing cannot be used {where}")
    for name in names:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} cannot be used {where}")


def read_data(options: Options) -> Any:
    return _read_tensor(options) if options.modes is None else _read_table(options)


def mask_of(x: Any, options: Options) -> Any:
    return not_nan(x) if options.missing and isinstance(x, DENSE) else None


def is_table(file: str) -> bool:
    return not TABLE_SUFFIXES.isdisjoint(PurePath(file.lower()).suffixes)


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
        columns=arguments.table_columns(options),
        decimal=options.decimal,
        **arguments.table_format(options),
    )


def _read_tensor(options: Options, comm: Communicator | None = None) -> Any:
    """With `comm`, all of its processes call this, and each gets a part of a FROSTT file."""
    if stray := [name for name in TABLE_OPTIONS if getattr(options, name)]:
        raise ValueError(f"--{stray[0]} is for a table: name its columns of labels with --modes")
    try:
        x = read_input(options) if comm is None else _read_part(options, comm)
    except ValueError as error:
        if not is_table(options.file):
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
    files = fitting.FitFiles(options, input_files(options))
    kind = hosvd.CP if isinstance(solver, hosvd.CPD | hosvd.DistributedCPD) else hosvd.Tucker
    with open_communicator(options.comm) as comm:  # an error on one process ends all
        x, in_parts = None, False
        if comm.process == 0:
            files.check()
            if options.init is not None:  # Only the root's is used. The output may replace it.
                solver = replace(solver, init=_first_model(options.init, kind))
            may_split = comm.size > 1 and options.modes is None
            is_one_text = not options.steps and options.dtype is None
            in_parts = may_split and is_one_text and is_plain_frostt(options.file)
        if comm.broadcast(in_parts):
            x = _read_tensor(options, comm)
        elif comm.process == 0:
            x = read_data(options)
        if comm.process == 0 and x is not None:
            _categorical(options, len(x.shape))
            files.check_factors(getattr(x, "dims", None), len(x.shape), is_cp=kind is hosvd.CP)
        # Each process takes its own blocks of data that stays on disk. Of anything else, the root sends them.
        if comm.broadcast(isinstance(x, np.memmap | FileArray)) and comm.process:
            x = read_data(options)
    model, duration = fitting.timed_fit(
        lambda: solver.fit(x, **given(mask=mask_of(x, options))),
        lambda error: (repr(options.file), error.index),
    )
    if comm.process == 0:
        duration += f" on {comm.size} processes" if comm.size > 1 else ""
        fitting.deliver(model, options, duration, _categorical(options, len(model.shape)))


def _first_model(path: str, kind: type) -> Any:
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
