"""Arguments that several commands share."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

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
    parser.add_argument("--threads", type=int, metavar="N", help="default: all that this process may use")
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


def add_table_options(parser: Parser, *, columns: bool = True) -> None:
    """With `columns`, also the options that name them."""
    table = parser.add_argument_group("tables with a row for each entry (CSV, Parquet, Excel, JSON Lines)")
    if columns:
        table.add_argument("--modes", type=words, metavar="A,B,C", help="the columns of labels")
        table.add_argument("--value", metavar="COLUMN", help="the column of values (default: count the rows)")
    table.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma (default: detected)"
    )
    add_table_format(table)


def add_absent(parser: Parser, default: str) -> None:
    about = f"what the entries that a table or a sparse file leaves out are (default: {default})"
    parser.add_argument("--absent", choices=["zero", "missing"], help=about)


def add_input(parser: Parser, about: str, more: str = "the steps of a new first mode") -> None:
    parser.add_argument("file", metavar="FILE", help=about)
    parser.add_argument("steps", nargs="*", metavar="FILE", default=[], help=f"more files, as {more}")
    add_tensor_options(parser)


def add_tensor_options(parser: Parser) -> None:
    parser.add_argument(
        "--variable",
        action="append",
        metavar="NAME",
        help="the array to take from a file that holds several; repeat it to stack them as a new mode",
    )
    parser.add_argument("--index-base", type=int, choices=[0, 1], help="of sparse text (default: detected)")
    parser.add_argument(
        "--shape",
        type=integers,
        metavar="I,J,K",
        help="of raw binary, or of a FROSTT tensor with empty last slices",
    )
    parser.add_argument("--dtype", metavar="TYPE", help="of raw binary, such as float32 or big-endian '>f8'")


def with_options(options: Options, **changes: Any) -> Options:
    return Options(**vars(options) | changes)


def refuse(options: Options, where: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} cannot be used {where}")
