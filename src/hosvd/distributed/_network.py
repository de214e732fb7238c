"""The messages among a cluster's nodes, as one rank sends, receives and counts them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._runtime.typing import Array
from hosvd.distributed._partition import Slab
from hosvd.distributed._wiring import Wiring
from hosvd.distributed._world import Task

STAGES = ("start", "consensus", "control", "stitching", "polish")


class _Links:
    """This rank's part in a round: its nodes' rows of the matrix, over the nodes from which they hear."""

    def __init__(self, matrix: Any, hosts: Array, rank: int) -> None:
        own, entries = hosts == rank, matrix.tocoo()
        heard = np.union1d(entries.col[own[entries.row]], np.flatnonzero(own))
        self.sources = [int(host) for host in np.unique(hosts[heard]) if host != rank]
        self.hosts = sorted([*self.sources, rank])
        self.matrix = matrix[np.flatnonzero(own)][
            :, heard[np.argsort(hosts[heard], kind="stable")]
        ].sorted_indices()
        places = np.cumsum(own) - 1
        told = own[entries.col] & ~own[entries.row]
        listeners, speakers = hosts[entries.row[told]], entries.col[told]
        self.sends = {
            int(host): places[np.unique(speakers[listeners == host])] for host in np.unique(listeners)
        }
        self.heard = np.bincount(
            places[entries.row[own[entries.row] & (entries.row != entries.col)]], minlength=own.sum()
        )


class Network:
    """A rank gets one copy of what several of its nodes hear, but each node's message is counted.

    `traffic` has a row of rounds, messages and bytes for each of the `STAGES`.
    """

    def __init__(self, slab: Slab, wiring: Wiring, rank: int) -> None:
        self.wiring, self.rank, self.hosts = wiring, rank, list(slab.hosts)
        self.nodes = [node for node, host in enumerate(self.hosts) if host == rank]
        self.is_master = self.hosts[0] == rank
        self.is_spread = len(self.nodes) < len(self.hosts)
        self.traffic = np.zeros((len(STAGES), 3), np.int64)
        self._links: dict[int, _Links] = {}
        self._levels = [
            [edge for edge in level if rank in (self.hosts[edge[0]], self.hosts[edge[1]])]
            for level in wiring.levels
        ]

    def count(self, stage: str, rounds: int, messages: int, size: int) -> None:
        self.traffic[STAGES.index(stage)] += rounds * self.is_master, messages, size

    def average(self, terms: Array, mode: int, sizes: Array, stage: str) -> Task[Array]:
        """The mean of `terms` over each node's group, up to a factor. `sizes` are their bytes without padding."""
        rounds, slots, _ = self.wiring.averagings[mode]
        if slots is not None:
            place = np.arange(len(terms)), slots[self.nodes]
            spread = np.zeros((len(terms), slots.max() + 1, *terms.shape[1:]), terms.dtype)
            spread[place] = terms
            terms, sizes = spread, np.full(len(terms), spread[0].nbytes)
        values = terms.reshape(len(terms), -1).view(np.float64)
        heard = np.zeros(len(terms), int)
        for matrix, steps in rounds:
            if id(matrix) not in self._links:
                self._links[id(matrix)] = _Links(matrix, np.array(self.hosts), self.rank)
            links, known = self._links[id(matrix)], values
            if self.is_spread:
                received = yield {host: values[rows] for host, rows in links.sends.items()}, links.sources
                known = np.concatenate([values if h == self.rank else received[h] for h in links.hosts])
            change = links.matrix @ known
            change *= steps[self.nodes, None]
            values = np.subtract(values, change, out=change)
            heard += links.heard
        self.count(stage, len(rounds), int(heard.sum()), int(heard @ sizes))
        terms = values.view(terms.dtype).reshape(terms.shape)
        return terms if slots is None else terms[place]

    def reach(self, rows: Sequence[slice]) -> list[slice]:
        """For each node, the run of rows that covers its own and those of all nodes below it in the tree."""
        reach = list(rows)
        for level in reversed(self.wiring.levels):
            for parent, child in level:
                pair = reach[parent], reach[child]
                reach[parent] = slice(min(cut.start for cut in pair), max(cut.stop for cut in pair))
        return reach

    def flood(
        self, value: Array | None, stage: str, reach: Sequence[slice] | None = None
    ) -> Task[list[Array]]:
        """The master's `value`, for each node here: whole, or only the rows of its `reach`."""
        held: dict[int, Any] = {0: value}

        def send(parent: int, child: int) -> Array:
            part: Array = (
                held[parent] if reach is None else held[parent][rows_within(reach[child], reach[parent])]
            )
            return part

        def receive(child: int, parent: int, message: Array) -> None:
            held[child] = message

        yield from self._relay(self._levels, send, receive, stage)
        return [held[node] for node in self.nodes]

    def gather(
        self, values: Iterable[Array], stage: str, reach: Sequence[slice] | None = None
    ) -> Task[Array | None]:
        """On the master, the sum of the nodes' `values`, which it overwrites. Each has the rows of its `reach`."""
        held = dict(zip(self.nodes, values, strict=True))

        def receive(parent: int, child: int, message: Array) -> None:
            held[parent][... if reach is None else rows_within(reach[child], reach[parent])] += message

        levels = [[(child, parent) for parent, child in level] for level in reversed(self._levels)]
        yield from self._relay(levels, lambda child, parent: held[child], receive, stage)
        return held.get(0)

    def _relay(
        self,
        levels: Sequence[Sequence[tuple[int, int]]],
        send: Callable[[int, int], Array],
        receive: Callable[[int, int, Array], None],
        stage: str,
    ) -> Task[None]:
        """One round for each level, along its edges (sender, receiver)."""
        hosts, messages, size = self.hosts, 0, 0
        for level in levels:
            outgoing: dict[int, dict[tuple[int, int], Array]] = defaultdict(dict)
            for edge in level:
                if hosts[edge[0]] == self.rank:
                    outgoing[hosts[edge[1]]][edge] = send(*edge)
            inbox: Mapping[int, Any] = {self.rank: outgoing.pop(self.rank, None)}
            if self.is_spread:
                inbox = {**(yield outgoing, {hosts[sender] for sender, _ in level} - {self.rank}), **inbox}
            for sender, receiver in level:
                if hosts[receiver] == self.rank:
                    message = inbox[hosts[sender]][sender, receiver]
                    receive(receiver, sender, message)
                    messages, size = messages + 1, size + message.nbytes
        self.count(stage, len(levels), messages, size)


def rows_within(rows: slice, frame: slice) -> slice:
    return slice(rows.start - frame.start, rows.stop - frame.start)
