"""The result of a coupled fit."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hosvd._archive import Archive
from hosvd._cp.model import CP
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._model.fitted import Fitted
from hosvd._model.frames import factor_frame
from hosvd._runtime.typing import Array, DType
from hosvd._schema import check_contents

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class CoupledCP(Fitted):
    """CP models of several blocks of data, whose modes of one name have one factor.

    Columns have length 1. The components are in the same order in all blocks, descending by the share of the blocks
    that they make up. Each block has its own weights, so a component may be absent from some. A weight is negative or
    complex only where the block has no factor of its own that could take the sign. The arrays are read-only.

    Attributes
    ----------
    blocks : tuple of CP
        Each block's model, over all the labels of its modes, also those that only other blocks had. It has its own
        `relative_error`, `loss` and `shrinkage`, and can `predict`, `project` and rebuild the block. A name that it has
        twice is told apart by the mode's position, as in "region_0" and "region_1".
    modes : tuple of tuple
        For each block, the names of its modes.
    relative_error : float
        The root mean square of the blocks' relative errors. If `block_weights` were given, it is weighted so that for
        least squares it is the relative error of all the weighted blocks together. NaN for a model built by hand.
    objective : float
        What the fit minimised and stopped on, which compares fits of the same data with the same options. For plain
        least squares, it is `relative_error`.
    converged : bool
        False if the fit stopped before it met its tolerance.
    history : ndarray of shape (n_iter,)
        The relative error after each iteration. It may rise where `objective` is something else.

    Raises
    ------
    ValueError
        If the blocks differ in rank, or in the factor of a name.

    See Also
    --------
    CoupledCPD : The solver.
    load : Open a saved model.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x, y = np.outer([3, 4], [1, 2, 2]), np.outer([3, 4], [5, 0])
    >>> model = hosvd.CoupledCPD(1).fit([x, y], [("site", "year"), ("site", "soil")])
    >>> model.factors["site"].round(6).tolist(), model.weights.round(6).tolist()
    ([[0.6], [0.8]], [[15.0], [25.0]])
    """

    blocks: tuple[CP, ...]
    modes: tuple[tuple[Hashable, ...], ...]

    _kind: ClassVar[str] = "coupled-cp"

    def __post_init__(self) -> None:
        self._set(blocks=tuple(self.blocks), modes=tuple(map(tuple, self.modes)))
        if not self.blocks or [len(block.factors) for block in self.blocks] != list(map(len, self.modes)):
            raise ValueError(
                f"modes must have a name for each mode of each of one or more blocks, got {self.modes}"
            )
        factors, labels = self.factors, dict[Hashable, Labels]()
        for block, names in zip(self.blocks, self.modes, strict=True):
            if block.rank != self.rank:
                raise ValueError(f"the blocks must have one rank, got {[each.rank for each in self.blocks]}")
            for mode, (name, factor) in enumerate(zip(names, block.factors, strict=True)):
                if not np.array_equal(factor, factors[name]):
                    raise ValueError(f"the blocks differ in the factor of {name!r}")
                own = block._modes[mode].renamed(name) if block._modes else Labels.counting(name, len(factor))
                labels.setdefault(name, own)
        whole = self._modes or Modes(labels.values())
        if (whole.dims, whole.shape) != (tuple(factors), tuple(map(len, factors.values()))):
            raise ValueError(f"the labels ({whole.describe()}) do not fit the factors")
        pairs = zip(self.blocks, self.modes, strict=True)
        self._set(
            _modes=whole,
            blocks=tuple(block._labelled(_modes_of_block(whole, names)) for block, names in pairs),
        )
        super().__post_init__()

    @property
    def factors(self) -> Mapping[Hashable, Array]:
        """Each name's factor, with a row for each of its labels and a column for each component."""
        factors: dict[Hashable, Array] = {}
        for names, block in zip(self.modes, self.blocks, strict=True):
            factors.update(zip(names, block.factors, strict=True))
        return MappingProxyType(factors)

    @property
    def weights(self) -> Array:
        """The size of each component in each block, in the block's units: a row for each block."""
        return np.array([block.weights for block in self.blocks])

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.blocks[0].rank

    @property
    def dtype(self) -> DType:
        """The type of the blocks' entries."""
        return self.blocks[0].dtype

    def to_dense(self, *, threads: int | None = None) -> list[Array]:
        """Rebuild all blocks, with predictions in their gaps. For a part of one, use that block's own `to_dense`.

        Parameters
        ----------
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        list of ndarray
            The blocks, in the order of the model's `labels`.
        """
        return [block.to_dense(threads=threads) for block in self.blocks]

    def to_frame(self, mode: Hashable) -> "pd.DataFrame":
        """One factor as a table, with a row for each label and a column for each component.

        Parameters
        ----------
        mode : name
            The name of the factor's modes.

        Returns
        -------
        pandas.DataFrame of shape (I_n, rank)
            A copy of ``factors[mode]``.

        Raises
        ------
        ValueError
            If the model has no such mode.
        ImportError
            If pandas is not installed.
        """
        assert self._modes is not None
        if mode not in self._modes.dims:
            raise ValueError(f"mode must be one of {self._modes.dims}, got {mode!r}")
        return factor_frame(self.factors[mode], self._modes[self._modes.dims.index(mode)])

    def predict(self, table: Any, block: int, *, threads: int | None = None) -> "pd.Series[Any]":
        """One block's value for each row of a table of labels, also for labels that only other blocks had.

        Parameters
        ----------
        table : DataFrame, dict, str or path-like
            A column for each mode of the block, as for `CP.predict`.
        block : int
            The block's position.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        pandas.Series of shape (rows,)
            The values, with the index of a pandas `table`.
        """
        return self.blocks[block].predict(table, threads=threads)

    def _summary(self) -> str:
        text = f"shapes={[block.shape for block in self.blocks]}, rank={self.rank}, dtype={self.dtype}"
        return f"{text}, relative_error={self.relative_error:.4g}"

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Each block is stored as a CP model is, but for its factors and labels, which are stored once."""
        fields, arrays = super()._contents()
        factors, blocks = self.factors, []
        arrays |= {f"factor_{number}": factor for number, factor in enumerate(factors.values())}
        for k, (block, names) in enumerate(zip(self.blocks, self.modes, strict=True)):
            own_fields, own = block._labelled(None)._contents()
            blocks.append(own_fields | {"factors": [list(factors).index(name) for name in names]})
            arrays |= {f"block{k}_{name}": array for name, array in own.items() if "factor_" not in name}
        return fields | {"blocks": blocks}, arrays

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        arguments, stored = super()._arguments(archive), archive.arrays
        blocks, modes = [], []
        for k, fields in enumerate(archive.fields["blocks"]):
            prefix = f"block{k}_"
            arrays = {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}
            arrays |= {f"factor_{mode}": stored[f"factor_{n}"] for mode, n in enumerate(fields["factors"])}
            check_contents(own := Archive(CP._kind, fields, arrays))
            blocks.append(CP._from_archive(own))
            modes.append([arguments["_modes"].dims[number] for number in fields["factors"]])
        if any(name.startswith(f"block{len(blocks)}_") for name in archive.arrays):
            raise ValueError("its header and its contents disagree on the blocks")
        return arguments | {"blocks": blocks, "modes": modes}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.blocks, self.modes), {k: v for k, v in vars(self).items() if k != "blocks"}


def _modes_of_block(whole: Modes, names: Sequence[Hashable]) -> Modes:
    own = (whole[whole.dims.index(name)] for name in names)
    return Modes(
        labels.renamed(f"{labels.name}_{mode}") if names.count(labels.name) > 1 else labels
        for mode, labels in enumerate(own)
    ).named()
