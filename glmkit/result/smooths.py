"""What a summary shows of smooth terms."""

from __future__ import annotations

import math
from collections.abc import Iterator

from glmkit.inference.testing.smooths import smooth_table
from glmkit.model import Estimates
from glmkit.report import numbers
from glmkit.report.table import Table

#: A smooth that uses this share of what its basis allows beyond a line may want a larger one.
_NEARLY_FULL = 0.85


def smooth_tables(model: Estimates, *, tests: bool = True) -> Iterator[Table]:
    """Laid out as mgcv does."""
    if not (curves := model.stats.smooths):
        return
    columns = {"": [c.name for c in curves], "edf": [numbers.fixed(c.edf, 3) for c in curves]}
    if not tests:
        yield Table(list(columns), list(zip(*columns.values(), strict=True)), title="Smooth terms:")
        return
    table = smooth_table(model)
    columns["Ref. df"] = [numbers.fixed(df, 3) for df in table["df"]]
    columns["Chisq" if math.isinf(model.variance.df) else "F"] = numbers.statistics(
        table["statistic"]
    )
    columns["p-value"] = numbers.p_values(table["p_value"])
    codes = [numbers.stars(p_value) for p_value in table["p_value"]]
    starred = any(codes)
    yield Table(
        [*columns, *[""] * starred],
        list(zip(*columns.values(), *[codes] * starred, strict=True)),
        title="Smooth terms, with smoothness by REML:",
        left=(0, len(columns)) if starred else (0,),
        legend=numbers.SIGNIFICANCE_LEGEND if starred else "",
    )


def smooth_notes(model: Estimates) -> list[str]:
    """Which smooths are held back by their basis, and whether REML had to give way."""
    notes = []
    if not all(curve.laplace for curve in model.stats.smooths):
        notes.append(
            "A curve can all but separate the outcomes, so REML has no maximum. The smoothness is "
            "that of penalised quasi-likelihood, and the data say little about it."
        )
    for curve in model.stats.smooths:
        smooth, most = model.spec.terms[curve.term].smooth, len(curve.positions)
        assert smooth
        if not smooth.complete and curve.edf - curve.straight > _NEARLY_FULL * (
            most - curve.straight
        ):
            notes.append(
                f"{curve.name} uses {curve.edf:.1f} of the {most} degrees of freedom that its "
                f"basis allows, so k may be too small. Try k = {2 * len(smooth.spline.knots)}, and "
                "see whether the curve changes."
            )
    return notes


def smooths_in_brief(model: Estimates) -> Iterator[str]:
    """A footnote for a table that leaves out their coefficients."""
    if curves := model.stats.smooths:
        yield f"with the smooths {', '.join(f'{c.name} (edf {c.edf:.1f})' for c in curves)}."
