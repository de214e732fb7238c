"""Texts that are dates or times. pandas parses them, and one format must suit a whole column."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pandas as pd
from pandas.tseries.api import guess_datetime_format

CLOCK = r"\d\d?(?::\d\d){1,2}(?:\.\d+)?(?: ?[AaPp][Mm])?|\d\d? ?[AaPp][Mm]"
DATE_CLOCK_ZONE = re.compile(rf"(?s)(.*?)(?:(?:^|T|,? )({CLOCK}) ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?")
# Parts of dates, for which pandas guesses no format. A quarter is read as the month with its number.
MONTHS = "%Y-%m", "%m-%Y", "Q%m-%Y", "Q%m-%y", "%Y-%b", "%b-%Y", "%b-%y"
WITHOUT_YEAR = "%b-%d", "%d-%b", "%b", "%a", ""
PARTS = *MONTHS, *WITHOUT_YEAR, "%d%b%Y", "%d%b%y"  # SAS and Stata write whole dates in the last two.
UNKNOWN_TO_PANDAS = re.compile(r"(?i)(?<=\d)(st|nd|rd|th)\b|(?<=\bsep)t\b")
# Some need a year, or a week. 2024 has a leap day.
COMPLETIONS = {"%b-%d": ("2024", "%Y"), "%d-%b": ("2024", "%Y"), "%a": ("2024 1", "%G %V")}


def date_readings(cells: Sequence[str], *, partly: bool = False) -> list[pd.DatetimeIndex]:
    """The different ways in which all cells can be read as dates. There are two if day and month can change places.

    With `partly`, the cells may lack a century or more, as "1/13/24", "Jan-24" and "8 PM" do. What they lack is made
    up, so such readings give only their order.
    """
    cells = [UNKNOWN_TO_PANDAS.sub("", cell) for cell in cells] if partly else cells
    first = DATE_CLOCK_ZONE.sub(r"\1", cells[0][:80]) if cells else ""
    readings = _readings(cells, _formats(first))
    if partly and not readings:
        readings = _readings(cells, [f.replace("%Y", "%y") for f in _formats(f"{first[:-2]}20{first[-2:]}")])
        mark = next(iter(re.findall(r"\W+", first)), "-")
        # Spreadsheets write a month as "Jan-24", and people write a day as "Jan 24".
        for part in sorted(PARTS, key=lambda part: part == "%b-%y" and mark == " "):
            readings = readings or _readings(cells, [part.replace("-", mark)], *COMPLETIONS.get(part, ()))
    return readings


def _formats(date: str) -> set[str]:
    """Nobody writes the day straight after the year, nor the month first between points."""
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(date, dayfirst=first) or "" for first in (False, True)]
    whole = (guess for guess in guesses if "%Y" in guess and "%d" in guess and not date.isdigit())
    return {guess.replace("%B", "%b") for guess in whole if not re.match(r"%Y\W*%d|%m\.", guess)}


def _readings(cells: Sequence[str], formats: Iterable[str], *completion: str) -> list[pd.DatetimeIndex]:
    readings: list[pd.DatetimeIndex] = []
    # The names of months and days may be short or long, and "May" does not show which.
    for format in {each for f in formats for each in (f, f.replace("%b", "%B"), f.replace("%a", "%A"))}:
        with suppress(ValueError, re.error):
            _moments(cells[:1], format, *completion)  # Most formats fail here, and so quickly.
            if not any(map((moments := _moments(cells, format, *completion)).equals, readings)):
                readings.append(moments)
    return readings


def _moments(cells: Sequence[str], format: str, more: str = "", its_format: str = "") -> pd.DatetimeIndex:
    parts = [found.groups("") for found in map(DATE_CLOCK_ZONE.fullmatch, cells) if found]
    days = pd.to_datetime([f"{date};{more}" for date, _, _ in parts], format=f"{format};{its_format}")
    if "" in (zones := {zone for *_, zone in parts}) and len(zones) > 1:
        raise ValueError("only some times have a zone")
    if not format and any(zone.startswith("-") for zone in zones):
        raise ValueError("10:00-11:00 is a range, and no time with a zone")
    codes, times = pd.Index([f"1970-01-01 {clock or '0:00'} {zone}" for _, clock, zone in parts]).factorize()
    moments = days + (pd.to_datetime(times, format="mixed", utc=True) - pd.Timestamp(0, tz="UTC"))[codes]
    # Offsets that differ, as they do across a change to summer time, have no zone in common but UTC.
    return moments.tz_localize("UTC").tz_convert(pd.Timestamp(str(times[0])).tz if len(zones) == 1 else "UTC")
