"""The order of files that are the steps of a run, and that a shell has sorted as text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from hosvd._cli.output import report

# A hyphen is a minus sign only after another separator. Names often have "p" for the decimal point.
NUMBER = re.compile(r"((?:(?<=[_=])-)?\d+(?:[.p]\d+)?(?:[eE][+-]\d+)?)")


def in_order_of_steps(files: list[str]) -> list[str]:
    """A shell sorts step10 before step2. Names in its order that differ only in their numbers go by those numbers."""
    # In most locales a shell ignores punctuation, which puts step10.npy before step1.npy too.
    if files not in (sorted(files), sorted(files, key=lambda file: re.sub(r"[\W_]", "", file))):
        return files
    families = defaultdict(list)
    for place, file in enumerate(files):
        families[tuple(NUMBER.split(file)[::2])].append(place)
    ordered = list(files)
    for places in families.values():
        names = [files[place] for place in places]
        columns = map(_values, zip(*map(NUMBER.findall, names), strict=True))
        for place, (*_, name) in zip(places, sorted(zip(*columns, names, strict=True)), strict=True):
            ordered[place] = name
    if ordered != files:
        report("note", f"the files are taken in the order of their numbers: {', '.join(ordered[:3])}, ...")
    return ordered


def _values(numbers: Sequence[str]) -> list[tuple[Decimal, ...]]:
    """Sort keys for the numbers that stand at one place in each name.

    Decimals are written either with a fixed number of digits or without trailing zeros. So 1.10 beside 1.2 shows that
    the point separates two counters, as in run1.10.h5.
    """
    numbers = [number.replace("p", ".") for number in numbers]
    fractions = [found[1] for number in numbers if (found := re.search(r"\.(\d+)$", number))]
    if len(set(map(len, fractions))) > 1 and any(len(f) > 1 and f.endswith("0") for f in fractions):
        return [tuple(map(Decimal, number.split("."))) for number in numbers]
    return [(Decimal(number),) for number in numbers]
