"""What goes into a fit's report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from glmkit.errors import GlmkitError, opening
from glmkit.inference.checks.counts import has_counts
from glmkit.inference.effects.settings import MAX_GROUPS
from glmkit.inference.effects.variables import in_terms
from glmkit.model import Model
from glmkit.report.document import Document
from glmkit.report.page import Picture, Section, page, picture
from glmkit.report.tests import frame_table

#: The effects of this many variables are drawn.
_EFFECTS = 8
_MEASURES = {
    "mcfadden": "McFadden's R-squared",
    "nagelkerke": "Nagelkerke's R-squared",
    "concordance": "Concordance",
}


def write_report(fit: Any, model: Model, path: str | PathLike[str]) -> Path:
    """`fit` is the whole Fit, whose members supply every table and plot."""
    with opening(path, "write", "report.html") as target:
        if target.suffix.lower() not in (".html", ".htm"):
            # This also keeps a slip of the hand from writing over the data.
            raise GlmkitError(f"The report is an HTML page, so {target.name!r} must end in .html.")
        if not target.parent.is_dir():
            raise GlmkitError(f"There is no folder {str(target.parent)!r}. Create it first.")
        subtitle = f"{model.stats.description.title}, fitted to {model.stats.nobs:,} observations"
        sections = [section for section in _sections(fit, model) if section.items]
        target.write_text(page(model.spec.formula, subtitle, sections), "utf-8")
    return target


def _table(what: str, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except GlmkitError as reason:
        return f"{what}: not available. {reason}"


def _figure(caption: str, plot: Callable[..., Any], *values: Any, **options: Any) -> Picture | str:
    draw = partial(plot, *values, **options)
    return _table(caption, partial(picture, caption, draw))  # type: ignore[no-any-return]


def _sections(fit: Any, model: Model) -> Iterator[Section]:
    family, plot, ratios = model.family, fit.plot, model.stats.description.ratio is not None
    names = in_terms(model.spec)
    # A row's label may identify a person, so neither the summary nor a plot names one.
    estimates = [fit._summary(ratios and bool(names), name_rows=False)]
    if names:
        estimates.append(_figure("The slopes and their intervals", plot.coef, exponentiate=ratios))
    yield Section("Model", estimates)
    if names:
        yield Section("Terms", [_table("Tests of the terms", fit.drop1)])
    yield Section("Predictions", list(_predictions(plot, model, names)))

    if model.spec.random:
        # A level may name a person.
        yield Section("Groups", [_figure("The random effects", plot.random, labels=False)])

    checks = [_table("Tests of fit", fit.goodness_of_fit)]
    checks.append(_table("Discrimination", partial(_discrimination, fit)))
    if names and not family.censored:
        checks.append(_figure("Calibration, in groups of similar predictions", plot.calibration))
    if has_counts(model):
        checks.append(_figure("How often each count is seen, and expected", plot.rootogram))
    yield Section("Fit", checks)

    if names and len(family.equations) > 1 and family.ordered and family.ordered.parallel:
        test = _table("The test of parallel slopes", fit.parallel_test)
        slopes = [] if isinstance(test, str) else [_figure("Slopes by cut", plot.parallel)]
        yield Section("Parallel slopes", [test, *slopes])
    if names and family.partial:
        test = _table("The test of proportional hazards", fit.ph_test)
        trends = _figure("Log hazard ratios over time", plot.ph)
        yield Section("Proportional hazards", [test, trends])
    yield Section("Residuals", [_figure("Diagnostic plots", plot.diagnostics, labels=0)])


def _discrimination(fit: Any) -> Document:
    measures = fit.glance()[list(_MEASURES)].round(3).dropna(axis=1).rename(index={0: ""})
    return Document([] if measures.empty else [frame_table(measures, "Discrimination", _MEASURES)])


def _predictions(plot: Any, model: Model, names: list[str]) -> Iterator[Picture | str]:
    family = model.family
    few = 0 < len(family.classes) <= MAX_GROUPS
    if family.censored:
        yield _figure("Fitted survival curves", plot.survival, *names[:1])
    for name in names[:_EFFECTS]:
        partners = [t.data_columns - {name} for t in model.spec.terms if name in t.data_columns]
        by = next((other for other in names if any(other in p for p in partners)), None)
        yield _figure(f"Predictions by {name}", plot.effect, name, by)
    if len(names) > _EFFECTS:
        yield f"These are the first {_EFFECTS} of {len(names)} variables. plot.effect() draws any."
    if names and few and family.latent and not model.likelihood.layout.has_specific:
        yield _figure("The latent variable, sliced by the thresholds", plot.latent)
