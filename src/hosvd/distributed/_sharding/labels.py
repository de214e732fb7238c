"""The labels of a whole tensor, from those of the pieces that the processes passed."""

from collections.abc import Sequence

from hosvd._arrays.regions import Region, volume
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._runtime.typing import Shape


def joined_modes(pieces: Sequence[tuple[int, Region, Modes | None]], shape: Shape) -> Modes | None:
    """The modes that the pieces add up to, each with its process, region and labels.

    The regions must cover the tensor. Pieces are placed by position, and labels that contradict that are refused.
    """
    labelled = [(process, region, modes) for process, region, modes in pieces if modes and volume(region)]
    if not labelled:
        return None
    holder, _, first = labelled[0]
    for process, region, modes in pieces:
        if volume(region) and (modes is None or modes.dims != first.dims):
            raise ValueError(
                f"x has the modes {first.dims} on process {holder}, but {modes and modes.dims} on process "
                f"{process}: give all the same names, in the same order"
            )
    return Modes(
        _end_to_end([(process, region[mode], modes[mode]) for process, region, modes in labelled], size)
        for mode, size in enumerate(shape)
    )


def _end_to_end(parts: Sequence[tuple[int, slice, Labels]], size: int) -> Labels:
    ordered = sorted(parts, key=lambda part: part[1].start)
    joined = ordered[0][2]
    if all(labels.positional for _, _, labels in parts):
        return Labels.counting(joined.name, size)
    for process, cut, labels in ordered:
        shared = min(cut.stop, len(joined)) - cut.start
        known = joined.take(slice(cut.start, cut.start + shared))
        if labels.positional or (shared and not known.has_values_of(labels.take(slice(shared)))):
            raise ValueError(
                f"x has other labels for {joined.name!r} on process {process} than on another, at the same "
                "positions: give all the same labels, in the same order"
            )
        if shared < len(labels):
            joined = Labels(joined.name, joined.values.append(labels.values[shared:]))
    return joined
