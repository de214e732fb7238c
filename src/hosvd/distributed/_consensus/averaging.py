"""Average consensus: every node learns the mean of all nodes' values, by messages to its neighbours only."""

import bisect
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from hosvd._arrays.dense import as_array, read_only
from hosvd._linalg.eigen import eigenpairs
from hosvd._linalg.products import in_double
from hosvd._runtime.options import check_choice, check_count, check_number, make_generator
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, Seed
from hosvd.distributed._consensus.graphs import check_adjacency
from hosvd.distributed._consensus.lossy_links import LossyLinks, RunningSums, check_drop, messages_of

Method: TypeAlias = Literal["finite-time", "metropolis", "best-constant", "all-reduce"]

ITERATIONS = ("metropolis", "best-constant")
METHODS = ("finite-time", *ITERATIONS, "all-reduce")

# The limits below are round numbers, never tuned.

# An average that leaves at most this fraction of the nodes' deviation counts as exact. A lower value would
# give up finite-time consensus on more graphs, for an iteration that takes more rounds.
EXACT = 1e-11
# Eigenvalues closer than this, relative to the largest, share one round. Too low wastes rounds on rounding
# errors; too high makes the average inexact, which is then detected.
SAME_EIGENVALUE = 1e-10
MOST_ROUNDS = 100_000  # an average that needs more is refused


class Round(NamedTuple):
    """One round of messages, which takes step * (matrix @ x) from x, and `momentum` times what the last round took.

    x has a row for each node. The sparse `matrix` has an entry (i, j) off its diagonal for each message from node j to
    node i. The two coefficients are numbers, or columns with one for each node.
    """

    matrix: Any
    step: Any
    momentum: Any = None

    def change(self, product: Array, last: Array | None) -> Array:
        """What the round takes from x, given the `product` of its matrix with x, which is overwritten."""
        product *= self.step
        if self.momentum is not None:
            product += self.momentum * last
        return product


