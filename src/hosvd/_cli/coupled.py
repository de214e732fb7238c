"""`hosvd coupled`."""

import argparse
import time
from pathlib import PurePath
from typing import Any

import hosvd
from hosvd import plot
from hosvd._arrays.scaling import NotFiniteError
from hosvd._cli.decompose import DENSE, TABLE_OPTIONS, TABLE_SUFFIXES, observed_entries, read_data
from hosvd._cli.factors import check_factor_files, factor_files, factors_written
from hosvd._cli.info import describe_model
from hosvd._cli.options import (
    Commands,
    Options,
    add_checkpoint_options,
    add_command,
    add_run_options,
    add_table_format,
    checkpoint_settings,
    given,
    not_nan,
    words,
)
from hosvd._cli.output import check_outputs, check_plot, plot_written, print_summary
from hosvd.distributed._comm.communicator import Communicator


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "coupled", coupled)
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
    parser.add_argument("-r", "--rank", type=int, required=True, help="the number of components")
    parser.add_argument("-o", "--output", metavar="MODEL", help="the model file to write")
    parser.add_argument("--factors", metavar="FOLDER", help="write each factor there as CSV, with its labels")
    parser.add_argument("--plot", metavar="IMAGE", help="draw the factors")
    parser.add_argument(
        "--nonnegative", type=words, nargs="?", const=True, metavar="A,B", help="default: all modes"
    )
    parser.add_argument("--loss", type=words, metavar="L,M", help="one for all blocks, or one for each")
    parser.add_argument("--block-weights", type=numbers, metavar="V,W", help="default: units do not matter")
    parser.add_argument(
        "--missing", action="store_true", help="take NaN in a dense tensor for a missing value"
    )
    parser.add_argument(
        "--absent",
        choices=["zero", "missing"],
        help="what the entries that a table or a sparse file leaves out are",
    )
    parser.add_argument("--no-shrink", action="store_true", help="find the plain minimum of the losses")
    parser.add_argument(
        "--starts", type=int, metavar="N", help="how many to try (default: to suit the problem)"
    )
    parser.add_argument("--max-iter", type=int, metavar="N", help="the most iterations (default: 1000)")
    parser.add_argument(
        "--tol", type=float, help="stop once a sweep lowers the objective by this fraction or less"
    )
    add_checkpoint_options(parser)
    table = parser.add_argument_group("tables")
    table.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma (default: detected)"
    )
    add_table_format(table)
    add_run_options(parser)


def numbers(text: str) -> list[float]:
    return [float(word) for word in words(text)]


def coupled(options: Options) -> None:
    """Fit CP models to several tensors and tables, whose modes of one name have one factor."""
    if stray := [block for block in options.block if len(block) not in (2, 3)]:
        raise ValueError(
            f"--block takes a file, its modes, and perhaps its values' name, got {' '.join(stray[0])!r}"
        )
    losses = options.loss or ["squares"]
    solver = hosvd.CoupledCPD(
        options.rank,
        loss=losses[0] if len(losses) == 1 else losses,
        shrink=not options.no_shrink,
        rng=options.seed,
        threads=options.threads,
        progress=options.progress,
        **given(
            nonnegative=options.nonnegative, starts=options.starts, max_iter=options.max_iter, tol=options.tol
        ),
        **checkpoint_settings(options),
    )
    files, modes = [block[0] for block in options.block], [words(block[1]) for block in options.block]
    names, outputs = (
        list(dict.fromkeys(name for own in modes for name in own)),
        [options.output, options.plot, options.checkpoint],
    )
    check_plot(options.plot)
    check_outputs(outputs, files)
    if options.factors is not None:
        check_factor_files(
            options.factors, factor_files(options.factors, names, len(names), is_cp=True), files + outputs
        )
    blocks = [_read(options, *block) for block in options.block]
    masks = [not_nan(x) if options.missing and isinstance(x, DENSE) else None for x in blocks]
    start = time.perf_counter()
    try:
        model = solver.fit(blocks, modes, mask=masks, block_weights=options.block_weights)
    except NotFiniteError as error:
        raise ValueError(
            f"{error.name} has {error.value} at index {error.index}: if NaN marks missing values, use --missing"
        ) from error
    seconds = time.perf_counter() - start
    plotted = plot_written(options.plot, lambda axes: plot.factors(model, axes=axes), len(names))
    with plotted, factors_written(options.factors, model):
        if options.output is not None:
            model.save(options.output)
    print_summary(describe_model(model) | {"time": f"{seconds:.3g} s"})


def _read(options: Options, file: str, modes: str, value: str | None = None) -> Any:
    """One block, as `hosvd cp` would read it. Its suffix says whether it is a table."""
    own = dict.fromkeys(["modes", "value", "variable", "index_base", "shape", "dtype", "missing"])
    if not TABLE_SUFFIXES.isdisjoint(PurePath(file.lower()).suffixes):
        own |= {"modes": words(modes), "value": value}
        return read_data(argparse.Namespace(**vars(options) | own | {"file": file, "steps": []}))
    own |= dict.fromkeys(TABLE_OPTIONS) | {"variable": value and [value], "absent": None}
    settings = argparse.Namespace(**vars(options) | own | {"file": file, "steps": []})
    x = read_data(settings)
    if options.absent == "missing" and not isinstance(x, DENSE):
        return hosvd.Observed(observed_entries(x, settings, Communicator()))
    return x
