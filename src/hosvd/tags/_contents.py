"""What a model's file holds: its fields and arrays, and what these tell about users."""

from collections.abc import Sequence
from typing import Any

from hosvd._archive import Archive
from hosvd._labels.labels import Labels
from hosvd._runtime.threads import thread_scope
from hosvd.tags._counts import TagCounts
from hosvd.tags._scorers.base import Scorer
from hosvd.tags._scorers.methods import METHODS
from hosvd.tags._spelling import labels_class
from hosvd.tags._taggings import item_mode
from hosvd.tags._times import Clock


def to_archive(
    method: str, modes: tuple[str, ...], labels: Sequence[Labels], scorer: Scorer, clock: Clock | None
) -> Archive:
    fields: dict[str, Any] = {"method": method, "modes": modes, "labels": [mode.to_json() for mode in labels]}
    if clock:
        fields |= {"time": clock.column, "dates": clock.dates}
    return Archive("tags", fields, {**scorer.counts.to_arrays(), **scorer.learnt})


def from_archive(archive: Archive) -> tuple[str, tuple[str, ...], Sequence[Labels], Scorer, Clock | None]:
    """The arguments that `to_archive` was given."""
    labels = [labels_class(stored["name"]).from_json(stored) for stored in archive.fields["labels"]]
    counts = TagCounts.from_arrays(archive.arrays, tuple(map(len, labels)))
    counted = counts.to_arrays()
    learnt = {name: array for name, array in archive.arrays.items() if name not in counted}
    method = archive.fields["method"]
    with thread_scope():
        scorer = METHODS[method](counts, learnt, item_mode([mode.name for mode in labels[:-1]]))
    if ("time" in archive.fields) != bool(counts.recent):
        raise ValueError("its header and its contents disagree on time")
    clock = Clock(archive.fields["time"], archive.fields["dates"]) if counts.recent else None
    return method, tuple(archive.fields["modes"]), labels, scorer, clock


def describe_contents(labels: Sequence[Labels], scorer: Scorer) -> str:
    """What a model holds about the labels of its first mode, in words."""
    counts, (user, *others, target) = scorer.counts, (str(mode.name) for mode in labels)
    if counts.taggings is not None or (counts.tag_counts and not others):
        return f"every tagging: each {user}'s label, with every {' and '.join([*others, target])}"
    facts = ["label", f"count of each {target}" if counts.tag_counts else "number of taggings"]
    if counts.recent:
        facts.append("times of use")
    if scorer.learnt:
        facts.append("latent vectors")
    listed = f"{', '.join(facts[:-1])} and {facts[-1]}"
    return f"each {user}'s {listed}; assume that most taggings can be inferred from these"
