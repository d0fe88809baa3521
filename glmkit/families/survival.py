"""The parametric families for censored responses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from glmkit.families.accelerated import Survival
from glmkit.families.base import Description, Family, Form, NamedPredictor
from glmkit.families.distributional import optional_formula
from glmkit.families.links import (
    CLOGLOG,
    IDENTITY,
    LOGIT,
    PROBIT,
)


@dataclass(frozen=True, repr=False)
class Weibull(Survival):
    name, error, error_name = "weibull", CLOGLOG, "extreme-value"

    def nests(self, other: Family) -> int | None:
        return 0 if isinstance(other, Weibull | Exponential) else None


@dataclass(frozen=True, repr=False)
class Exponential(Survival):
    name, error, error_name = "exponential", CLOGLOG, "extreme-value"

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return ()


@dataclass(frozen=True, repr=False)
class Lognormal(Survival):
    name, error, error_name = "lognormal", PROBIT, "normal"


@dataclass(frozen=True, repr=False)
class Loglogistic(Survival):
    name, error, error_name = "loglogistic", LOGIT, "logistic"


@dataclass(frozen=True, repr=False)
class Tobit(Survival):
    """What the gaussian family is for a `Surv()` response."""

    name, error, error_name, transform = "gaussian", PROBIT, "normal", IDENTITY

    def _describe_location(self, form: Form) -> Description:
        return Description(
            title="Censored normal (tobit) regression",
            equations=(f"Y = {form.written()} + sigma*e, with e normal, before censoring",),
            direction="A positive coefficient means a larger response.",
        )


def exponential() -> Exponential:
    """Survival with a constant hazard, exp(−xβ). In R: `survreg(dist = "exponential")`.

    >>> exponential()
    exponential()
    """
    return Exponential()


def weibull(scale: str | None = None) -> Weibull:
    """Survival with S(t) = exp(−(t / exp(xβ))^(1/σ)). In R: `survreg(dist = "weibull")`.

    `scale="~ z"` gives log σ = zγ.

    >>> weibull()
    weibull()
    """
    return Weibull(optional_formula("scale", scale))


def lognormal(scale: str | None = None) -> Lognormal:
    """Survival with S(t) = 1 − Φ((log t − xβ) / σ). In R: `survreg(dist = "lognormal")`.

    `scale="~ z"` gives log σ = zγ.

    >>> lognormal()
    lognormal()
    """
    return Lognormal(optional_formula("scale", scale))


def loglogistic(scale: str | None = None) -> Loglogistic:
    """Survival with S(t) = 1 / (1 + (t / exp(xβ))^(1/σ)). In R: `survreg(dist = "loglogistic")`.

    `scale="~ z"` gives log σ = zγ.

    >>> loglogistic()
    loglogistic()
    """
    return Loglogistic(optional_formula("scale", scale))
