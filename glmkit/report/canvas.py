"""What every plot shares: panels, colours, legends, and labels that stay text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from glmkit.errors import GlmkitError
from glmkit.report.table import visible, wrapped

#: Okabe and Ito's colours, which stay apart under every common colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
BLUE, ORANGE, GREY = PALETTE[0], PALETTE[1], "#888888"
REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--", "zorder": 1}


class ShownOnce(Figure):
    """A notebook shows a returned figure, and then every open one. This one closes in between."""

    def _ipython_display_(self) -> None:
        from matplotlib import pyplot

        if "inline" in mpl.get_backend():
            pyplot.close(self)
        # This is how IPython is told to go on and display the figure as usual.
        raise NotImplementedError


class Canvas(NamedTuple):
    axes: list[Axes]
    #: What the plot returns: the figure, or the axes that it was given.
    drawn: Any

    @property
    def whole(self) -> bool:
        """Whether the plot has the figure to itself."""
        return isinstance(self.drawn, Figure)

    def legend(self, handles: Sequence[Any], labels: Sequence[Any], title: str = "") -> None:
        # A legend leaves out a label that starts with an underscore.
        shown = [f"\N{ZERO WIDTH SPACE}{s}" if s[:1] == "_" else s for s in texts(labels, 30)]
        options: dict[str, Any] = {"title": text(title, 24), "frameon": False, "fontsize": "small"}
        if self.whole:
            self.drawn.legend(handles, shown, loc="outside right center", **options)
        else:
            self.axes[-1].legend(
                handles, shown, loc="center left", bbox_to_anchor=(1, 0.5), **options
            )

    def caption(self, words: str) -> None:
        if words:
            width = int(14 * self.drawn.get_figwidth()) if self.whole else 50
            lines = textwrap.wrap(visible(words), width, max_lines=4, placeholder=" …")
            shown = "\n".join(text(line, width) for line in lines)
            if self.whole:
                self.drawn.supxlabel(shown, fontsize="small", alpha=0.7)
            else:
                first = self.axes[0]
                first.set_xlabel(f"{first.get_xlabel()}\n{shown}")


def canvas(
    ax: Any, panels: int = 1, size: tuple[float, float] = (6.4, 4.2), *, share: bool = False
) -> Canvas:
    """Panels in a new figure, an empty Figure, the space of one Axes, or as many Axes.

    `size` is that of a figure with one panel. `share` gives the panels the same vertical axis.
    """
    columns = 2 if panels == 4 else min(panels, 3)
    rows = math.ceil(panels / columns)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(FigureClass=ShownOnce)
    if isinstance(ax, Figure):
        ax.set_layout_engine("constrained", w_pad=0.09, h_pad=0.08)
        ax.set_size_inches(size if panels == 1 else (min(4.2 * columns, 10), 0.6 + 3 * rows))
        cells = ax.add_gridspec(rows, columns)
        axes = [ax.add_subplot(cells[k]) for k in range(panels)]
    elif isinstance(ax, Axes) and panels > 1 and (space := ax.get_subplotspec()):
        parts = space.subgridspec(rows, columns)
        ax.set_subplotspec(parts[0])
        axes = [ax, *(ax.figure.add_subplot(parts[k]) for k in range(1, panels))]
    else:
        axes = list(np.ravel(ax))
        if len(axes) != panels or not all(isinstance(each, Axes) for each in axes):
            raise GlmkitError(f"ax must be a matplotlib Axes, or one for each of {panels} panels.")
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        if share and each is not axes[0] and not each.get_shared_y_axes().joined(each, axes[0]):
            each.sharey(axes[0])
    return Canvas(axes, ax)


def colours(count: int, *, ordered: bool = False) -> Sequence[Any]:
    if count == 1 or (not ordered and count <= len(PALETTE)):
        return PALETTE[:count]
    return list(mpl.colormaps["viridis"](np.linspace(0.08, 0.84, count)))


def written(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def distinct(values: Sequence[Any]) -> list[str]:
    """Values with all their digits, if six do not tell them apart."""
    short = list(map(written, values))
    return short if len(set(short)) == len(short) else list(map(str, values))


def text(label: Any, width: int = 48, lines: int = 2) -> str:
    """A label that fits, and that matplotlib does not read as mathematics."""
    plain, room = visible(written(label)), width * lines
    if len(plain) > room:
        plain = f"{plain[: room // 2]}…{plain[1 - room // 2 :]}"
    return "\n".join(wrapped(plain, width)).replace("$", r"\$")


def texts(labels: Sequence[Any], width: int = 48, lines: int = 2) -> list[str]:
    """Labels with as many lines as it takes to tell them apart."""
    plain = distinct(labels)
    longest = max((len(visible(label)) for label in plain), default=0)
    while len(set(shown := [text(label, width, lines) for label in plain])) < len(plain):
        if width * lines >= longest:
            break
        lines += 1
    return shown


def label_levels(ax: Axes, levels: Sequence[Any]) -> None:
    """Put levels at 0, 1, ... along the horizontal axis, slanted if they are crowded."""
    step = math.ceil(len(levels) / 60)
    labels = texts(levels[::step], 24, 1)
    letters = 9 * ax.bbox.width / ax.figure.dpi
    crowded = len(labels) * max(map(len, labels)) > letters
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(levels), step), labels, **(slant if crowded else {}))
    ax.tick_params("x", labelsize="x-small" if len(labels) > 20 else "medium")
    ax.set_xlim(-0.5, len(levels) - 0.5)


def intervals(ax: Axes, x: Any, values: Any, colour: Any) -> Any:
    """Points with vertical intervals, from an estimate and its two limits."""
    estimate, low, high = np.where(np.isfinite(values), values, np.nan)
    ax.vlines(x, low, high, color=colour, linewidth=1.4)
    return ax.plot(x, estimate, "o", color=colour, markersize=5)[0]
