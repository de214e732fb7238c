"""Default threads beside other work, against our own single thread in the same setting: crowded.py [SETTING ...]."""

import sys
from functools import partial

from asv.common import low_rank
from asv.crowded import SETTINGS, SOLVERS, repeated_fits
from timing import compare, header, seconds

if __name__ == "__main__":
    header("Work", "hosvd", "Peer", "Ratio")
    for setting in sys.argv[1:] or SETTINGS:
        with SETTINGS[setting]() as run:
            for size, count in (50, 48), (140, 12), (260, 4):
                x = low_rank((size,) * 3, 5, 0.1)
                for solver in SOLVERS:
                    default, single = (partial(repeated_fits, run, solver, x, count, p) for p in (None, 1))
                    assert all(model.relative_error < 0.1 for model in default())
                    work = f"{count} × `{solver}` of {size}³, {setting}"
                    compare(work, seconds(default, 2), {"one thread": seconds(single, 2)})
