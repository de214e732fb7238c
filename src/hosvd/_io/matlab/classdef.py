"""Objects of `classdef` classes, such as the datasets of recent PLS_Toolbox releases.

MATLAB does not document their format. A variable holds only an object's number. The values of all objects'
properties lie in one cell array apart, whose first cell is an index: a version, the number of names, the
offsets of its tables, and then the names and the tables.
"""

from collections.abc import Callable

import numpy as np

from hosvd._io.matlab.values import Value

REFERENCE_MARK = 0xDD000000
NAMES_AT = 40  # in bytes
OBJECT_WORDS = 6  # in each row of the table of objects
IN_A_CELL = 1  # other properties are flags or names, which the index itself holds
FIRST_PROPERTY_CELL = 2


class ObjectStore:
    def __init__(self, cells: Value, order: str) -> None:
        self.cells = list(cells.parts.values())
        index = self.cells[0].read().tobytes()
        words = np.frombuffer(index, order + "u4", len(index) // 4).tolist()
        # Before these lies the table of classes. An object that its class's `saveobj` has turned into something
        # else has its properties in a table of its own.
        classes, converted, objects, plain, end = (offset // 4 for offset in words[2:7])
        self.names = index[NAMES_AT : 4 * classes].decode(errors="replace").split("\0")
        self.objects = words[objects:plain]
        self.converted, self.plain = (
            property_lists(words[converted:objects]),
            property_lists(words[plain:end]),
        )

    def properties(self, number: int) -> dict[str, Value]:
        _, _, _, converted, plain, _ = self.objects[OBJECT_WORDS * number : OBJECT_WORDS * (number + 1)]
        triples = self.converted[converted] if converted else self.plain[plain]
        return {
            f".{self.names[name - 1]}": self.cells[FIRST_PROPERTY_CELL + cell]
            for name, place, cell in zip(triples[::3], triples[1::3], triples[2::3], strict=True)
            if place == IN_A_CELL
        }


def property_lists(words: list[int]) -> list[list[int]]:
    """Each list is a count, then three words for each property, padded to an even length."""
    lists, start = [], 0
    while start < len(words):
        length = 1 + 3 * words[start]
        lists.append(words[start + 1 : start + length])
        start += length + length % 2
    return lists


def classdef_object(kind: str, reference: Callable[[], Value], store: Callable[[], ObjectStore]) -> Value:
    """An object that has its properties as parts. Enumerations and arrays of objects show none."""

    def find_parts() -> dict[str, Value]:
        value = reference()
        # The mark, the number of modes, the sizes, each object's number, and the number of their class.
        words = value.read().ravel().tolist() if value.kind == "uint32" else []
        return store().properties(words[4]) if words[:4] == [REFERENCE_MARK, 2, 1, 1] else {}

    return Value(kind, (1, 1), find_parts=find_parts)
