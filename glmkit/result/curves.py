"""`survival_curves`: what a cohort shows before any model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError, require_choice, warn
from glmkit.families.protocols import require_points
from glmkit.inference.effects.margins import index_in_order
from glmkit.inference.survival.curves import Curve, LifeTable
from glmkit.inference.survival.log_rank import chi_square_table, log_rank
from glmkit.inference.survival.sample import Sample, read_sample
from glmkit.inference.testing.tables import Tests
from glmkit.inference.wald import LIMITS, as_ratios, critical_value, wald_table
from glmkit.report.document import Document
from glmkit.report.summary import dropped_rows
from glmkit.report.table import Block, Heading, Lines
from glmkit.report.tests import HEADERS, TestTable, frame_table, limit_headers


class SurvivalCurves(Document):
    """A curve for each group, and for each cause if there are several. It prints their medians."""

    def __init__(self, sample: Sample, level: float) -> None:
        self._sample, self._level, self._z = sample, level, critical_value(level)
        # Only with late entry can a curve end before the follow-up does.
        for table in () if sample.subjects.start is None else self._tables:
            if len(ends := table.times[table.left == 0]) and ends[0] < table.last_seen:
                warn(
                    f"All who were at risk at time {ends[0]:g} had the event, so a curve ends "
                    "there, though others enter later. To start after that, keep the later stops "
                    "with subset=."
                )
                break

    @cached_property
    def _tables(self) -> list[LifeTable]:
        return [LifeTable(subjects) for subjects in self._sample.by_group()]

    @cached_property
    def _curves(self) -> list[Curve]:
        causes: Sequence[int | None] = range(1, len(self._sample.causes) + 1) or [None]
        return [Curve(table, cause) for table in self._tables for cause in causes]

    @cached_property
    def _labels(self) -> dict[str, Any]:
        return self._by_cause(self._sample.values, len(self._tables))

    def _by_cause(self, labels: Mapping[str, Any], count: int) -> dict[str, Any]:
        """The labels of some groups, repeated for any causes."""
        causes = self._sample.causes
        repeated = {name: values.repeat(len(causes) or 1) for name, values in labels.items()}
        return repeated | ({"cause": pd.Index(causes * count)} if causes else {})

    @cached_property
    def blocks(self) -> tuple[Block, ...]:  # type: ignore[override]
        sample = self._sample
        medians = self.quantile().set_axis(["median", *LIMITS], axis=1)
        medians = medians if self._labels else medians.set_axis(["All"])
        medians.insert(0, "events", [curve.deaths.sum() for curve in self._curves])
        medians.insert(0, "n", [curve.table.subjects.weights.sum() for curve in self._curves])
        headers = HEADERS | limit_headers(self._level)
        title = "Aalen-Johansen cumulative incidence" if sample.causes else "Kaplan-Meier curves"
        lines = Lines([sample.formula, *dropped_rows(sample.dropped)], code=True)
        return Heading(title), lines, frame_table(medians, "", headers)

    def _index(self, name: str, points: Any, labels: Mapping[str, Any] | None = None) -> Any:
        """By curve, and then by point, unless that is a single number."""
        labels, values = labels or self._labels, np.ravel(points).tolist()
        levels = [column.repeat(len(values)) for column in labels.values()]
        if levels and not np.ndim(points):
            return index_in_order(levels, list(labels))
        count = len(levels[0]) // len(values) if levels else 1
        return index_in_order([*levels, values * count], [*labels, name])

    def at(self, times: Any) -> pd.DataFrame:
        """Each curve's `estimate`, `std_error`, `conf_low`, `conf_high` and `at_risk`, by time.

        After a group's last censored time it is NaN. In R: `summary(survfit(...), times)`.

        >>> import glmkit as gk
        >>> k = gk.survival_curves("Surv(time, status) ~ trt", gk.datasets.load("veteran"))
        >>> k.at(90)[["estimate", "at_risk"]].round(3).to_dict("index")
        {1: {'estimate': 0.547, 'at_risk': 37.0}, 2: {'estimate': 0.38, 'at_risk': 25.0}}
        """
        points = require_points("survival", times)
        parts = [
            np.vstack([c.at(points, self._z), c.table.at_risk_at(points)]) for c in self._curves
        ]
        columns = ["estimate", "std_error", *LIMITS, "at_risk"]
        return pd.DataFrame(np.hstack(parts).T, self._index("time", times), columns)

    def quantile(self, p: Any = 0.5) -> pd.DataFrame:
        """The time by which a share `p` have had the event, with limits from the curve's band.

        One that the curve or its band does not reach is NaN. In R: `quantile(survfit(...), p)`.

        >>> import glmkit as gk
        >>> k = gk.survival_curves("Surv(time, status) ~ trt", gk.datasets.load("veteran"))
        >>> k.quantile(0.5).loc[1].tolist()
        [103.0, 59.0, 132.0]
        """
        points = require_points("quantile", p)
        parts = [curve.quantiles(points, self._z) for curve in self._curves]
        return pd.DataFrame(np.hstack(parts).T, self._index("p", p), ["estimate", *LIMITS])

    def rmst(self, until: Any, contrast: str | None = None) -> pd.DataFrame:
        """The restricted mean: the area under each curve from 0 to `until`.

        For a cause it is the mean time lost to it. `contrast="difference"` or `"ratio"` compares
        each group with the first. In R: `print(survfit(...), rmean = until)`, `survRM2::rmst2`.

        >>> import glmkit as gk
        >>> k = gk.survival_curves("Surv(time, status) ~ trt", gk.datasets.load("veteran"))
        >>> k.rmst(365).estimate.round(1).tolist()
        [119.0, 112.4]
        """
        points = require_points("rmst", until)
        values, errors = np.array([[c.area(t) for t in points] for c in self._curves]).T
        if np.isnan(values).any():
            end = min(curve.table.end for curve in self._curves)
            warn(f"A group's follow-up ends at {end:g}, so its mean up to a later time is NaN.")
        if contrast is None:
            index = self._index("until", until)
            table = wald_table(values.T.ravel(), errors.T.ravel(), index, self._level)
            return table.drop(columns=["statistic", "p_value"])
        require_choice("contrast", contrast, ["difference", "ratio"])
        return self._contrasts(values.T, errors.T, until, contrast == "ratio")

    @np.errstate(all="ignore")
    def _contrasts(self, values: Floats, errors: Floats, until: Any, ratio: bool) -> pd.DataFrame:
        names, each = self._sample.names, len(self._sample.causes) or 1
        if len(names) < 2:
            raise GlmkitError("A contrast needs groups. Name them, as in '... ~ arm'.")
        if ratio:
            values, errors = np.log(values), errors / values
        first = np.arange(each, len(values)) % each
        pairs = [f"{name} {'/' if ratio else '-'} {names[0]}" for name in names[1:]]
        labels = self._by_cause({", ".join(self._sample.values): pd.Index(pairs)}, len(pairs))
        changes, errors = values[each:] - values[first], np.hypot(errors[each:], errors[first])
        index = self._index("until", until, labels)
        table = wald_table(changes.ravel(), errors.ravel(), index, self._level)
        return as_ratios(table) if ratio else table

    def test(self) -> TestTable:
        """The log-rank test that the groups have one hazard, within any `strata()` of the formula.

        Under competing risks there is a test of each cause's own hazard. In R: `survdiff`.

        >>> import glmkit as gk
        >>> k = gk.survival_curves("Surv(time, status) ~ celltype", gk.datasets.load("veteran"))
        >>> k.test().frame.statistic.round(2).item()
        25.4
        """
        sample, rows, extra = self._sample, {}, []
        for number, cause in enumerate(sample.causes or [None], 1):
            name = "Log-rank" if cause is None else f"Log-rank, cause {cause}"
            rows[name], events = log_rank(sample, number)
            title = "Events" if cause is None else f"Events of cause {cause}"
            extra.append((title, events))
        notes = {
            f"Groups are compared within the strata of {', '.join(sample.strata)}.": sample.strata,
            "Each test compares the hazard of one cause, with the others as censored. Cumulative "
            "incidence depends on them all: rmst(until, 'difference') compares it.": sample.causes,
            "The weights are sampling weights, so the variance is a sandwich.": (
                sample.subjects.sampling is not None
            ),
        }
        frame = chi_square_table(rows)
        said = [note for note, holds in notes.items() if holds]
        return TestTable(Tests("Log-rank test", frame, [sample.formula], said, extra=extra))

    def plot(
        self,
        *,
        until: float | None = None,
        times: Any = None,
        cumulative: bool = False,
        bands: bool = True,
        marks: bool = True,
        at_risk: bool = True,
        ax: Any = None,
    ) -> Any:
        """The curves with their `bands`, censoring `marks`, and the numbers `at_risk` at `times`.

        `cumulative` draws 1 − survival. Each of several causes has a panel. It returns the new
        Figure, or `ax`. In R: `survminer::ggsurvplot(risk.table = TRUE, conf.int = TRUE)`.

        >>> import glmkit as gk
        >>> from matplotlib.figure import Figure
        >>> k = gk.survival_curves("Surv(time, status) ~ trt", gk.datasets.load("veteran"))
        >>> k.plot(until=400, ax=Figure().subplots()).get_ylabel()
        'Probability of survival'
        """
        from glmkit.report.plot_survival import Look, observed_curves

        ticks = None if times is None else require_points("survival", times)
        end = None if until is None else float(require_points("rmst", until).max())
        look = Look(end, ticks, cumulative, bands, marks, at_risk)
        groups = ", ".join(self._sample.values), self._sample.names
        return observed_curves(ax, self._curves, groups, self._sample.causes, self._z, look)


def survival_curves(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    freq: Any = None,
    subset: Any = None,
    level: float = 0.95,
    env: Mapping[str, Any] | None = None,
) -> SurvivalCurves:
    """Kaplan–Meier curves, S(t) = Π (1 − events / at risk), for each group on the formula's right.

    `Surv(start, stop, status)` allows for late entry. A status with several causes, and 0 or
    "censored" for none, gives each one's Aalen–Johansen cumulative incidence. Whole `weights`
    count subjects, and fractional ones are sampling weights. In R: `survival::survfit`.

    >>> import glmkit as gk
    >>> k = gk.survival_curves("Surv(time, status) ~ celltype", gk.datasets.load("veteran"))
    >>> k.quantile(0.5).estimate.to_dict()
    {'squamous': 118.0, 'smallcell': 51.0, 'adeno': 51.0, 'large': 156.0}
    """
    sample = read_sample(formula, data, weights=weights, freq=freq, subset=subset, env=env)
    return SurvivalCurves(sample, level)
