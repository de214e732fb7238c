"""Users' text, as it is shown."""

import unicodedata

JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelled with them.


def printable(value: object) -> str:
    """Text on one line that cannot steer a terminal or break XML: control characters are written as escapes."""
    return "".join(
        char
        if char.isprintable() or char in JOINERS or unicodedata.category(char) == "Zs"
        else repr(char)[1:-1]
        for char in str(value)
    )
