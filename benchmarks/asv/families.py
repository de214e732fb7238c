"""Seeded families of ordinary problems, by which the defaults are judged.

    python -m benchmarks.asv.families [FIRST_SEED [COUNT [FAMILY ...]]]

Each default fit stands beside an oracle, which begins at the true model and is told the noise and the outliers. An
error is the root mean square miss of the noise-free truth, in deviations of that truth, at entries that the fit never
saw. A problem counts if the oracle solves it. A fit is good within three times the oracle's error plus 0.03, and awful
if it is no better than guessing the mean.
"""

import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.special import expit

import hosvd

from .common import Benchmark, unit

SOLVED = 0.3  # the largest error of an oracle that has solved its problem


class Problem(NamedTuple):
    """`default` and `oracle` fit, and return their predictions of `truth`. Misses are divided by `spread`."""

    story: str
    default: Callable[[], np.ndarray]
    oracle: Callable[[], np.ndarray]
    truth: np.ndarray
    spread: np.ndarray | float = 1.0

    def error(self, fit):
        with warnings.catch_warnings(action="ignore", category=hosvd.ConvergenceWarning):
            return float(np.sqrt(np.mean(np.abs((fit() - self.truth) / self.spread) ** 2)))


def dense(factors):
    letters = "abcdefghij"[: len(factors)]
    return np.einsum(",".join(f"{letter}r" for letter in letters) + "->" + letters, *factors)


def planted(rng, styles, ranks=(1, 5), kind=float):
    """The name of a style, and factors of three or four modes in it, whose tensor has a deviation of 1."""
    sizes = rng.integers(16, 48, 3) if rng.random() < 0.6 else rng.integers(8, 18, 4)
    style, rank = str(rng.choice(styles)), rng.integers(*ranks)

    def column(size):
        noise = rng.standard_normal(size) + (1j * rng.standard_normal(size) if kind is complex else 0)
        if style == "bands":
            return np.exp(-(((np.arange(size) - rng.uniform(0, size)) / rng.uniform(1.5, size / 4)) ** 2))
        skewed, flat = rng.exponential(size=size), 1 + noise / 4
        return {
            "signed": noise,
            "uneven": noise * rng.lognormal(0, 0.6, size),
            "skewed": skewed,
            "flat": flat,
        }[style]

    factors = [np.column_stack([column(size) for _ in range(rank)]) for size in sizes]
    factors[0] = factors[0] / dense(factors).std()
    return style, factors


def raised(factors, levels):
    """With one more component, which is constant but for the first mode."""
    columns = [np.broadcast_to(levels, len(factors[0])), *(np.ones(len(factor)) for factor in factors[1:])]
    return [np.column_stack(pair) for pair in zip(factors, columns, strict=True)]


def observed(rng, factors):
    """The name of a pattern of gaps, and its mask."""
    shape, pattern = [len(factor) for factor in factors], str(rng.choice(["thin", "half", "fibres"]))
    share = (
        min(0.6, 12 * sum(factor.size for factor in factors) / np.prod(shape)) if pattern == "thin" else 0.6
    )
    return pattern, np.broadcast_to(
        rng.random([*shape[:-1], 1] if pattern == "fibres" else shape) < share, shape
    )


def completion(rng, solver, styles, kind=float, *, weighted=False, **options):
    """Gaussian noise, perhaps far from zero, or with each slice of the first mode in a unit of its own."""
    (style, factors), spare = planted(rng, styles, kind=kind), int(rng.integers(3))
    form, units = str(rng.choice(["plain", "offset", "units"])), np.ones(len(factors[0]))
    if form == "units":
        units = 10 ** rng.uniform(-2, 2, len(units))
        factors[0] = factors[0] * units[:, None]
    if form != "plain":
        factors = raised(factors, units * 10 ** rng.uniform(1, 3, len(units) if form == "units" else 1))
    clean, rank, (pattern, seen) = dense(factors), factors[0].shape[1], observed(rng, factors)
    units = np.broadcast_to(np.expand_dims(units, tuple(range(1, clean.ndim))), clean.shape)
    sizes = np.ones(clean.shape)
    if weighted:  # Each entry has noise of a known size: by chance, or in proportion to its value.
        sizes = (
            rng.lognormal(0, 1, clean.shape)
            if rng.random() < 0.5
            else 0.02 + np.abs(clean / units - np.median(clean / units) * (form != "plain"))
        )
    x = clean + rng.choice([0, 0.03, 0.2]) * units * sizes * rng.standard_normal(clean.shape)
    given = {"entry_weights": sizes**-2} if weighted else {}
    oracle = hosvd.CPD(rank, method="als", init=(None, factors), max_iter=10)
    return Problem(
        f"{clean.shape}, rank {rank} + {spare}, {style}, {form}, {pattern}",
        lambda: solver(rank + spare, **options).fit(x, seen, **given).to_dense()[~seen],
        lambda: oracle.fit(x, seen, entry_weights=(units * sizes) ** -2).to_dense()[~seen],
        clean[~seen],
        units[~seen],
    )


