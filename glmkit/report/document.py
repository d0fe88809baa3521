"""The one kind of printable result, which shows itself in five formats."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from glmkit.errors import GlmkitError, opening
from glmkit.report import render, render_latex
from glmkit.report.table import Block


class Document:
    """Headings, lines, tables and notes. It prints as text, and shows as HTML in a notebook."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = tuple(blocks)

    def __repr__(self) -> str:
        return render.text(self.blocks)

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_html(self) -> str:
        """An HTML fragment that takes its colours from the page around it."""
        return render.html_fragment(self.blocks)

    def to_markdown(self) -> str:
        """Markdown with pipe tables."""
        return render.markdown(self.blocks)

    def to_latex(self) -> str:
        """A LaTeX fragment that needs no packages."""
        return render_latex.latex(self.blocks)

    def to_docx(self, path: str | PathLike[str]) -> Path:
        """Write a Word document with real tables, replacing any file there, and return its path."""
        if not find_spec("docx"):
            raise GlmkitError('Word files need python-docx: pip install "glmkit[docx]".')
        from glmkit.report.render_docx import word

        with opening(path, "write", "table.docx") as target:
            target.write_bytes(word(self.blocks))
        return target
