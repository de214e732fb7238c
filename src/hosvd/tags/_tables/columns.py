"""Modes, and the columns of a table that hold them."""

from collections.abc import Iterable, Sequence

DEFAULT_MODES = ("user", "item", "tag")


def check_modes(modes: Iterable[str]) -> tuple[str, ...]:
    names = tuple(modes) if isinstance(modes, Iterable) and not isinstance(modes, str | set) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise TypeError(f"modes must be a list of column names, such as {DEFAULT_MODES}, got {modes!r}")
    if len(names) < 2 or len(set(names)) < len(names):
        raise ValueError(f"modes must name two or more different columns, got {modes!r}")
    return names


def plain(heading: object) -> str:
    """A heading without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, str(heading).casefold())) or str(heading)


def matching_columns(name: str, headings: Sequence[object]) -> list[int]:
    """The positions of the headings that match `name`, by the first of three rules that matches any.

    The rules are: exactly; apart from case, spaces and punctuation (" User "); and with "id" appended
    ("user_id").
    """
    exact = [position for position, heading in enumerate(headings) if heading == name]
    plain_headings = [plain(heading) for heading in headings]
    loose, with_id = (
        [position for position, heading in enumerate(plain_headings) if heading == wanted]
        for wanted in (plain(name), plain(name) + "id")
    )
    return exact or loose or with_id


def find_column(name: str, headings: Sequence[object], table: str) -> int | None:
    positions = matching_columns(name, headings)
    if len(positions) > 1:
        rivals = [headings[position] for position in positions]
        raise ValueError(f"{table} has several columns that could be {name!r}, {rivals}: rename all but one")
    return positions[0] if positions else None
