"""The plot of a mixed model's effects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit.report.canvas import BLUE, REFERENCE, canvas, text, texts

#: More levels than this are drawn against normal quantiles, with no names.
_NAMED = 40
_MOST_POINTS = 500


def caterpillars(
    ax: Any,
    effects: Mapping[tuple[str, str], pd.DataFrame],
    z: float,
    caption: str,
    *,
    labels: bool,
) -> Any:
    """A panel for each grouping and term, from its `estimate` and `std_error` by level."""
    most = _NAMED if labels else 0
    named = max((len(table) for table in effects.values() if len(table) <= most), default=0)
    page = canvas(ax, len(effects), size=(3.6, max(3.2, 1.2 + 0.16 * named)))
    for panel, ((group, term), table) in zip(page.axes, effects.items(), strict=True):
        table, count = table.sort_values("estimate"), len(table)
        y = special.ndtri((np.arange(count) + 0.5) / count)
        if count <= most:
            y = np.arange(float(count))
            panel.set_yticks(y, texts(list(table.index), 20, 1), fontsize="small")
            panel.set_ylabel(text(group, 30))
        else:
            # Evenly along the axis, which keeps the extreme levels.
            shown = np.unique(y.searchsorted(np.linspace(y[0], y[-1], _MOST_POINTS)))
            shown = shown if count > _MOST_POINTS else np.arange(count)
            table, y = table.iloc[shown], y[shown]
            panel.set_ylabel(text(f"Normal quantile of {count:,} levels of {group}", 36))
        estimate, half_width = table["estimate"], z * table["std_error"]
        panel.axvline(0, **REFERENCE)
        faint = 1.0 if count <= _NAMED else 0.25
        panel.hlines(y, estimate - half_width, estimate + half_width, color=BLUE, alpha=faint)
        panel.plot(estimate, y, "o", color=BLUE, markersize=4 if count <= _NAMED else 2)
        panel.set_xlabel(text(f"Random effect: {term}", 36))
    page.caption(caption)
    return page.drawn
