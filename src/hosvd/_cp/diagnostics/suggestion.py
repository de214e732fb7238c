"""Which rank of a scan to suggest."""

from collections.abc import Sequence
from typing import NamedTuple

from hosvd._objectives.loss_options import is_squares
from hosvd._operands.base import Operand
from hosvd.losses import Loss

# A rank is stable if each of its components recurs with at least this score when part of the data is held out.
STABLE = 0.8
# A component of noise can be stable, and gain a little by chance. So each must lower the loss by the share that its
# unknowns are of the observations, or by this share where data is scarce. Chance gains of up to 0.001 were seen.
MOST_CHANCE = 0.005
# Residuals whose neighbours are correlated by this much have a structure, such as scatter, drift or a misfit of the
# model itself. Ever more components then predict a little more of it, and are stable too, without being sources.
STRUCTURED = 0.05
# Such a component removes less than this share of the loss that a model of one component leaves. Huber's loss grows
# only linearly, so the same small component is a larger share of it. The shares were chosen on fluorescence of amino
# acids and of kinetics, where such components removed up to 0.007 (Huber's: 0.02) and sources at least 0.025.
MINOR_SHARE, ROBUST_MINOR_SHARE = 0.01, 0.05
# A component that halves the held-out error, and so removes three times the loss that remains, is never minor.
HALVING = 3
# Nor is one that leaves the core consistency this high. Scatter and drift are not products of one vector for each
# mode, so a component that is spent on them lowers it, whereas a minor source does not. On the fluorescence of
# amino acids, components of scatter left at most 38, and a source scaled down to a twentieth left 82.
CONSISTENT = 80


class Candidate(NamedTuple):
    """How a rank fared. `loss` is the squared held-out error, and `correlation` that of neighbouring residuals."""

    rank: int
    loss: float
    stability: float
    degenerate: bool
    correlation: float
    consistency: float


def minor_share(loss: Loss) -> float:
    return ROBUST_MINOR_SHARE if loss.additive and not is_squares(loss) else MINOR_SHARE


def suggested_rank(
    candidates: Sequence[Candidate], minor: float, blind: float, operand: Operand
) -> int | None:
    """Go up through the sound ranks, and move on to each one whose further components all earn their place.

    `minor` is the gain of a minor component, and `blind` the loss without a model, which a rank must beat. If none of
    those that do is sound, the lowest is the least likely to mislead.
    """
    if not (candidates := [each for each in candidates if not each.loss >= blind > 0]):
        return None
    chance = min(sum(operand.shape) / operand.observed, MOST_CHANCE)
    rounding = (1000 * operand.epsilon) ** 2
    sound = [each for each in candidates if each.stability >= STABLE and not each.degenerate]
    best, *higher = sound or candidates[:1]
    for each in higher:
        price = max(chance * each.loss, rounding)
        if each.correlation >= STRUCTURED and not each.consistency >= CONSISTENT:
            price = max(price, min(minor, HALVING * each.loss))
        if best.loss - each.loss > price * (each.rank - best.rank):
            best = each
    return best.rank
