"""Plots of how well a model predicts an event: calibration and ROC curves."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.report.canvas import BLUE, GREY, ORANGE, PALETTE, REFERENCE, canvas, intervals, text


def calibration(
    ax: Any,
    groups: Floats,
    smooth: Floats | None,
    histogram: tuple[Floats, Floats],
    quantity: str,
    band: float | None,
) -> Any:
    """The groups and the curve have rows of predictions, observations and limits. `band` is the
    level of the curve's limits, if they are to be drawn."""
    page = canvas(ax, 1, (5.2, 5.4))
    panel, (counts, edges) = page.axes[0], histogram
    panel.axline((0, 0), slope=1, **REFERENCE)
    # The risks' distribution runs along the foot of the panel, whatever its range.
    heights, foot = 0.07 * counts / counts.max(), panel.get_xaxis_transform()
    panel.stairs(heights, edges, fill=True, color=GREY, alpha=0.5, lw=0, transform=foot)
    words = "Points are groups of similar risk, and grey bars show how the risks are spread."
    if smooth is not None:
        panel.plot(smooth[0], smooth[1], color=ORANGE, linewidth=1.8)
        if band:
            panel.fill_between(smooth[0], smooth[2], smooth[3], color=ORANGE, alpha=0.15, lw=0)
        words += f" The curve is a spline{f', with a {100 * band:g}% band' if band else ''}."
    intervals(panel, groups[0], groups[1:], BLUE)
    shown = np.append(groups, edges[-1:] if smooth is None else smooth[:2])
    top = min(1.1 * np.nanmax(shown), 1.0)
    panel.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.09 * top, 1.02 * top))
    panel.set(
        xlabel=text(f"Predicted {quantity}", 48, 3), ylabel=text(f"Observed {quantity}", 48, 3)
    )
    if page.whole:
        page.caption(words)
    return page.drawn


def roc(ax: Any, rates: Floats, event: str) -> Any:
    """`rates` has rows of false and of true positives."""
    page = canvas(ax, 1, (5.0, 5.0))
    panel = page.axes[0]
    panel.plot([0, 1], [0, 1], **REFERENCE)
    # Curves that share an Axes take the next colour, and a line of its legend.
    earlier = len(panel.get_legend_handles_labels()[1])
    label = f"Area {np.trapezoid(rates[1], rates[0]):.3f}"
    panel.plot(*rates, color=PALETTE[earlier % len(PALETTE)], linewidth=1.8, label=label)
    panel.legend(loc="lower right", frameon=False)
    panel.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    panel.set(xlabel="1 − specificity", ylabel="Sensitivity", title=text(f"ROC curve for {event}"))
    return page.drawn
