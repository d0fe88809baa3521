"""Plots of what a model predicts: curves with bands, stacked probabilities, latent densities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import Patch

from glmkit.arrays import Floats
from glmkit.families.links import DistributionLink
from glmkit.inference.checks.observed import Observed
from glmkit.inference.effects.settings import Axis, Grid
from glmkit.report.canvas import (
    GREY,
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

#: The most bars, and the least share, that have room for a percentage.
_MOST_LABELLED, _THINNEST_LABELLED = 10, 0.035


def _positions(along: Axis) -> Floats:
    return np.array(along.values if along.continuous else range(len(along.values)), float)


def finish(
    page: Canvas, grid: Grid, quantity: str, seen: Observed | None = None, *, by_panel: bool
) -> Any:
    axes = grid.splits if by_panel else grid.splits[:-1]
    names = [[f"{axis.name} = {value}" for value in distinct(axis.values)] for axis in axes]
    titles = ["\n".join(parts) for parts in product(*(texts(own, 32) for own in names))]
    for k, ax in enumerate(page.axes):
        ax.set(xlabel=text(grid.along.name), ylabel=text(quantity, 44, 3))
        if not grid.along.continuous:
            label_levels(ax, grid.along.values)
        elif grid.along.dates:
            # Matplotlib counts days from 1970 too.
            ticks = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_locator(ticks)
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
        if axes:
            ax.set_title(titles[k])
    caption = ", ".join(
        filter(None, [f"at {_settings(grid.held)}" if grid.held else "", grid.note])
    )
    circles = "Circles: the observed means" if seen and seen.means is not None else ""
    page.caption(". ".join(filter(None, [caption[:1].upper() + caption[1:], circles])))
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
            handles.append(intervals(ax, x + _shift(k, count), values[:, k], colour))
    return handles


def _data(
    ax: Axes,
    along: Axis,
    seen: Observed | None,
    cells: Sequence[tuple[int, int]],
    palette: Sequence[Any],
) -> None:
    """For each curve's group and quantity, circles at the observed means; and a rug by group."""
    if seen is None:
        return
    groups = list(dict.fromkeys(group for group, _ in cells))
    for k, ((group, quantity), colour) in enumerate(zip(cells, palette, strict=True)):
        if seen.means is not None and quantity < seen.means.shape[1]:
            areas = 8 + 45 * seen.weights[group] / (seen.weights.max() or 1)
            x = seen.positions[group] + (0 if along.continuous else _shift(k, len(cells)) + 0.05)
            y = seen.means[group, quantity]
            ax.scatter(x, y, areas, facecolors="none", edgecolors=[colour], zorder=3, clip_on=False)
    for k, group in enumerate(groups if seen.rugs else []):
        colour = palette[k] if len(groups) == len(cells) else GREY
        place: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "linewidth": 0.6}
        ax.vlines(seen.rugs[group], 0.02 * k, 0.02 * k + 0.018, color=colour, **place)
    if seen.rugs:
        ax.set_ymargin(0.06 + 0.025 * len(groups))


def _shift(k: int, count: int) -> float:
    return (k - (count - 1) / 2) * min(0.13, 0.7 / count)


def by_group(
    ax: Any, grid: Grid, values: Floats, quantity: str, seen: Observed | None = None
) -> Any:
    """One quantity, with a curve for each group. `values` is 3 × groups × positions."""
    page, count = canvas(ax, len(grid.across.values), share=True), len(grid.by.values)
    for k, panel in enumerate(page.axes):
        own = range(k * count, (k + 1) * count)
        handles = _curves(panel, grid.along, values[:, own], colours(count))
        _data(panel, grid.along, seen, [(group, 0) for group in own], colours(count))
    if grid.by.name:
        page.legend(handles, grid.by.values, grid.by.name)
    return finish(page, grid, quantity, seen, by_panel=False)


def by_category(
    ax: Any,
    grid: Grid,
    values: Floats,
    quantity: str,
    categories: Axis,
    seen: Observed | None,
    *,
    ordered: bool,
) -> Any:
    """A panel for each group. `values` is 3 × groups × categories × positions."""
    page = canvas(ax, values.shape[1], share=True)
    palette = colours(len(categories.values), ordered=ordered)
    for k, panel in enumerate(page.axes):
        handles = _curves(panel, grid.along, values[:, k], palette)
        _data(panel, grid.along, seen, [(k, j) for j in range(len(palette))], palette)
    page.legend(handles, categories.values, categories.name)
    return finish(page, grid, quantity, seen, by_panel=True)


def stacked(
    ax: Any, grid: Grid, chances: Floats, categories: Axis, seen: Observed | None, *, ordered: bool
) -> Any:
    """`chances` is groups × categories × positions."""
    page, x = canvas(ax, len(chances), share=True), _positions(grid.along)
    palette = colours(len(categories.values), ordered=ordered)
    for k, (panel, shares) in enumerate(zip(page.axes, chances, strict=True)):
        for share, top, colour in zip(shares, shares.cumsum(axis=0), palette, strict=True):
            look = {"facecolor": colour, "edgecolor": "white", "linewidth": 0.6}
            if grid.along.continuous and len(x) > 1:
                panel.fill_between(x, top - share, top, **look)
            else:
                panel.bar(x, share, 0.7, top - share, **look)
                _percentages(panel, x, share, top, colour)
        _data(
            panel, grid.along, seen, [(k, j) for j in range(len(palette))], ["black"] * len(palette)
        )
        panel.margins(x=0)
        panel.set_ylim(0, 1)
    _patches(page, palette, categories)
    return finish(page, grid, "Probability", seen, by_panel=True)


def _percentages(ax: Axes, x: Floats, shares: Floats, tops: Floats, colour: Any) -> None:
    """On each slice that has room for one."""
    ink = "white" if np.dot(to_rgb(colour), [0.3, 0.59, 0.11]) < 0.5 else "black"
    for k in np.flatnonzero(shares >= _THINNEST_LABELLED) if len(x) <= _MOST_LABELLED else []:
        middle, share = tops[k] - shares[k] / 2, f"{shares[k]:.0%}"
        ax.text(x[k], middle, share, color=ink, ha="center", va="center_baseline", size="small")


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
