"""Fitting the blend's weights: a softmax regression on posts held out from the training data."""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from hosvd._runtime.typing import Array
from hosvd.tags._scorers.arrays import by_blocks
from hosvd.tags._scorers.features import Features
from hosvd.tags._taggings import Taggings

# Validation posts. With fewer than the first number, fitted weights are noisier than fixed ones.
FEWEST_POSTS, ENOUGH_POSTS, MOST_POSTS = 250, 1000, 4000
LARGEST_SHARE = 0.2
CANDIDATES = 128
# The pull towards the fixed weights, against a log-likelihood in which each post counts 1.
RIDGE = 3.0


def validation_posts(taggings: Taggings, rng: np.random.Generator) -> Array:
    """One post of each user, and further ones where users are few; none if the data are too small."""
    posts, turns = taggings.draw_posts(rng)
    wanted = max(int(np.sum(turns == 0)), min(ENOUGH_POSTS, len(posts) // 10))
    count = min(wanted, MOST_POSTS, int(LARGEST_SHARE * len(taggings.posts)))
    return posts[np.argsort(turns, kind="stable")[: count if count >= FEWEST_POSTS else 0]]


def fit_weights(features: Features, queries: Array, truth: csr_array) -> Array:
    """The weights under which the true tags are likeliest among each query's leading candidates."""
    fixed = features.fixed_weights()
    tags = truth.shape[1]
    others = max(tags - CANDIDATES, 0)

    def candidates(block: slice) -> tuple[Array, Array]:
        values = features.values(queries[block])
        leading = np.argpartition(values.weighted(fixed), others, axis=1)[:, others:]
        true = truth[block].toarray()
        # Recall is a mean over posts, so a post with many tags counts no more than another.
        return values.at(leading), np.take_along_axis(true, leading, axis=1) / true.sum(axis=1, keepdims=True)

    values, targets = by_blocks(candidates, len(queries), tags)
    values = values.astype(np.float64)
    flat, mass = values.reshape(-1, len(fixed)), targets.sum(axis=1, keepdims=True)

    def loss(weights: Array) -> tuple[float, Array]:
        log_chances = log_softmax(values @ weights, axis=1)
        gradient = (mass * np.exp(log_chances) - targets).ravel() @ flat + RIDGE * (weights - fixed)
        return RIDGE / 2 * np.sum((weights - fixed) ** 2) - np.vdot(targets, log_chances), gradient

    return np.asarray(minimize(loss, fixed, jac=True, method="BFGS", options={"gtol": 1e-2}).x)
