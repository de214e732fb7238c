"""Links that lose messages, and the two ways in which nodes still reach the true mean.

A node can send a message again until the receiver's receipt arrives, which keeps every method exact. Or it can send
running sums and never wait, which suits a fixed number of rounds.

The losses are simulated: they decide what a node gets to use and what is counted, while the transport beneath
delivers each value once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from hosvd._runtime.options import check_number
from hosvd._runtime.typing import Array

RECEIPT_BYTES = 8  # a receipt holds the number of the message that it confirms
# A message and its receipt take 1 / (1 - drop)² tries, which is 10,000 at this limit.
MOST_DROP = 0.99


def check_drop(drop: object) -> float:
    if (probability := check_number("drop", drop, below=1)) > MOST_DROP:
        raise ValueError(f"drop must be at most {MOST_DROP}, got {drop!r}")
    return probability


def messages_of(matrix: Any) -> tuple[Array, Array, Array]:
    """The receiver, the sender and the entry of each message in a round with this sparse matrix."""
    entries = matrix.tocoo()
    between = entries.row != entries.col
    return entries.row[between], entries.col[between], entries.data[between]


@dataclass
class LossyLinks:
    """Each message is lost with the probability `drop`, independently of all others."""

    drop: float
    rng: np.random.Generator

    def arrivals(self, count: int) -> Array:
        """Whether each of so many messages arrives."""
        return self.rng.random(count) >= self.drop

    def cost(self, sizes: Array) -> tuple[int, int, int]:
        """The rounds, messages and bytes that it takes until messages of these sizes have all been received.

        A message is sent until a receipt arrives. Every copy that arrives is answered, so a lost receipt costs another
        copy, which the receiver discards.
        """
        if not self.drop:
            return 1, len(sizes), int(sizes.sum())
        receipts = self.rng.geometric(1 - self.drop, len(sizes))
        copies = receipts + self.rng.negative_binomial(receipts, 1 - self.drop)
        answers = int(receipts.sum())
        return (
            2 * int(copies.max()),
            int(copies.sum()) + answers,
            int(copies @ sizes) + RECEIPT_BYTES * answers,
        )


class RunningSums:
    """Ratio consensus that survives lost messages (Hadjicostis, Vaidya and Domínguez-García, 2016).

    A node holds its values and a weight, which starts at 1. In each round it keeps the fraction `kept` of both, and
    gives a `share` to each link. It sends the sum of all that it has given the link so far, and the receiver adds what
    is new since the last sum that it heard. A lost message therefore only delays its share. The totals of values and
    weights never change, so each node's ratio of the two tends to the mean.

    Only the difference of the two sums is stored for a link, as `pending`, since the sums would grow and lose digits.
    """

    def __init__(self, values: Array, receivers: Array, senders: Array, shares: Array, kept: Array) -> None:
        self.held = np.column_stack([values, np.ones(len(values))])
        self.senders, self.shares, self.kept = senders, shares[:, None], kept[:, None]
        links = np.arange(len(receivers))
        self.inboxes = scipy.sparse.csr_array(
            (np.ones(len(links)), (receivers, links)), (len(values), len(links))
        )
        self.pending = np.zeros((len(links), self.held.shape[1]), self.held.dtype)

    def step(self, held_by_senders: Array, arrivals: Array) -> None:
        """One round. `senders` index the rows of `held_by_senders`, and `arrivals` has a flag for each link."""
        self.pending += self.shares * held_by_senders[self.senders]
        self.held = self.kept * self.held + self.inboxes @ (self.pending * arrivals[:, None])
        self.pending[arrivals] = 0

    def estimates(self) -> Array:
        ratios: Array = self.held[:, :-1] / self.held[:, -1:].real
        return ratios
