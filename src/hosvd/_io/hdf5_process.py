"""Reading an HDF5 file in a process of its own.

The HDF5 library trusts the sizes in a file, and a damaged one makes it read past its buffers. That must not
end the user's process. The child runs this file as a script, so it imports nothing of hosvd and starts quickly.
"""

import faulthandler
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

MATLAB_ATTRIBUTES = ("MATLAB_class", "MATLAB_empty", "MATLAB_sparse", "MATLAB_object_decode")
# The seconds allowed for a request, or for one item of it, since damage can send the library into an endless loop.
PATIENCE = 120
SMALL_ARRAY = 1 << 20  # entries whose reading costs nothing beside starting this process


class Server:
    """The child's side. It hands out descriptions of groups and datasets, which it knows again by number."""

    def __init__(self, patience: float) -> None:
        import h5py

        self.h5py, self.patience = h5py, patience
        self.numbers: dict[Any, int] = {}
        self.items: list[Any] = []

    def restart_clock(self) -> None:
        faulthandler.dump_traceback_later(self.patience, exit=True)

    def open(self, path: str) -> dict[str, Any]:
        # Locks fail on many network file systems, and nothing is written.
        self.file = self.h5py.File(path, "r", locking=False)
        return self.describe(self.file["/"])

    def describe(self, item: Any) -> dict[str, Any]:
        self.restart_clock()
        number = self.numbers.setdefault(item, len(self.items))
        if number == len(self.items):
            self.items.append(item)
        attributes = {name: item.attrs[name] for name in MATLAB_ATTRIBUTES if name in item.attrs}
        if isinstance(item, self.h5py.Group):
            return {"number": number, "attributes": attributes}
        if item.external or item.is_virtual:
            raise ValueError(f"the values of {item.name} lie in another file")
        dtype = "O" if item.dtype.hasobject else item.dtype  # h5py's own types would need h5py in the parent
        layout = {"shape": item.shape, "dtype": dtype, "chunks": item.chunks}
        return {"number": number, "attributes": attributes, **layout}

    def members(self, number: int) -> dict[str, dict[str, Any]]:
        group = self.items[number]
        names = [name for name in group if isinstance(group.get(name, getlink=True), self.h5py.HardLink)]
        return {name: self.describe(group[name]) for name in names}

    def targets(self, number: int) -> list[dict[str, Any]]:
        """What the references in a dataset point to."""
        return [self.describe(self.file[reference]) for reference in self.items[number][...].flat]

    def block(self, number: int, region: tuple[slice, ...]) -> Any:
        return self.items[number][region]

    def arrays(self, path: str) -> dict[str, tuple[int, ...]]:
        """Open a file, and give the shape of each of its numeric datasets by its path."""
        shapes = {}

        def note(name: str, item: Any) -> None:
            if isinstance(item, self.h5py.Dataset) and item.shape and item.dtype.kind in "biufc":
                shapes[name] = item.shape

        self.file = self.h5py.File(path, "r", locking=False)
        self.file.visititems(note)
        return shapes

    def variable(self, name: str, wanted: tuple[str, ...]) -> dict[str, Any]:
        """All that the parent needs to know of a dataset, whose layout is tried here so that damage shows."""
        item = self.file[name]
        if item.external or item.is_virtual:
            return {"is_elsewhere": True}
        self._try_reading(item)
        attributes = {key: item.attrs[key] for key in wanted if key in item.attrs}
        if "DIMENSION_LIST" in item.attrs:  # which shows netCDF; its references cannot leave this process
            attributes["DIMENSION_LIST"] = None
        return {
            "is_elsewhere": False,
            "layout": {key: getattr(item, key) for key in ("shape", "dtype", "chunks", "compression")},
            "unwritten": item.fillvalue,
            "attributes": attributes,
            "dims": [dim.label or (len(dim) and dim[0].name.rpartition("/")[2]) for dim in item.dims],
        }

    def _try_reading(self, item: Any) -> None:
        """Check where each chunk lies, and read those that are stored unusually, and the first if that costs little."""
        corners = []
        if item.chunks:
            end, plain = os.path.getsize(self.file.filename), math.prod(item.chunks) * item.dtype.itemsize
            is_plain = not item.id.get_create_plist().get_nfilters()

            def check(chunk: Any) -> None:
                if chunk.byte_offset + chunk.size > end or (is_plain and chunk.size != plain):
                    raise ValueError(f"a chunk of {item.name} has the wrong place or size")
                if chunk.filter_mask:
                    corners.append(chunk.chunk_offset)

            item.id.chunk_iter(check)
        if item.size <= SMALL_ARRAY:
            item[...]
        elif not item.chunks or 8 * math.prod(item.chunks) <= item.size:
            corners.append((0,) * item.ndim)
        for corner in corners:
            item[tuple(slice(start, start + 1) for start in corner)]


def serve() -> None:
    sys.path[:], patience = pickle.load(sys.stdin.buffer)
    server, answers = None, os.fdopen(sys.stdout.fileno(), "wb")  # buffered, whatever PYTHONUNBUFFERED says
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            server = server or Server(patience)
            server.restart_clock()
            answer = getattr(server, method)(*arguments)
        except Exception as error:
            answer = (ImportError if isinstance(error, ImportError) else ValueError)(str(error))
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers, protocol=5)
        answers.flush()


class Client:
    """The parent's side."""

    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self.requests, self.answers = requests, answers
        pickle.dump((sys.path, PATIENCE), self.requests)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `Server`."""
        try:
            pickle.dump((method, arguments), self.requests)
            self.requests.flush()
            answer = pickle.load(self.answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise ValueError("the process that read it with h5py ended abruptly") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


@contextmanager
def hdf5_process() -> Iterator[Client]:
    # -P keeps this folder's modules from hiding others. The child needs no pool of BLAS threads.
    process = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        yield Client(cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout))
    finally:
        process.kill()
        with suppress(OSError):  # a request may be left unsent
            process.communicate()


if __name__ == "__main__":
    serve()
