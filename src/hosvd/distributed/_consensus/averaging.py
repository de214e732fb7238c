"""Average consensus: every node learns the mean of all nodes' values, by rounds with its neighbours."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from hosvd._linalg.eigen import eigenvalues
from hosvd._linalg.products import in_double
from hosvd._model.base import read_only
from hosvd._operands.convert import as_array
from hosvd._runtime.options import check_choice, check_count, check_number
from hosvd._runtime.typing import Array
from hosvd.distributed._consensus.graphs import check_adjacency

Method: TypeAlias = Literal["finite-time", "metropolis", "best-constant", "all-reduce"]

ITERATIONS = ("metropolis", "best-constant")
METHODS = ("finite-time", *ITERATIONS, "all-reduce")
EXACT = 1e-11  # what rounding may leave of the differences between nodes
SAME_EIGENVALUE = 1e-10
MOST_ROUNDS = 100_000
LONGEST_CYCLE = 128  # of Chebyshev steps, which magnify rounding by about the square of their number


class Round(NamedTuple):
    """x <- x - step * (matrix @ x). An entry off the diagonal is one message, from its column to its row."""

    matrix: Any
    step: float


def check_protocol(method: object, rounds: object, tol: object, names: tuple[str, str]) -> None:
    """`names` are those under which the user gave the method and the tolerance."""
    check_choice(names[0], method, METHODS)
    if not check_number(names[1], tol, below=1):
        raise ValueError(f"{names[1]} must be above 0: give rounds instead to set their number")
    if rounds is not None:
        check_count("rounds", rounds, maximum=MOST_ROUNDS)
        if method not in ITERATIONS:
            raise ValueError(
                f"rounds={rounds} needs {names[0]}='metropolis' or 'best-constant': {method!r} takes as many "
                "as the graph requires"
            )


class Consensus:
    """ConsensusSchedule on a connected graph, in rounds in which each node hears only from its neighbours.

    Args:
        adjacency: A symmetric matrix, dense or sparse, that is positive where two nodes are linked. The
            sizes of its entries and its diagonal play no part. At most 4096 nodes.
        method: "finite-time" is exact, with one round for each distinct non-zero eigenvalue of the graph's
            Laplacian; where rounding would spoil that, it gives way to Chebyshev's iteration.
            "metropolis" and "best-constant" repeat one weighted round. "all-reduce" ignores the links,
            and sums up a binary tree and back down.
        rounds: For "metropolis" and "best-constant", the number of rounds; by default, enough for `tol`.
        tol: The share of the nodes' deviation from their mean that an iteration may leave.

    Attributes:
        adjacency: The links, as a boolean matrix.
        method: The method in use, which is "chebyshev" where "finite-time" gave way.
        rounds: The rounds that one average takes.
        messages: The messages that one average takes.
        error: About the largest share of the deviation from the mean that an average leaves.

    Raises:
        ValueError: The graph is directed or not connected, or an average would take over 100,000 rounds.

    Examples:
        >>> import numpy as np
        >>> from hosvd.distributed import Consensus, adjacency
        >>> consensus = Consensus(adjacency("hamming", (4, 4)))
        >>> consensus.rounds, np.allclose(consensus.average(np.arange(16)), 7.5)
        (2, True)
    """

    def __init__(
        self, adjacency: Any, *, method: Method = "finite-time", rounds: int | None = None, tol: float = 1e-12
    ) -> None:
        check_protocol(method, rounds, tol, ("method", "tol"))
        self.adjacency = read_only(check_adjacency(adjacency, "adjacency"))
        self.method: str = method
        self._schedule: list[Round] = []
        self.error = 0.0
        if len(self.adjacency) > 1 and method == "all-reduce":
            self._schedule = _tree_rounds(len(self.adjacency))
        elif len(self.adjacency) > 1:
            self._plan(rounds, tol)
        self.rounds = len(self._schedule)
        tree = method == "all-reduce"
        self.messages = 2 * (len(self.adjacency) - 1) if tree else self.rounds * int(self.adjacency.sum())

    def _plan(self, rounds: int | None, tol: float) -> None:
        laplacian = _laplacian(self.adjacency.astype(float))
        spectrum = _spectrum(laplacian)
        if self.method == "finite-time":
            # Each round removes one eigenspace, and leaves the mean, whose eigenvalue is 0.
            self._schedule = [Round(laplacian, 1 / value) for value in _leja_order(_distinct(spectrum))]
            self.error = self._measured_error()
            if self.error <= max(EXACT, tol):
                return
            self.method = "chebyshev"
            rate, cycle = _chebyshev(laplacian, spectrum, tol)
        elif self.method == "metropolis":
            rate, cycle = _metropolis(self.adjacency)
        else:
            rate, cycle = _best_constant(laplacian, spectrum)
        cycles = rounds or math.ceil(math.log(tol) / math.log(max(rate, 1e-300)))
        if cycles * len(cycle) > MOST_ROUNDS:
            raise ValueError(
                f"consensus on this graph would take {cycles * len(cycle):,} rounds to reach a tolerance of "
                f"{tol:g}: add links, or loosen it"
            )
        self._schedule, self.error = cycle * cycles, rate**cycles

    def _measured_error(self) -> float:
        probes = np.random.default_rng(0).standard_normal((len(self.adjacency), 4))
        with np.errstate(all="ignore"):
            return float(np.abs(self._run(probes) - probes.mean(0)).max())

    def _run(self, values: Array) -> Array:
        for matrix, step in self._schedule:
            values = values - step * (matrix @ values)
        return values

    def average(self, values: ArrayLike) -> Array:
        """Run the rounds.

        Args:
            values: Real or complex numbers, with one entry along axis 0 for each node.

        Returns:
            What each node then holds, in an array of the same shape.
        """
        array = as_array(values, "values")
        if array.shape[:1] != (len(self.adjacency),):
            raise ValueError(
                f"values must have one entry along axis 0 for each of {len(self.adjacency)} nodes, "
                f"got shape {array.shape}"
            )
        flat = in_double(array).reshape(len(array), array[0].size)
        return self._run(flat).reshape(array.shape).astype(array.dtype)

    def __repr__(self) -> str:
        return f"Consensus(nodes={len(self.adjacency)}, method={self.method!r}, rounds={self.rounds})"


def _laplacian(weights: Array) -> Any:
    return scipy.sparse.csr_array(np.diag(weights.sum(1)) - weights)


def _spectrum(laplacian: Any) -> Array:
    """The eigenvalues but for the one that is 0, ascending."""
    return eigenvalues(laplacian.toarray())[::-1][1:]


def _distinct(spectrum: Array) -> Array:
    runs = np.split(spectrum, np.flatnonzero(np.diff(spectrum) > SAME_EIGENVALUE * spectrum[-1]) + 1)
    return np.array([run.mean() for run in runs])


def _leja_order(values: Array) -> list[float]:
    """The largest first, then always the one farthest from those before, which keeps partial products small."""
    ordered, scores = [], np.log(values)
    with np.errstate(divide="ignore"):
        for _ in values:
            ordered.append(float(values[scores.argmax()]))
            scores = scores + np.log(np.abs(values - ordered[-1]))
    return ordered


def _metropolis(links: Array) -> tuple[float, list[Round]]:
    """The share of the deviation that a cycle of rounds leaves, and the cycle."""
    degrees = links.sum(1)
    laplacian = _laplacian(links / (1 + np.maximum.outer(degrees, degrees)))
    return float(np.abs(1 - _spectrum(laplacian)).max()), [Round(laplacian, 1.0)]


def _best_constant(laplacian: Any, spectrum: Array) -> tuple[float, list[Round]]:
    step = 2 / float(spectrum[0] + spectrum[-1])
    return step * float(spectrum[-1]) - 1, [Round(laplacian, step)]


def _chebyshev(laplacian: Any, spectrum: Array, tol: float) -> tuple[float, list[Round]]:
    """Rounds at the m roots of Chebyshev's polynomial over the spectrum's range leave 1 / cosh(m * pace)."""
    low, high = spectrum[0], spectrum[-1]
    pace = math.acosh((high + low) / (high - low))
    cycles = math.ceil(-math.log(tol) / math.log(math.cosh(min(LONGEST_CYCLE * pace, 700))))
    length = math.ceil(math.acosh(tol ** (-1 / cycles)) / pace)
    # The rounding that those magnify lies at the larger eigenvalues, where a shorter run damps it.
    roots = _chebyshev_roots(low, high, length) + _chebyshev_roots(max(low, high / 50), high, length // 6)
    return 1 / math.cosh(length * pace), [Round(laplacian, 1 / root) for root in roots]


def _chebyshev_roots(low: float, high: float, count: int) -> list[float]:
    return _leja_order(low + (high - low) * np.cos(np.pi / 2 * (np.arange(count) + 0.5) / count) ** 2)


def _tree_rounds(count: int) -> list[Round]:
    """Sums flow up a binomial tree to node 0, and their mean flows back down."""
    up, down = [], []
    for gap in 2 ** np.arange((count - 1).bit_length()):
        children = np.arange(gap, count, 2 * gap)
        edges = scipy.sparse.csr_array((np.ones(len(children)), (children - gap, children)), (count, count))
        up.append(-edges)
        down.append(edges.T @ edges - edges.T)
    first = scipy.sparse.csr_array(([1.0], ([0], [0])), (count, count))
    up[-1] = up[-1] / count + first * (1 - 1 / count)
    return [Round(scipy.sparse.csr_array(matrix), 1.0) for matrix in up + down[::-1]]
