"""Starting other Python processes from a test."""

import os
import subprocess
import sys


def python_output(code, *arguments, **variables):
    """The words that `code` prints, in an environment with these variables added."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=300).split()


def python_running(*lines, before="pass"):
    """One process for several command lines, since starting it takes longest. It exits with their sum."""
    code = f"import sys; {before}; from hosvd._cli import main; sys.exit(sum(main(a.split()) for a in sys.argv[1:]))"
    return [sys.executable, "-c", code, *lines]
