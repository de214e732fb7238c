"""A table's file as bytes, and as text."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from pandas.io.common import get_handle, infer_compression

from hosvd._labels.labels import LabelWarning
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.optional import require
from hosvd._runtime.text import printable
from hosvd._runtime.typing import PathLike

UNICODE_FORMS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The code pages that may be guessed. Other Latin ones are left out, because a few accented letters are not
# enough to tell them from cp1252.
CODE_PAGES = ("cp1252", "cp1251", "cp932", "cp949", "gb18030")
LEADING_MARK = r"\ufeff(?<=[\r\n].)\ufeff*"  # A pattern is found quickly if it begins with a plain character.


@contextmanager
def failing_as(problem: str) -> Iterator[None]:
    """Give one `ValueError` for whatever a library raises on a damaged file, which may be of a dozen types."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"{problem}: {printable(str(error).strip() or type(error).__name__)}") from error


def without_marks(text: str, name: str, verbatim: bool) -> str:
    """Files that were joined leave byte order marks at the starts of lines. Anywhere else, one is part of a label."""
    top = re.escape(next(re.finditer(r"[^\r\n]+|$", text))[0])
    text = re.sub(rf'{LEADING_MARK}(?={top}|["\r\n]|$)', "", text)  # These cannot belong to a label.
    if verbatim or not (found := re.search(LEADING_MARK, text)):
        return text
    line = len(text[: found.end()].encode(errors="replace").splitlines())
    warn_caller(
        f"{name}, line {line}: a byte order mark at the start of a line is taken for that of a joined file, and "
        "dropped. If it is part of the label, put that in quotation marks",
        LabelWarning,
    )
    return re.sub(LEADING_MARK, "", text)


def _only_member(archive: ZipFile) -> str:
    """The one file in an archive. Folders do not count, nor do the hidden files that macOS adds."""
    members = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(("._", ".DS_Store"))
    ]
    if len(members) != 1:
        raise ValueError(f"it must hold one file, but has {len(members)}: {members[:5]}")
    return members[0]


class TableFile(NamedTuple):
    """The decompressed `content` of a file. `name` is its path as messages show it, and `suffix` tells its format."""

    name: str
    suffix: str
    content: bytes

    @classmethod
    def read(cls, path: PathLike) -> "TableFile":
        name, last = repr(os.fspath(path)), Path(path).name.lower()
        if os.path.isdir(path):  # No other table is a folder.
            return cls(name, ".parquet", b"")
        compression = infer_compression(last, "infer")
        with open(path, "rb") as file, failing_as(f"{name} cannot be decompressed"):
            if compression == "zip":
                with ZipFile(file) as archive:
                    member = _only_member(archive)
                    content, last = archive.read(member), member.lower()
            else:
                # pandas gets an open file, since it would take some names for addresses to download.
                with get_handle(file, "rb", compression=compression, is_text=False) as opened:
                    content, last = opened.handle.read(), Path(last).stem if compression else last
        if not content or content.isspace():
            raise ValueError(f"{name} is empty")
        return cls(name, Path(last).suffix, content)

    def text(self, encoding: str | None, or_unicode: bool) -> str:
        """The text, without its byte order mark and any NUL padding.

        With `or_unicode`, a given `encoding` is used only if the file is not in a Unicode encoding.
        """
        found = encoding
        if encoding is None or or_unicode:
            pages = CODE_PAGES if encoding is None else (encoding,)
            found = require("chardet", "reading a text file of unknown encoding").detect(
                self.content,
                max_bytes=len(self.content),
                include_encodings=UNICODE_FORMS + pages,
                no_match_encoding=pages[0],
            )["encoding"]
        if found is None:
            raise ValueError(
                f"{self.name} is not a text file: a workbook, a Parquet file or an archive is known by the ending "
                "of its name, such as .xlsx, .parquet or .zip"
            )
        try:
            text = self.content.decode(found)
        except (UnicodeError, LookupError) as error:
            raise ValueError(f"{self.name} cannot be read as {found} ({error}): give its encoding") from error
        if (encoding is None or or_unicode) and not found.lower().startswith("utf"):
            self._check_not_mixed()
        if encoding is None and not found.lower().startswith("utf") and not text.isascii():
            number, line = next(pair for pair in enumerate(text.splitlines(True), 1) if not pair[1].isascii())
            warn_caller(
                f"{self.name} is not UTF-8, and was read as {found}: line {number} is {line.strip()[:80]!r}. If that "
                "is garbled, give encoding (--encoding), such as 'cp1250' for Central European text",
                UnicodeWarning,
            )
        return text.lstrip("\ufeff").replace("\0", "")

    def _check_not_mixed(self) -> None:
        """Bytes of a code page seldom form valid UTF-8. If most do, any code page would garble them."""
        text = self.content.decode("utf-8", "replace")
        if 0 < 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):
            number, line = next(pair for pair in enumerate(text.splitlines(), 1) if "\ufffd" in pair[1])
            raise ValueError(
                f"{self.name} mixes encodings: it is mostly UTF-8, but line {number} is not ({line[:80]!r}); "
                "retype that line, or give encoding (--encoding) if the whole file is in a code page"
            )
