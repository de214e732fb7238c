"""Options that several commands share."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from hosvd._io.reading import read_tensor

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Options: TypeAlias = argparse.Namespace
Parser: TypeAlias = argparse.ArgumentParser


def add_command(commands: Commands, name: str, run: Callable[[Options], None]) -> Parser:
    """A command that calls `run`, whose docstring is its help."""
    parser: Parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_run_options(parser: Parser, *, seeded: bool = True) -> None:
    if seeded:
        parser.add_argument("--seed", type=int, default=0, help="of the random numbers (default: 0)")
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores")
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        default=sys.stderr.isatty(),
        help="show progress bars (default: on a terminal)",
    )


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, words(text)))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected whole numbers such as 4 or 4,4,2, got {text!r}") from None


def ranks(text: str) -> int | tuple[int, ...]:
    numbers = integers(text)
    return numbers[0] if len(numbers) == 1 else numbers


def assignment(text: str) -> tuple[str, str]:
    mode, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected MODE=VALUE, such as item=52, got {text!r}")
    return mode, value


def given(**values: Any) -> dict[str, Any]:
    """The options that were given, so that the others keep the library's defaults."""
    return {name: value for name, value in values.items() if value is not None}


def add_assignments(parser: Any, flag: str, metavar: str, about: str) -> None:
    parser.add_argument(flag, action="append", type=assignment, metavar=metavar, help=about, default=[])


def add_table_format(parser: Any) -> None:
    """`parser` may also be a group of a parser's options."""
    add_assignments(
        parser, "--column", "MODE=HEADING", "a mode's heading or, with no header, position from 0"
    )
    parser.add_argument("--separator", type=lambda text: text.replace(r"\t", "\t"), help="default: detected")
    parser.add_argument("--encoding", help="default: detected")
    parser.add_argument("--unquoted", action="store_true", help="quotation marks are part of the labels")
    parser.add_argument("--sheet", metavar="NAME", help="of a workbook in which several have the columns")


def table_columns(options: Options) -> dict[str, Any]:
    by_position = all(column.isdecimal() for _, column in options.column)
    return {mode: int(column) if by_position else column for mode, column in options.column}


def table_format(options: Options) -> dict[str, Any]:
    described = given(separator=options.separator, encoding=options.encoding, sheet=options.sheet)
    return described | {"quoted": not options.unquoted}


def add_tensor_options(parser: Parser) -> None:
    parser.add_argument("--variable", metavar="NAME", help="the array to take from a .mat or .npz file")
    parser.add_argument("--index-base", type=int, choices=[0, 1], help="of sparse text (default: detected)")
    parser.add_argument(
        "--shape", type=integers, metavar="I,J,K", help="of a FROSTT tensor with empty last slices"
    )


def read_input(options: Options) -> Any:
    return read_tensor(
        options.file, index_base=options.index_base, shape=options.shape, variable=options.variable
    )
