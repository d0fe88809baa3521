"""What only some families have. A family derives from those that suit it, and other code asks for
one by name, as in `family.moments`, which is None if the family lacks it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.links import DistributionLink, Link
from glmkit.families.slots import Outcome, Predictors


class Moments(ABC):
    """A mean g⁻¹(xβ) and a variance function. The deviance is from a mean for each row."""

    link: Link
    #: Whether rows with the same predictors have the `derivatives` of their mean response.
    linear_in_response: ClassVar[bool] = False

    @abstractmethod
    def mean(self, eta: Predictors) -> Floats:
        """The mean, or NaN where the predictor gives no valid one."""

    @abstractmethod
    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        """The variance at unit weight and unit dispersion."""

    @property
    @abstractmethod
    def absorbing_refusal(self) -> str | None:
        """Why factors cannot be absorbed, or None if they can."""


class Binary:
    """An event or none, or a share of events in some trials."""

    #: The level of a text or factor response that is the event.
    event: str | None


class Categories(ABC):
    """A probability for each category, from one equation for each but one of them."""

    #: Whether a row's likelihood ignores the equations past its level, so that under separation
    #: even a fitted row's predictions may be left open.
    sequential: ClassVar[bool] = False

    @property
    @abstractmethod
    def all_specific(self) -> bool:
        """Whether every term has a coefficient in each equation."""

    @property
    def ties(self) -> Floats:
        """Independent combinations of the equations, one to a row, that the model holds at zero."""
        return np.zeros((0, 0))

    def equations_from(self, other: Categories) -> Floats | None:
        """The matrix that gives its equations from those of a family that it nests, or None if
        they are the same equations."""
        return None


class Ordered:
    """Categories in order, whose intercepts are thresholds that every model has."""

    #: Whether terms outside cs() have one slope for all the equations.
    parallel: bool


class Latent(ABC):
    """Categories that slice a latent variable. A single response involves only the two cuts
    beside its level, and slopes that differ by cut can make the cuts cross."""

    link: DistributionLink

    @abstractmethod
    def spread(self, eta: Predictors) -> Floats:
        """The scale of the latent variable, for each row or for them all."""


class FollowUp(NamedTuple):
    """The bounds of each event's time, on a scale that keeps their order, and any entry times."""

    lower: Floats
    upper: Floats
    start: Floats | None


class Partial:
    """Fitted by a partial likelihood, which leaves a baseline hazard unspecified."""

    ties: str


def as_points(at: Any) -> Floats:
    try:
        return np.asarray(at, float).ravel()
    except (TypeError, ValueError):
        raise GlmkitError(f"Times, probabilities and counts must be numbers, not {at!r}.") from None


def require_points(kind: str, at: Any) -> Floats:
    """The times or probabilities of a type of prediction."""
    if at is None and kind != "quantile":
        raise GlmkitError(f"For type={kind!r}, give the times, as at=[...].")
    points = as_points(0.5 if at is None else at)
    if kind == "quantile" and not (len(points) and ((points > 0) & (points < 1)).all()):
        raise GlmkitError("A quantile takes probabilities between 0 and 1.")
    if not len(points) or not (points >= 0).all() or (kind == "rmst" and np.isinf(points).any()):
        raise GlmkitError(
            f"type={kind!r} needs {'finite ' * (kind == 'rmst')}times of zero or more."
        )
    return points


class Censored(ABC):
    """Times to an event, some of which are known only to lie in a range."""

    #: Whether a larger predictor means a longer time.
    prolongs: ClassVar[bool] = True

    @abstractmethod
    def follow_up(self, y: Floats) -> FollowUp:
        """What a coded response says of the times."""

    @property
    @abstractmethod
    def proportional_hazards(self) -> bool:
        """Whether exp(−slope / scale) is a hazard ratio, or exp(slope) if none `prolongs`."""

    @abstractmethod
    def as_observed(
        self, drawn: Outcome, observed: Sequence[Outcome], rng: np.random.Generator
    ) -> Outcome:
        """What the study would record of responses drawn for all its rows."""
