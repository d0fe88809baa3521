"""One self-contained HTML page of tables and figures."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from glmkit.report.document import Document


class Picture(NamedTuple):
    caption: str
    #: A data address, so that the page needs no other file.
    source: str


class Section(NamedTuple):
    title: str
    #: Tables, figures, and sentences that say why one is missing.
    items: Sequence[Document | Picture | str]


def picture(caption: str, draw: Callable[..., object]) -> Picture:
    """Draw on a figure of its own, in matplotlib's default style, without pyplot."""
    from matplotlib import style
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    with style.context(["default", {"svg.fonttype": "none"}]), warnings.catch_warnings():
        # The browser sets the text, with fonts that matplotlib may not have.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, image = Figure(dpi=150), io.BytesIO()
        draw(ax=figure)
        # savefig would draw it twice.
        canvas: Any = FigureCanvasSVG(figure)
        canvas.print_svg(image, metadata={"Date": None, "Creator": None})
    encoded = base64.b64encode(image.getvalue()).decode()
    return Picture(caption, f"data:image/svg+xml;base64,{encoded}")


def page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    from jinja2 import Environment, PackageLoader

    templates = Environment(
        loader=PackageLoader("glmkit.report", "."), autoescape=True, trim_blocks=True
    )
    template = templates.get_template("page.html")
    return template.render(title=title, subtitle=subtitle, sections=sections)
