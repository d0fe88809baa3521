"""Plots of what a model predicts: curves with bands, stacked probabilities, latent densities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import Patch

from glmkit.arrays import Floats
from glmkit.families.links import DistributionLink
from glmkit.inference.effects.settings import Axis, Grid
from glmkit.report.canvas import (
    REFERENCE,
    Canvas,
    canvas,
    colours,
    distinct,
    intervals,
    label_levels,
    text,
    texts,
    written,
)


def _positions(along: Axis) -> Floats:
    return np.array(along.values if along.continuous else range(len(along.values)), float)


def finish(page: Canvas, grid: Grid, quantity: str, *, by_panel: bool) -> Any:
    titles = texts([f"{grid.by.name} = {value}" for value in distinct(grid.by.values)], 32)
    for k, ax in enumerate(page.axes):
        ax.set(xlabel=text(grid.along.name), ylabel=text(quantity, 44, 3))
        if not grid.along.continuous:
            label_levels(ax, grid.along.values)
        elif grid.along.dates:
            # Matplotlib counts days from 1970 too.
            ticks = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_locator(ticks)
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
        if by_panel and grid.by.name:
            ax.set_title(titles[k])
    caption = ", ".join(
        filter(None, [f"at {_settings(grid.held)}" if grid.held else "", grid.note])
    )
    page.caption(caption[:1].upper() + caption[1:])
    return page.drawn


def _settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {written(value)}" for name, value in values.items())


def _curves(ax: Axes, along: Axis, values: Floats, palette: Sequence[Any]) -> list[Any]:
    """`values` is 3 × curves × positions."""
    x, handles, count = _positions(along), [], values.shape[1]
    values = np.where(np.isfinite(values), values, np.nan)
    for k, colour in enumerate(palette):
        if along.continuous and len(x) > 1:
            ax.fill_between(x, *values[1:, k], color=colour, alpha=0.16, linewidth=0)
            handles += ax.plot(x, values[0, k], color=colour, linewidth=2)
            ax.margins(x=0)
        else:
            shift = (k - (count - 1) / 2) * min(0.13, 0.7 / count)
            handles.append(intervals(ax, x + shift, values[:, k], colour))
    return handles


def by_group(ax: Any, grid: Grid, values: Floats, quantity: str) -> Any:
    """One quantity, with a curve for each group. `values` is 3 × groups × positions."""
    page = canvas(ax)
    handles = _curves(page.axes[0], grid.along, values, colours(values.shape[1]))
    if grid.by.name:
        page.legend(handles, grid.by.values, grid.by.name)
    return finish(page, grid, quantity, by_panel=False)


def by_category(
    ax: Any, grid: Grid, values: Floats, quantity: str, categories: Axis, *, ordered: bool
) -> Any:
    """A panel for each group. `values` is 3 × groups × categories × positions."""
    page = canvas(ax, values.shape[1], share=True)
    palette = colours(len(categories.values), ordered=ordered)
    for k, panel in enumerate(page.axes):
        handles = _curves(panel, grid.along, values[:, k], palette)
    page.legend(handles, categories.values, categories.name)
    return finish(page, grid, quantity, by_panel=True)


def stacked(ax: Any, grid: Grid, chances: Floats, categories: Axis, *, ordered: bool) -> Any:
    """`chances` is groups × categories × positions."""
    page, x = canvas(ax, len(chances), share=True), _positions(grid.along)
    palette = colours(len(categories.values), ordered=ordered)
    for panel, shares in zip(page.axes, chances, strict=True):
        for share, top, colour in zip(shares, shares.cumsum(axis=0), palette, strict=True):
            look = {"facecolor": colour, "edgecolor": "white", "linewidth": 0.6}
            if grid.along.continuous and len(x) > 1:
                panel.fill_between(x, top - share, top, **look)
            else:
                panel.bar(x, share, 0.7, top - share, **look)
        panel.margins(x=0)
        panel.set_ylim(0, 1)
    _patches(page, palette, categories)
    return finish(page, grid, "Probability", by_panel=True)


def _patches(page: Canvas, palette: Sequence[Any], categories: Axis) -> None:
    """A legend in the order of the drawing, with the highest category on top."""
    page.legend([Patch(color=c) for c in palette[::-1]], categories.values[::-1], categories.name)


def latent(
    ax: Any,
    grid: Grid,
    distributions: tuple[Floats, Floats, Floats],
    link: DistributionLink,
    categories: Axis,
    marked: Sequence[Any],
) -> Any:
    """The density that `link` implies, at up to four of the `marked` values along the axis."""
    # Heavy tails are cut short, or they would leave no room for the rest.
    span = np.clip(link(np.array([0.002, 0.998])), -8, 8)
    thresholds, centres, spreads = distributions
    page, x = canvas(ax, len(centres), share=True), _positions(grid.along)
    palette = colours(len(categories.values), ordered=True)
    shown, width = np.arange(len(x)), 0.62
    if grid.along.continuous:
        chosen = np.unique(np.linspace(0, len(marked) - 1, 4).round().astype(int))
        shown = np.searchsorted(x, np.array(marked, float)[chosen])
        width = 0.2 * (np.ptp(x) or 1.0)
    standard = np.linspace(span[0], span[1], 200)
    stretch = width * spreads[:, shown].min() / link.mean(standard).slope.max()
    for panel, centre, spread in zip(page.axes, centres, spreads, strict=True):
        for threshold in thresholds:
            panel.axhline(threshold, **REFERENCE)
        for k in shown[np.isfinite(centre[shown])]:
            ends = centre[k] + spread[k] * span
            edges = np.clip([ends[0], *thresholds, ends[1]], *ends)
            for (low, high), colour in zip(pairwise(edges), palette, strict=True):
                y = np.linspace(low, high, 80)
                height = stretch * link.mean((y - centre[k]) / spread[k]).slope / spread[k]
                panel.fill_betweenx(y, x[k], x[k] + height, color=colour, linewidth=0, zorder=2)
        ink = panel.xaxis.label.get_color()
        panel.plot(x, centre, color=ink, marker="o", markersize=4, markevery=list(shown), zorder=3)
    _patches(page, palette, categories)
    drawn = finish(page, grid, f"Latent {categories.name}", by_panel=True)
    if not grid.along.continuous:
        for panel in page.axes:
            panel.set_xlim(-0.2, len(x) - 0.25)
    return drawn
