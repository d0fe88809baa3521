"""The interface of a family: everything that glmkit knows about one kind of likelihood."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, GlmkitError
from glmkit.families.slots import (
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Outcome,
    Predictors,
)
from glmkit.formula import ResponseInfo


class Start(NamedTuple):
    """Constant predictors that suit the response."""

    shared: float = 0.0
    category: Floats = np.zeros(0)
    scale: float = 0.0
    #: The size of a typical predictor: 1 unless the link keeps the response's units.
    unit: float = 1.0
    #: For single categorical responses, the log-likelihood of these predictors with no offset.
    loglik: float | None = None


class Prediction(NamedTuple):
    """One or more predicted quantities for each row."""

    #: Quantities × rows. NaN where the model gives the row no valid distribution.
    values: Floats
    #: Yields each quantity's derivatives in turn.
    gradients: Callable[[], Iterable[Gradient]]
    #: The quantities' names, or None for a single one.
    labels: Sequence[str] | None = None
    valid_range: tuple[float, float] = (-np.inf, np.inf)
    #: Confidence limits for given half-widths, if the family has a scale of its own for them.
    limits: Callable[[Floats], tuple[Floats, Floats]] | None = None


class Ancillary(NamedTuple):
    """A parameter of the distribution that is estimated with the coefficients."""

    name: str
    #: Maps the scale slot to the reported value and its derivative.
    report: Callable[[float], tuple[float, float]]


class Form(NamedTuple):
    """What a model's linear predictor holds."""

    shared: bool = True
    specific: bool = False
    offset: bool = False

    def written(self, slopes: str = "x*beta") -> str:
        return f"{slopes} + offset" if self.offset else slopes


