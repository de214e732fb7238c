"""A model's file: its labels, counts and learnt arrays, and what these tell about users."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from hosvd._archive import Archive
from hosvd._labels.labels import Labels
from hosvd._runtime.typing import Array, Shape
from hosvd.tags._counts import TagCounts
from hosvd.tags._recency import Rate, Recent
from hosvd.tags._scorers.base import Scorer
from hosvd.tags._scorers.methods import METHODS
from hosvd.tags._spelling import labels_class
from hosvd.tags._taggings import Taggings, item_mode
from hosvd.tags._times import Clock


def to_archive(
    fields: dict[str, Any], labels: Sequence[Labels], scorer: Scorer, clock: Clock | None
) -> Archive:
    fields = fields | {"labels": [mode.to_json() for mode in labels]}
    if clock:
        fields |= {"time": clock.column, "dates": clock.dates}
    return Archive("tags", fields, {**_to_arrays(scorer.counts), **scorer.learnt})


def from_archive(archive: Archive) -> tuple[list[Labels], Scorer, Clock | None]:
    fields = archive.fields
    labels = [labels_class(stored["name"]).from_json(stored) for stored in fields["labels"]]
    counts = _from_arrays(archive.arrays, tuple(map(len, labels)))
    if ("time" in fields) != bool(counts.recent):
        raise ValueError("its header and its contents disagree on time")
    counted = _to_arrays(counts)
    learnt = {name: array for name, array in archive.arrays.items() if name not in counted}
    scorer = METHODS[fields["method"]](counts, learnt, item_mode([mode.name for mode in labels[:-1]]))
    return labels, scorer, Clock(fields["time"], fields["dates"]) if counts.recent else None


def _to_arrays(counts: TagCounts) -> dict[str, Array]:
    """The recent counts, and the most detailed of the plain ones, from which the others follow."""
    arrays = {}
    if counts.taggings is not None:
        arrays = {"coords": counts.taggings.coords, "counts": counts.taggings.counts}
    elif counts.tag_counts:
        for mode, matrix in enumerate(counts.tag_counts):
            arrays[f"tag_starts{mode}"] = matrix.indptr
            arrays[f"tags{mode}"] = matrix.indices
            arrays[f"tag_counts{mode}"] = matrix.data
    else:
        arrays = {f"totals{mode}": totals for mode, totals in enumerate(counts.totals)}
    for mode, recent in enumerate(counts.recent):
        arrays[f"rate{mode}"] = np.array(recent.rate)
        arrays[f"latest{mode}"] = recent.latest
        arrays[f"recent{mode}"] = recent.counts.data
    return arrays


def _from_arrays(arrays: Mapping[str, Array], shape: Shape) -> TagCounts:
    if "coords" in arrays:
        counts = TagCounts.of(Taggings.count(list(arrays["coords"]), shape, arrays["counts"]), "taggings")
    elif "totals0" in arrays:
        counts = TagCounts([_positive(arrays, f"totals{m}", size) for m, size in enumerate(shape)], [])
    else:
        matrices = [_stored_matrix(arrays, mode, (size, shape[-1])) for mode, size in enumerate(shape[:-1])]
        totals = [matrix @ np.ones(shape[-1]) for matrix in matrices]
        counts = TagCounts([*totals, np.ones(shape[0]) @ matrices[0]], matrices)
    if "rate0" in arrays:
        counts.recent = [_stored_recent(arrays, m, counts.tag_counts[m]) for m in counts.context_modes]
    return counts


def _positive(arrays: Mapping[str, Array], name: str, size: int) -> Array:
    """An array of a model file, checked to hold `size` positive numbers."""
    array = arrays[name]
    if array.shape != (size,) or not (np.isfinite(array) & (array > 0)).all():
        raise ValueError(f"{name} must hold {size} positive numbers")
    return array


def _stored_matrix(arrays: Mapping[str, Array], mode: int, shape: tuple[int, int]) -> csr_array:
    """A mode's tag counts from a file. They are checked in full, since kernels do not check their indices."""
    starts, tags = arrays[f"tag_starts{mode}"], arrays[f"tags{mode}"]
    counts = _positive(arrays, f"tag_counts{mode}", len(tags)).astype(np.float32)
    matrix = csr_array((counts, tags, starts), shape)
    matrix.check_format()
    if matrix.nnz != len(tags) or not np.diff(starts).all() or not matrix.has_canonical_format:
        raise ValueError(f"tags{mode} must list each label's tags once, in order")
    return matrix


def _stored_recent(arrays: Mapping[str, Array], mode: int, plain: csr_array) -> Recent:
    rate, latest = Rate(*arrays[f"rate{mode}"].tolist()), arrays[f"latest{mode}"]
    if latest.shape != plain.shape[:1] or not np.isfinite([*rate, latest.sum()]).all() or rate.half_life <= 0:
        raise ValueError(f"rate{mode} must have a positive half-life, and latest{mode} a time for each label")
    weights = _positive(arrays, f"recent{mode}", plain.nnz).astype(np.float32)
    return Recent(rate, latest, csr_array((weights, plain.indices, plain.indptr), plain.shape))


def describe_contents(labels: Sequence[Labels], scorer: Scorer) -> str:
    """What a model holds about the labels of its first mode, in words."""
    counts = scorer.counts
    user, *others, target = (str(mode.name) for mode in labels)
    if counts.taggings is not None or (counts.tag_counts and not others):
        return f"every tagging: each {user}'s label, with every {' and '.join([*others, target])}"
    facts = ["label", f"count of each {target}" if counts.tag_counts else "number of taggings"]
    if counts.recent:
        facts.append("times of use")
    if scorer.learnt:
        facts.append("latent vectors")
    listed = f"{', '.join(facts[:-1])} and {facts[-1]}"
    return f"each {user}'s {listed}; assume that most taggings can be inferred from these"
