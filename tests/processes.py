"""Running the command, and other Python processes, from a test."""

import inspect
import io
import os
import runpy
import subprocess
import sys
from contextlib import redirect_stdout

import hosvd


def main(arguments):
    """Runs `python -m hosvd` in this process, and returns its status."""
    before, sys.argv = sys.argv, ["hosvd", *map(str, arguments)]
    try:
        runpy.run_module("hosvd", run_name="__main__")
    except SystemExit as stop:
        return stop.code
    finally:
        sys.argv = before


def config():
    """What `show_config` prints, by name."""
    with redirect_stdout(io.StringIO()) as text:
        hosvd.show_config()
    return {
        name: value.strip() for name, value in (line.split(":", 1) for line in text.getvalue().splitlines())
    }


def threads_in_use():
    return int(config()["threads"])


def python_output(code, *arguments, **variables):
    """The words that `code` prints, in an environment with these variables added."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=300).split()


def python_running(*lines, before="pass"):
    """One process for several command lines, since starting it takes longest. It exits with their sum."""
    code = f"import runpy, sys; {before}\n{inspect.getsource(main)}sys.exit(sum(main(a.split()) for a in sys.argv[1:]))"
    return [sys.executable, "-c", code, *lines]