def table(rng):
    """A short list of entries with a common level, in up to nine modes."""
    order, rank, spare = int(rng.integers(3, 10)), int(rng.integers(1, 3)), int(rng.integers(3))
    shape = tuple(rng.integers(4, 8, order) * round(4 ** (10 / order) / 4))
    factors = [1 + rng.standard_normal((size, rank)) / 5 for size in shape]
    known, asked = (
        tuple(rng.integers(shape, size=(count, order)).T) for count in (30 * rank * sum(shape), 2000)
    )
    values, truth = (hosvd.CP(np.ones(rank), factors).to_dense(points) for points in (known, asked))
    x = hosvd.Observed(
        coo_array((values + truth.std() / 5 * rng.standard_normal(len(values)), known), shape=shape)
    )
    solver = hosvd.HOOI if order < 5 and rng.random() < 0.5 else hosvd.CPD
    return Problem(
        f"{solver.__name__}, {order} modes of about {shape[0]}, rank {rank} + {spare}",
        lambda: solver(rank + spare).fit(x).to_dense(asked),
        lambda: hosvd.CPD(rank, method="als", init=(None, factors), max_iter=10).fit(x).to_dense(asked),
        truth,
        truth.std(),
    )


def tall(rng):
    """Many samples of a few variables in their own units, as a matrix or over a few times."""
    others = rng.integers(10, 40, 1) if rng.random() < 0.5 else rng.integers(5, 9, 2)
    shape, rank, spare = (
        (int(rng.choice([200, 1000])), *others.tolist()),
        int(rng.integers(1, 4)),
        int(rng.integers(3)),
    )
    factors = [rng.standard_normal((size, rank)) for size in shape]
    factors[0] = factors[0] / dense(factors).std()
    factors = [np.column_stack([factor, np.ones(len(factor))]) for factor in factors]
    units = 10 ** rng.uniform(-2, 2, shape[1])
    factors[1][:, -1] = 10 ** rng.uniform(0, 2, shape[1])
    factors[1] *= units[:, None]
    clean, seen = dense(factors), rng.random(shape) < rng.choice([0.7, 0.95])
    units = np.broadcast_to(units.reshape(-1, *[1] * (len(shape) - 2)), shape)
    x = clean + rng.choice([0.03, 0.1, 0.3]) * units * rng.standard_normal(shape)
    solver = hosvd.HOOI if rng.random() < 0.3 else hosvd.CPD
    oracle = hosvd.CPD(rank + 1, method="als", init=(None, factors), max_iter=10)
    return Problem(
        f"{solver.__name__}, {shape}, rank {rank + 1} + {spare}, {seen.mean():.0%} seen",
        lambda: solver(rank + 1 + spare).fit(x, seen).to_dense()[~seen],
        lambda: oracle.fit(x, seen, entry_weights=units**-2).to_dense()[~seen],
        clean[~seen],
        units[~seen],
    )


