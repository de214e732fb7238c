"""`--factors`: a model as a folder of CSV files, with one for each mode and one for the weights or the core."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hosvd._cli.arguments import Options
from hosvd._cli.output import cells, check_outputs, csv_text, written
from hosvd._coupled.model import CoupledCP
from hosvd._cp.model import CP
from hosvd._parafac2.model import PARAFAC2Model
from hosvd._runtime.signals import writing_scope
from hosvd._runtime.typing import Array
from hosvd._tucker.model import Tucker

# A mode's name is cut to this many characters in its file's name, which then fits the usual limit of 255 bytes.
NAME_LENGTH = 50
FACTOR_FILE = re.compile(r"(mode\d+(-\w*)?|weights|core)\.csv")


def factor_files(folder: str, dims: Sequence[Hashable] | None, order: int, *, is_cp: bool) -> list[str]:
    """The path for each mode, and last that for the weights or the core.

    A mode's position keeps its file apart from all others, whatever is left of its name.
    """
    stems = [f"mode{mode}" for mode in range(order)]
    for mode, name in enumerate(dims or ()):
        stems[mode] += "-" + re.sub(r"\W+", "_", str(name)).strip("_")[:NAME_LENGTH]
    return [str(Path(folder, f"{stem}.csv")) for stem in [*stems, "weights" if is_cp else "core"]]


def check_factors(
    options: Options,
    inputs: Sequence[str],
    dims: Sequence[Hashable] | None,
    order: int,
    *,
    is_cp: bool = True,
) -> None:
    """Refuse before the work a folder that cannot be made or would mix two models, or a file that is in use."""
    if (folder := options.factors) is None:
        return
    others = [*inputs, options.output, options.plot, options.checkpoint]
    if Path(folder).is_dir():
        files = factor_files(folder, dims, order, is_cp=is_cp)
        check_outputs(files, others)
        found = {path for path in Path(folder).iterdir() if FACTOR_FILE.fullmatch(path.name)}
        used = {Path(path).resolve() for path in [*files, *others] if path}
        if stale := sorted(path.name for path in found if path.resolve() not in used):
            raise ValueError(
                f"{folder!r} has {', '.join(stale)}, which would pass for part of the new model: move such files "
                "away, or give --factors another folder"
            )
    elif Path(folder).exists():
        raise ValueError(f"--factors needs a folder, but {folder!r} is a file")
    else:
        check_outputs([folder], others)


@contextmanager
def factors_written(folder: str | None, model: CP | CoupledCP | Tucker | PARAFAC2Model) -> Iterator[None]:
    """Each file as by `written`, in a folder that is made if need be."""
    if folder is None:
        yield
        return
    files = factor_files(folder, model.dims, len(model.factors), is_cp=not isinstance(model, Tucker))
    with writing_scope(), ExitStack() as stack:
        if not Path(folder).exists():
            Path(folder).mkdir()
            stack.callback(_remove_if_empty, folder)
        for path, text in zip(files, _tables(model), strict=True):
            stack.enter_context(written(path, text.encode()))
        yield


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        Path(folder).rmdir()


def _tables(model: CP | CoupledCP | Tucker | PARAFAC2Model) -> Iterator[str]:
    names = model.dims or [f"mode{mode}" for mode in range(len(model.factors))]
    labels = model.labels or {}
    factors: Any = model.factors.values() if isinstance(model, CoupledCP) else model.factors
    for name, factor in zip(names, factors, strict=True):
        if isinstance(factor, tuple):
            yield _profiles(factor, names[:2], labels)
            continue
        own = cells(labels[name]) if labels else range(len(factor))
        rows = ([label, *row.tolist()] for label, row in zip(own, factor, strict=True))
        yield csv_text([name, *(f"component{r}" for r in range(factor.shape[1]))], rows)
    if isinstance(model, CP | PARAFAC2Model):
        yield csv_text(["component", "weight"], enumerate(model.weights.tolist()))
    elif isinstance(model, CoupledCP):
        header = ["component", *(f"block{k}" for k in range(len(model.blocks)))]
        yield csv_text(header, ([r, *own] for r, own in enumerate(model.weights.T.tolist())))
    else:
        rows = ([*index, value.item()] for index, value in np.ndenumerate(model.core))
        yield csv_text([*names, "core"], rows)


def _profiles(profiles: Sequence[Array], names: Sequence[Hashable], labels: dict[Hashable, Any]) -> str:
    """Those of all slices, each row with the labels of its slice and of itself."""
    slices = cells(labels[names[0]]) if labels else range(len(profiles))
    own = iter(cells(labels[names[1]]) if labels else ())
    rows = (
        [label, next(own, place), *row]
        for label, profile in zip(slices, profiles, strict=True)
        for place, row in enumerate(profile.tolist())
    )
    return csv_text([*names, *(f"component{r}" for r in range(profiles[0].shape[1]))], rows)
