"""The times of taggings, from a column of dates or of numbers."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hosvd._labels.labels import LabelWarning
from hosvd._labels.tables.cells import MISSING_VALUES
from hosvd._labels.tables.dates import date_readings
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.typing import Array


class Clock(NamedTuple):
    """The `column` that holds a model's times, and whether they are `dates` or plain numbers."""

    column: str
    dates: bool

    def duration(self, length: float) -> "float | pd.Timedelta":
        """A length of time as users know it. From a minute up it is in seconds, a unit with room for any age."""
        if not self.dates:
            return length
        return (
            pd.Timedelta(np.timedelta64(round(length), "s")) if length >= 60 else pd.Timedelta(seconds=length)
        )


def check_time(time: object, modes: tuple[str, ...]) -> None:
    if time is not None and not isinstance(time, str):
        raise TypeError(f"time must be the name of a column, got {time!r}")
    if time in modes:
        raise ValueError(f"{time!r} cannot be both a mode and the time")


def parse_times(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """The column as numbers or as dates. Text without a time zone is taken for UTC."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return pd.Series(column.dt.to_timestamp())
    if column.dtype.kind == "m":
        return pd.Series(column.dt.total_seconds())
    if column.dtype.kind in "iufM":
        return column
    codes, distinct = pd.factorize(column)
    texts = [str(cell).strip() for cell in distinct.tolist()]
    given = np.array([text.lower() not in MISSING_VALUES for text in texts], bool)
    times = _parsed([text for text, there in zip(texts, given, strict=True) if there], str(column.name))
    places = np.append(np.where(given, np.cumsum(given) - 1, -1), -1)[codes]
    return pd.Series(times.array.take(places, allow_fill=True), column.index, name=column.name)


def _parsed(texts: list[str], name: str) -> "pd.Index[Any]":
    with suppress(ValueError):
        numbers: pd.Index[Any] = pd.Index(np.array(texts, float))
        return numbers
    dates = pd.to_datetime(
        [text.removesuffix(" UTC") for text in texts], format="ISO8601", utc=True, errors="coerce"
    )
    if not dates.hasnans:
        return dates
    if len(readings := date_readings(texts)) == 1:
        return readings[0]
    unread = [text for text, lost in zip(texts, dates.isna(), strict=True) if lost]
    odd = next((text for text in unread if not text.isdigit()), unread[0])
    cause = "the day or the month could come first" if readings else "they are not all of one known form"
    raise ValueError(
        f"cannot read the times in {name!r}, such as {odd[:40]!r}: {cause}. "
        "Give numbers, or dates such as 2024-12-31 or 2024-12-31 18:30"
    )


def encode_times(column: "pd.Series[Any]", oldest: float | None = None) -> tuple[Array, Clock | None]:
    """A number for each row: its own, or its date's seconds from 1970.

    A row without a time gets the `oldest`, by default that of the column. If no row has one, there is no clock.
    """
    times = parse_times(column)
    clock = Clock(str(column.name), times.dtype.kind == "M")
    if clock.dates:
        dates = pd.DatetimeIndex(pd.to_datetime(times, utc=True)).tz_localize(None).to_numpy()
        numbers: Array = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    else:
        numbers = times.to_numpy(float, na_value=np.nan)
    if not (known := np.isfinite(numbers)).any() and oldest is None:
        raise ValueError(f"the column {clock.column!r} holds no times")
    if not known.all():
        lacking = f"{np.count_nonzero(~known)} of {len(known)} rows"
        warn_caller(f"{lacking} have no time in {clock.column!r}, and count as the oldest", LabelWarning)
    filled = np.where(known, numbers, numbers[known].min() if oldest is None else oldest)
    return filled, clock if known.any() else None
