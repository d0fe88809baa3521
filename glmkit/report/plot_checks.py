"""Plots that check a model: residuals, influence and calibration."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from glmkit.arrays import Floats
from glmkit.report.canvas import BLUE, GREY, ORANGE, REFERENCE, canvas, intervals, text, texts


def _scatter(ax: Axes, x: Any, y: Any, size: Any = None, colour: Any = BLUE) -> None:
    many = len(x) > 500
    size = (6 if many else 16) if size is None else size
    ax.scatter(x, y, size, colour, alpha=0.3 if many else 0.55, linewidths=0, rasterized=many)


def diagnostics(
    ax: Any,
    names: tuple[str, str],
    points: pd.DataFrame,
    trend: pd.DataFrame,
    cases: pd.DataFrame | None,
    labelled: int,
) -> Any:
    """`names` are those of the fitted value and the residual. With no `cases`, three panels."""
    fitted, residual = text(names[0], 44), names[1]
    page = canvas(ax, 3 if cases is None else 4)
    first, second, third = page.axes[:3]
    line: dict[str, Any] = {"color": ORANGE, "marker": "o", "markersize": 3, "linewidth": 1.4}

    # The extremes are kept beyond their share, and in one colour would pass for a cluster.
    shades = np.where(points["drawn"], BLUE, GREY)
    _scatter(first, points["fitted"], points["residual"], colour=shades)
    first.axhline(0, **REFERENCE)
    half_width = 2 / np.sqrt(trend["rows"])
    first.fill_between(trend["fitted"], -half_width, half_width, color=ORANGE, alpha=0.15, lw=0)
    first.plot(trend["fitted"], trend["residual"], **line)
    first.set(title="Residuals against fitted", xlabel=fitted, ylabel=residual)

    _scatter(second, points["normal"], points["residual"])
    second.axline((0, 0), slope=1, **REFERENCE)
    second.set(title="Normal quantiles", xlabel="Standard normal quantile", ylabel=residual)

    _scatter(third, points["fitted"], np.sqrt(points["residual"].abs()), colour=shades)
    third.plot(trend["fitted"], trend["spread"], **line)
    third.set(title="Scale and location", xlabel=fitted, ylabel="√|residual|", ylim=(0, None))

    if cases is not None:
        _bubbles(page.axes[3], cases, "std_residual", labelled)
        page.axes[3].set(title="Residuals against leverage", ylabel="Standardised residual")
    thinned = "" if points["drawn"].all() else " Points are a sample, with the extremes in grey."
    areas = "" if cases is None else " Circles grow with Cook's distance."
    if page.whole:
        page.caption(
            f"Lines join binned means, of which about 95% should lie in the band.{areas}{thinned}"
        )
    return page.drawn


def influence(ax: Any, cases: pd.DataFrame, labelled: int, title: str) -> Any:
    page = canvas(ax)
    _bubbles(page.axes[0], cases, "student_residual", labelled)
    page.axes[0].set(ylabel="Studentised residual", title=text(title))
    if cases["cooks_d"].notna().any():
        page.caption(f"Circles grow with Cook's distance, up to {cases['cooks_d'].max():.2g}.")
    return page.drawn


def _bubbles(ax: Axes, cases: pd.DataFrame, residual: str, labelled: int) -> None:
    cases = cases[np.isfinite(cases["cooks_d"])]
    share = cases["cooks_d"] / (cases["cooks_d"].max() or 1.0)
    sizes = 4 + 60 * share if len(cases) > 500 else 12 + 160 * share
    _scatter(ax, cases["hat"], cases[residual], sizes)
    ax.axhline(0, **REFERENCE)
    ax.set_xlabel("Leverage")
    ax.margins(0.1)
    ax.locator_params("x", nbins=5)
    ax.ticklabel_format(axis="x", scilimits=(-3, 3))
    # From the top down, each label is kept a line below the one before it.
    (bottom, top), height = ax.get_ylim(), np.inf
    line, gap = 0.065 * (top - bottom), 0.06 * np.ptp(ax.get_xlim())
    worst = cases.nlargest(labelled, "cooks_d").sort_values(residual, ascending=False)
    labels = texts(list(worst.index), 16, 1)
    leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6}
    for label, x, y in zip(labels, worst["hat"], worst[residual], strict=True):
        height = min(y + line, height - line)
        ax.annotate(label, (x, y), (x + gap, height), va="center", size="small", arrowprops=leader)


def calibration(ax: Any, curves: Sequence[Floats], categories: Sequence[str], quantity: str) -> Any:
    """Each curve has rows of mean predictions, mean responses and limits. One panel a category."""
    page = canvas(ax, len(curves), (5.2, 4.6))
    for k, (panel, (predicted, *seen)) in enumerate(zip(page.axes, curves, strict=True)):
        centre = float(np.nanmean(predicted))
        panel.axline((centre, centre), slope=1, **REFERENCE)
        intervals(panel, predicted, seen, BLUE)
        panel.set(
            xlabel=text(f"Predicted {quantity}", 48, 3), ylabel=text(f"Observed {quantity}", 48, 3)
        )
        if categories:
            panel.set_title(texts(categories, 30)[k])
    return page.drawn


def rootogram(ax: Any, firsts: Floats, observed: Floats, expected: Floats, name: str) -> Any:
    """Bars for the counts from each of `firsts` to the next, hung from the expected frequencies."""
    page = canvas(ax)
    panel, places, tops = page.axes[0], np.arange(len(firsts)), np.sqrt(expected)
    panel.use_sticky_edges = False
    bars = panel.bar(places, -np.sqrt(observed), 0.85, tops, color=BLUE, alpha=0.45)
    (line,) = panel.plot(places[:-1], tops[:-1], color=ORANGE, marker="o", markersize=4)
    panel.plot(places[-1], tops[-1], color=ORANGE, marker="o", markersize=4)
    panel.axhline(0, **REFERENCE)
    labels = [
        f"{first:.0f}" if after == first + 1 else f"{first:.0f}–{after - 1:.0f}"
        for first, after in pairwise(firsts)
    ] + [f"≥{firsts[-1]:.0f}"]
    step = 1 + len(labels) * max(map(len, labels)) // 36
    ticks = [*places[:-step:step], places[-1]]
    panel.set_xticks(ticks, [labels[k] for k in ticks])
    panel.set(xlabel=text(name, 48), ylabel="√frequency")
    page.legend([bars, line], ["Observed", "Expected"])
    page.caption("A bar that hangs below zero is a count seen more often than the model expects.")
    return page.drawn
