"""What the result of any fit has, whatever its parts: the record of the fit, labels, and a file."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from hosvd._archive import Archive, Saveable
from hosvd._arrays.dense import read_only
from hosvd._labels.modes import Modes, WithModes
from hosvd._runtime.typing import Array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fitted(Saveable, WithModes):
    """Each model's class describes these fields, whose meaning depends on the fit."""

    relative_error: float = math.nan
    converged: bool = True
    history: Array = field(default_factory=lambda: np.empty(0))
    objective: float = math.nan
    _modes: Modes | None = None

    _kind: ClassVar[str]

    def __post_init__(self) -> None:
        self._set(history=read_only(np.array(self.history, float)), relative_error=float(self.relative_error))
        self._set(objective=float(self.relative_error if math.isnan(self.objective) else self.objective))

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def _labelled(self, modes: Modes | None) -> Self:
        """The same model, with these names and labels."""
        if modes is self._modes:
            return self
        model = object.__new__(type(self))
        model._set(**vars(self) | {"_modes": modes})
        return model

    @abstractmethod
    def _summary(self) -> str:
        """The sizes and the error, for `repr`."""

    @property
    def n_iter(self) -> int:
        """The number of iterations that the fit took."""
        return len(self.history)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The fields and arrays of a file. Each subclass adds its own."""
        fields: dict[str, Any] = {"converged": bool(self.converged)}
        arrays = {name: np.array(getattr(self, name)) for name in ("relative_error", "history", "objective")}
        if self._modes is not None:
            fields["labels"] = [labels.to_json() for labels in self._modes]
        return fields, arrays

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        """The constructor's arguments for what `_contents` stored."""
        fields, arrays = archive.fields, archive.arrays
        return {
            "objective": float(arrays["objective"]),
            "relative_error": float(arrays["relative_error"]),
            "converged": fields["converged"],
            "history": arrays["history"],
            "_modes": Modes.from_json(fields["labels"]) if "labels" in fields else None,
        }

    def _to_archive(self) -> Archive:
        return Archive(self._kind, *self._contents())

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        return cls(**cls._arguments(archive))

    def __reduce__(self) -> tuple[Any, ...]:
        # The labels go beside the archive, since pickle takes classes that a model file does not.
        return self._from_archive, (self._labelled(None)._to_archive(),), {"_modes": self._modes}

    def __repr__(self) -> str:
        text = self._summary() if self._modes is None else f"dims={self.dims}, {self._summary()}"
        if self.n_iter:
            text += f", n_iter={self.n_iter}"
        if self.n_iter or not self.converged:
            text += f", converged={self.converged}"
        return f"{type(self).__name__}({text})"
