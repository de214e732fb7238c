"""Fitting the blend's weights: a softmax regression on posts held out from the training data."""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from hosvd._runtime.typing import Array
from hosvd.tags._scorers.arrays import by_blocks
from hosvd.tags._scorers.features import Features
from hosvd.tags._taggings import Taggings

# Numbers of validation posts. Below FEWEST_POSTS, fitted weights are noisier than the fixed ones, and none are
# fitted. MOST_POSTS bounds the time of the fit.
FEWEST_POSTS, MOST_POSTS = 250, 4000
# Where users are few, further posts are held out, up to ENOUGH_POSTS or one in EXTRA_DIVISOR. On samples of 100
# and 200 of Last.fm's users, that gained 0.005 and 0.009 in F1@5.
ENOUGH_POSTS, EXTRA_DIVISOR = 1000, 10
# At most this fraction of all posts is held out, so that the weights suit a blend that has seen them all.
LARGEST_SHARE = 0.2
# The softmax is taken over this many tags for each query. More would lose fewer true tags, and cost more.
CANDIDATES = 128
# The penalty on the distance from the fixed weights, against a log-likelihood in which each post counts 1. It
# keeps weights bounded where the data does not determine them, and hardly matters elsewhere.
RIDGE = 3.0
# BFGS stops at this gradient. The loss is a sum over hundreds of posts, so the weights are then accurate.
GRADIENT_TOL = 1e-2


def validation_posts(taggings: Taggings, rng: np.random.Generator) -> Array:
    """The indices of the posts to hold out: one of each user, more if users are few, and none if data is scarce."""
    posts, places = taggings.draw_posts(rng)
    wanted = max(int(np.sum(places == 0)), min(ENOUGH_POSTS, len(posts) // EXTRA_DIVISOR))
    count = min(wanted, MOST_POSTS, int(LARGEST_SHARE * len(taggings.posts)))
    return posts[np.argsort(places, kind="stable")[: count if count >= FEWEST_POSTS else 0]]


def fit_weights(features: Features, queries: Array, truth: csr_array) -> Array:
    """The weights that maximise the penalised likelihood of the true tags, which `truth` marks for each query.

    Only each query's best candidates under the fixed weights take part.
    """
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

    return np.asarray(minimize(loss, fixed, jac=True, method="BFGS", options={"gtol": GRADIENT_TOL}).x)
