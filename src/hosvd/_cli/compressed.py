"""The summary of compressed data, which `hosvd compress` and `hosvd info` print."""

import numpy as np

from hosvd._compress.array import Compressed
from hosvd._compress.dataset import CompressedDataset

SHOWN_SLICES = 100


def describe_compressed(content: Compressed | CompressedDataset, size: int) -> dict[str, object]:
    """`size` is that of its file. The ratio is to the numbers as they were stored, before any unpacking."""
    whole = CompressedDataset(content._described())
    ratio = f"{whole.stored_bytes / size:.4g} to 1"
    if isinstance(content, CompressedDataset):
        exact = sum(len(group.variables) for group in whole._description.tree.values()) - len(whole)
        rows: dict[str, object] = {
            "dataset": f"compressed, with {exact} coordinates and variables kept exactly"
        }
        rows |= {"size": f"{size:,} bytes", "compression": ratio}
        for name, field in whole._description.fields.items():
            errors = (
                f"{kind} {field.values.errors[f'{kind}_error']:.4g}"
                for kind in ("largest", "rms", "relative")
            )
            rows[f"error of {name}"] = ", ".join(errors)
        return rows
    rows = {"array": "compressed, with gaps" if content.has_gaps else "compressed"}
    if content.dims:
        rows["modes"] = ", ".join(map(str, content.dims))
    rows |= {
        "shape": " x ".join(map(str, content.shape)),
        "type": content.dtype,
        "size": f"{size:,} bytes, {8 * size / content.size:.3g} bits an entry",
        "compression": ratio,
        "largest error": f"{content.largest_error:.6g}",
        "rms error": "unknown" if np.isnan(content.rms_error) else f"{content.rms_error:.6g}",
        "relative error": f"{content.relative_error:.6g}",
    }
    return rows | _slice_errors(content)


def _slice_errors(field: Compressed) -> dict[str, object]:
    """Of many slices, only the worst are listed."""
    if field.standardized is None or field.slice_errors is None:
        return {}
    labels = (
        list(field.labels.values())[field.standardized] if field.labels else range(len(field.slice_errors))
    )
    names = list(map(str, labels))
    rows: dict[str, object] = {}
    for index in np.sort(np.argsort(-field.slice_errors, kind="stable")[:SHOWN_SLICES]):
        name = f"{names[index]} ({index})" if names.count(names[index]) > 1 else names[index]
        rows[f"error of {'slice ' * name.isdecimal()}{name}"] = f"{field.slice_errors[index]:.3g}"
    if len(names) > SHOWN_SLICES:
        rows["other slices"] = f"{len(names) - SHOWN_SLICES}, with smaller errors"
    return rows