def check_protocol(method: object, rounds: object, tol: object, names: tuple[str, str]) -> None:
    """Validate the options of a consensus. `names` are what the caller's API calls `method` and `tol`."""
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
    """Averaging on a connected graph, in rounds in which each node hears only from its neighbours.

    Parameters
    ----------
    adjacency : array_like or sparse matrix of shape (nodes, nodes)
        A symmetric matrix that is positive where two nodes are linked, and 0 elsewhere. The sizes of its
        entries and its diagonal play no part. At most 4096 nodes.
    method : {"finite-time", "metropolis", "best-constant", "all-reduce"}
        "finite-time" is exact, with one round for each distinct non-zero eigenvalue of the graph's
        Laplacian; where rounding would spoil that, Chebyshev's iteration is used instead. "metropolis" and
        "best-constant" repeat one round, whose weights follow the nodes' degrees or are the best equal ones.
        "all-reduce" ignores the links, and sums up a binomial tree and back down.
    rounds : int, optional
        For "metropolis" and "best-constant", the number of rounds; by default, enough to reach `tol`.
    tol : float
        The fraction of the nodes' initial deviation from their mean that may remain after an iteration.
    drop : float
        The probability, up to 0.99, that a message is lost, independently for each message and direction. A node
        then sends each message again until its receipt arrives, so the result is the same and only the cost rises.
        "metropolis" with given `rounds` sends nothing twice. It sends running sums, by which any message that
        arrives makes up for those lost before it, and converges to the true mean as `rounds` grows.
    rng : int, numpy.random.Generator or None
        The seed of the losses; None draws a fresh one.

    Attributes
    ----------
    adjacency : ndarray of bool, of shape (nodes, nodes)
        The links.
    method : str
        The method in use, which is "chebyshev" where that replaced "finite-time".
    rounds : int
        The rounds that one average takes. With `drop`, each call of `average` sets this to the number that it took.
    messages : int
        The messages that one average takes; with `drop`, those of the latest, with lost ones and receipts.
    error : float
        An estimate of the largest fraction of the deviation from the mean that remains after an average.

    Raises
    ------
    ValueError
        If the graph is directed, not connected or too large, if `rounds` is given for a method that sets its
        own, or if an average would take over 100,000 rounds.

    See Also
    --------
    adjacency : The matrices of some common graphs.
    hosvd.DistributedCPD : A CP solver whose nodes average in this way.

    References
    ----------
    L. Xiao and S. Boyd, "Fast linear iterations for distributed averaging", Systems & Control Letters 53,
    pp. 65-78, 2004.

    C. N. Hadjicostis, N. H. Vaidya and A. D. Domínguez-García, "Robust distributed average consensus via exchange
    of running sums", IEEE Transactions on Automatic Control 61, pp. 1492-1507, 2016.

    A. Y. Kibangou, "Graph Laplacian based matrix design for finite-time distributed average consensus",
    American Control Conference, 2012.

    Examples
    --------
    >>> import numpy as np
    >>> from hosvd.distributed import Consensus, adjacency
    >>> consensus = Consensus(adjacency("hamming", (4, 4)))
    >>> consensus.rounds, np.allclose(consensus.average(np.arange(16)), 7.5)
    (2, True)
    """

    def __init__(
        self,
        adjacency: Any,
        *,
        method: Method = "finite-time",
        rounds: int | None = None,
        tol: float = 1e-12,
        drop: float = 0.0,
        rng: Seed = 0,
    ) -> None:
        check_protocol(method, rounds, tol, ("method", "tol"))
        self._losses = LossyLinks(check_drop(drop), make_generator(rng))
        self._resends = method != "metropolis" or rounds is None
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
        if drop and self._schedule and not self._resends:
            links = LossyLinks(drop, np.random.default_rng(0))
            self.error = self._measured_error(functools.partial(self._run_without_resending, links))

    def _plan(self, rounds: int | None, tol: float) -> None:
        """Set the schedule of rounds and its error, for a method that follows the links."""
        laplacian = _laplacian(self.adjacency.astype(float))
        spectrum = _spectrum(laplacian)
        if self.method == "finite-time":
            # A round with the step 1 / λ removes the Laplacian's eigenspace of λ from the values. After one
            # for each non-zero λ, only the eigenspace of 0 is left, which is the mean.
            self._schedule = [Round(laplacian, 1 / value) for value in _leja_order(_distinct(spectrum))]
            self.error = self._measured_error(self._run)
            if self.error <= max(EXACT, tol):
                return
            self.method = "chebyshev"
        low, high, growth = float(spectrum[0]), float(spectrum[-1]), 0.0
        # The best weight that is equal on all links. A round shrinks the deviation from the mean by the factor `rate`.
        first = later = Round(laplacian, 2 / (low + high))
        rate = (high - low) / (high + low)
        if self.method == "metropolis":
            degrees = self.adjacency.sum(1)
            first = later = Round(_laplacian(self.adjacency / (1 + np.maximum.outer(degrees, degrees))), 1.0)
            rate = float(np.abs(1 - _spectrum(first.matrix)).max())
        elif self.method == "chebyshev":
            # Its three-term recurrence, with the coefficients to which that tends.
            rate = (high**0.5 - low**0.5) / (high**0.5 + low**0.5)
            later = Round(laplacian, first.step * (1 + rate**2), rate**2)
            growth = (1 - rate**2) / (1 + rate**2)

        def error(count: int) -> float:
            return rate**count * (1 + growth * count)

        count = rounds or 1 + bisect.bisect_left(range(1, 2**62), True, key=lambda count: error(count) <= tol)
        if count > MOST_ROUNDS:
            raise ValueError(
                f"consensus on this graph would take {count:,} rounds to reach a tolerance of {tol:g}: add links, "
                "or loosen it"
            )
        self._schedule, self.error = [first] + [later] * (count - 1), error(count)

    def _measured_error(self, run: Callable[[Array], Array]) -> float:
        """The error of the schedule on a few random vectors, which includes the effect of rounding."""
        probes = np.random.default_rng(0).standard_normal((len(self.adjacency), 4))
        with np.errstate(all="ignore"):
            return float(np.abs(run(probes) - probes.mean(0)).max())

    def _run(self, values: Array) -> Array:
        change = None
        for each in self._schedule:
            change = each.change(each.matrix @ values, change)
            values = values - change
        return values

    def _run_without_resending(self, losses: LossyLinks, values: Array) -> Array:
        laplacian = self._schedule[0].matrix
        receivers, senders, entries = messages_of(laplacian)
        sums = RunningSums(values, receivers, senders, -entries, 1 - laplacian.diagonal())
        for _ in self._schedule:
            sums.step(sums.held, losses.arrivals(len(senders)))
        return sums.estimates()

    def _count_resending(self) -> None:
        self.rounds = self.messages = 0
        for each in self._schedule:
            rounds, messages, _ = self._losses.cost(np.zeros_like(messages_of(each.matrix)[0]))
            self.rounds += rounds
            self.messages += messages

    def average(self, values: ArrayLike) -> Array:
        """Run the rounds of one average.

        Parameters
        ----------
        values : array_like of shape (nodes, ...)
            Each node's real or complex numbers.

        Returns
        -------
        ndarray of shape (nodes, ...)
            What each node holds afterwards: the mean of `values` along axis 0, up to `error`.

        Raises
        ------
        ValueError
            If the length of axis 0 is not the number of nodes.
        """
        array = as_array(values, "values")
        if array.shape[:1] != (len(self.adjacency),):
            raise ValueError(
                f"values must have one entry along axis 0 for each of {len(self.adjacency)} nodes, "
                f"got shape {array.shape}"
            )
        flat = in_double(array).reshape(len(array), array[0].size)
        run = self._run
        if self._losses.drop and self._resends:
            self._count_resending()
        elif self._losses.drop and self._schedule:
            run = functools.partial(self._run_without_resending, self._losses)
        return run(flat).reshape(array.shape).astype(array.dtype)

    def __repr__(self) -> str:
        return f"Consensus(nodes={len(self.adjacency)}, method={self.method!r}, rounds={self.rounds})"