def likelihood(rng, loss):
    """Counts, zeros and ones, or values with noise in proportion, judged by their means."""
    style, factors = planted(rng, ["signed"] if loss == "bernoulli" else ["skewed", "bands"], (2, 5))
    background = rng.choice([0.05, 20, 3000]) if loss == "poisson" else 0.1
    factors[0] = factors[0] * (2 if loss == "bernoulli" else max(3, 2 * background**0.5))
    factors = raised(factors, -rng.uniform(0, 3) if loss == "bernoulli" else background)
    means, rank = expit(dense(factors)) if loss == "bernoulli" else dense(factors), factors[0].shape[1]
    draw = {
        "poisson": rng.poisson,
        "bernoulli": lambda p: rng.binomial(1, p),
        "gamma": lambda m: rng.gamma(8, m / 8),
    }
    x, seen = draw[loss](means), rng.random(means.shape) < rng.choice([0.5, 0.999])
    return Problem(
        f"{x.shape}, rank {rank}, {style}, background {background}, {seen.mean():.1%} seen",
        lambda: hosvd.CPD(rank, loss=loss).fit(x, seen).to_dense(),
        lambda: hosvd.CPD(rank, loss=loss, init=(None, factors), max_iter=20).fit(x, seen).to_dense(),
        means,
        means.std(),
    )


def outliers(rng):
    (style, factors), spare = planted(rng, ["signed", "skewed", "bands"]), int(rng.integers(3))
    clean, rank, share = dense(factors), factors[0].shape[1], rng.choice([0.01, 0.05, 0.15])
    spiked = rng.random(clean.shape) < share
    spikes = rng.normal(rng.integers(2), 1, clean.shape) * 10 ** rng.uniform(1, 3)
    x = clean + rng.choice([0, 0.03]) * rng.standard_normal(clean.shape) + spiked * spikes
    return Problem(
        f"{x.shape}, rank {rank} + {spare}, {style}, {share:.0%} spikes",
        lambda: hosvd.CPD(rank + spare, loss="huber").fit(x).to_dense(),
        lambda: hosvd.CPD(rank, method="als", init=(None, factors), max_iter=10).fit(x, ~spiked).to_dense(),
        clean,
    )


def coupled(rng):
    """A tensor and a table in other units, with their own noise. A fifth of the subjects are in the table alone."""
    (style, factors), spare = planted(rng, STYLES), int(rng.integers(3))
    clean, rank, (pattern, seen) = dense(factors), factors[0].shape[1], observed(rng, factors)
    seen = seen & (np.arange(len(clean)) % 5 > 0).reshape(-1, *[1] * (clean.ndim - 1))
    loadings, unit = rng.standard_normal((int(rng.integers(6, 30)), rank)), 10 ** rng.uniform(-6, 6)
    table, noises = factors[0] @ loadings.T, rng.choice([0, 0.03, 0.2], 2)
    x, y = (
        z + noise * z.std() * rng.standard_normal(z.shape)
        for z, noise in zip((clean, table), noises, strict=True)
    )
    modes = [tuple("abcd"[: clean.ndim]), ("a", "z")]

    def oracle():
        start = hosvd.CPD(rank, method="als", init=(None, factors), max_iter=10)
        weights, found = start.fit(x, seen)
        known = seen.reshape(len(x), -1).any(1)
        rows = found[0] * weights
        rows[~known] = y[~known] @ np.linalg.pinv(np.linalg.lstsq(rows[known], y[known])[0])
        return dense([rows, *found[1:]])[~seen]

    return Problem(
        f"{clean.shape} and {len(loadings)} columns, rank {rank} + {spare}, {style}, {pattern}, noises {noises}",
        lambda: (
            hosvd.CoupledCPD(rank + spare).fit([x, unit * y], modes, mask=[seen, None]).to_dense()[0][~seen]
        ),
        oracle,
        clean[~seen],
    )