@dataclass(frozen=True)
class Description:
    """The model in words."""

    title: str
    equations: tuple[str, ...]
    #: What a positive coefficient means.
    direction: str
    #: What exp(slope) is called, if it has a meaning.
    ratio: str | None = None
    notes: tuple[str, ...] = ()
    #: For a binary response, the outcome whose probability is modelled, such as "low = 1".
    event: str | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Family(ABC):
    """A likelihood for one row, as a function of its slots. It never sees a design matrix."""

    name: ClassVar[str]
    #: Whether a numeric response is a set of levels.
    categorical: ClassVar[bool] = False
    #: Whether the intercepts are ordered cutpoints, which every model has.
    has_thresholds: ClassVar[bool] = False
    #: Whether category-specific slopes can make the equations cross, which `bounds` forbids.
    can_cross: ClassVar[bool] = False
    #: Whether a single response involves only the two equations beside its level.
    windowed: ClassVar[bool] = False
    #: Whether a row's likelihood ignores the equations past its level, so that under separation
    #: even a fitted row's predictions may be left open.
    sequential: ClassVar[bool] = False
    #: Whether the variance has a free multiplier, estimated by Pearson's statistic.
    estimates_dispersion: ClassVar[bool]
    has_likelihood: ClassVar[bool] = True
    #: Whether the response takes whole-number or categorical values.
    discrete: ClassVar[bool]
    #: Whether `deviance` is measured from a saturated model with one mean for each row.
    has_variance_function: ClassVar[bool] = False
    default_information: ClassVar[str] = "expected"
    prediction_types: ClassVar[tuple[str, ...]] = ("response", "link")

    #: What `learn` found out about the response.
    response: ResponseInfo | None = None
    #: `Start.unit`, once the response has been seen.
    unit: float = 1.0

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments().items())
        return f"{self.name}({arguments})"

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, for printing."""
        return {}

    @property
    def response_name(self) -> str:
        """The response as the reader knows it: `y` for `ordered(y, levels = ...)`."""
        name = self.response.name if self.response else "y"
        wrapped = re.fullmatch(r"(?:as\.)?(?:ordered|factor)\(([\w.]+|`[^`]+`)(?:, .*)?\)", name)
        return wrapped[1] if wrapped else name

    @property
    def symbol(self) -> str:
        """The response, as an equation shows it."""
        return "Y" if self.grouped else self.response_name

    # The shape of the model.

    @property
    def equations(self) -> Sequence[str]:
        """The labels of the by-category equations."""
        return ()

    @property
    def classes(self) -> Sequence[Any]:
        """The categories of the response, as the numbers or labels that the data have."""
        return ()

    @property
    def all_specific(self) -> bool:
        """Whether every term has a coefficient in each equation."""
        return False

    @property
    def slope_signs(self) -> tuple[float, float]:
        """What turns by-category and shared slopes into the reported ones."""
        return 1.0, 1.0

    @property
    def offset_sign(self) -> float:
        """What puts an offset into the shared slot so that it acts as a slope of 1."""
        return self.slope_signs[1]

    @property
    def proportional_hazards(self) -> bool:
        """Whether exp(−slope / scale) is a hazard ratio."""
        return False

    @property
    def scale_formula(self) -> str | None:
        return None

    @property
    def ancillary(self) -> Ancillary | None:
        return None

    @property
    def canonical(self) -> bool:
        """Whether the observed and expected information are the same."""
        return False

    @property
    def one_peak(self) -> bool:
        """Whether the coefficients are known to have one peak, as under a concave likelihood."""
        return False

    @property
    def linear_in_response(self) -> bool:
        """Whether rows with the same predictors have the `derivatives` of their mean response."""
        return False

    @property
    def least_squares(self) -> bool:
        """Whether the log-likelihood is quadratic in the coefficients."""
        return False

    @property
    def allows_firth(self) -> bool:
        return False

    @property
    def absorbing_refusal(self) -> str | None:
        """Why factors cannot be absorbed, or None if they can."""
        return f"The {self.name} family cannot absorb factors. Write them as factor() terms."

    @property
    def grouped(self) -> bool:
        """Whether the response came as counts of outcomes."""
        return self.response is not None and self.response.kind == "counts"

    def nests(self, other: Family) -> int | None:
        """How many ancillary parameters `other` fixes on their edge to be a case of this family.

        None if it is not a case of this family.
        """
        same = type(other) is type(self) and other.arguments() == self.arguments()
        return 0 if same else None

    # The response.

    @abstractmethod
    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        """Check the kind of response, and return the family that knows it."""

    @abstractmethod
    def code(self, response: Any, weights: Floats | None) -> Outcome:
        """Check one block of the response, and code it."""

    @abstractmethod
    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        """Sums over one block, from which `start` works."""

    @abstractmethod
    def start(self, tally: Floats) -> Start:
        """Predictors at which every row has a positive likelihood."""

    def unfit_response(self, needs: str) -> DataError:
        written = self.response.name if self.response else self.response_name
        return DataError(f"The {self.name} family needs {written} to be {needs}.")

    # The likelihood.

    @abstractmethod
    def derivatives(self, y: Any, eta: Predictors) -> Derivatives:
        """Each row's log-likelihood, score and observed curvature."""

    def expected_curvature(self, y: Any, eta: Predictors) -> Curvature:
        """Each row's curvature, averaged over the responses that the model could give."""
        if not self.canonical:
            raise GlmkitError(f"The {self.name} family has observed information only.")
        return self.derivatives(y, eta).curvature

    @abstractmethod
    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        """Each row's log-likelihood, with its constants and prior weight."""

    @abstractmethod
    def deviance(self, y: Any, eta: Predictors) -> Floats:
        """Each row's deviance, at unit weight."""

    def pearson(self, y: Any, eta: Predictors) -> Floats:
        """Each row's share of Pearson's statistic, at unit weight."""
        return self.residuals("pearson", y, eta) ** 2

    # Where the maximum may lie.

    @property
    def bounded(self) -> bool:
        """Whether a step must be checked against `bounds`."""
        return False

    def bounds(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        """The region in which the predictors give a valid distribution."""
        return ()

    @property
    def separable(self) -> bool:
        """Whether a maximum can lie at infinity."""
        return False

    def recession(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        """The directions in which a row's likelihood never falls."""
        return ()

    def deciding_contrasts(self, eta: Predictors) -> Iterable[Constraint]:
        """The combinations of slots whose signs settle a prediction under separation."""
        return [Constraint({SHARED: 1.0})]

    # After the fit.

    @abstractmethod
    def describe(self, form: Form) -> Description:
        """The model's equation and the meaning of its coefficients."""

    @abstractmethod
    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        """One of `prediction_types`. `at` holds the times or probabilities that some need."""

    @abstractmethod
    def residuals(self, kind: str, y: Any, eta: Predictors) -> Floats:
        """Deviance, Pearson, response or working residuals, at unit weight."""

    @abstractmethod
    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        """P(Y < y) and P(Y > y), for quantile residuals."""

    def quantile(self, probability: float, eta: Predictors, dispersion: float) -> Floats:
        """A quantile of a new observation of unit weight."""
        raise GlmkitError(
            f"The {self.name} family has no prediction intervals. Use interval='confidence'."
        )

    @abstractmethod
    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        """A new response for the same rows."""

    def as_observed(
        self, drawn: Outcome, observed: Sequence[Outcome], rng: np.random.Generator
    ) -> Outcome:
        """What the study would record of responses drawn for all its rows."""
        return drawn

    def decode(self, outcome: Outcome) -> Any:
        """A coded response as users wrote it: one array, or a mapping of columns."""
        return outcome.y
