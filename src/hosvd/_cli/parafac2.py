"""`hosvd parafac2`."""

import argparse
import time
from typing import Any

from hosvd import plot
from hosvd._arrays.scaling import NotFiniteError
from hosvd._cli.decompose import DENSE, add_table_options, read_data
from hosvd._cli.factors import check_factor_files, factor_files, factors_written
from hosvd._cli.info import describe_model
from hosvd._cli.options import (
    Commands,
    Options,
    add_checkpoint_options,
    add_command,
    add_run_options,
    add_tensor_options,
    checkpoint_settings,
    given,
    input_files,
    not_nan,
)
from hosvd._cli.output import check_outputs, check_plot, plot_written, print_summary
from hosvd._cli.steps import in_order_of_steps
from hosvd._parafac2.solver import PARAFAC2
from hosvd._parafac2.stack import stacked


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "parafac2", parafac2)
    parser.add_argument(
        "file", metavar="FILE", help="a tensor of three modes or, with --modes SLICE,ROW,COLUMN, a table"
    )
    parser.add_argument(
        "steps", nargs="*", metavar="FILE", default=[], help="with more files, each is one slice"
    )
    parser.add_argument("-r", "--rank", type=int, required=True, help="the number of components")
    parser.add_argument(
        "--starts", type=int, metavar="N", help="how many to try (default: to suit the problem)"
    )
    parser.add_argument("--nonnegative", action="store_true", help="in all modes")
    parser.add_argument("-o", "--output", metavar="MODEL", help="the model file to write")
    parser.add_argument("--factors", metavar="FOLDER", help="write each factor there as CSV, with its labels")
    parser.add_argument("--plot", metavar="IMAGE", help="draw the factors")
    parser.add_argument("--max-iter", type=int, metavar="N", help="the most iterations (default: 1000)")
    parser.add_argument(
        "--tol", type=float, help="stop once a sweep lowers the error by this fraction or less"
    )
    parser.add_argument("--missing", action="store_true", default=None, help="take NaN for a missing value")
    parser.add_argument(
        "--absent",
        choices=["zero", "missing"],
        help="what the entries that a file leaves out are (default: missing in a table, zero in a sparse file)",
    )
    add_tensor_options(parser)
    add_table_options(parser)
    add_checkpoint_options(parser)
    add_run_options(parser)


def parafac2(options: Options) -> None:
    """Fit a PARAFAC2 model, to slices whose rows shift or differ in number."""
    settings = given(starts=options.starts, max_iter=options.max_iter, tol=options.tol) | checkpoint_settings(
        options
    )
    settings |= given(rng=options.seed, threads=options.threads, progress=options.progress)
    solver = PARAFAC2(options.rank, nonnegative=options.nonnegative, **settings)
    outputs = [options.output, options.plot, options.checkpoint]
    check_plot(options.plot)
    check_outputs(outputs, input_files(options))
    x, mask = _read(options)
    if options.factors is not None:
        modes = stacked(x, mask, None, "x").modes
        files = factor_files(options.factors, modes.dims if modes else None, 3, is_cp=True)
        check_factor_files(options.factors, files, [*input_files(options), *outputs])
    start = time.perf_counter()
    try:
        model = solver.fit(x, mask)
    except NotFiniteError as error:
        file, index = (
            (list(x)[error.index[0]], error.index[1:]) if options.steps else (options.file, error.index)
        )
        raise ValueError(
            f"{file!r} has {error.value} at index {index}: if NaN marks missing values, use --missing"
        ) from error
    summary = describe_model(model) | {"time": f"{time.perf_counter() - start:.3g} s"}
    plotted = plot_written(options.plot, lambda axes: plot.factors(model, axes=axes), 3)
    with plotted, factors_written(options.factors, model):
        if options.output is not None:
            model.save(options.output)
    print_summary(summary)


def _read(options: Options) -> tuple[Any, Any]:
    """The data and its mask. Several files are slices that go by the files' names."""
    if options.modes is not None:
        return read_data(argparse.Namespace(**vars(options) | {"absent": options.absent or "missing"})), None
    if not options.steps:
        x = read_data(options)
        return x, not_nan(x) if options.missing and isinstance(x, DENSE) else None
    files = in_order_of_steps(input_files(options))
    found = {file: _read(argparse.Namespace(**vars(options) | {"file": file, "steps": []})) for file in files}
    return {file: x for file, (x, _) in found.items()}, [mask for _, mask in found.values()]
