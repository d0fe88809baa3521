"""What only some families have. A family derives from those that suit it, and other code asks for
one by name, as in `family.moments`, which is None if the family lacks it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats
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


class Censored(ABC):
    """Times to an event, some of which are known only to be longer."""

    @property
    @abstractmethod
    def proportional_hazards(self) -> bool:
        """Whether exp(−slope / scale) is a hazard ratio."""

    @abstractmethod
    def as_observed(
        self, drawn: Outcome, observed: Sequence[Outcome], rng: np.random.Generator
    ) -> Outcome:
        """What the study would record of responses drawn for all its rows."""
