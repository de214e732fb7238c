"""The file from which a fit that is started again goes on where it stopped."""

import importlib.metadata
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hosvd._archive import Archive, read_archive, write_archive
from hosvd._fit.fingerprints import fingerprint, is_same_data
from hosvd._fit.packing import packed, unpacked
from hosvd._operands.base import Operand
from hosvd._operands.collectives import Collectives
from hosvd._runtime.files import check_writable
from hosvd._runtime.typing import Array, PathLike

KIND = "checkpoint"


class Checkpoint:
    """A fit's `history`, and the progress of each of its stages under a name. Without a `path` it does nothing.

    A fit that goes on takes the same steps as at first, with the same random numbers from `rng`, but each stage begins
    from what it has `recalled`. The `options` and the `data` tell whether a file is this fit's own.

    On MPI, only process 0 touches the file. All processes must call the constructor, `is_due` and `write` together.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        seconds: float = 0.0,
        options: Mapping[str, str] | None = None,
        rng: np.random.Generator | None = None,
        data: Sequence[Operand | Array] = (),
    ) -> None:
        self.path, self.history = path, list[float]()
        self._stages: dict[str, tuple[Any, Any]] = {}  # each with the state of `rng` at that point
        self._ahead: list[str] = []  # those of the file that this run has not reached
        self._marks: list[Any] = []
        if path is None:
            return
        self._seconds, self._due, self._data = seconds, time.monotonic() + seconds, data
        self._options = {"release of hosvd": importlib.metadata.version("hosvd"), **(options or {})}
        self._bits = (rng or np.random.default_rng(0)).bit_generator
        self._seed = self._bits.state
        self._file, self._name = Path(path).resolve(), f"the checkpoint {os.fspath(path)!r}"
        self._collectives = data[0].collectives if data and isinstance(data[0], Operand) else Collectives()
        if saved := self._collectives.agreed(self._read() if self._collectives.is_root else None):
            options, marks, self._seed, self.history, self._stages = saved
            self._check_is_own(options, marks)
            self._bits.state, self._ahead = self._seed, list(self._stages)

    def _read(self) -> Any:
        check_writable(self._file)
        if not os.access(self._file.parent, os.W_OK):
            raise PermissionError(f"cannot write {self._name}: its folder is read-only")
        if not self._file.exists():
            return None
        try:
            if not self._file.is_file() or (archive := read_archive(self._file)).kind != KIND:
                raise ValueError("it holds something else")
            options, marks, seed, history, stages = unpacked(archive.fields["state"], archive.arrays)
            return dict(options), list(marks), dict(seed), list(history), dict(stages)
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(
                f"{self._name} is damaged, or is no checkpoint of this release, and was left as it is: remove it to "
                "start afresh, or choose another name"
            ) from error

    def _check_is_own(self, options: Mapping[str, str], marks: list[Any]) -> None:
        if others := [name for name, value in self._options.items() if options.get(name) != value]:
            difference = f"with another {others[0]}"
        elif not self._collectives.agreed(is_same_data(marks, self.marks())):
            difference = "of other data"
        else:
            return
        raise ValueError(
            f"{self._name} is that of a fit {difference}: remove it to start afresh, or choose another name"
        )

    def marks(self) -> list[Any]:
        """The data's fingerprints. A fit that converges before anything is written is spared that pass over it."""
        if self.path is not None and not self._marks:
            self._marks = list(map(fingerprint, self._data))
        return self._marks

    @property
    def is_catching_up(self) -> bool:
        """Whether the fit has yet to reach the stage at which it stopped."""
        return bool(self._ahead)

    def recalled(self, stage: str) -> Any:
        """The progress that an earlier run made in this stage, or None."""
        if stage not in self._ahead:
            return None
        del self._ahead[: self._ahead.index(stage) + 1]
        progress, self._bits.state = self._stages[stage]
        return progress

    def hold(self, stage: str, progress: Any) -> None:
        """Have this in the file from the next `write` on. It must be of types that can be `packed`, and not change."""
        if self.path is not None:
            self._stages[stage] = progress, self._bits.state

    def is_due(self) -> bool:
        return self.path is not None and self._collectives.agreed(time.monotonic() >= self._due)

    def write(self) -> None:
        if not self._stages:
            return
        state = self._options, self.marks(), self._seed, self.history, self._stages
        if self._collectives.is_root:
            described, arrays = packed(state)
            write_archive(self._file, Archive(KIND, {"state": described}, arrays))
        self._due = time.monotonic() + self._seconds

    def remove(self) -> None:
        if self.path is not None and self._collectives.is_root:
            self._file.unlink(missing_ok=True)