def shifting(rng, *, nonnegative):
    """Slices of unequal length, with or without gaps. Non-negative profiles are peaks that shift together."""
    rank, count, width = int(rng.integers(1, 5)), int(rng.choice([6, 15, 60])), int(rng.integers(20, 50))
    loadings = (
        rng.exponential(size=(width, rank)) if nonnegative else rng.normal(rng.integers(2), 1, (width, rank))
    )
    mixing = np.eye(rank) + rng.choice([0, 0.3]) * rng.standard_normal((rank, rank))
    centres, lengths = rng.permutation(np.arange(15, 35, 4))[:rank], rng.integers(50, 70, count)

    def profiles(length):
        if nonnegative:
            return np.exp(-(((np.arange(length)[:, None] - centres - rng.uniform(-5, 8)) / 4) ** 2))
        return np.linalg.qr(rng.standard_normal((length, rank)))[0] @ mixing

    clean = np.vstack([profiles(length) * rng.uniform(0.2, 1, rank) for length in lengths]) @ loadings.T
    noise, seen = rng.choice([0, 0.03, 0.2]), rng.random(clean.shape) < rng.choice([0.7, 1])
    x, asked = clean + noise * clean.std() * rng.standard_normal(clean.shape), seen if seen.all() else ~seen
    slices, masks = (np.split(each, lengths.cumsum()[:-1]) for each in (x, seen))
    solver, oracle = (
        hosvd.PARAFAC2(rank, nonnegative=nonnegative),
        hosvd.CPD(rank, method="als", fixed={1: loadings}),
    )
    return Problem(
        f"{count} slices of {width} columns, rank {rank}, noise {noise}, {seen.mean():.0%} seen",
        lambda: np.vstack(solver.fit(slices, masks).to_dense())[asked],
        lambda: oracle.fit(x, seen).to_dense()[asked],
        clean[asked],
        clean.std(),
    )


STYLES = ["signed", "uneven", "skewed", "flat"]
FAMILIES = {
    "CP": lambda rng: completion(rng, hosvd.CPD, STYLES),
    "Tucker": lambda rng: completion(rng, hosvd.HOOI, STYLES),
    "non-negative": lambda rng: completion(rng, hosvd.CPD, ["skewed", "bands"], nonnegative=True),
    "non-negative Tucker": lambda rng: completion(rng, hosvd.NonnegativeTucker, ["skewed", "bands"]),
    "coupled": coupled,
    "complex": lambda rng: completion(rng, hosvd.CPD, ["signed", "flat"], complex),
    "weights": lambda rng: completion(rng, hosvd.CPD, [*STYLES, "bands"], weighted=True),
    "Tucker with weights": lambda rng: completion(rng, hosvd.HOOI, [*STYLES, "bands"], weighted=True),
    "distributed": lambda rng: completion(rng, hosvd.DistributedCPD, STYLES),
    "PARAFAC2": lambda rng: shifting(rng, nonnegative=False),
    "non-negative PARAFAC2": lambda rng: shifting(rng, nonnegative=True),
    "tables": table,
    "tall": tall,
    "Poisson": lambda rng: likelihood(rng, "poisson"),
    "Bernoulli": lambda rng: likelihood(rng, "bernoulli"),
    "gamma": lambda rng: likelihood(rng, "gamma"),
    "outliers": outliers,
}


class Verdict(NamedTuple):
    seed: int
    story: str
    error: float
    oracle: float

    @property
    def is_good(self):
        return self.error <= 3 * self.oracle + 0.03

    @property
    def is_awful(self):
        return not self.error < 1


def verdicts(family, seeds):
    """Of those problems that the oracle solves."""
    for seed in seeds:
        problem = FAMILIES[family](np.random.default_rng([seed, *family.encode()]))
        if (oracle := problem.error(problem.oracle)) < SOLVED:
            yield Verdict(seed, problem.story, problem.error(problem.default), oracle)


class Defaults(Benchmark):
    """The share of default fits that are good, among 40 problems of each family."""

    param_names = ("family",)
    params = (list(FAMILIES),)

    @unit("fits for each good one")
    def track_success_rate(self, family):
        """Its inverse, since asv takes a higher figure for a worse one."""
        return 1 / np.mean([verdict.is_good for verdict in verdicts(family, range(40))])


def main(first=0, count=40, *families):
    for family in families or FAMILIES:
        found = list(verdicts(family, range(int(first), int(first) + int(count))))
        for seed, story, error, oracle in (verdict for verdict in found if not verdict.is_good):
            print(f"  seed {seed}: {error:.3g}, where the oracle has {oracle:.3g}; {story}")
        good, awful = sum(each.is_good for each in found), sum(each.is_awful for each in found)
        print(f"{family}: {good} of {len(found)} good, {awful} awful", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
