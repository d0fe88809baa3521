"""The interface of a family: everything that glmkit knows about one kind of likelihood."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, GlmkitError
from glmkit.families.protocols import (
    Binary,
    Categories,
    Censored,
    Latent,
    Moments,
    Ordered,
    Partial,
)
from glmkit.families.slots import (
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Outcome,
    Predictors,
    unbounded,
)
from glmkit.formula import ResponseInfo

#: The types of prediction that are made at some points, and what a table calls one of those.
POINTS = {"quantile": "probability", "survival": "time", "rmst": "time", "probability": "count"}


class Start(NamedTuple):
    """Constant predictors that suit the response."""

    shared: float = 0.0
    category: Floats = np.zeros(0)
    named: Mapping[str, float] = {}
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


def link_prediction(eta: Predictors) -> Prediction:
    """The shared predictor itself."""
    return Prediction(unbounded(eta.location)[None], lambda: [{SHARED: np.ones_like(eta.shared)}])


def _exponential(eta: float) -> tuple[float, float]:
    return math.exp(eta), math.exp(eta)


class NamedPredictor(NamedTuple):
    """A further parameter of the distribution, such as a scale, on a linear predictor's scale.

    With a formula it has coefficients, as in `x[scale]`. Without, it is a row of `ancillary`.
    """

    name: str
    formula: str | None = None
    #: Maps the predictor to the parameter and its derivative.
    inverse_link: Callable[[float], tuple[float, float]] = _exponential
    #: False if the model's other intercepts already fix its origin.
    intercept: bool = True
    #: Whether the deviance is defined for a given value of it. As in glm.nb, it is then not counted
    #: in the residual degrees of freedom, and the null model keeps its estimate.
    defines_deviance: bool = False
    #: If the predictor has an edge: some values well inside it, and what an estimate on it means.
    inside: tuple[float, ...] = ()
    on_edge: str = ""
    #: Whether the family's `recession` covers it. Otherwise it stays finite.
    may_be_infinite: bool = False
    #: The scale of its coefficients, and what exp(slope) is called if not a ratio of the parameter.
    link: str = "log"
    ratio: str | None = None

    @property
    def ratio_name(self) -> str:
        return self.ratio or f"{self.name.capitalize()} ratio"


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


_Protocol = TypeVar("_Protocol")


def _optional(protocol: Callable[[], _Protocol]) -> _Protocol | None:
    """A property that gives the family itself if it derives from the protocol."""
    kind = cast(type, protocol)
    return cast(_Protocol, property(lambda family: family if isinstance(family, kind) else None))


@dataclass(frozen=True, kw_only=True, repr=False)
class Family(ABC):
    """A likelihood for one row, as a function of its slots. It never sees a design matrix."""

    name: ClassVar[str]
    #: Whether the variance has a free multiplier, estimated by Pearson's statistic.
    estimates_dispersion: ClassVar[bool]
    has_likelihood: ClassVar[bool] = True
    #: Whether the response takes whole-number or categorical values.
    discrete: ClassVar[bool]
    default_information: ClassVar[str] = "expected"
    #: The first is the one that plots draw.
    prediction_types: ClassVar[tuple[str, ...]] = ("response", "link")
    residual_types: ClassVar[tuple[str, ...]] = (
        "deviance",
        "pearson",
        "response",
        "working",
        "quantile",
    )

    moments = _optional(Moments)
    binary = _optional(Binary)
    categories = _optional(Categories)
    ordered = _optional(Ordered)
    latent = _optional(Latent)
    censored = _optional(Censored)
    partial = _optional(Partial)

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
    def predictors(self) -> Sequence[NamedPredictor]:
        """The linear predictors beyond the shared one and those of the categories."""
        return ()

    @property
    def ancillary(self) -> list[NamedPredictor]:
        """Those that are constants."""
        return [predictor for predictor in self.predictors if predictor.formula is None]

    @property
    def slope_signs(self) -> tuple[float, float]:
        """What turns by-category and shared slopes into the reported ones."""
        return 1.0, 1.0

    @property
    def offset_sign(self) -> float:
        """What puts an offset into the shared slot so that it acts as a slope of 1."""
        return self.slope_signs[1]

    @property
    def canonical(self) -> bool:
        """Whether the observed and expected information are the same."""
        return False

    @property
    def one_peak(self) -> bool:
        """Whether the coefficients are known to have one peak, as under a concave likelihood."""
        return False

    @property
    def least_squares(self) -> bool:
        """Whether the log-likelihood is quadratic in the coefficients."""
        return False

    @property
    def allows_firth(self) -> bool:
        return False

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

    def for_response(self, response: ResponseInfo) -> Family:
        """The family that goes by this one's name for such a response."""
        return self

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
        """The directions in which a row's likelihood never falls. If a named predictor may be
        infinite, they may depend on `eta`, which is then where Newton's method has got to."""
        return ()

    @property
    def levels_off(self) -> bool:
        """Whether a row's likelihood can fall to a limit above zero, as when a mixture loses a
        component. The maximum can then be at infinity though some rows lose on the way there."""
        return any(predictor.may_be_infinite for predictor in self.predictors)

    def deciding_contrasts(self, eta: Predictors, kind: str) -> Iterable[Constraint]:
        """The combinations of slots whose signs settle a kind of prediction under separation."""
        return [Constraint({SHARED: 1.0})]

    # After the fit.

    @abstractmethod
    def describe(self, form: Form) -> Description:
        """The model's equation and the meaning of its coefficients."""

    @abstractmethod
    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        """One of `prediction_types`. `at` holds the points that those in `POINTS` need."""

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

    def decode(self, outcome: Outcome) -> Any:
        """A coded response as users wrote it: one array, or a mapping of columns."""
        return outcome.y
