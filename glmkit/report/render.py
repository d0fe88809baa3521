"""Blocks as plain text, Markdown and HTML."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterable, Sequence

from glmkit.report.table import Block, Heading, Lines, Note, Table, visible

_TEXT_WIDTH = 80

# Inline markup, maths and citations anywhere; list, rule and heading marks at the start.
_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]|$~^@#]|^[-+=:](?!\d)")
_MARKDOWN_NUMBERING = re.compile(r"^(\d+)([.)](?: |$))")

# Colours come from the page, and one mid grey suits both light and dark themes.
_RULE = "1px solid #888"
_CELL = "padding:0.2em 0.6em;white-space:pre;background:none"


def text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_text, blocks))


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def html_fragment(blocks: Iterable[Block]) -> str:
    # The classes stop MathJax 2 and 3 from reading dollar signs in labels as mathematics.
    opening = '<div class="glmkit tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
    return "\n".join([opening, *map(_html, blocks), "</div>"])


def _text(block: Block) -> str:
    match block:
        case Heading():
            return visible(block.text)
        case Lines():
            return "\n".join(map(visible, block.lines))
        case Note() if len(line := visible(block.text)) <= _TEXT_WIDTH:
            return line.rstrip(" ")
        case Note():
            return textwrap.fill(
                visible(block.text), _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False
            )
        case Table():
            return _text_table(block.escaped(visible))


def _text_table(table: Table) -> str:
    rows = [table.header, *table.indented(" "), *table.footer]
    gap = "  " if table.indents else " "
    lines = _grouped(table, rows) if table.groups else _aligned(rows, table.alignment, gap)
    if table.footer:
        lines.insert(-len(table.footer), "-" * max(map(len, lines)))
    if table.legend:
        lines += ["---", table.legend]
    return "\n".join(filter(None, [table.title, *lines]))


def _aligned(rows: Sequence[Sequence[str]], alignment: Sequence[str], gap: str) -> list[str]:
    columns = map(_padded, zip(*rows, strict=True), alignment)
    return [gap.join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _padded(cells: Sequence[str], side: str) -> list[str]:
    """Cells of one width on a screen, where a Chinese character takes two places."""
    if all(map(str.isascii, cells)):
        widths = list(map(len, cells))
    else:
        from wcwidth import wcswidth

        widths = list(map(wcswidth, cells))
    widest, pad = max(widths), str.ljust if side == "left" else str.rjust
    return [pad(cell, len(cell) + widest - own) for cell, own in zip(cells, widths, strict=True)]


def _grouped(table: Table, rows: Sequence[Sequence[str]]) -> list[str]:
    """Each group of columns is laid out alone, and then set under its heading."""
    parts = []
    for heading, columns in table.spans:
        cells = [[row[j] for j in columns] for row in rows]
        parts.append([heading, *_aligned(cells, [table.alignment[j] for j in columns], "  ")])
    return _aligned(list(zip(*parts, strict=True)), ["left"] * len(parts), "   ")


def _escape_markdown(plain: str) -> str:
    marked = _MARKDOWN_MARKS.sub(r"\\\g<0>", visible(plain).strip())
    return html.escape(_MARKDOWN_NUMBERING.sub(r"\1\\\2", marked), quote=False)


def _markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"### {_escape_markdown(block.text)}"
        case Lines(code=True):
            return "\n".join(f"    {visible(line)}" for line in block.lines)
        case Lines():
            return "  \n".join(map(_escape_markdown, block.lines))
        case Note():
            return _escape_markdown(block.text)
        case Table():
            return _markdown_table(block.escaped(_escape_markdown))


def _markdown_table(table: Table) -> str:
    from tabulate import tabulate

    # A pipe table has one header row.
    levels = zip(table.groups or [""] * len(table.header), table.header, strict=True)
    grid = tabulate(
        [*table.indented("&nbsp;"), *table.footer] or [[""] * len(table.header)],
        headers=[f"{upper}: {own}" if upper and own else own for upper, own in levels],
        tablefmt="pipe",
        colalign=table.alignment,
        disable_numparse=True,
    )
    return "\n\n".join(filter(None, [table.title, grid, table.legend]))


def _escape_html(plain: str) -> str:
    return html.escape(visible(plain))


def _html(block: Block) -> str:
    match block:
        case Heading():
            return f'<h4 style="margin:0.5em 0">{_escape_html(block.text)}</h4>'
        case Lines(code=True):
            lines = "\n".join(map(_escape_html, block.lines))
            return _paragraph(lines, "font-family:monospace;white-space:pre-wrap")
        case Lines():
            return _paragraph("<br>".join(map(_escape_html, block.lines)))
        case Note():
            return _paragraph(_escape_html(block.text), "max-width:46em")
        case Table():
            return _html_table(block.escaped(_escape_html))


def _paragraph(markup: str, style: str = "") -> str:
    return f'<p style="margin:0.6em 0;text-align:left;{style}">{markup}</p>'


def _html_table(table: Table) -> str:
    def section(name: str, tag: str, rows: Iterable[Sequence[str]], *above: str) -> str:
        openings = [f'<{tag} style="text-align:{side};{_CELL}">' for side in table.alignment]
        lines = [
            "".join(f"{start}{cell}</{tag}>" for start, cell in zip(openings, row, strict=True))
            for row in rows
        ]
        body = "\n".join(f"<tr>{line}</tr>" for line in filter(None, [*above, *lines]))
        return body and f'<{name} style="border-bottom:{_RULE}">\n{body}\n</{name}>'

    upper = "".join(
        f'<th colspan="{len(columns)}" style="text-align:center;{_CELL}'
        f'{heading and f";border-bottom:{_RULE}"}">{heading}</th>'
        for heading, columns in table.spans
    )
    parts = [
        table.title and _paragraph(table.title, "font-weight:bold"),
        f'<table style="border-collapse:collapse;border-top:{_RULE};margin:0.4em 0;'
        'color:inherit;font-variant-numeric:tabular-nums">',
        section("thead", "th", [table.header], upper),
        section("tbody", "td", table.indented("&ensp;")),
        section("tfoot", "td", table.footer),
        "</table>",
        table.legend and _paragraph(table.legend, "font-size:85%;opacity:0.8"),
    ]
    return "\n".join(filter(None, parts))
