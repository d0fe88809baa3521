"""Every class that a file may name. The names here, and those of the fields, are the format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args, get_type_hints

from glmkit.design import components
from glmkit.design.absorbed import AbsorbedLikelihood
from glmkit.design.effects import EffectsInformation
from glmkit.design.information import Covariance, Tridiagonal
from glmkit.design.likelihood import Likelihood
from glmkit.design.vanishing import Vanishing, _Split
from glmkit.families import FAMILIES
from glmkit.families.base import Description
from glmkit.families.conditional import Conditional
from glmkit.families.free_dispersion import GammaWithShape, GaussianWithScale
from glmkit.families.negative_binomial import LogTheta
from glmkit.families.survival import Tobit
from glmkit.formula import ResponseInfo, Spec, Term
from glmkit.formula.splines import Spline
from glmkit.formula.steps import Apply, Constant, Read
from glmkit.formula.terms import RandomTerm, Smooth
from glmkit.formula.values import Matrix
from glmkit.frames import Factor, Logical
from glmkit.frames.labels import CrossedLabels, Labels
from glmkit.frames.levels import NO_CODES
from glmkit.model import Model, Variance
from glmkit.objectives.correlation import Correlation
from glmkit.objectives.cox.baseline import Baseline
from glmkit.objectives.curves import FittedCurve
from glmkit.objectives.mixed.posterior import Posterior
from glmkit.saving.design import Columns, SavedDesign
from glmkit.solve.separation import Separation
from glmkit.variances.clusters import Grouping, RowLabels
from glmkit.variances.degrees import Leverage, Sandwich
from glmkit.variances.rubin import Rubin
from glmkit.variances.sandwich import Estimator
from glmkit.variances.satterthwaite import Satterthwaite
from glmkit.variances.survey import Survey


def _usual_class(constructor: Callable[..., Any]) -> Any:
    returned = get_type_hints(constructor)["return"]
    return next(iter(get_args(returned)), returned)


#: Dataclasses and named tuples, which are saved field by field.
CLASSES: dict[str, type] = {
    **{name: _usual_class(constructor) for name, constructor in FAMILIES.items()},
    "absorbed likelihood": AbsorbedLikelihood,
    "apply": Apply,
    "baseline": Baseline,
    "cluster labels": RowLabels,
    "columns": Columns,
    "conditional": Conditional,
    "constant": Constant,
    "correlation": Correlation,
    "covariance": Covariance,
    "crossed labels": CrossedLabels,
    "description": Description,
    "design": SavedDesign,
    "effects information": EffectsInformation,
    "estimator": Estimator,
    "factor": Factor,
    "fitted curve": FittedCurve,
    "gamma with shape": GammaWithShape,
    "gaussian with scale": GaussianWithScale,
    "grouping": Grouping,
    "labels": Labels,
    "leverage": Leverage,
    "likelihood": Likelihood,
    "log theta": LogTheta,
    "logical": Logical,
    "matrix": Matrix,
    "model": Model,
    "read": Read,
    "posterior": Posterior,
    "random grouping": components.Grouping,
    "random term": RandomTerm,
    "satterthwaite": Satterthwaite,
    "variance components": components.Components,
    "response": ResponseInfo,
    "rubin": Rubin,
    "sandwich": Sandwich,
    "separation": Separation,
    "smooth": Smooth,
    "spec": Spec,
    "spline": Spline,
    "survey": Survey,
    "term": Term,
    "tobit": Tobit,
    "tridiagonal": Tridiagonal,
    "vanishing": Vanishing,
    "vanishing pairs": _Split,
    "variance": Variance,
}

#: How to clear a class of what must stay behind: rows, and the user's own objects.
CLEARED: dict[type, Callable[[Any], Any]] = {
    Estimator: lambda estimator: replace(estimator, env=None),
    RowLabels: lambda labels: RowLabels(NO_CODES, (), name=labels.name),
}
