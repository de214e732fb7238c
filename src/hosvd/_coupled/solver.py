"""The solver for coupled CP models."""

import copy
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hosvd._coupled.finishing import at_rank, block_models
from hosvd._coupled.joining import JoinedBlock, joined, one_for_each
from hosvd._coupled.model import CoupledCP
from hosvd._coupled.objective import CoupledObjective
from hosvd._coupled.starts import CoupledStarts
from hosvd._coupled.terms import CoupledTerm
from hosvd._cp.options import freeze_modes, freeze_penalties
from hosvd._cp.warnings import warn_of_cancellation
from hosvd._fit.loop import minimise
from hosvd._fit.stopping import StoppingRule
from hosvd._labels.modes import Modes
from hosvd._model.runaway import warn_of_runaway
from hosvd._model.solver import IterativeSolver
from hosvd._objectives.loss_options import as_loss, check_loss, check_suits, has_link
from hosvd._objectives.updates import Positive, Update
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_count, check_flag, check_number, make_generator
from hosvd._runtime.typing import Array, Seed
from hosvd.losses import Loss
from hosvd.penalties import Penalty

# The logarithm of the least weight of a block, relative to the heaviest. A lighter one would underflow.
LEAST_LOG_WEIGHT = -200


@dataclass(frozen=True, eq=False)
class CoupledCPD(IterativeSolver):
    """CP models of several tensors and matrices at once, in which all modes of one name have one factor.

    Parameters
    ----------
    rank : int
        The number of components, counting those that only some blocks have. A spare one may end with weights of 0.
    nonnegative : bool, name or sequence of names
        True, or the names whose factors must be non-negative.
    penalties : dict of name to penalty, optional
        A constraint or penalty from `hosvd.penalties` for each of some factors.
    loss : str, hosvd.losses.Loss, or a list of them
        One loss for all blocks, or one for each, as for `CPD`.
    shrink : bool
        Let each block count by one over the variance of its noise, and draw each factor row towards the typical one, by
        amounts learnt from the data. False gives the plain minimum of the losses, in which the blocks count alike.
        A lone block, or blocks with `block_weights`, are shrunk only where `CPD` would be, or if one lacks some labels.
    starts : int, optional
        How many starts to try. Up to half are made from one block's own CP model each, and the others are random. By
        default one if a tensor settles all the components, and otherwise from 3 to 8, to suit the size of the problem.
    rng : int, numpy.random.Generator or None
        The seed of the random starts; None draws a fresh one.
    max_iter, tol, callback, checkpoint, checkpoint_seconds, threads, progress
        As for `CPD`.

    Raises
    ------
    TypeError, ValueError
        If an option has the wrong type or value.

    See Also
    --------
    CoupledCP : The model that `fit` returns.
    CPD : The model of one tensor.

    References
    ----------
    E. Acar, T. G. Kolda and D. M. Dunlavy, "All-at-once optimization for coupled matrix and tensor factorizations",
    arXiv:1105.3422 (2011), for the model.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> a, b, c, d = np.random.default_rng(0).standard_normal((4, 10, 2))
    >>> x, y = np.einsum("ir,jr,kr->ijk", a, b, c), 1000 * a @ d.T
    >>> model = hosvd.CoupledCPD(2).fit([x, y], [("subject", "gene", "time"), ("subject", "assay")])
    >>> np.allclose(model.blocks[1].to_dense(), y), model.factors["assay"].shape
    (True, (10, 2))
    """

    rank: int
    _: KW_ONLY
    nonnegative: bool | Hashable | Sequence[Hashable] = False
    penalties: Mapping[Any, Penalty] | None = None
    loss: str | Loss | Sequence[str | Loss] = "squares"
    shrink: bool = True
    starts: int | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("shrink", self.shrink)
        if self.starts is not None:
            check_count("starts", self.starts)
        make_generator(self.rng)
        nonnegative, loss = self.nonnegative, self.loss
        is_flag = isinstance(nonnegative, bool | np.bool_)
        self.__dict__.update(
            rank=check_count("rank", self.rank),
            nonnegative=bool(nonnegative) if is_flag else freeze_modes("nonnegative", nonnegative),
            penalties=freeze_penalties(self.penalties),
            loss=tuple(map(check_loss, loss)) if isinstance(loss, list | tuple) else check_loss(loss),
        )

    def fit(
        self,
        blocks: Sequence[Any],
        modes: Sequence[Sequence[Hashable] | None] | None = None,
        *,
        mask: Sequence[Any] | None = None,
        entry_weights: Sequence[Any] | None = None,
        block_weights: Sequence[float] | None = None,
    ) -> CoupledCP:
        """Decompose the blocks together.

        Parameters
        ----------
        blocks : list of array_like, sparse array, Observed, DataArray, DataFrame or Labelled
            Tensors of two or more modes, each of any kind that `CPD.fit` takes. They are not changed. Modes with labels
            are joined by them, as in an outer join of xarray, and what a block lacks is a gap.
        modes : list of tuple of names, optional
            For each block, a name for each of its modes, or None if it has its own. A name that occurs twice in a block
            makes its model symmetric in those modes.
        mask, entry_weights : list, optional
            For each block, None or what `CPD.fit` takes. Within a block, the weights are scaled to an average of 1.
        block_weights : sequence of float, optional
            Positive numbers that multiply the blocks' squared errors, or other losses, in the blocks' own units. By
            default, those units do not matter.

        Returns
        -------
        CoupledCP
            The model, in the highest precision of any block.

        Raises
        ------
        ValueError
            If modes of one name cannot be joined, a block shares no mode, an observed value is not finite or is outside
            its loss's domain, an option does not suit the data, or the model would not fit in memory.
        TypeError
            If `blocks` is not a list, or one does not hold numbers.

        Warns
        -----
        ConvergenceWarning
            If the fit stops before it meets `tol`, if two components cancel each other, or if a fit without
            shrinkage has values in the gaps that dwarf the observed ones.
        LabelWarning
            If a block has none of the labels that the blocks before it have under the same name.
        """
        with self._scope():
            found, whole = joined(blocks, modes, mask, entry_weights)
            check_fits("the factors", (sum(whole.shape), self.rank), float, "choose a smaller rank", copies=8)
            terms = self._terms(found)
            objective = self._objective(terms, whole, block_weights)
            observed = sum(min(term.operand.observed, term.operand.stored) for term in terms)
            rule = StoppingRule.default(
                objective.dtype, objective.adapts, self.rank * sum(whole.shape), observed
            )
            rng = make_generator(self.rng)
            monitor = self._monitor(rule, rng, *_problem(found, block_weights))
            monitor.note(1.0)  # This opens the progress bar, since the first start may take a while.
            starts = CoupledStarts(objective, self.rank, rng)
            best = at_rank(minimise(starts.objective, starts.entrants(self.starts), monitor), self.rank)
            monitor.warn_unless_done()
            model = CoupledCP(
                tuple(block_models(objective, best, converged=monitor.converged)),
                tuple(tuple(whole.dims[number] for number in block.factors) for block in found),
                relative_error=best.error,
                objective=best.objective,
                converged=monitor.converged,
                history=np.array(monitor.history),
                _modes=whole,
            )
            for k, term in enumerate(terms):
                # The components of a matrix may cancel, and mean nothing by it.
                if len(term.operand.shape) > 2:
                    warn_of_cancellation(model.blocks[k])
                if not (objective.shrinks or has_link(term.loss)):
                    own = objective.model_of(best.state, k)
                    warn_of_runaway(term.operand, CPValues(*own), own.factors)
            return model

    def _terms(self, blocks: Sequence[JoinedBlock]) -> list[CoupledTerm]:
        given = self.loss if isinstance(self.loss, tuple) else [self.loss] * len(blocks)
        losses = list(map(as_loss, one_for_each("loss", given, len(blocks))))
        for k, (block, loss) in enumerate(zip(blocks, losses, strict=True)):
            check_suits(loss, block.operand, f"block {k}")
        return list(map(CoupledTerm, blocks, losses))

    def _objective(
        self, terms: Sequence[CoupledTerm], whole: Modes, given: Sequence[float] | None
    ) -> CoupledObjective:
        is_partial = any(
            term.operand.has_gaps_or_weights
            or has_link(term.loss)
            or any(r is not None for r in term.block.rows)
            for term in terms
        )
        shrinks = self.shrink and (is_partial or (given is None and len(terms) > 1))
        weights = None if shrinks else np.array([1 / term.total_squares for term in terms])
        weights = weights if given is None else _on_operands(terms, given)
        return CoupledObjective(terms, whole.shape, self._updates(terms, whole), weights, shrinks=shrinks)

    def _updates(self, terms: Sequence[CoupledTerm], whole: Modes) -> list[Update]:
        named: Any = whole.dims if self.nonnegative is True else self.nonnegative or ()
        penalties, updates = self.penalties or {}, []
        for option, names in ("nonnegative", named), ("penalties", penalties):
            if stray := [name for name in names if name not in whole.dims]:
                raise ValueError(
                    f"a mode in {option} must be one of the names {whole.dims}, got {stray[0]!r}"
                )
        for number, labels in enumerate(whole):
            is_positive = any(term.loss.nonnegative and number in term.block.factors for term in terms)
            update = Positive() if is_positive else Update(nonnegative=labels.name in named)
            if labels.name in penalties:
                update, is_bounded = copy.copy(penalties[labels.name]), update.nonnegative
                vars(update).update(nonnegative=is_bounded or update.nonnegative)
            update.check((len(labels), self.rank), terms[0].operand.dtype, labels.name)
            updates.append(update)
        return updates


def _problem(blocks: Sequence[JoinedBlock], block_weights: Any) -> Iterator[Operand | Array]:
    """All by which a checkpoint knows what was fitted."""
    yield np.array(() if block_weights is None else block_weights, float)
    for block in blocks:
        yield block.operand
        yield np.array(block.factors)
        yield from (rows for rows in block.rows if rows is not None)


def _on_operands(terms: Sequence[CoupledTerm], given: Any) -> Array:
    """Weights for the user's losses, as weights for the terms' squares. Logarithms keep any units in range."""
    logs, given = [], given.tolist() if isinstance(given, np.ndarray) else given
    for term, weight in zip(terms, one_for_each("block_weights", given, len(terms)), strict=True):
        if not check_number("each of block_weights", weight):
            raise ValueError("block_weights must be positive: leave out a block that is not to count")
        unit = 2 * math.log(term.operand.scale) if term.loss.additive else math.log(term.squares_per_loss)
        logs.append(math.log(weight) - unit)
    weights: Array = np.exp(np.maximum(np.subtract(logs, max(logs)), LEAST_LOG_WEIGHT))
    return weights
