"""The curves of a fit's predicted risks. Importing this module loads matplotlib."""

from __future__ import annotations

from typing import Any

from glmkit.errors import GlmkitError
from glmkit.frames import read_frame
from glmkit.inference.checks import diagnostics
from glmkit.inference.effects.random import KINDS
from glmkit.inference.validation.cases import Cases, cases_of, has_cases
from glmkit.inference.validation.curves import Risks
from glmkit.model import Model
from glmkit.report import plot_validation


def has_one_event(model: Model) -> bool:
    """Whether the calibration of the rows fitted is that of one event's risk."""
    in_memory = model.fitted is None or model.blocks.in_memory
    return has_cases(model) and not model.family.ordered and in_memory


def _cases(model: Model, data: Any, at: Any) -> Cases:
    return cases_of(model, None if data is None else read_frame(data), at)


def calibration(model: Model, groups: Any, data: Any, at: Any, level: float, ax: Any) -> Any:
    if hasattr(groups, "columns"):
        raise GlmkitError("Give new rows by name, as in plot.calibration(data=new).")
    cases = _cases(model, data, at)
    risks = Risks.of(model, cases)
    if data is None and model.family.binary:
        (points,) = diagnostics.calibration(model, groups, level)
    else:
        (points,) = risks.grouped(groups, level)
    quantity = f"{'risk' if model.family.censored else 'proportion'} of {cases.event(model)}"
    quantity += f", {KINDS['average']}" * bool(model.spec.random)
    # The band takes the cases as independent, and would be too narrow where they are not.
    independent = model.variance.model_based and not model.stats.estimates_dispersion
    band = level if independent and not model.spec.random else None
    smooth, histogram = risks.smooth(level), risks.histogram()
    return plot_validation.calibration(ax, points, smooth, histogram, quantity, band)


def roc(model: Model, data: Any, at: Any, ax: Any) -> Any:
    cases = _cases(model, data, at)
    return plot_validation.roc(ax, Risks.of(model, cases).roc(), cases.event(model))
