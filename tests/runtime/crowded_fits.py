"""Fits that are large enough for the kernels to share out their work. Run as a script, it prints their digests."""

import hashlib
import os
import warnings

import numpy as np
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, HOOI, HOSVD, PARAFAC2, CoupledCPD, DistributedCPD, NonnegativeTucker, Observed

RNG = np.random.default_rng(0)
FACTORS = [RNG.random((size, 6)) for size in (300, 24, 20)]
X = RNG.poisson(np.einsum("ir,jr,kr->ijk", 3 * FACTORS[0], *FACTORS[1:])).astype(float)
SEEN = RNG.random(X.shape) < 0.6
SPARSE, LISTED = coo_array(X * SEEN), Observed(coo_array((X[SEEN], SEEN.nonzero()), shape=X.shape))
THREADS = {"threads": 3}
SHORT = {"max_iter": 2, **THREADS}
CP = {"init": (None, FACTORS), **SHORT}
TUCKER = {"init": HOSVD(6, threads=1).fit(X), **SHORT}
FITS = {
    "svd": lambda: hosvd.svd(X.reshape(300, -1), **THREADS)[0],
    "HOSVD": lambda: HOSVD(12, **THREADS).fit(X),
    "sketch": lambda: HOSVD(1, sequential=True, method="sketch", **THREADS).fit(X.astype("c8")),
    "sparse-HOOI": lambda: HOOI(6, starts=1, **SHORT).fit(SPARSE),
    "HOOI-with-gaps": lambda: HOOI(6, **TUCKER).fit(X, SEEN),
    "non-negative-Tucker": lambda: NonnegativeTucker(6, starts=1, **SHORT).fit(X),
    "CP": lambda: CPD(6, starts=2, **SHORT).fit(X),
    "non-negative-CP-with-gaps": lambda: CPD(6, nonnegative=True, **CP).fit(X, SEEN),
    "observed": lambda: CPD(6, **CP).fit(LISTED),
    "Poisson": lambda: CPD(6, loss="poisson", **CP).fit(SPARSE),
    "Huber": lambda: CPD(6, loss="huber", **CP).fit(X),
    "PARAFAC2": lambda: np.array(PARAFAC2(3, starts=1, **SHORT).fit(X).to_dense()),
    "coupled": lambda: (
        CoupledCPD(2, starts=1, **SHORT).fit([X, X.sum(2)], [tuple("ijk"), tuple("il")]).blocks[0]
    ),
    "network": lambda: DistributedCPD(6, method="als", clusters=1, grid=(4, 4), **CP).fit(X),
    "compress": lambda: hosvd.compress(X, max_error=0.1, **THREADS),
}


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=hosvd.ConvergenceWarning):
        for name, fit in FITS.items():
            found = fit()
            values = found if isinstance(found, np.ndarray) else found.to_dense(**THREADS)
            print(f"{name}:{hashlib.sha256(values.tobytes()).hexdigest()}")
    print(len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else 0)
