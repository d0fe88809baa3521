"""Blocks as a Word document, whose tables have a journal's three rules."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Pt

from glmkit.report.table import Block, Heading, Lines, Note, Table, visible

#: What XML cannot hold, beyond the control characters.
_NOT_XML = re.compile(r"[\ud800-\udfff\ufffe\uffff]")
#: In points: the text's width, the font's size, and a cell's two margins.
_PAGE, _FONT, _MARGINS = 468, 10, 12
#: A character's width, as a share of the font's size, and the most that one line of a cell holds.
_LETTER, _LONGEST_CELL = 0.47, 34


def word(blocks: Iterable[Block]) -> bytes:
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    page, normal = document.sections[0], document.styles["Normal"]
    page.left_margin = page.right_margin = Pt(72)
    normal.font.name, normal.font.size = "Times New Roman", Pt(_FONT)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(2)
    normal.paragraph_format.line_spacing = 1
    for block in blocks:
        match block:
            case Heading():
                _title(document, block.text)
            case Lines():
                for line in block.lines:
                    run = document.add_paragraph().add_run(_plain(line))
                    run.font.name = "Courier New" if block.code else None
            case Note():
                document.add_paragraph(_plain(block.text))
            case Table():
                _table(document, block)
    document.save(file := io.BytesIO())
    return file.getvalue()


def _plain(text: str) -> str:
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], visible(text))


def _title(document: Any, text: str) -> None:
    paragraph = document.add_paragraph()
    paragraph.add_run(_plain(text)).bold = True
    paragraph.paragraph_format.keep_with_next = True
    paragraph.paragraph_format.space_before = Pt(8)


def _table(document: Any, table: Table) -> None:
    # Word joins two tables that have no paragraph between them.
    if table.title or document.tables:
        _title(document, table.title)
    grid = document.add_table(0, len(table.header))
    grid.autofit = False
    letters = [
        max(min(len(cell), _LONGEST_CELL) for cell in ["-", header[:24], *cells]) + 1
        for header, *cells in zip(table.header, *table.indented(" "), *table.footer, strict=True)
    ]
    # A wide table is set smaller, down to 7 points, and past that its cells wrap.
    room = max(_PAGE - _MARGINS * len(letters), _PAGE / 3) / sum(letters)
    size = min(_FONT, max(7, int(room / _LETTER)))
    for column, count in zip(grid.columns, letters, strict=True):
        column.width = Pt(_MARGINS + count * min(room, 1.2 * _LETTER * size))

    def write(cell: Any, text: str, side: str, *, bold: bool = False) -> None:
        paragraph = cell.paragraphs[0]
        paragraph.alignment = WD_ALIGN_PARAGRAPH.from_xml(side)
        run = paragraph.add_run(_plain(text))
        run.bold, run.font.size = bold or None, Pt(size) if size < _FONT else None

    def add(texts: Sequence[str] = (), *, header: bool = False) -> Any:
        row = grid.add_row()
        for name in ["w:cantSplit", *["w:tblHeader"] * header]:
            row._tr.get_or_add_trPr().append(OxmlElement(name))
        for cell, text, side in zip(row.cells, texts, table.alignment, strict=False):
            write(cell, text, side, bold=header)
        return row

    if table.groups:
        cells = add(header=True).cells
        for text, columns in table.spans:
            merged = cells[columns[0]].merge(cells[columns[-1]])
            write(merged, text, "center", bold=True)
            _rule([merged] * bool(text), "top", "bottom")
    last = add(table.header, header=True)
    _rule(grid.rows[0].cells, "top")
    _rule(last.cells, "bottom")
    for texts, depth in zip(table.rows, table.depths, strict=True):
        last = add(texts)
        last.cells[0].paragraphs[0].paragraph_format.left_indent = Pt(size * depth)
    _rule(last.cells, "bottom")
    for texts in table.footer:
        last = add(texts)
    _rule(last.cells, "bottom")
    if table.legend:
        document.add_paragraph(_plain(table.legend))


def _rule(cells: Iterable[Any], *edges: str) -> None:
    """python-docx has no borders of its own. The schema wants a top one before a bottom one."""
    for cell in cells:
        properties = cell._tc.get_or_add_tcPr()
        if (borders := properties.find(qn("w:tcBorders"))) is None:
            properties.append(borders := OxmlElement("w:tcBorders"))
        for edge in edges:
            if borders.find(qn(f"w:{edge}")) is None:
                line = OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"})
                borders.insert(0 if edge == "top" else len(borders), line)
