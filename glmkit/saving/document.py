"""What a saved model holds, and the model that is rebuilt from that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.design.absorbed import AbsorbedLikelihood
from glmkit.design.coefficients import Coefficients
from glmkit.design.components import Components
from glmkit.design.encoder import Encoder
from glmkit.design.likelihood import Likelihood
from glmkit.errors import GlmkitError
from glmkit.families.base import Family
from glmkit.formula import Spec
from glmkit.frames import Blocks, Frame
from glmkit.inference.checks.glance import glance
from glmkit.inference.contrasts.hypotheses import remember_for_saving
from glmkit.inference.testing import anova, between, nesting
from glmkit.model import Model
from glmkit.objectives.statistics import Statistics
from glmkit.saving import withheld
from glmkit.saving.codec import decode, encode
from glmkit.saving.design import SavedDesign
from glmkit.saving.files import FORMAT
from glmkit.variances.clusters import read_groupings
from glmkit.variances.sandwich import Estimator
from glmkit.variances.survey import Survey
from glmkit.version import __version__

#: The fields of a `Model` that are keys of the document.
_MODEL = ("method", "information", "params", "variance", "separation")


def _is_portable(name: str, value: Any) -> bool:
    """Whether an argument of `fit` is free of rows and of the user's functions."""
    return isinstance(value, str) or name not in ("weights", "freq", "offset", "subset", "env")


def written(
    model: Model,
    arguments: Mapping[str, Any],
    estimator: Estimator | None,
    *,
    groups: bool = True,
    baseline: bool = True,
    exact: bool = False,
    pickling: bool = False,
    complete: bool = True,
) -> dict[str, Any]:
    """The document. One that goes with its rows need not be `complete` with what they give."""
    spec, design = model.spec.for_saving(), SavedDesign.of(model.encoder.design)
    rest, statistics = (
        replace(model, variance=model.variance.without_rows(model)),
        model.stats.saved(),
    )
    if not exact:
        rest = withheld.without_rows(rest)
        statistics["posterior"] = withheld.posterior_without_rows(model)
        if model.stats.baseline:
            statistics["baseline"] = withheld.baseline_without_rows(model, model.stats.baseline)
    if not groups:
        spec, statistics["posterior"] = withheld.without_labels(spec), None
    if not groups and model.likelihood.lead:
        design, rest = design.without_effects(), withheld.without_effects(rest)
    if not baseline or (spec.strata and not groups):
        statistics.pop("baseline", None)
    absorbed = None
    if isinstance(own := rest.likelihood, AbsorbedLikelihood):
        absorbed = {"edges": own.edges, "vanishing": own.vanishing}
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
        "absorbed": absorbed,
        "random": model.encoder.random,
        **{name: getattr(rest, name) for name in _MODEL},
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
        spec, family, absorbed = saved["spec"].bind(env), saved["family"], saved["absorbed"]
        effects = int(absorbed["edges"][-1]) if absorbed else 0
        coefficients = coefficients_of(spec, family, saved["design"], effects, saved["random"])
        drift = saved["separation"] and saved["separation"].direction
        common = family, coefficients.reporting.layout, drift
        likelihood = AbsorbedLikelihood(*common, **absorbed) if absorbed else Likelihood(*common)
        stats = Statistics.known(saved["statistics"])
        model = Model(coefficients, likelihood, stats=stats, **{k: saved[k] for k in _MODEL})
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
    nesting.checksum(model)
    if model.variance.model_based:
        between.maximum(model)
    plain = model.objective.maximised and not model.variance.shows_df
    tables = [] if plain else [anova.sequential, anova.marginal]
    if any(term.covariates and len(term.variables) > 1 for term in model.spec.terms):
        tables.append(anova.balanced)
    for table in tables:
        with suppress(GlmkitError):
            table(model, "wald")
    return model.remembered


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
    return {"data": frame.table.native(used), "clusters": clusters}


def cluster_argument(name: str, labels: Any) -> Any:
    """A grouping as `robust` takes it: its expression, or a number for each row."""
    if labels is None:
        return name
    return pd.Index(np.where(labels.codes < 0, np.nan, labels.codes), name=name)


def with_clusters(estimator: Estimator, clusters: Sequence[Any], env: Any) -> Estimator:
    return replace(estimator, groupings=read_groupings(clusters) if clusters else (), env=env)
