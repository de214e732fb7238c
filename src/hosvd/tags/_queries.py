"""Queries as users give them, turned into codes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hosvd._labels.labels import UNKNOWN, Labels, LabelWarning
from hosvd._labels.tables.columns import find_column, matching_columns, plain
from hosvd._labels.tables.reader import as_frame
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.optional import is_instance
from hosvd._runtime.options import check_choice
from hosvd._runtime.text import printable
from hosvd._runtime.typing import Array

Queries: TypeAlias = "pd.DataFrame | pd.Series[Any] | Mapping[str, Any] | Sequence[Mapping[str, Any]]"


def is_batch(value: object, *modes: Labels) -> bool:
    """Whether `value` is several labels. A string is one label, and so is a tuple if a mode's labels are tuples."""
    if isinstance(value, tuple | frozenset):
        return not any(labels.are_compound for labels in modes)
    return pd.api.types.is_list_like(value)


def _as_list(value: Any, labels: Labels) -> list[object]:
    """One label or several, as a list."""
    if isinstance(value, pd.DataFrame | Mapping):
        raise TypeError(
            f"expected one {printable(labels.name)} or a list of them, got a {type(value).__name__}"
        )
    return list(value) if is_batch(value, labels) else [value]


def _as_frame(queries: Queries, labels: Sequence[Labels]) -> pd.DataFrame:
    if isinstance(queries, pd.DataFrame) or is_instance(queries, "polars", "DataFrame", "LazyFrame"):
        frame = as_frame(queries)
        # As in a table of taggings, a named level of the index counts as a column.
        levels = [level for level in frame.index.names if level not in frame.columns]
        wanted = [levels[at] for mode in labels for at in matching_columns(mode.name, levels)]
        return frame.reset_index(level=wanted) if wanted else frame
    if isinstance(queries, Mapping | pd.Series):
        batches = {key: list(value) for key, value in queries.items() if is_batch(value, *labels)}
        # Beside single labels, a flat list of tags belongs to the one query.
        if len(batches) == 1 and find_column(labels[-1].name, list(batches), "queries") is not None:
            ((key, tags),) = batches.items()
            if not any(is_batch(tag, labels[-1]) for tag in tags):
                batches[key] = [tags]
        lengths = {key: len(batch) for key, batch in batches.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the lists in queries must have one length, got {lengths}")
        count = max(lengths.values(), default=1)
        columns = {key: batches.get(key, [value] * count) for key, value in queries.items()}
        return pd.DataFrame(columns, index=range(count), dtype=object)
    if isinstance(queries, list | tuple) and all(isinstance(query, Mapping) for query in queries):
        # The type is object, since otherwise a gap would turn a column of long integers into inexact floats.
        return pd.DataFrame(list(queries), index=range(len(queries)), dtype=object)
    raise TypeError(
        "queries must be a dict such as {'user': 'ada', 'item': 52}, a list of such dicts, or a DataFrame, "
        f"got {type(queries).__name__}"
    )


def encode_queries(
    queries: Queries, exclude: object, labels: Sequence[Labels]
) -> tuple[Array, Array, csr_array]:
    """The queries' codes, of shape (queries, context modes), and the tags that are not to be recommended.

    Those are the codes of the ones excluded from all queries, and a (queries, tags) mask of each query's own.
    """
    frame = _as_frame(queries, labels)
    *positions, tags = (find_column(mode.name, list(frame.columns), "queries") for mode in labels)
    foreign = [key for position, key in enumerate(frame.columns) if position not in (*positions, tags)]
    absent = [mode.name for mode, position in zip(labels, positions, strict=False) if position is None]
    if tags is None and plain(f"{labels[-1].name}s") in map(plain, foreign):
        absent.append(labels[-1].name)
    if foreign and absent:
        message = f"queries has {foreign[:12]}, but the modes are {[mode.name for mode in labels]}"
        # An unknown key together with an absent mode is probably a misspelling. A DataFrame may well have
        # unrelated columns, so it only gets a warning, unless it has none of the modes.
        if isinstance(queries, Mapping | pd.Series | list | tuple) or set(positions) == {None}:
            raise ValueError(message)
        warn_caller(f"{message}: answering without {absent}", LabelWarning)
    codes = np.full((len(frame), len(positions)), UNKNOWN, np.int32)
    for mode, position in enumerate(positions):
        if position is not None:
            codes[:, mode] = labels[mode].codes(frame.iloc[:, position])
    own = csr_array((len(frame), len(labels[-1])), dtype=bool)
    if tags is not None:
        own = _mask(frame.iloc[:, tags].tolist(), labels[-1])
    excluded = [] if exclude is None else _as_list(exclude, labels[-1])
    if any(is_batch(entry, labels[-1]) for entry in excluded):
        if len(excluded) != len(frame):
            raise ValueError(
                f"exclude must be a list of tags, or {len(frame)} such lists, one for each query; got {len(excluded)}"
            )
        own, excluded = own + _mask(excluded, labels[-1]), []
    return codes, known_codes(labels[-1], excluded), own


def _mask(entries: Sequence[object], tags: Labels) -> csr_array:
    """A boolean matrix with a row for each entry, which is a tag or a list of them."""
    lists = [_as_list(entry, tags) for entry in entries]
    codes = tags.codes(pd.Series([tag for each in lists for tag in each], dtype=object))
    rows, known = np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), int)), codes != UNKNOWN
    return csr_array((known[known], (rows[known], codes[known])), (len(lists), len(tags)))


def known_codes(labels: Labels, given: object) -> Array:
    """Those of one label or several."""
    wanted = [] if given is None else _as_list(given, labels)
    codes = np.unique(labels.codes(pd.Series(wanted, dtype=object)) if wanted else np.empty(0, np.int32))
    return np.asarray(codes[codes != UNKNOWN])


def encode_search(tags: object, labels: Labels) -> Array:
    """The codes of the known tags among those of a search, of which there must be some."""
    wanted = _as_list(tags, labels)
    codes = [labels.code(tag) for tag in wanted]
    unknown = "; ".join(
        labels.describe_unknown(tag) for tag, code in zip(wanted, codes, strict=True) if code == UNKNOWN
    )
    if not (known := sorted(set(codes) - {UNKNOWN})):
        raise ValueError(unknown or f"tags must hold at least one {printable(labels.name)}")
    if unknown:
        warn_caller(f"{unknown}: searching for the rest", LabelWarning)
    return np.array(known, np.int32)


def encode_context(context: object, labels: Sequence[Labels], of: str) -> dict[int, int]:
    """By mode, the codes of the known labels in the context of a search for the mode `of`."""
    if context is not None and not isinstance(context, Mapping):
        raise TypeError(f"context must be a dict such as {{'user': 'ada'}}, got {context!r}")
    others, codes = {each.name: mode for mode, each in enumerate(labels) if each.name != of}, {}
    for name, label in (context or {}).items():
        check_choice("a mode in context", name, list(others))
        codes[others[name]] = labels[others[name]].code(label)
    return {mode: code for mode, code in codes.items() if code != UNKNOWN}
