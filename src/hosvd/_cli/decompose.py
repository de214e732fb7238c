"""`hosvd tucker` and `hosvd cp`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import hosvd
from hosvd._cli import arguments, fitting
from hosvd._cli.arguments import Commands, Options, Parser, given, refuse, words
from hosvd._cli.factors import check_factors
from hosvd._cli.inputs import input_files, mask_of, read_data
from hosvd._cli.launcher import add_launcher_options, share_of_host
from hosvd._io.parts import read_share
from hosvd._objectives.loss_options import BUILT_IN
from hosvd.distributed._comm.session import open_communicator

DISTRIBUTED_COMMANDS = ("tucker", "cp")
DISTRIBUTED_OPTIONS = ("comm", "clusters", "overlap", "grid")
ITERATION_OPTIONS = ("max_iter", "tol", "missing", "no_shrink", "init", "checkpoint", "checkpoint_seconds")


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
        refuse(options, f"with {flag}", "max_error", "method")
        if options.rank is None:
            raise ValueError(f"{flag} needs --rank")
        if options.comm is not None:
            raise ValueError(f"{flag} cannot be shared among processes: run it on one")
        _run(solver(options.rank, shrink=not options.no_shrink, **_settings(options)), options)
        return
    if options.absent == "missing":
        raise ValueError("--absent missing cannot be used without --hooi")
    refuse(options, "without --hooi", *ITERATION_OPTIONS)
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


def _run(solver: Any, options: Options) -> None:
    kind = hosvd.CP if isinstance(solver, hosvd.CPD | hosvd.DistributedCPD) else hosvd.Tucker
    with open_communicator(options.comm) as comm:  # an error on one process ends all
        if comm.process == 0:
            fitting.check_files(options, input_files(options))
            if options.init is not None:  # Only the root's is used. The output may replace it.
                solver = replace(solver, init=_first_model(options.init, kind))
        is_one_text = options.modes is None and not options.steps and options.dtype is None
        text = options.file if comm.size > 1 and is_one_text else None
        x = read_share(comm, lambda: read_data(options), text, lambda: read_data(options, comm))
        if comm.process == 0 and x is not None:
            dims, order = getattr(x, "dims", None), len(x.shape)
            _categorical(options, dims, order)
            check_factors(options, input_files(options), dims, order, is_cp=kind is hosvd.CP)
    model, duration = fitting.timed_fit(
        lambda: solver.fit(x, **given(mask=mask_of(x, options))),
        lambda error: (repr(options.file), error.index),
    )
    if comm.process == 0:
        duration += f" on {comm.size} processes" if comm.size > 1 else ""
        fitting.deliver(model, options, duration, _categorical(options, model.dims, len(model.shape)))
        _drop_outdated_checkpoint(options)


def _drop_outdated_checkpoint(options: Options) -> None:
    """A checkpoint serves only the start that it came from. A model that replaces that start has the progress."""
    init, output = options.init, options.output
    if options.checkpoint and init and output and Path(init).resolve() == Path(output).resolve():
        Path(options.checkpoint).resolve().unlink(missing_ok=True)


def _first_model(path: str, kind: type) -> Any:
    if not isinstance(model := hosvd.load(path), kind):
        raise ValueError(f"--init needs a {kind.__name__} model, but {path!r} holds a {type(model).__name__}")
    return model


def _categorical(options: Options, dims: Sequence[Hashable] | None, order: int) -> list[int]:
    """The positions of the modes that --categorical gives by name or by position."""
    chosen = getattr(options, "categorical", None) or []
    if chosen and options.plot is None:
        raise ValueError("--categorical needs --plot")
    positions = {str(mode): mode for mode in range(order)}
    positions |= {str(name): mode for mode, name in enumerate(dims or ())}
    if stray := [name for name in chosen if name not in positions]:
        raise ValueError(f"--categorical takes the modes {', '.join(positions)}, got {stray[0]!r}")
    return [positions[name] for name in chosen]
