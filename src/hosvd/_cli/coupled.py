"""`hosvd coupled`."""

from typing import Any

import hosvd
from hosvd._cli import arguments, fitting
from hosvd._cli.arguments import Commands, Options, words
from hosvd._cli.factors import check_factors
from hosvd._cli.inputs import DENSE, TABLE_OPTIONS, is_table, mask_of, observed_entries, read_data
from hosvd.distributed._comm.communicator import Communicator


def add_commands(commands: Commands) -> None:
    parser = arguments.add_command(commands, "coupled", coupled)
    parser.add_argument(
        "-b",
        "--block",
        action="append",
        nargs="+",
        required=True,
        metavar=("FILE A,B,C", "VALUE"),
        help="a tensor, names for its modes, and any variable to take; or a table, its columns of labels, and "
        "any column of values. Repeat it for each block",
    )
    fitting.add_component_options(parser)
    fitting.add_fit_options(parser)
    parser.add_argument(
        "--nonnegative", type=words, nargs="?", const=True, metavar="A,B", help="default: all modes"
    )
    parser.add_argument("--loss", type=words, metavar="L,M", help="one for all blocks, or one for each")
    parser.add_argument("--block-weights", type=numbers, metavar="V,W", help="default: units do not matter")
    arguments.add_absent(parser, "zero in a sparse file")
    parser.add_argument("--no-shrink", action="store_true", help="find the plain minimum of the losses")
    arguments.add_table_options(parser, columns=False)


def numbers(text: str) -> list[float]:
    return [float(word) for word in words(text)]


def coupled(options: Options) -> None:
    """Fit CP models to several tensors and tables, whose modes of one name have one factor."""
    if stray := [block for block in options.block if len(block) not in (2, 3)]:
        raise ValueError(
            f"--block takes a file, its modes, and perhaps its values' name, got {' '.join(stray[0])!r}"
        )
    losses = options.loss or ["squares"]
    settings = fitting.solver_settings(options, "nonnegative", "starts")
    loss = losses[0] if len(losses) == 1 else losses
    solver = hosvd.CoupledCPD(options.rank, loss=loss, shrink=not options.no_shrink, **settings)
    files = [block[0] for block in options.block]
    modes = [words(block[1]) for block in options.block]
    names = list(dict.fromkeys(name for own in modes for name in own))
    fitting.check_files(options, files)
    check_factors(options, files, names, len(names))
    headed = [*names, *(value for block in options.block for value in block[2:])]
    if stray := [name for name, _ in options.column if name not in headed]:
        raise ValueError(f"--column names {stray[0]!r}, which no block has")
    blocks = [_read(options, *block) for block in options.block]
    masks = [mask_of(x, options) for x in blocks]
    model, duration = fitting.timed_fit(
        lambda: solver.fit(blocks, modes, mask=masks, block_weights=options.block_weights),
        lambda error: (error.name, error.index),
    )
    fitting.deliver(model, options, duration)


def _read(options: Options, file: str, modes: str, value: str | None = None) -> Any:
    """One block, as `hosvd cp` would read it. Its suffix says whether it is a table."""
    unset = dict.fromkeys(["modes", "value", "variable", "index_base", "shape", "dtype", "missing"])
    own = arguments.with_options(options, **unset, file=file, steps=[])
    if is_table(file):
        columns = [(name, heading) for name, heading in options.column if name in (*words(modes), value)]
        return read_data(arguments.with_options(own, modes=words(modes), value=value, column=columns))
    own = arguments.with_options(own, **dict.fromkeys(TABLE_OPTIONS), variable=value and [value], absent=None)
    x = read_data(own)
    if options.absent == "missing" and not isinstance(x, DENSE):
        return hosvd.Observed(observed_entries(x, own, Communicator()))
    return x
