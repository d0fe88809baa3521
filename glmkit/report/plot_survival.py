"""Plots of survival: step curves with the numbers at risk, and hazard ratios over time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from glmkit.arrays import Floats
from glmkit.errors import LimitError
from glmkit.inference.effects.settings import MAX_GROUPS, Grid
from glmkit.inference.survival.curves import Curve
from glmkit.inference.survival.proportional import Trends
from glmkit.report.canvas import BLUE, GREY, ORANGE, REFERENCE, canvas, colours, text, texts
from glmkit.report.plot_effects import finish

#: More steps than this cannot be seen, and more marks would hide the curve.
_STEPS, _MARKS, _POINTS = 3000, 1000, 3000
#: The height of a line of the numbers at risk, and the space above them, in points.
_LINE, _BELOW_AXIS = 13, 42


class Look(NamedTuple):
    until: float | None = None
    ticks: Floats | None = None
    cumulative: bool = False
    bands: bool = True
    marks: bool = True
    at_risk: bool = True


def steps(curve: Curve, z: float, start: float, until: float) -> tuple[Floats, Floats]:
    """The times at which a curve is drawn, and its band from each to the next."""
    end = min(until, curve.table.last_seen)
    times = curve.table.times[curve.table.times <= end]
    if len(times) > _STEPS:
        evenly = np.linspace(start, end, _STEPS // 2)
        times = np.union1d(times[:: 2 * len(times) // _STEPS], evenly)
    band = curve.band(z)[:, :1]
    times = np.append(times, end)
    return np.append(start, times), np.hstack([band, curve.at(times, z)])


def observed_curves(
    ax: Any,
    curves: Sequence[Curve],
    groups: tuple[str, Sequence[str]],
    causes: Sequence[Any],
    z: float,
    look: Look,
) -> Any:
    """`curves` are by group, and then by cause. `groups` has a title and their names."""
    (title, names), panels = groups, len(causes) or 1
    if len(names) > MAX_GROUPS:
        raise LimitError(
            f"There are {len(names):,} groups, and the plot has room for {MAX_GROUPS}. Group a "
            "measurement with cut(), or choose some with subset=."
        )
    below = look.at_risk * (len(names) + 1.5) * _LINE / 72
    page, palette = canvas(ax, panels, (6.8, 4.2 + below), share=True), colours(len(names))
    if page.whole and panels > 1:
        page.drawn.set_figheight(page.drawn.get_figheight() + 0.6 + below * -(-panels // 3))
    entries = [curve.table.subjects.start for curve in curves]
    start = min(0.0 if entry is None else float(entry.min()) for entry in entries)
    until = look.until or max(curve.table.last_seen for curve in curves) or 1.0
    subjects = [curve.table.subjects for curve in curves[::panels]]
    marks = look.marks and all(len(np.unique(s.stop[s.cause == 0])) <= _MARKS for s in subjects)
    look, ticks = look._replace(until=until, marks=marks), look.ticks
    if ticks is None:
        ticks = np.asarray(
            MaxNLocator(8 if panels == 1 else 5, steps=[1, 2, 5, 10]).tick_values(start, until)
        )
        start = max(ticks[0], 0.0)
    start, rising = min(start, ticks.min(initial=start).clip(0)), bool(causes) or look.cumulative
    ticks = ticks[(ticks >= start) & (ticks <= until)]
    for k, panel in enumerate(page.axes):
        own = curves[k::panels]
        handles = [
            _draw(panel, curve, colour, z, start, look)
            for curve, colour in zip(own, palette, strict=True)
        ]
        panel.set(
            xlabel="Time",
            xticks=ticks,
            xlim=np.array([start, until]) + np.array([-0.04, 0.02]) * (until - start),
        )
        panel.set_ylabel("Cumulative incidence" if rising else "Probability of survival")
        if causes:
            panel.set_title(text(f"Cause: {causes[k]}", 32))
        if look.at_risk:
            labels = texts(names, 18, 1) if k % 3 == 0 else [""] * len(names)
            _numbers_at_risk(
                panel, [c.table.at_risk_at(ticks) for c in own], ticks, labels, palette
            )
    page.axes[0].set_ylim(0, None if rising else 1.02)
    if title:
        page.legend(handles, names, title)
    return page.drawn


def _draw(ax: Axes, curve: Curve, colour: Any, z: float, start: float, look: Look) -> Any:
    def shown(values: Floats) -> Floats:
        return 1 - values if look.cumulative and curve.cause is None else values

    assert look.until
    times, band = steps(curve, z, start, look.until)
    if look.bands:
        low, high = shown(band[2:])
        ax.fill_between(times, low, high, step="post", color=colour, alpha=0.16, linewidth=0)
    subjects = curve.table.subjects
    lost = subjects.stop[(subjects.cause == 0) & (subjects.stop <= look.until)]
    if look.marks:
        lost = np.unique(lost)
        ax.plot(
            lost, shown(curve.at(lost, z)[0]), "|", color=colour, markersize=6, markeredgewidth=0.7
        )
    return ax.step(times, shown(band[0]), where="post", color=colour, linewidth=1.6)[0]


def _numbers_at_risk(
    ax: Axes, counts: Sequence[Floats], ticks: Floats, labels: Sequence[str], palette: Sequence[Any]
) -> None:
    def write(words: str, x: float, line: int, shift: float = 0, **look: Any) -> None:
        along = "axes fraction" if look["ha"] != "center" else "data"
        ax.annotate(
            words,
            (x, 0),
            (shift, -_BELOW_AXIS - _LINE * line),
            (along, "axes fraction"),
            "offset points",
            annotation_clip=False,
            va="top",
            fontsize="small",
            **look,
        )

    write("Number at risk", 0, 0, ha="left", fontweight="bold")
    for line, (row, label, colour) in enumerate(zip(counts, labels, palette, strict=True), 1):
        widest = len(f"{max(each[:1].sum() for each in counts):,.0f}")
        write(label, 0, line, -4 - 2 * widest, ha="right", color=colour)
        for tick, count in zip(ticks, row, strict=True):
            write(f"{count:,.0f}", tick, line, ha="center", color=colour)


def fitted_curves(
    ax: Any, grid: Grid, values: Floats, observed: Sequence[Curve | None], *, stepped: bool
) -> Any:
    """`values` is 3 × groups × times. Any `observed` curves are drawn thinly behind."""
    page, times, palette = canvas(ax), np.array(grid.along.values), colours(values.shape[1])
    panel, handles = page.axes[0], []
    for (estimate, low, high), colour in zip(values.swapaxes(0, 1), palette, strict=True):
        step: Any = "post" if stepped else None
        panel.fill_between(times, low, high, step=step, color=colour, alpha=0.16, linewidth=0)
        style = "steps-post" if stepped else "default"
        handles += panel.plot(times, estimate, color=colour, linewidth=2, drawstyle=style)
    for curve, colour in zip(observed, palette, strict=False):
        if curve is not None:
            at, band = steps(curve, 0.0, 0.0, times[-1])
            panel.step(at, band[0], where="post", color=colour, linewidth=0.8, zorder=1.5)
    panel.margins(x=0)
    panel.set_ylim(0, 1.02)
    if grid.by.name:
        page.legend(handles, grid.by.values, grid.by.name)
    drawn = finish(page, grid, "Probability of survival", by_panel=False)
    if observed:
        panel.set_title("Thin lines: Kaplan–Meier, not adjusted", loc="right", fontsize="small")
    return drawn


def hazard_trends(ax: Any, found: Trends, names: Sequence[str], coef: Floats, z: float) -> Any:
    """A panel for each coefficient, against time on the scale of the test."""
    page = canvas(ax, len(names))
    drawn = np.random.default_rng(0).permutation(len(found.times))[:_POINTS]
    order = np.argsort(found.positions, kind="stable")
    positions, times = found.positions[order], found.times[order]
    wanted = np.interp(found.grid[5::27], positions, times)
    ticks = np.unique([float(f"{time:.2g}") for time in wanted])
    ticks = ticks[(ticks >= times.min()) & (ticks <= times.max())]
    for k, (panel, name) in enumerate(zip(page.axes, texts(names, 32), strict=True)):
        (curve, error), points = found.curves[:, k], found.estimates[k]
        panel.scatter(found.positions[drawn], points[drawn], 7, GREY, alpha=0.4, linewidths=0)
        panel.fill_between(
            found.grid, curve - z * error, curve + z * error, color=BLUE, alpha=0.2, linewidth=0
        )
        handles = panel.plot(found.grid, curve, color=BLUE, linewidth=2)
        handles.append(panel.axhline(coef[k], color=ORANGE, linewidth=1.4))
        panel.axhline(0, **REFERENCE)
        panel.set_xticks(np.interp(ticks, times, positions), [f"{tick:g}" for tick in ticks])
        panel.set(title=name, xlabel="Time", ylabel="Log hazard ratio")
    page.legend(handles, ["Over time", "Shared"])
    page.caption(
        "Points are scaled Schoenfeld residuals. Under proportional hazards the curve is level."
    )
    return page.drawn
