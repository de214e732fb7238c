"""Reading a command's data: a tensor in one file or several, or a long table."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
from scipy.sparse import coo_array

import hosvd
from hosvd._arrays.files import check_not_input
from hosvd._arrays.lazy import LazyArray
from hosvd._cli import arguments
from hosvd._cli.arguments import Options, refuse
from hosvd._cli.output import report
from hosvd._cli.steps import in_order_of_steps
from hosvd._io.parts import own_box, read_part
from hosvd._io.reading import check_index_base, check_sizes, read_tensor
from hosvd._io.simulation.array import FileArray
from hosvd.distributed._comm.communicator import Communicator

DENSE = np.ndarray, FileArray
OUTPUT_OPTIONS = ("output", "plot", "checkpoint", "low", "high")
TABLE_OPTIONS = ("value", "decimal", "column", "separator", "encoding", "unquoted", "sheet")
TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".zip"}


def input_files(options: Options) -> list[str]:
    return [options.file, *getattr(options, "steps", ())]


def read_input(options: Options) -> Any:
    files = in_order_of_steps(input_files(options))
    names = options.variable or [None]
    x = read_tensor(
        files if len(files) > 1 else files[0],
        index_base=options.index_base,
        shape=options.shape,
        variable=names if len(names) > 1 else names[0],
        dtype=options.dtype,
    )
    # Only now is it known whether links lead to other files than those that were named.
    for output in filter(None, (getattr(options, name, None) for name in OUTPUT_OPTIONS)):
        check_not_input(output, x)
    return x


def read_data(options: Options, comm: Communicator | None = None) -> Any:
    """With `comm`, all of its processes call this, and each gets a part of a FROSTT file."""
    return _read_tensor(options, comm) if options.modes is None else _read_table(options)


def mask_of(x: Any, options: Options) -> LazyArray | None:
    """That of --missing, worked out as it is read, so that an array on disk can stay there."""
    if not options.missing or not isinstance(x, DENSE):
        return None
    return LazyArray(x.shape, np.dtype(bool), lambda region: ~np.isnan(x[region]))


def is_table(file: str) -> bool:
    return not TABLE_SUFFIXES.isdisjoint(PurePath(file.lower()).suffixes)


def _read_table(options: Options) -> hosvd.Labelled:
    refuse(options, "with --modes", "variable", "index_base", "shape", "dtype")
    if options.steps:
        raise ValueError(f"--modes takes one table, got {len(options.steps) + 1} files")
    if options.missing and options.absent != "missing":
        raise ValueError("--missing is for tensors: if a table has blank values, use --absent missing")
    return hosvd.from_table(
        options.file,
        options.modes,
        options.value,
        absent=options.absent,
        columns=arguments.table_columns(options),
        decimal=options.decimal,
        **arguments.table_format(options),
    )


def _read_tensor(options: Options, comm: Communicator | None) -> Any:
    if stray := [name for name in TABLE_OPTIONS if getattr(options, name)]:
        raise ValueError(f"--{stray[0]} is for a table: name its columns of labels with --modes")
    try:
        x = read_input(options) if comm is None else _read_part(options, comm)
    except ValueError as error:
        if not is_table(options.file):
            raise
        raise ValueError(f"{error}. If it is a table, name its columns with --modes and --value") from error
    if isinstance(x, hosvd.CP):
        raise ValueError(f"{options.file!r} holds a CP model, not a tensor to decompose")
    if isinstance(x, DENSE):
        if options.absent == "missing":
            raise ValueError(
                f"{options.file!r} is dense, so nothing is absent: if NaN marks its gaps, use --missing"
            )
        return x
    if options.absent == "missing":
        x = observed_entries(x, options, comm or Communicator())
    elif options.missing:
        raise ValueError(
            "--missing is for dense tensors: if what a sparse one leaves out is unknown, use --absent missing"
        )
    as_kind = hosvd.Observed if options.absent == "missing" else lambda entries: entries
    if comm is None:
        return as_kind(x)
    box = own_box(comm, x)
    return box and replace(box, array=as_kind(box.array))


def _read_part(options: Options, comm: Communicator) -> coo_array:
    bases = None if options.index_base is None else check_index_base(options.index_base)
    return read_part(comm, options.file, bases, None if options.shape is None else check_sizes(options.shape))


def observed_entries(x: coo_array, options: Options, comm: Communicator) -> coo_array:
    """Those of this process's entries that are observations. The processes hold a file's lines in their order."""
    kept = ~np.isnan(x.data) if options.missing else np.ones(x.nnz, bool)
    # `write_tensor` ends a FROSTT file with a zero in the last corner if nothing else would reach the shape.
    counts, corner = comm.all_gather(x.nnz), np.array(x.shape) - 1
    has_last = bool(x.nnz) and not any(counts[comm.process + 1 :])
    others = np.array([indices[: x.nnz - has_last].max(initial=-1) for indices in x.coords])
    falls_short = sum(counts) > 1 and (comm.all_reduce(others, np.maximum) < corner).any()
    is_mark = has_last and falls_short and x.data[-1] == 0 and ([i[-1] for i in x.coords] == corner).all()
    if is_mark:
        kept[-1] = False
    if comm.all_reduce(bool(is_mark), max):  # only the root's reports are shown
        report(
            "warning",
            f"the zero on the last line of {options.file!r} is taken to mark the shape, not as a value",
        )
    return coo_array((x.data[kept], tuple(indices[kept] for indices in x.coords)), shape=x.shape)
