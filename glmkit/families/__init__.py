"""The families: each maps a response and its linear predictors to a likelihood."""

from collections.abc import Callable

from glmkit.errors import GlmkitError, require_choice
from glmkit.families.base import Family
from glmkit.families.beta import beta
from glmkit.families.beta_binomial import beta_binomial
from glmkit.families.binomial import binomial, quasibinomial
from glmkit.families.continuation_ratio import continuation_ratio
from glmkit.families.cox import cox
from glmkit.families.cumulative import cumulative
from glmkit.families.free_dispersion import gaussian
from glmkit.families.logits import adjacent_category, multinomial
from glmkit.families.negative_binomial import negative_binomial
from glmkit.families.power_variance import (
    gamma,
    inverse_gaussian,
    poisson,
    quasipoisson,
    tweedie,
)
from glmkit.families.survival import exponential, loglogistic, lognormal, weibull
from glmkit.families.truncated import truncated
from glmkit.families.two_part import hurdle, zero_inflated

#: Every constructor. Listing one here names it for `fit` and enrols it in the common tests.
FAMILIES: dict[str, Callable[..., Family]] = {
    constructor.__name__: constructor
    for constructor in list[Callable[..., Family]](
        [
            gaussian,
            binomial,
            poisson,
            gamma,
            inverse_gaussian,
            quasibinomial,
            quasipoisson,
            negative_binomial,
            tweedie,
            beta,
            beta_binomial,
            zero_inflated,
            hurdle,
            truncated,
            cumulative,
            adjacent_category,
            continuation_ratio,
            multinomial,
            exponential,
            weibull,
            lognormal,
            loglogistic,
            cox,
        ]
    )
}

#: What to do instead, for names that people bring from R and elsewhere.
_ADVICE = {
    name: advice
    for names, advice in {
        "ordinal polr clm": "For an ordinal model, use 'cumulative', or gk.cumulative('probit').",
        "logit logistic": "Use 'binomial' for two outcomes, or 'cumulative' for ordered ones.",
        "probit": "Use gk.binomial('probit'), or gk.cumulative('probit') for ordered outcomes.",
        "multinom": "Use 'multinomial'.",
        "zip zinb zeroinfl": "Use gk.zero_inflated('poisson'), or 'negative_binomial' in it.",
        "betareg beta_family": "Use 'beta'.",
        "negbin glm.nb": "Use 'negative_binomial'.",
        "coxph": "Use 'cox'.",
        "tobit": "Use 'gaussian', with Surv(y, y > 0, type = 'left') as the response.",
    }.items()
    for name in names.split()
}


def resolve_family(family: object) -> Family:
    """A family from its name, its constructor or itself."""
    if isinstance(family, Family):
        return family
    name = getattr(family, "__name__", family)
    if isinstance(name, str) and name.lower() in _ADVICE:
        raise GlmkitError(f"Unknown family {name!r}. {_ADVICE[name.lower()]}")
    require_choice("family", name, FAMILIES)
    if name == "tweedie":
        raise GlmkitError("The Tweedie family needs its power: family=gk.tweedie(1.5).")
    if name in ("zero_inflated", "hurdle", "truncated"):
        raise GlmkitError(f"{name} is built around another family: family=gk.{name}('poisson').")
    return FAMILIES[str(name)]()
