"""What the commands that fit a model share: their options, the checks before the fit, and the outputs after it."""

import cmath
import time
from collections.abc import Callable, Sequence
from typing import Any

from hosvd import plot
from hosvd._arrays.scaling import NotFiniteError
from hosvd._cli import arguments
from hosvd._cli.arguments import Options, Parser, given
from hosvd._cli.factors import factors_written
from hosvd._cli.info import describe_model
from hosvd._cli.output import check_outputs, check_plot, plot_written, print_summary
from hosvd._tucker.model import Tucker


def add_fit_options(parser: Parser, drawn: str = "the factors", *, seeded: bool = True) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", help="the model file to write")
    parser.add_argument("--factors", metavar="FOLDER", help="write each factor there as CSV, with its labels")
    parser.add_argument("--plot", metavar="IMAGE", help=f"draw {drawn}")
    parser.add_argument("--max-iter", type=int, metavar="N", help="the most iterations (default: 1000)")
    parser.add_argument(
        "--tol", type=float, help="stop once a sweep lowers the objective by this fraction or less"
    )
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="keep the fit's progress there, and go on from it"
    )
    parser.add_argument("--checkpoint-seconds", type=float, metavar="S", help="how often (default: 300)")
    parser.add_argument("--missing", action="store_true", default=None, help="take NaN for a missing value")
    arguments.add_run_options(parser, seeded=seeded)


def add_component_options(parser: Parser) -> None:
    parser.add_argument("-r", "--rank", type=int, required=True, help="the number of components")
    parser.add_argument(
        "--starts", type=int, metavar="N", help="how many to try (default: to suit the problem)"
    )


def solver_settings(options: Options, *names: str) -> dict[str, Any]:
    """Those of the options that all solvers take, and of the other `names`, that were given."""
    if options.checkpoint is None and options.checkpoint_seconds is not None:
        raise ValueError("--checkpoint-seconds needs --checkpoint")
    names += "max_iter", "tol", "checkpoint", "checkpoint_seconds", "threads", "progress"
    return given(rng=getattr(options, "seed", None), **{name: getattr(options, name) for name in names})


def check_files(options: Options, inputs: Sequence[str]) -> None:
    check_plot(options.plot)
    check_outputs([options.output, options.plot, options.checkpoint], inputs)


def timed_fit(fit: Callable[[], Any], locate: Callable[[NotFiniteError], tuple[str, Any]]) -> tuple[Any, str]:
    """The model, and how long it took. `locate` names the input and the index of a value that is not finite."""
    start = time.perf_counter()
    try:
        return fit(), f"{time.perf_counter() - start:.3g} s"
    except NotFiniteError as error:
        name, index = locate(error)
        if_gap = "if NaN marks missing values, use --missing (which tucker takes with --hooi)"
        remedy = if_gap if cmath.isnan(error.value) else "replace it"
        raise ValueError(f"{name} has {error.value} at index {index}: {remedy}") from error


def deliver(model: Any, options: Options, duration: str, categorical: Sequence[int] = ()) -> None:
    if isinstance(model, Tucker) and not model.nonnegative:
        plotted = plot_written(options.plot, lambda axes: plot.spectra(model, ax=axes))
    else:
        panels = len(model.factors) - len(getattr(model, "whole_modes", ()))
        plotted = plot_written(
            options.plot, lambda axes: plot.factors(model, categorical=categorical, axes=axes), panels
        )
    with plotted, factors_written(options.factors, model):
        if options.output is not None:
            model.save(options.output)
    print_summary(describe_model(model) | {"time": duration})
