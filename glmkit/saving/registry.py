"""Every class that a file may name. The names here, and those of the fields, are the format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, get_args, get_type_hints

from glmkit.design import components
from glmkit.design.effects import EffectsInformation
from glmkit.design.information import Covariance, Tridiagonal
from glmkit.design.vanishing import Split, Vanishing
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
from glmkit.model import Variance
from glmkit.objectives.correlation import Correlation
from glmkit.objectives.cox.baseline import Baseline
from glmkit.objectives.curves import FittedCurve
from glmkit.objectives.mixed.posterior import Posterior
from glmkit.saving.design import Columns, SavedDesign
from glmkit.solve.separation import Separation
from glmkit.variances.clusters import Grouping, RowLabels
from glmkit.variances.degrees import KnownDf, Leverage, Sandwich
from glmkit.variances.rubin import Rubin
from glmkit.variances.sandwich import Estimator
from glmkit.variances.satterthwaite import BiasAdjusted, Satterthwaite
from glmkit.variances.survey import Survey


def _usual_class(constructor: Callable[..., Any]) -> Any:
    returned = get_type_hints(constructor)["return"]
    return next(iter(get_args(returned)), returned)


#: Dataclasses and named tuples, which are saved field by field.
CLASSES: dict[str, type] = {
    **{name: _usual_class(constructor) for name, constructor in FAMILIES.items()},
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
    "known df": KnownDf,
    "labels": Labels,
    "leverage": Leverage,
    "log theta": LogTheta,
    "logical": Logical,
    "matrix": Matrix,
    "read": Read,
    "posterior": Posterior,
    "random grouping": components.Grouping,
    "random term": RandomTerm,
    "satterthwaite": Satterthwaite,
    "satterthwaite, bias adjusted": BiasAdjusted,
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
    "vanishing pairs": Split,
    "variance": Variance,
}

#: The fields of an object that stay behind: rows, the user's own objects, and what is implied.
LEFT_OUT: dict[type, Callable[[Any], list[str]]] = {
    Covariance: lambda covariance: ["root"] * bool(covariance.uncovered),
    Estimator: lambda estimator: ["env"],
    Factor: lambda factor: ["codes"] * (not len(factor)),
    RowLabels: lambda labels: [field.name for field in fields(labels) if field.name != "name"],
}
#: What puts those back.
REBUILT: dict[type, Callable[..., Any]] = {
    Covariance: lambda **own: (Covariance.of_last if "uncovered" in own else Covariance)(**own),
    Factor: partial(Factor, codes=NO_CODES),
    RowLabels: partial(RowLabels, NO_CODES, ()),
}
