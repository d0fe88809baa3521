"""A regression table as a forest plot, with its words and numbers beside the intervals."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from glmkit.errors import LimitError
from glmkit.report.canvas import BLUE, GREY, canvas, text, texts
from glmkit.report.journal import REFERENCE, Entry, Layout
from glmkit.report.plot_coefficients import estimates_axis

MAX_ROWS = 80
#: In points: the font, the gap between columns, one step of indentation, and the axis.
_FONT, _GAP, _INDENT, _AXIS = 9, 12, 10, 200


class _Column(NamedTuple):
    header: str
    cells: list[str]
    side: str = "right"

    @property
    def width(self) -> float:
        font = FontProperties(size=_FONT)
        lines = [*(f"{line}nn" for line in self.header.split("\n")), *self.cells]
        return max(text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines)


def forest(ax: Any, layout: Layout) -> Any:
    rows = layout.rows
    if len(rows) > MAX_ROWS:
        raise LimitError(
            f"The plot needs {len(rows):,} rows, and has room for {MAX_ROWS}. "
            "Choose some with variables=."
        )
    distinct = list(dict.fromkeys(row.label for row in rows))
    shown = dict(zip(distinct, texts(distinct, 44, 1), strict=True))
    names = _Column(layout.corner, [shown[row.label].replace("\n", " ") for row in rows], "left")
    left, right = [names, *(_Column(*column) for column in layout.counts())], []
    for k, fit in enumerate(layout.fits):
        right.append(_Column(f"{fit}\n{layout.measures[k]}".strip(), layout.estimates(k), "left"))
        if any(cells := layout.p_values(k)):
            right.append(_Column(layout.p_header.replace("for ", "for\n"), cells))
    widths = [column.width + _GAP for column in (*left, *right)]
    widths[0] += _INDENT * max(row.depth for row in rows) + 0.08 * widths[0]
    page = canvas(ax, size=((sum(widths) + _AXIS) / 72, 1.5 + 0.22 * len(rows)))
    (panel,) = page.axes

    _draw(panel, layout)
    starts = np.cumsum([0, *widths]) - sum(widths[: len(left)])
    for k, column in enumerate([*left, *right]):
        # Each column hangs at a fixed distance from the nearer side of the axes.
        edge = int(k >= len(left))
        x = starts[k] + edge * _GAP + (widths[k] - _GAP) * (column.side == "right")
        place: dict[str, Any] = {"xycoords": panel.get_yaxis_transform(), "ha": column.side}
        place |= {"textcoords": "offset points", "fontsize": _FONT, "annotation_clip": False}
        panel.annotate(column.header, (edge, -0.6), (x, 3), weight="bold", **place)
        for y, (row, cell) in enumerate(zip(rows, column.cells, strict=True)):
            if cell:
                indent, weight = (0, None) if k else (row.depth, None if row.depth else "bold")
                offset = (x + _INDENT * indent, 0)
                panel.annotate(cell, (edge, y), offset, va="center", weight=weight, **place)
    page.caption(" ".join(layout.notes))
    return page.drawn


def _draw(panel: Any, layout: Layout) -> None:
    rows, count = layout.rows, len(layout.fits)
    values = np.array([[(entry or Entry())[:3] for entry in row.entries] for row in rows])
    place, ends = estimates_axis(panel, values, ratios=layout.ratios)
    y, is_reference = np.arange(len(rows)), np.array([row.entries[-1] is REFERENCE for row in rows])
    for k in range(count):
        own, colour = values[:, k].T, BLUE if k == count - 1 else GREY
        estimate, low, high = place(np.clip(own, *ends))
        heights = y + 0.36 * (k - (count - 1) / 2)
        panel.hlines(heights, low, high, color=colour, linewidth=1.4)
        markers = {"<": own[0] < ends[0], ">": own[0] > ends[1]}
        markers["s"] = ~(markers["<"] | markers[">"] | is_reference)
        for marker, at in markers.items():
            label = layout.fits[k] if marker == "s" else None
            look = {"color": colour, "markersize": 5, "clip_on": False, "label": label}
            # The layout would make room for an empty line that is not clipped.
            if at.any():
                panel.plot(estimate[at], heights[at], marker, **look)
    hollow = {"color": BLUE, "markerfacecolor": panel.get_facecolor(), "markersize": 5}
    panel.plot(place(0.0 * y[is_reference]), y[is_reference], "s", **hollow)
    if count > 1:
        where = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
        panel.legend(ncols=count, frameon=False, fontsize=_FONT, handletextpad=0.1, **where)
    for k, row in enumerate(rows):
        if not row.depth:
            panel.axhline(k - 0.5, color=GREY, linewidth=0.4, alpha=0.5)
    panel.spines["left"].set_visible(False)
    panel.tick_params(labelsize=_FONT)
    panel.set(yticks=[], ylim=(len(rows) - 0.4, -0.6))
    panel.set_xlabel(text(layout.measures[-1]), fontsize=_FONT)