def _laplacian(weights: Array) -> Any:
    return scipy.sparse.csr_array(np.diag(weights.sum(1)) - weights)


def _spectrum(laplacian: Any) -> Array:
    """The eigenvalues but for the one that is 0, ascending."""
    with thread_scope():
        return eigenpairs(laplacian.toarray(), 0)[0][::-1][1:]


def _distinct(spectrum: Array) -> Array:
    runs = np.split(spectrum, np.flatnonzero(np.diff(spectrum) > SAME_EIGENVALUE * spectrum[-1]) + 1)
    return np.array([run.mean() for run in runs])


def _leja_order(values: Array) -> list[float]:
    """Start with the largest value, then always take the one with the greatest product of distances to those before.

    In this order the partial products of the rounds stay small, and so do their rounding errors.
    """
    ordered, scores = [], np.log(values)
    with np.errstate(divide="ignore"):
        for _ in values:
            ordered.append(float(values[scores.argmax()]))
            scores = scores + np.log(np.abs(values - ordered[-1]))
    return ordered


def _tree_rounds(count: int) -> list[Round]:
    """The rounds of an all-reduce: sums flow up a binomial tree to node 0, and the mean flows back down."""
    up, down = [], []
    for gap in 2 ** np.arange((count - 1).bit_length()):
        children = np.arange(gap, count, 2 * gap)
        edges = scipy.sparse.csr_array((np.ones(len(children)), (children - gap, children)), (count, count))
        up.append(-edges)
        down.append(edges.T @ edges - edges.T)
    first = scipy.sparse.csr_array(([1.0], ([0], [0])), (count, count))
    # The last round upwards also divides node 0's sum by the count.
    up[-1] = up[-1] / count + first * (1 - 1 / count)
    return [Round(scipy.sparse.csr_array(matrix), 1.0) for matrix in up + down[::-1]]
