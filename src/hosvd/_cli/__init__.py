"""The `hosvd` command: thin over the library, with one line for each error or warning."""

import _thread
import argparse
import io
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import version
from typing import Any, NoReturn

from hosvd._cli import compress, coupled, decompose, impute, info, launcher, parafac2, tags
from hosvd._cli.output import report

BAD_INPUT, BAD_USAGE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


class OneLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        report("error", f"{message} (see {self.prog} --help)")
        sys.exit(BAD_USAGE)


def build_parser() -> OneLineParser:
    about = "Compression, Tucker and CP decompositions, tag recommendation and search."
    parser = OneLineParser(prog="hosvd", description=about)
    parser.add_argument("--version", action="version", version=f"hosvd {version('hosvd')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in compress, decompose, parafac2, coupled, impute, info, tags:
        module.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with _lost_interrupts_repeated(), ExitStack() as stack:
        return _run(arguments, stack)


@contextmanager
def _lost_interrupts_repeated() -> Iterator[None]:
    """Python drops a KeyboardInterrupt that it raises in a finaliser, and h5py runs one after almost every read."""
    usual = sys.unraisablehook

    def hook(lost: Any) -> None:
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.01, _thread.interrupt_main).start()  # once the finaliser is over
        else:
            usual(lost)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual


def _shared_job(arguments: Sequence[str]) -> Any:
    """The processes meet before they parse the rest, so that one with a bad command line keeps none waiting."""
    if not arguments or arguments[0] not in decompose.DISTRIBUTED_COMMANDS:
        return None
    parser = OneLineParser(prog=f"hosvd {arguments[0]}", add_help=False)
    launcher.add_launcher_options(parser)
    return launcher.shared_job(arguments, parser.parse_known_args(arguments[1:])[0].mpi)


def _run(arguments: Sequence[str], stack: ExitStack) -> int:
    try:
        comm = _shared_job(arguments)
        if comm is not None and comm.rank:  # every message and error also reaches the root
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: report("warning", str(message))
        options = build_parser().parse_args(arguments, argparse.Namespace(comm=comm))
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough. Python would fail once more on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        report("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return BAD_INPUT
    except (ValueError, TypeError, ImportError, MemoryError) as error:
        report("error", str(error) or repr(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        report("error", "interrupted")
        return INTERRUPTED
    return 0
