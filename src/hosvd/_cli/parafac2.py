"""`hosvd parafac2`."""

from collections import Counter
from typing import Any

from hosvd._arrays.scaling import NotFiniteError
from hosvd._cli import arguments, fitting
from hosvd._cli.arguments import Commands, Options
from hosvd._cli.factors import check_factors
from hosvd._cli.inputs import input_files, mask_of, read_data
from hosvd._cli.steps import in_order_of_steps
from hosvd._parafac2.solver import PARAFAC2
from hosvd._parafac2.stack import stacked


def add_commands(commands: Commands) -> None:
    parser = arguments.add_command(commands, "parafac2", parafac2)
    arguments.add_input(
        parser, "a tensor of three modes or, with --modes SLICE,ROW,COLUMN, a table", "further slices"
    )
    fitting.add_component_options(parser)
    parser.add_argument("--nonnegative", action="store_true", help="in all modes")
    fitting.add_fit_options(parser)
    arguments.add_absent(parser, "missing in a table, zero in a sparse file")
    arguments.add_table_options(parser)


def parafac2(options: Options) -> None:
    """Fit a PARAFAC2 model, to slices whose rows shift or differ in number."""
    solver = PARAFAC2(options.rank, **fitting.solver_settings(options, "starts", "nonnegative"))
    files = input_files(options)
    if repeated := [file for file, count in Counter(files).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice, but each slice goes by the name of its file")
    fitting.check_files(options, files)
    x, mask = _read(options)
    # Only --factors needs the modes before the fit, and finding them copies the data.
    if options.factors is not None:
        modes = stacked(x, mask, None, "x").modes
        check_factors(options, files, modes.dims if modes else None, 3)

    def locate(error: NotFiniteError) -> tuple[str, Any]:
        if options.steps:
            return repr(list(x)[error.index[0]]), error.index[1:]
        return repr(options.file), error.index

    model, duration = fitting.timed_fit(lambda: solver.fit(x, mask), locate)
    fitting.deliver(model, options, duration)


def _read(options: Options) -> tuple[Any, Any]:
    """The data and its mask. Several files are slices that go by the files' names."""
    if options.modes is not None:
        return read_data(arguments.with_options(options, absent=options.absent or "missing")), None
    if not options.steps:
        x = read_data(options)
        return x, mask_of(x, options)
    files = in_order_of_steps(input_files(options))
    found = {file: _read(arguments.with_options(options, file=file, steps=[])) for file in files}
    return {file: x for file, (x, _) in found.items()}, [mask for _, mask in found.values()]
