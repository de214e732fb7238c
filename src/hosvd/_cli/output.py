"""What commands print and write."""

import csv
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._runtime.files import atomic_write, check_not_read_only
from hosvd._runtime.optional import require
from hosvd._runtime.signals import stoppable
from hosvd._runtime.text import printable

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = tuple("=+-@＝＋－＠")


def report(kind: str, message: str) -> None:
    print(f"hosvd: {kind}: {printable(message)}", file=sys.stderr)


def print_summary(rows: Mapping[str, object]) -> None:
    width = max(map(len, rows)) + 2
    for name, value in rows.items():
        print(printable(f"{name + ':':{width}}{value}"))


def check_outputs(
    outputs: Iterable[str | None], inputs: Iterable[str | None], *, stores: bool = False
) -> None:
    """Refuse before the work what would fail after it, or would replace another of the command's files.

    With `stores`, an output may be a Zarr store, which is a folder.
    """
    taken = {Path(path).resolve() for path in inputs if path}
    for path in outputs:
        if path is None or (Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir()):
            continue  # a pipe or a device
        target = Path(path).resolve()
        if target.is_dir() and not (stores and Path(path).suffix.lower() == ".zarr"):
            raise ValueError(f"cannot write {path!r}: it is a folder")
        if held := [other for other in taken if target in other.parents]:
            raise ValueError(f"cannot write {path!r}: it holds {held[0].name!r}; choose another name")
        # An input may be a folder too.
        if target in taken or (
            target.exists() and any(o.exists() and (target.samefile(o) or o in target.parents) for o in taken)
        ):
            raise ValueError(f"cannot write {path!r}: this command also uses that file; choose another name")
        if not os.access(target.parent, os.W_OK):
            raise ValueError(f"cannot write {path!r}: its folder does not exist or is read-only")
        check_not_read_only(path)
        taken.add(target)


def check_plot(path: str | None) -> None:
    if path is not None:
        require("matplotlib", "--plot", "plot")
        from matplotlib.backend_bases import FigureCanvasBase

        if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"the plot's name must end in a format such as .png, .svg or .pdf, got {path!r}")
        # Some formats and settings need programs or fonts, such as TeX, that only drawing shows to be missing.
        _image(path, lambda axes: axes.set_title("trial"), panels=1)


def _image(path: str, draw: Callable[[Any], object], panels: int) -> bytes:
    from matplotlib.figure import Figure

    image = io.BytesIO()
    try:
        figure = Figure((max(6, 3.6 * panels), 4), layout="constrained")
        draw(figure.subplots(1, panels))
        figure.savefig(image, format=Path(path).suffix[1:].lower(), dpi=150)
    except Exception as error:  # each of matplotlib's backends has errors of its own
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot draw {path!r}: {cause}") from error
    return image.getvalue()


@contextmanager
def written(path: str, content: bytes) -> Iterator[None]:
    """Write the file first, and put it in place last: a failure leaves all outputs as they were."""
    with atomic_write(path) as file:
        file.write(content)
        file.flush()  # A full disk must show before any output is replaced.
        yield


def plot_written(
    path: str | None, draw: Callable[[Any], object], panels: int = 1
) -> AbstractContextManager[None]:
    return nullcontext() if path is None else written(path, _image(path, draw, panels))


def _inert(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, int | float | complex):
        return cell
    text = str(cell)
    return "'" + text if text.lstrip().startswith(FORMULA_STARTS) or text.startswith(("\t", "\r")) else text


def cells(column: Any) -> Any:
    """Those of an Index or a Series. Dates have no time of day if none has one, and a float32 only its own digits."""
    if column.dtype == np.float32:
        return column.to_numpy().astype(str).astype(float).tolist()
    return (column.astype(str) if column.dtype.kind == "M" else column).tolist()


def csv_text(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """CSV in which all text is in quotes, so that "007" can be told from a number."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def write_table(table: "pd.DataFrame", path: str | None) -> None:
    """Aligned on a terminal; otherwise CSV in UTF-8."""
    if path is None and sys.stdout.isatty():
        shown = table.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else printable(cell))
        print(shown.rename(columns=printable).to_string(index=False) if len(table) else "no results")
        return
    content = csv_text(
        table.columns, zip(*(cells(column) for _, column in table.items()), strict=True)
    ).encode()
    if path is None:
        rest = memoryview(content)
        with stoppable():
            while rest:  # under PYTHONUNBUFFERED, a write to a full disk takes what fits and raises nothing
                rest = rest[sys.stdout.buffer.write(rest) :]
    else:
        with atomic_write(path) as file:
            file.write(content)
