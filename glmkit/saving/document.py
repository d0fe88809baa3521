"""What a saved model holds, and the model that is rebuilt from that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.coefficients import Coefficients
from glmkit.design.components import Components
from glmkit.design.encoder import Encoder
from glmkit.design.information import Covariance
from glmkit.design.likelihood import Likelihood
from glmkit.errors import GlmkitError
from glmkit.families.base import Family
from glmkit.formula import Spec
from glmkit.formula.steps import Apply
from glmkit.frames import Blocks, Frame
from glmkit.inference.checks.glance import glance
from glmkit.inference.contrasts.hypotheses import remember_for_saving
from glmkit.inference.testing import anova
from glmkit.model import Model
from glmkit.objectives.statistics import Statistics
from glmkit.saving.codec import decode, encode
from glmkit.saving.design import SavedDesign
from glmkit.saving.files import FORMAT
from glmkit.solve.separation import Separation
from glmkit.variances.clusters import read_groupings
from glmkit.variances.sandwich import Estimator
from glmkit.variances.survey import Survey
from glmkit.version import __version__

#: In the place of a field that is saved under a key of its own, or is rebuilt.
_APART: Any = None


def _is_portable(name: str, value: Any) -> bool:
    """Whether an argument of `fit` is free of rows and of the user's functions."""
    return isinstance(value, str) or name not in ("weights", "freq", "offset", "subset", "env")


def written(
    model: Model,
    arguments: Mapping[str, Any],
    estimator: Estimator | None,
    *,
    groups: bool = True,
    pickling: bool = False,
    complete: bool = True,
) -> dict[str, Any]:
    """The document. One that goes with its rows need not be `complete` with what they give."""
    spec, design = model.spec.for_saving(), SavedDesign.of(model.encoder.design)
    rest = replace(model, separation=model.separation and _without_rows(model, model.separation))
    rest, lead = replace(rest, variance=model.variance.without_rows(model)), model.likelihood.lead
    if lead and not groups:
        spec = unable_to_predict(spec, "The model was saved with groups=False, so has no effects.")
        design, rest, lead = design.without_effects(), _slopes(rest), 0
    statistics = model.stats.saved()
    if spec.random and not groups:
        factors = {key: factor for key, factor in spec.factors.items() if key in spec.steps}
        spec, statistics["posterior"] = replace(spec, factors=factors, grouping_steps={}), None
    likelihood = replace(rest.likelihood, family=_APART, layout=_APART)
    table = zip(model.coefficients.names, model.coef, model.se, strict=True)
    given = [(name, value) for name, value in arguments.items() if name != "env"]
    body = {
        "family": model.family,
        "arguments": {k: v if _is_portable(k, v) else None for k, v in given},
        "estimator": estimator,
        "statistics": statistics,
        "remembered": _remembered(model) if complete else {},
        "spec": spec,
        "design": design,
        "effects": lead,
        "random": model.encoder.random,
        "model": replace(
            rest, coefficients=_APART, likelihood=likelihood, stats=_APART, fitted=None, copies=()
        ),
    }
    return {
        "format": FORMAT,
        "glmkit": __version__,
        "formula": spec.formula,
        "coefficients": [
            {"name": name, "estimate": _readable(estimate), "std_error": _readable(error)}
            for name, estimate, error in table
        ],
        **encode(body, pickling),
    }


def read(document: Mapping[str, Any], env: Any) -> tuple[Model, dict[str, Any], Estimator | None]:
    """The model, the arguments of `fit` with None for each array, and what `robust` asked for."""
    if not isinstance(env, Mapping | None):
        raise GlmkitError("env must be a mapping from names to functions, such as {'f': f}.")
    newer = f"It was saved by glmkit {document['glmkit']}, and may need a newer release than this."
    if document["format"] != FORMAT:
        raise GlmkitError(f"The model has format {document['format']!r}, not {FORMAT}. {newer}")
    try:
        saved = decode(dict(document))
        rest, spec, family = saved["model"], saved["spec"].bind(env), saved["family"]
        coefficients = coefficients_of(
            spec, family, saved["design"], saved["effects"], saved.get("random")
        )
        likelihood = replace(rest.likelihood, family=family, layout=coefficients.reporting.layout)
        stats = Statistics.known(saved["statistics"])
        model = replace(rest, coefficients=coefficients, likelihood=likelihood, stats=stats)
        model.remembered.update(saved["remembered"])
        return model, saved["arguments"], saved["estimator"]
    except Exception as error:
        raise GlmkitError(f"The model cannot be rebuilt: {error!r}. {newer}") from error


