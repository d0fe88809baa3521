"""What `plot.survival` and `plot.ph` draw."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.inference.effects.settings import Axis, Grid
from glmkit.inference.survival import fitted
from glmkit.inference.survival.proportional import trends
from glmkit.inference.wald import critical_value
from glmkit.model import Model
from glmkit.report.plot_survival import fitted_curves, hazard_trends

#: What a model of censored times predicts, by the name of its ratios.
PREDICTED: Mapping[str | None, str] = {
    "Time ratio": "Time to event, exp(xβ)",
    "Hazard ratio": "Relative hazard",
}


def curves(
    ax: Any, model: Model, grid: Grid, until: float | None, observed: bool, level: float
) -> Any:
    if not model.family.censored:
        raise GlmkitError("Only a model of Surv() times has survival curves. Use plot.effect().")
    times, values = fitted.curves(model, grid, until, level)
    behind = fitted.observed(model, grid) if observed else []
    grid = replace(grid, along=Axis("Time", times.tolist(), continuous=True))
    return fitted_curves(ax, grid, values, behind, stepped=bool(model.family.partial))


def ratios(ax: Any, model: Model, names: list[str], transform: str, level: float) -> Any:
    chosen = np.array([model.coefficients.position(name) for name in names])
    found = trends(model, transform, chosen)
    return hazard_trends(ax, found, names, model.coef[chosen], critical_value(level))
