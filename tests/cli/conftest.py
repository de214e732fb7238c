import shlex
from typing import NamedTuple

import pytest

from hosvd._cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def summary(self):
        assert self.status == 0, self.err
        return {
            name: value.strip() for name, _, value in (line.partition(":") for line in self.out.splitlines())
        }

    def failed_with(self, cause):
        one_line = self.err.startswith("hosvd: error: ") and self.err.count("\n") == 1
        return self.status != 0 and not self.out and one_line and cause in self.err


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a temporary folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capsys.readouterr())

    return run
