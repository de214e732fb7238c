"""Choosing among starts by successive halving: all run for a while, the worse half drops out, and so on."""

import math
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from hosvd._fit.run import Progress

Contestant = TypeVar("Contestant", bound=Progress)

# All starts first get FIRST_ROUND sweeps, and each round is ROUND_GROWTH times as long as the last. Shorter rounds drop
# starts that are only crossing a plateau; longer ones cost more than the winner gains.
FIRST_ROUND = 20
ROUND_GROWTH = 1.25
SETTLED = 1e-6  # a start whose sweep gains less than this fraction has shown what it can do, and rests


class Place(NamedTuple):
    """In a round of this `length`, the group that begins with the `first` contestant has had so many `turns`."""

    length: float
    first: int = 0
    turns: int = 0


class Race(Generic[Contestant]):
    """Iterate over it, and give each start in the group that it yields one sweep. Then take the `leader`.

    Up to so many sweep `together`, and none more than `most_sweeps` times. A start that fits all but exactly wins at
    once. So does the best one, once a number `agreement` have settled at its objective.
    """

    def __init__(
        self,
        contestants: Sequence[Contestant],
        most_sweeps: int,
        together: int = 1,
        agreement: int | None = None,
    ) -> None:
        self.contestants, self.most_sweeps = list(contestants), most_sweeps
        self.together, self.agreement = together, agreement or math.inf
        self.place = Place(FIRST_ROUND)

    @property
    def leader(self) -> Contestant:
        return min(self.contestants, key=_standing)

    def __iter__(self) -> Iterator[list[Contestant]]:
        rule = self.contestants[0].rule
        tol = max(SETTLED, 3 * rule.resolution)
        while len(field := self.contestants) > 1:
            length, first, turns = self.place
            group = field[first : first + self.together]
            moving = [e for e in group if not e.has_settled(tol) and len(e.objectives) < self.most_sweeps]
            # The verdict comes before each turn, so that a race that goes on from a checkpoint reaches it too.
            level = self.leader.objective * (1 + 10 * tol)
            if exact := [each for each in field if each.error <= rule.nearly_exact]:
                self.contestants = [min(exact, key=_standing)]
            elif sum(each.objective <= level for each in field if each.has_settled(tol)) >= self.agreement:
                self.contestants = [self.leader]
            elif not group:
                self.contestants = sorted(field, key=_standing)[: (len(field) + 1) // 2]
                self.place = Place(length * ROUND_GROWTH)
            elif not moving or turns >= int(length):
                self.place = Place(length, first + self.together)
            else:
                self.place = Place(length, first, turns + 1)
                yield moving


def _standing(contestant: Progress) -> float:
    return math.inf if math.isnan(contestant.objective) else contestant.objective
