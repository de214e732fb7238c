"""From the option `loss`, or its name in a file, to a loss; and whether that suits the data."""

from typing import Any, NoReturn

import numpy as np

from hosvd import losses
from hosvd._operands.base import Operand
from hosvd._runtime.options import check_choice
from hosvd.losses import Loss

BUILT_IN: dict[str, Loss] = {
    name.lower(): getattr(losses, name)() for name in losses.__all__ if name != "Loss"
}
# A loss that is not additive is computed in the data's own units, and its curvature is about one over the data's square
# or, for counts, over the data. So the data must lie within these factors of 1.
WIDEST_SIZE, WIDEST_COUNTS = 1e140, 1e250
_NAMES = {type(loss): name for name, loss in BUILT_IN.items()}


def built_in_name(loss: Loss) -> str | None:
    """None for a user's loss, also one that derives from a built-in class."""
    return _NAMES.get(type(loss))


def is_squares(loss: Loss) -> bool:
    return type(loss) is losses.Squares


def has_link(loss: Loss) -> bool:
    return type(loss).inverse_link is not Loss.inverse_link


def check_loss(loss: Any) -> str | Loss:
    """The option as solvers and models keep it: a built-in loss by its name, and any other as it is."""
    if isinstance(loss, Loss):
        return built_in_name(loss) or loss
    if not isinstance(loss, str):
        raise TypeError(
            f"loss must be one of {tuple(BUILT_IN)} or an instance of hosvd.losses.Loss, got {loss!r}"
        )
    check_choice("loss", loss, BUILT_IN)
    return loss


def as_loss(loss: str | Loss) -> Loss:
    return BUILT_IN[loss] if isinstance(loss, str) else loss


def loss_name(loss: str | Loss) -> str:
    """For a file or a message. That of a user's loss has a dot in it, unlike those of the built-in ones."""
    if isinstance(loss, MissingLoss):
        return loss.name
    return (
        loss
        if isinstance(loss, str)
        else built_in_name(loss) or f"{type(loss).__module__}.{type(loss).__name__}"
    )


class MissingLoss(Loss):
    """Stands for a user's loss in a model that was loaded, since a file holds no code."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise ValueError(
            f"this needs the model's loss, {self.name}, which a file cannot hold: give it back with "
            f"dataclasses.replace(model, loss={self.name.rpartition('.')[2]}(...))"
        )

    value = gradient = curvature = in_domain = _refuse


class MissingLossWithLink(MissingLoss):
    link = inverse_link = MissingLoss._refuse


def check_suits(loss: Loss, operand: Operand, name: str = "x") -> None:
    """Refuse data that the loss cannot judge, with the first index at fault."""
    if is_squares(loss):
        return
    option = f'loss="{known}"' if (known := built_in_name(loss)) else f"loss={loss!r}"
    loss.in_domain(np.ones(1))  # so that a missing loss says so first
    if operand.dtype.kind == "c" and not loss.additive:
        raise ValueError(f"{option} needs real values, and {name} or a given factor is complex")
    if operand.has_unlisted_zeros and not (loss.sparse and loss.nonnegative):
        raise ValueError(
            f"{option} is not supported for sparse {name}, whose absent entries are zeros: pass a dense array or, if "
            f"they are unknown, hosvd.Observed({name})"
        )
    widest = WIDEST_COUNTS if loss.sparse else WIDEST_SIZE
    if not (loss.additive or 1 / widest < operand.scale < widest):
        raise ValueError(
            f"{option} needs values between {1 / widest:g} and {widest:g}, but those of {name} are near "
            f"{1 / operand.scale:.0e}: give it in other units"
        )
    if type(loss).in_domain is not Loss.in_domain:
        _check_domain(loss, operand, option, name)
    if not known and not loss.additive:
        _check_formulas(loss, operand, name)


def _check_domain(loss: Loss, operand: Operand, option: str, name: str) -> None:
    faults = []
    for batch in operand.batches():
        outside = ~np.asarray(loss.in_domain(batch.values / operand.scale), bool) & (batch.weights > 0)
        if outside.any():
            batch = batch.chosen(outside)
            first = np.lexsort(batch.points[::-1])[0]
            faults.append(
                (tuple(int(each[first]) for each in batch.points), batch.values[first] / operand.scale)
            )
    if faults := operand.collectives.collected(sorted(faults, key=lambda fault: fault[0])[:1]):
        index, value = min(faults, key=lambda fault: fault[0])
        raise ValueError(
            f"{option} needs {loss.domain}, but {name} has {value:g} at index {index}: hide that entry with a mask, or "
            "use another loss"
        )


def _check_formulas(loss: Loss, operand: Operand, name: str) -> None:
    """Refuse two slips in a user's loss that would leave a fit at its start: a NaN, and a gradient of the wrong sign.

    They are sought at a mean of 1/2, which suits rates and probabilities alike.
    """
    counts = np.zeros(3, int)
    with np.errstate(all="ignore"):
        for batch in operand.batches():
            x = np.asarray(batch.values[batch.weights > 0], float) / operand.scale
            m = loss.link(np.full(x.shape, 0.5))
            is_nan = np.isnan(loss.value(x, m)) & np.isnan(loss.value(x, loss.link(x)))
            agreement = (loss.value(x, m + 1e-4) - loss.value(x, m - 1e-4)) * loss.gradient(x, m)
            counts += [np.count_nonzero(each) for each in (is_nan, agreement < 0, agreement > 0)]
    undefined, opposed, agreeing = operand.collectives.total(counts)
    if undefined:
        raise ValueError(
            f"the value of {loss!r} is NaN for {undefined} entries of {name}: if it has x * log(x), which is NaN at "
            "0, use scipy.special.xlogy"
        )
    if opposed and not agreeing:
        raise ValueError(
            f"the gradient of {loss!r} has the wrong sign: it must be the derivative of the value with respect to m"
        )
