"""What a model file of each kind holds, so that a wrong file is refused as it is opened and not when it is used.

A field or an array that is listed here must have this form if it is present. Whether it is needed, and how
the sizes of the arrays fit each other, is for the model's class to say.
"""

import re
import reprlib
from typing import Any, NamedTuple

import numpy as np

from hosvd._archive import Archive


class Form(NamedTuple):
    """An array's possible `dtype.kind`s, and its number of modes if that is fixed."""

    kinds: str
    ndim: int | None = None


NUMBERS, REALS, FLOATS = "biufc", "biuf", "f"

# A field's schema is a type, a tuple of types, a list of one schema for all items, or a dict of schemas.
CLUSTER = {
    "slices": [int],
    "grid": [int],
    "converged": bool,
    "weight": (float, int),
    "repair": (str, type(None)),
}
STAGES = {stage: [int] for stage in ("input", "start", "polish", "coordination")}
LABELS = [{"size": int, "dtype": str, "values": list, "levels": list}]
CP_FIELDS = {
    "converged": bool,
    "shrinkage": bool,
    "loss": str,
    "link": bool,
    "order": int,
    "nonnegative": [int],
    "labels": LABELS,
}
INTEGERS = {"axes": [int], "first": int, "top": int, "shifts": [int], "bands": int}
NUMBERING = {"lattice": [float], "packed": bool, "table": int, "ordinals": [int]}
MODEL = {
    "step": float,
    "bits": int,
    "core": [int],
    "factors": str,
    "panels": [int],
    "centre": float,
    "residual": float,
}
PART = (
    INTEGERS
    | NUMBERING
    | MODEL
    | {"sizes": [[int]], "crc": int, "gaps": (int, dict), "range": [(int, float)], "packing": [float]}
)
GRID = {
    "shape": [int],
    "dtype": str,
    "itemsize": int,
    **dict.fromkeys(["relative_error", "rms_error", "largest_error"], float),
    "part_shape": [int],
    "parts": [PART],
    "standardized": int,
}
VARIABLE = {"role": str, "shape": [int], "dtype": str, "grid": GRID, "items": list, "index": dict}
DESCRIPTION = {"variables": [VARIABLE], "has_raw_times": bool, "has_raw_values": bool, "groups": dict}
FIELDS: dict[str, dict[str, Any]] = {
    "compressed": GRID | {"description": DESCRIPTION, "labels": LABELS},
    "compressed-dataset": {"description": DESCRIPTION},
    "tucker": {
        "converged": bool,
        "shrinkage": bool,
        "whole_modes": [int],
        "masked": (bool, int),
        "nonnegative": bool,
        "spectra": int,
        "labels": LABELS,
    },
    "cp": CP_FIELDS,
    "parafac2": {"converged": bool, "nonnegative": [int], "labels": LABELS},
    "coupled-cp": {"converged": bool, "labels": LABELS, "blocks": [CP_FIELDS | {"factors": [int]}]},
    "distributed-cp": CP_FIELDS
    | {"report": {"mode": int, "rounds": [int], "clusters": [CLUSTER], "between_processes": STAGES}},
    "tags": {
        "method": str,
        "modes": [str],
        "time": str,
        "dates": bool,
        "labels": [{"name": str, "dtype": str, "values": list}],
    },
}

# Arrays go by their names without a closing number: "factor_" stands for factor_0, factor_1 and so on.
MODEL_ARRAYS = {
    **dict.fromkeys(["relative_error", "objective", "noise"], Form(REALS, 0)),
    "history": Form(REALS, 1),
    "factor_": Form(NUMBERS, 2),
    "prior_mean_": Form(NUMBERS, 1),
    "prior_covariance_": Form(NUMBERS),
    "variances_": Form(FLOATS),
    "slice_noise_": Form(FLOATS, 1),
}
CP_ARRAYS = MODEL_ARRAYS | {"weights": Form(NUMBERS, 1)}
ARRAYS = {
    "compressed": {"slices": Form("fc", 2)},
    "compressed-dataset": {"slices": Form("fc", 2)},
    "tucker": MODEL_ARRAYS | {"core": Form(NUMBERS), "singular_values_": Form(REALS, 1)},
    "cp": CP_ARRAYS,
    "parafac2": CP_ARRAYS | {"lengths": Form("i", 1)},
    "coupled-cp": MODEL_ARRAYS,  # and those of each block, which are checked as a CP model's
    "distributed-cp": CP_ARRAYS | {"nmse_": Form(REALS, 1)},
    "tags": {
        "coords": Form("iu", 2),
        **dict.fromkeys(["counts", "tag_counts", "totals"], Form(REALS, 1)),
        **dict.fromkeys(["tag_starts", "tags"], Form("i", 1)),
        "parts": Form("b", 1),
        "core": Form(FLOATS),
        "tag_factors": Form(FLOATS, 3),
        **dict.fromkeys(["bias", "latest", "rate", "recent", "values"], Form(FLOATS, 1)),
        **dict.fromkeys(["basis", "context_factors", "factor", "points", "weights"], Form(FLOATS, 2)),
    },
}


def check_contents(archive: Archive) -> None:
    check_field("fields", archive.fields, FIELDS.get(archive.kind, {}))
    for name, array in archive.arrays.items():
        form = ARRAYS.get(archive.kind, {}).get(re.sub(r"\d+$", "", name))
        if form and (array.dtype.kind not in form.kinds or form.ndim not in (None, array.ndim)):
            raise ValueError(f"{name} cannot have type {array.dtype} and shape {array.shape}")
    if archive.kind == "tags" and not np.isfinite(archive.arrays.get("counts", 0)).all():
        raise ValueError("its counts are not finite")
    check_modes(archive)
    if "shrinkage" in FIELDS.get(archive.kind, {}) and archive.fields["shrinkage"] != (
        "noise" in archive.arrays
    ):
        raise ValueError("its header and its contents disagree on shrinkage")
    if archive.kind == "distributed-cp" and not archive.fields["report"]["clusters"]:
        raise ValueError("its report has no clusters")


def check_field(name: str, value: Any, schema: Any) -> None:
    if isinstance(schema, dict) and isinstance(value, dict):
        for key in filter(value.__contains__, schema):
            check_field(key, value[key], schema[key])
    elif isinstance(schema, list) and isinstance(value, list):
        for item in value:
            check_field(f"an item of {name}", item, schema[0])
    elif type(value) not in (schema if isinstance(schema, tuple) else (schema,)):
        raise ValueError(f"{name} cannot be {reprlib.repr(value)}")


def check_modes(archive: Archive) -> None:
    """The fields that count or name modes must agree with what is stored, or a part of it would be ignored."""
    fields, arrays = archive.fields, archive.arrays

    def numbered(stem: str) -> list[int]:
        return sorted(int(found[1]) for name in arrays if (found := re.fullmatch(rf"{stem}(\d+)", name)))

    if archive.kind == "tags":
        names = sorted(labels["name"] for labels in fields["labels"])
        agree = names == sorted(fields["modes"]) and len(set(names)) == len(names)
    elif archive.kind == "tucker":
        modes = sorted(numbered("factor_") + fields["whole_modes"])
        agree = modes == list(range(arrays["core"].ndim)) and fields["spectra"] == len(
            numbered("singular_values_")
        )
    elif archive.kind in ("cp", "distributed-cp"):
        agree = fields["order"] == len(numbered("factor_"))
    else:
        return
    if not agree:
        raise ValueError("its header and its contents disagree on the modes")