def coefficients_of(
    spec: Spec, family: Family, saved: SavedDesign, effects: int, random: Components | None = None
) -> Coefficients:
    encoder = Encoder(spec, family, saved.rebuilt(spec, family), random)
    return Coefficients(encoder, encoder.arrange(effects))


def _readable(number: float) -> float | str | None:
    return None if math.isnan(number) else str(number) if math.isinf(number) else float(number)


def _remembered(model: Model) -> dict[str, Any]:
    """Run, while the rows are here, what a saved model should answer but cannot compute."""
    if not model.has_rows:
        return model.remembered
    model = replace(model)
    glance(model)
    remember_for_saving(model)
    plain = model.objective.maximised and not model.variance.shows_df
    tables = [] if plain else [anova.sequential, anova.marginal]
    if any(term.covariates and len(term.variables) > 1 for term in model.spec.terms):
        tables.append(anova.balanced)
    for table in tables:
        with suppress(GlmkitError):
            table(model, "wald")
    return model.remembered


def _without_rows(model: Model, separation: Separation) -> Separation:
    """A face of the cone is a row of the design. If that would show a numeric variable, the wider
    cone of the coefficients' known signs takes its place, which leaves more predictions open."""
    moving = model.coefficients.term[~model.finite & ~model.coefficients.aliased]
    if not any(model.spec.terms[k].covariates for k in moving):
        return separation
    return replace(separation, faces=_by_signs(model, separation.direction, separation.flat).faces)


def _by_signs(model: Model, direction: Floats, flat: Floats) -> Separation:
    """The cone in which each infinite coefficient has its sign, over the last parameters."""
    known = np.flatnonzero(np.isinf(model.coef))
    gradients = model.coefficients.gradients(known)[:, len(model.params) - len(flat) :]
    faces = np.sign(model.coef[known, None]) * (gradients @ flat)
    return Separation(direction, flat, faces / np.linalg.norm(faces, axis=1, keepdims=True))


def unable_to_predict(spec: Spec, reason: str) -> Spec:
    step = Apply("refuse", (), {"reason": f"{reason} Fit it again to its rows."}, "predictions")
    factors = {key: factor for key, factor in spec.factors.items() if key[0] != "group"}
    steps = dict.fromkeys([("predictor", ""), *factors], step)
    return replace(spec, steps=steps, factors=factors, predictor_columns=())


def _slopes(model: Model) -> Model:
    """Without the absorbed effects, which lead the parameters."""
    lead, size, cone = model.likelihood.lead, len(model.params), model.separation
    slopes = np.eye(size - lead, size, lead)
    if cone:
        span, sizes, _ = np.linalg.svd(cone.flat[lead:], full_matrices=False)
        flat = span[:, sizes > 1e-7] * cone.flat[lead:].any(axis=1, keepdims=True)
        cone = _by_signs(model, cone.direction[lead:], flat) if flat.size else None
    return replace(
        model,
        likelihood=Likelihood(model.family, model.likelihood.layout),
        params=model.params[lead:],
        separation=cone,
        variance=model.variance.with_covariances(lambda whole: Covariance(whole.of(slopes))),
    )


def left_out(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that a pickle carries beside the document."""
    return {k: _by_position(v) for k, v in arguments.items() if not _is_portable(k, v)}


def _by_position(value: Any) -> Any:
    """The fit has checked each Series against indexes that a pickle may not keep."""
    if isinstance(value, Mapping):
        return {name: _by_position(item) for name, item in value.items()}
    return value.array if isinstance(value, pd.Series) else value


def rows_used(
    model: Model, data: Blocks[Frame], arguments: Mapping[str, Any], estimator: Estimator | None
) -> dict[str, Any]:
    """What a pickle adds to the document, in the types of other libraries alone."""
    frame, used, clusters = data.peek(lambda frame: frame), list(model.spec.columns_used), []
    if isinstance(design := arguments.get("design"), Survey):
        used += design.columns(frame.names)
    if estimator:
        used += estimator.columns(frame.names)
        clusters = [cluster_argument(way.name, way.labels) for way in estimator.groupings]
    return {"data": frame.table.select(used).native(), "clusters": clusters}


def cluster_argument(name: str, labels: Any) -> Any:
    """A grouping as `robust` takes it: its expression, or a number for each row."""
    if labels is None:
        return name
    return pd.Index(np.where(labels.codes < 0, np.nan, labels.codes), name=name)


def with_clusters(estimator: Estimator, clusters: Sequence[Any], env: Any) -> Estimator:
    return replace(estimator, groupings=read_groupings(clusters) if clusters else (), env=env)
