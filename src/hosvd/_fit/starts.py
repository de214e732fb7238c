"""The one policy for starts: the user's model, then guesses from the data, then as many random ones as are cheap."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple

from hosvd._fit.objective import Iterate, Objective, State
from hosvd._fit.run import Start

# A minimum that so many starts have reached, with none lower, is taken for the best. Two often share a poor one.
AGREEMENT = 3
MOST_STARTS = 8
STARTS_WORK = 2e8  # the multiplications that one sweep of all starts may take, which is a few milliseconds


def affordable_starts(sweep_work: float, difficulty: int = 1) -> int:
    """How many starts are cheap, if a sweep takes so many multiplications. A hard problem may have more."""
    return int(min(STARTS_WORK / sweep_work, difficulty * MOST_STARTS))


class Restart(NamedTuple, Generic[State]):
    """A start that is made from a fit at rest. It replaces that fit if it gets lower within so many `sweeps`.

    With a `slack`, it is the better description of the model, and may end higher by that fraction. It may bring
    another `objective`, for the rest of the fit.
    """

    start: Start[State]
    sweeps: int = 30
    slack: float = 0.0
    objective: Objective[State] | None = None


class Entrants(NamedTuple, Generic[State]):
    """The starts of a fit, and how they compete: `together` and `agreement` are as in a `Race`."""

    starts: Sequence[Start[State]]
    together: int = 1
    agreement: int | None = None
    restarts: Callable[[Iterate[State]], Iterable[Restart[State]]] = lambda _: ()


class Starts(ABC, Generic[State]):
    """What a model offers to that policy."""

    @abstractmethod
    def guesses(self, count: int | None) -> tuple[list[Start[State]], bool]:
        """Starts that are made from the data, best first, and whether they are enough without random ones.

        `count` is the number of starts that is asked for, if any is.
        """

    @abstractmethod
    def random(self) -> Start[State]: ...

    @property
    @abstractmethod
    def affordable(self) -> int:
        """How many starts to try if the guesses are not enough."""

    @property
    def together(self) -> int:
        """How many starts can share their passes over the data."""
        return 1

    @property
    def agreement(self) -> int | None:
        """How many starts must reach one minimum to end the race. With None, all are tried."""
        return AGREEMENT

    def restarts(self, now: Iterate[State]) -> Iterable[Restart[State]]:
        """What is worth trying once a fit has come to rest."""
        return ()

    def entrants(self, count: int | None, given: Start[State] | None = None) -> Entrants[State]:
        """`count` and `given` are the user's. The count bounds the restarts too.

        Guesses take at most half of the places, since they tend to be alike.
        """
        own = [] if given is None else [given]
        guesses, are_enough = self.guesses(count)
        starts = guesses + own
        if not are_enough:
            places = count or self.affordable
            starts = (own + guesses[: (places + 1) // 2])[:places]
            starts += [self.random() for _ in range(len(starts), places)]
        agreement = None if count else self.agreement
        return Entrants(
            starts, self.together, agreement, lambda now: itertools.islice(self.restarts(now), count)
        )
