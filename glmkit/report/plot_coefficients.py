"""Plots of coefficients: a forest, profile likelihoods, and slopes cut by cut."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from glmkit.arrays import Floats
from glmkit.report.canvas import (
    BLUE,
    ORANGE,
    REFERENCE,
    canvas,
    intervals,
    label_levels,
    text,
    texts,
)

#: Ratios past e^±100 would overflow the ticks of a logarithmic axis.
_FARTHEST = 100


def forest(
    ax: Any, table: pd.DataFrame, quantity: str, notes: Sequence[str], *, ratios: bool
) -> Any:
    """`table` has `estimate`, `conf_low` and `conf_high`. `ratios` draws their exponentials."""
    labels = texts(list(table.index), 36, 3)
    lines = 1 + max(label.count("\n") for label in labels)
    page = canvas(ax, size=(6.4, 1.6 + (0.12 + 0.18 * lines) * len(table)))
    (panel,), y = page.axes, np.arange(len(table))
    values = table[["estimate", "conf_low", "conf_high"]].to_numpy().T
    place, ends = estimates_axis(panel, values, ratios=ratios)
    estimate, low, high = place(np.clip(values, *ends))
    bound = _FARTHEST if ratios else np.inf
    panel.hlines(y, low, high, color=BLUE, linewidth=1.6)
    markers = {"o": abs(values[0]) < bound, ">": values[0] >= bound, "<": values[0] <= -bound}
    for marker, rows in markers.items():
        panel.plot(estimate[rows], y[rows], marker, color=BLUE, clip_on=False)
    # Axes that were given have a height of their own, which the labels must share.
    line_height = 72 * panel.bbox.height / panel.figure.dpi / (len(table) * lines)
    crowded: dict[str, Any] = {"fontsize": line_height / 1.25} if line_height < 12.5 else {}
    panel.set_yticks(y, labels, **crowded)
    panel.set(xlabel=text(quantity, 44, 3), ylim=(len(table) - 0.5, -0.5))
    if (np.abs(values[0]) >= bound).any():
        notes = [*notes, "An arrowhead marks an estimate beyond the axis, as under separation."]
    page.caption(" ".join(notes))
    return page.drawn


def estimates_axis(panel: Any, values: Floats, *, ratios: bool) -> tuple[Any, Floats]:
    """Fit the horizontal axis to some estimates. Returns what places one on it, and its ends."""
    bound = _FARTHEST if ratios else np.inf
    finite = np.append(values[np.abs(values) < bound], 0.0)
    margin = 0.08 * (np.ptp(finite) or 1.0)
    ends = np.array([finite.min() - margin, finite.max() + margin])
    place = np.exp if ratios else np.asarray
    if ratios:
        panel.set_xscale("log")
        panel.set_xticks(_ratio_ticks(ends))
        panel.xaxis.set_minor_locator(ticker.NullLocator())
        panel.xaxis.set_major_formatter("{x:g}")
    panel.axvline(float(place(0.0)), **REFERENCE)
    panel.set_xlim(place(ends))
    return place, ends


def _ratio_ticks(ends: Floats) -> Floats:
    """Round ratios between two log ratios, with 1 among them."""
    span, (low, high) = np.ptp(ends), np.exp(ends)
    locator = ticker.LogLocator(subs=[1, 2, 5] if span < 7 else [1], numticks=9)
    ticks = np.asarray((locator if span > 2 else ticker.MaxNLocator(6)).tick_values(low, high))
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    # A tick close beside 1 would overlap its label.
    return np.sort(np.append(ticks[np.abs(np.log(ticks)) > span / 16], 1.0))


def profiles(
    ax: Any,
    curves: Mapping[str, tuple[Floats, Floats, float]],
    limits: pd.DataFrame,
    quantity: str,
    caption: str,
) -> Any:
    """Each curve is a coefficient's values, their log-likelihoods, and the height of its limits."""
    page, labels = canvas(ax, len(curves)), texts(list(curves), 36)
    for panel, label, name in zip(page.axes, labels, curves, strict=True):
        values, heights, cutoff = curves[name]
        low, high = ends = limits.loc[name].to_numpy(float)
        panel.plot(values, np.where(np.isfinite(heights), heights, np.nan), color=BLUE, linewidth=2)
        panel.axhline(cutoff, **REFERENCE)
        panel.axvspan(*np.clip(ends, values[0], values[-1]), color=BLUE, alpha=0.1, linewidth=0)
        panel.margins(x=0)
        panel.ticklabel_format(axis="y", useOffset=False)
        panel.set(xlabel=label, ylabel=quantity)
        interval = f"Interval {low:.4g} to {high:.4g}".replace("-", "−").replace("inf", "∞")
        panel.set_title(interval, fontsize="medium")
    page.caption(caption)
    return page.drawn


def slopes_by_cut(ax: Any, table: pd.DataFrame, critical: float, direction: str) -> Any:
    """One panel for each coefficient: its slope at each cut, over the band of the shared slope."""
    groups = table.groupby("coefficient", sort=False)
    page, sides = canvas(ax, len(groups)), critical * np.array([[0], [-1], [1]])
    titles = texts([name for name, _ in groups], 30)
    for panel, title, (_, rows) in zip(page.axes, titles, groups, strict=True):
        shared, error = rows[["shared_estimate", "shared_std_error"]].to_numpy()[0]
        if np.isfinite(shared + error):
            panel.axhspan(*(shared + error * sides[1:, 0]), color=ORANGE, alpha=0.13, linewidth=0)
            panel.axhline(shared, color=ORANGE)
        estimate, x = rows["estimate"].to_numpy(), np.arange(len(rows))
        intervals(panel, x, estimate + sides * np.nan_to_num(rows["std_error"].to_numpy()), BLUE)
        for marker, edge, infinity in [("^", 0.97, np.inf), ("v", 0.03, -np.inf)]:
            at = x[estimate == infinity]
            panel.plot(
                at, [edge] * len(at), marker, color=BLUE, transform=panel.get_xaxis_transform()
            )
        label_levels(panel, rows["cut"].tolist())
        panel.set(title=title, xlabel="Cut", ylabel="Slope")
    arrows = " An arrowhead is an infinite slope." if np.isinf(table["estimate"]).any() else ""
    page.caption(
        f"Points: a slope for each cut. Line and band: the shared slope.{arrows} {direction}"
    )
    return page.drawn
