"""The labels of a whole tensor, from those of the pieces that the processes passed."""

from collections.abc import Mapping

from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._operands.blocked.regions import Region, volume
from hosvd._runtime.typing import Shape


def joined_modes(pieces: Mapping[int, tuple[Region, Modes | None]], shape: Shape) -> Modes | None:
    """The modes that each process's region and labels add up to. The regions must cover the tensor.

    Pieces are placed by position, so labels that contradict that placement are refused.
    """
    labelled = {p: (region, modes) for p, (region, modes) in pieces.items() if modes and volume(region)}
    if not labelled:
        return None
    holder, (_, first) = next(iter(labelled.items()))
    for process, (region, modes) in pieces.items():
        if volume(region) and (modes is None or modes.dims != first.dims):
            raise ValueError(
                f"x has the modes {first.dims} on process {holder}, but {modes and modes.dims} on process "
                f"{process}: give all the same names, in the same order"
            )
    return Modes(
        _joined({p: (region[mode], modes[mode]) for p, (region, modes) in labelled.items()}, size)
        for mode, size in enumerate(shape)
    )


def _joined(parts: Mapping[int, tuple[slice, Labels]], size: int) -> Labels:
    ordered = sorted(parts.items(), key=lambda item: item[1][0].start)
    joined = ordered[0][1][1]
    if all(labels.positional for _, labels in parts.values()):
        return Labels.counting(joined.name, size)
    for process, (cut, labels) in ordered:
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
