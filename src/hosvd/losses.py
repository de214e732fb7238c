"""How a CP fit counts a miss: the built-in losses, and the class from which to derive your own.

Pass one as `CPD`'s option `loss`. A built-in one can also be given by its name in lower case.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hosvd._core import losses as kernel
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

__all__ = ["Bernoulli", "Gamma", "Huber", "Loss", "Poisson", "Squares"]


class Loss(ABC):
    """A loss, entry by entry, of the data `x` and the model `m`. Derive from it, and write the first three methods.

    Each gets two float64 arrays of one shape, holding only observed entries, and returns an array of that shape.
    The class attributes below say more about the loss, and are all optional.

    Attributes
    ----------
    nonnegative : bool
        The model must be positive, as a rate must. Every factor is then kept non-negative.
    dispersion : float or None
        If `value` is a deviance, which is -2 times a log-likelihood, the known dispersion of the data: 1 for counts.
        With None, shrinkage estimates it from the residuals.
    sparse : bool
        ``value(0, m)`` is in proportion to `m`, and no gradient exceeds that of a zero. A `nonnegative` loss then takes
        sparse arrays, at a cost in proportion to their non-zeros.
    additive : bool
        The loss is one of the residual alone. It then gets, as `x`, the residual in standard deviations of the noise,
        which the fit estimates from their median size; `m` is 0. Only such a loss takes complex data.
    domain : str
        What `in_domain` allows, in words, for the error message.

    See Also
    --------
    hosvd.CPD : The solver that takes it.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> class Asymmetric(hosvd.losses.Loss):  # too low a model costs nine times as much as too high a one
    ...     def value(self, x, m):
    ...         return self.curvature(x, m) / 2 * (m - x) ** 2
    ...     def gradient(self, x, m):
    ...         return self.curvature(x, m) * (m - x)
    ...     def curvature(self, x, m):
    ...         return np.where(x > m, 9.0, 1.0)
    >>> x = np.random.default_rng(0).random((20, 20, 20))
    >>> round(float(hosvd.CPD(1, loss=Asymmetric()).fit(x).to_dense().mean()), 2)
    0.75
    """

    nonnegative: ClassVar[bool] = False
    dispersion: ClassVar[float | None] = None
    sparse: ClassVar[bool] = False
    additive: ClassVar[bool] = False
    domain: ClassVar[str] = "values within its domain"

    @abstractmethod
    def value(self, x: Array, m: Array) -> Array:
        """The loss. It should be 0 where the model is right, or at least not be negative."""

    @abstractmethod
    def gradient(self, x: Array, m: Array) -> Array:
        """Its derivative with respect to `m`."""

    @abstractmethod
    def curvature(self, x: Array, m: Array) -> Array:
        """A positive number: its second derivative, the expected one, or a bound on it."""

    def link(self, mean: Array) -> Array:
        """The model that stands for this mean of the data. Write it together with `inverse_link`."""
        return mean

    def inverse_link(self, m: Array) -> Array:
        """The mean of the data that a model stands for, which is what `to_dense` and `predict` give."""
        return m

    def in_domain(self, x: Array) -> Array:
        """Which values the loss allows. Data with any other is refused."""
        return np.ones(np.shape(x), bool)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(vars(other)) == repr(vars(self))

    def __hash__(self) -> int:
        return hash(type(self))


class _BuiltIn(Loss):
    """The formulas are in `_core/loops/losses.c`, under `_name`."""

    _name: ClassVar[str]

    def value(self, x: ArrayLike, m: ArrayLike) -> Array:
        return self._term(0, x, m)

    def gradient(self, x: ArrayLike, m: ArrayLike) -> Array:
        return self._term(1, x, m)

    def curvature(self, x: ArrayLike, m: ArrayLike) -> Array:
        return self._term(2, x, m)

    def _term(self, row: int, x: Any, m: Any) -> Array:
        x, m = np.broadcast_arrays(np.asarray(x, float), np.asarray(m, float))
        terms: Array = kernel.evaluate(self._name, x.ravel(), m.ravel(), thread_count())[row]
        return terms.reshape(x.shape)


class Squares(_BuiltIn):
    """The squared error, (x − m)², for noise that is about the same size everywhere. It is the default."""

    _name = "squares"
    additive = True


class Huber(_BuiltIn):
    """For data with outliers: the square of a residual up to 1.345 standard deviations of the noise, then its size.

    Beyond 8 standard deviations the loss levels off, so that a wild value has no pull, and is not worth a component.

    References
    ----------
    P. J. Huber, "Robust estimation of a location parameter", Annals of Mathematical Statistics 35 (1964).
    """

    _name = "huber"
    additive = True


class Poisson(_BuiltIn):
    """For counts: the deviance 2 (x log(x / m) − x + m) of the rate m.

    References
    ----------
    E. C. Chi and T. G. Kolda, "On tensors, sparsity, and nonnegative factorizations", SIAM Journal on Matrix
    Analysis and Applications 33 (2012).
    """

    _name = "poisson"
    nonnegative = sparse = True
    dispersion = 1.0
    domain = "counts, which cannot be negative"

    def in_domain(self, x: Array) -> Array:
        return x >= 0


class Bernoulli(_BuiltIn):
    """For zeros and ones: the deviance 2 (log(1 + exp(m)) − x m) of the log-odds m. Predictions are probabilities."""

    _name = "bernoulli"
    # Linearising at the posterior's mean shrinks log-odds too far. Less than the true dispersion of 1 makes up for it.
    dispersion = 0.7
    domain = "zeros and ones"

    def link(self, mean: Array) -> Array:
        return np.asarray(np.log(mean) - np.log1p(-mean))

    def inverse_link(self, m: Array) -> Array:
        return np.asarray(scipy.special.expit(m))

    def in_domain(self, x: Array) -> Array:
        return np.asarray((x == 0) | (x == 1))


class Gamma(_BuiltIn):
    """For positive values with noise in proportion to them: the deviance 2 (x / m − log(x / m) − 1) of the mean m."""

    _name = "gamma"
    nonnegative = True
    domain = "positive values"

    def in_domain(self, x: Array) -> Array:
        return x > 0
