import numpy as np
from oracles import normal, relative
from scipy.optimize import nnls

from hosvd._core.smoothing import smoothed


def test_nonnegative_smoothing_is_exact(rng):
    target, weights = normal(rng, 30), rng.random(30) + 0.1
    design = np.vstack([np.diag(weights**0.5), 3 * np.diff(np.eye(30), 2, axis=0)])
    expected = nnls(design, np.r_[weights**0.5 * target, np.zeros(28)])[0]
    assert relative(smoothed(target, weights, 9, True), expected) < 1e-10
