"""R-style generalized linear, ordinal and survival models."""

from glmkit import datasets
from glmkit.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    GlmkitError,
    GlmkitWarning,
    LimitError,
)
from glmkit.families.beta import beta
from glmkit.families.beta_binomial import beta_binomial
from glmkit.families.binomial import binomial, quasibinomial
from glmkit.families.continuation_ratio import continuation_ratio
from glmkit.families.cox import cox
from glmkit.families.cumulative import cumulative
from glmkit.families.free_dispersion import gaussian
from glmkit.families.logits import adjacent_category, multinomial
from glmkit.families.negative_binomial import negative_binomial
from glmkit.families.power_variance import gamma, inverse_gaussian, poisson, quasipoisson, tweedie
from glmkit.families.survival import exponential, loglogistic, lognormal, weibull
from glmkit.families.truncated import truncated
from glmkit.families.two_part import hurdle, zero_inflated
from glmkit.fitting import Fit, fit, load, restore, upgrade_pickle
from glmkit.formula import model_matrix
from glmkit.imputation.copies import impute
from glmkit.objectives.correlation import ar1, exchangeable, independent, unstructured
from glmkit.person_time import split_time
from glmkit.pooling import pool
from glmkit.report.tests import table
from glmkit.result.comparison import compare
from glmkit.result.curves import SurvivalCurves, survival_curves
from glmkit.result.tests import anova
from glmkit.variances.survey import survey
from glmkit.version import __version__ as __version__

__all__ = [
    "ConvergenceError",
    "DataError",
    "Fit",
    "FormulaError",
    "GlmkitError",
    "GlmkitWarning",
    "LimitError",
    "SurvivalCurves",
    "adjacent_category",
    "anova",
    "ar1",
    "beta",
    "beta_binomial",
    "binomial",
    "compare",
    "continuation_ratio",
    "cox",
    "cumulative",
    "datasets",
    "exchangeable",
    "exponential",
    "fit",
    "gamma",
    "gaussian",
    "hurdle",
    "impute",
    "independent",
    "inverse_gaussian",
    "load",
    "loglogistic",
    "lognormal",
    "model_matrix",
    "multinomial",
    "negative_binomial",
    "poisson",
    "pool",
    "quasibinomial",
    "quasipoisson",
    "restore",
    "split_time",
    "survey",
    "survival_curves",
    "table",
    "truncated",
    "tweedie",
    "unstructured",
    "upgrade_pickle",
    "weibull",
    "zero_inflated",
]


def __getattr__(name: str) -> type:
    """`Estimator` loads scikit-learn, so it waits to be asked for, and `import *` leaves it out."""
    if name != "Estimator":
        raise AttributeError(f"module 'glmkit' has no attribute {name!r}")
    from glmkit.estimator import Estimator

    return Estimator
