"""Blocks as LaTeX that compiles under pdflatex with no packages."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest

from glmkit.report.table import Block, Heading, Lines, Note, Table, spans, visible, wrapped


def _commands(characters: str, names: str) -> dict[str, str]:
    return {char: f"\\{name}" for char, name in zip(characters, names.split(), strict=True)}


_MATH = {
    **_commands(
        "αβγδεζηθικλμµνξπρστυφϕχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu mu nu xi pi rho "
        "sigma tau upsilon phi phi chi psi omega "
        "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
    ),
    **_commands(
        "≤≥≠≈∼±×·⋅∞→←∈∑∏√∂ℓ~",
        "leq geq neq approx sim pm times cdot cdot infty rightarrow leftarrow in Sigma Pi surd "
        "partial ell sim",
    ),
    "−": "-",
    "<": "<",
    ">": ">",
    "′": "{}'",
    "°": r"{}^\circ",
}
_TEXT = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{
        char: f"{command}{{}}"
        for char, command in _commands(
            "\\^|`'…ßæÆøØœŒłŁ£€",
            "textbackslash textasciicircum textbar textasciigrave textquotesingle "
            "dots ss ae AE o O oe OE l L pounds texteuro",
        ).items()
    },
    # The default font encoding lacks these, but LaTeX always has T1 too.
    **{
        char: rf"{{\fontencoding{{T1}}\selectfont{command}}}"
        for char, command in _commands(
            "đĐðÐþÞŋŊ«»„", "dj DJ dh DH th TH ng NG guillemotleft guillemotright quotedblbase"
        ).items()
    },
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧο", "ABEZHIKMNOPTYXo", strict=True)),
    "ı": r"{\i}",
    # Bare, these would be read as arguments of the line break before them.
    **{char: f"{{{char}}}" for char in "[]*"},
    "‘": "{`}",
    "’": "{'}",
    "“": "{``}",
    "”": "{''}",
    "–": "{--}",
    "—": "{---}",
    "\xa0": "~",
    "\u200c": r"\kern0pt{}",
    # OT1, the default font encoding, has an upright double quote only in the typewriter face.
    '"': r"\texttt{\char34}",
}
_ACCENTS = _commands(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c",
    "` ' ^ ~ = u . \" r H v",
)
#: Marks below or beside a letter, which stands at the @.
_OTHER_MARKS = {
    "\u0323": r"\d{@}",
    "\u0326": r"\textcommabelow{@}",
    "\u0327": r"\c{@}",
    "\u0328": r"{\fontencoding{T1}\selectfont\k{@}}",
    "\u0331": r"\b{@}",
    "\u031b": r"\mbox{@\kern-.14em\lower.2ex\hbox{'}\kern-.08em}",
}
_HOOK_ABOVE = "\u0309"
_MATH_ACCENTS = _commands("\u0302\u0303\u0304\u0301", "hat tilde bar acute")
_SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}
_LETTER_WITH_ACCENTS = re.compile(r".[\u0300-\u036f]*")
_NEGATIVE_NUMBER = re.compile(r"(?<![^\s(])-(?=\d|Inf)")

# A tabular cannot break, so a table is cut to the page of the article class, at 10 to 12 points.
_PAGE_ROWS = 30
#: The digits that fit on a line at the normal size, and at that of footnotes.
_LINE, _SMALL_LINE = 68, 80
_LONGEST_CELL = 36


def latex(blocks: Iterable[Block]) -> str:
    return "\n\n\\medskip\n".join(map(_block, blocks)) + "\n"


def escape(plain: str) -> str:
    r"""LaTeX that typesets as the text.

    >>> print(escape("50% of α_k"))
    50\% of \ensuremath{\alpha}\_k
    """
    plain = _NEGATIVE_NUMBER.sub("−", unicodedata.normalize("NFC", visible(plain)))
    # An invisible break keeps two hyphens from joining into a dash.
    plain = re.sub("-(?=-)", "-\u200c", plain)
    return _LETTER_WITH_ACCENTS.sub(lambda match: _letter(match[0]), plain)


def _letter(letter: str) -> str:
    if letter in _MATH:
        return rf"\ensuremath{{{_MATH[letter]}}}"
    if letter in _TEXT:
        return _TEXT[letter]
    if letter.isascii():
        return letter
    parts = unicodedata.normalize("NFD", letter)
    if parts[:-1] in _MATH and parts[-1] in _MATH_ACCENTS:
        return rf"\ensuremath{{{_MATH_ACCENTS[parts[-1]]}{{{_MATH[parts[:-1]]}}}}}"
    known = {*_ACCENTS, *_OTHER_MARKS, _HOOK_ABOVE}
    if parts[0].isascii() and parts[0].isalpha() and known.issuperset(parts[1:]):
        return _accented(parts[0], parts[1:])
    script = unicodedata.decomposition(letter[0]).partition(" ")[0]
    if script in _SCRIPTS:
        return f"{_SCRIPTS[script]}{{{escape(unicodedata.normalize('NFKC', letter))}}}"
    # XeTeX and LuaTeX can set any character. pdfTeX would stop, so it gets the code point.
    points = " ".join(f"U+{ord(char):04X}" for char in letter)
    own = "".join(_letter(char) if char.isascii() else char for char in letter)
    return rf"{{\ifdefined\Umathchar{{}}{own}\else[{points}]\fi}}"


def _accented(base: str, marks: str) -> str:
    """TeX sets one accent above a letter. Any further one, as in Vietnamese, is laid over it."""
    above = [mark for mark in marks if mark not in _OTHER_MARKS]
    written = rf"\{base}" if above and base in "ij" else base
    for k, mark in enumerate(above):
        if k == 0 and mark in _ACCENTS:
            written = f"{_ACCENTS[mark]}{{{written}}}"
            continue
        height = 0.45 * k + 0.55 * base.isupper()
        sign = f"{_ACCENTS[mark]}{{}}" if mark in _ACCENTS else r"\raise.55ex\hbox{\scriptsize'}"
        overlay = rf"\hidewidth\raise{height:.2f}ex\hbox{{{sign}}}\hidewidth"
        written = rf"{{\ooalign{{{overlay}\crcr{{{written}}}}}}}"
    for mark in reversed(marks):
        written = _OTHER_MARKS.get(mark, "@").replace("@", written)
    return written


def _block(block: Block) -> str:
    match block:
        case Heading():
            return rf"\noindent\textbf{{{escape(block.text)}}}"
        case Lines():
            lines = "\\\\\n".join(rf"\mbox{{}}{escape(line.strip())}" for line in block.lines)
            font = r"\ttfamily" if block.code else ""
            return rf"{{\raggedright{font}\noindent{lines}\par}}"
        case Note():
            return rf"\noindent {escape(block.text)}"
        case Table():
            return _table(block)


def _table(table: Table) -> str:
    header, body, footer = _wrap([table.header]), _wrap(table.indented("\xa0")), _wrap(table.footer)
    widths = [max(map(len, cells)) for cells in zip(*header, *body, *footer, strict=True)]
    small = sum(widths) + 2.4 * len(widths) > _LINE
    parts = math.ceil((len(body) + len(footer)) / _PAGE_ROWS) or 1
    length = math.ceil((len(body) + len(footer)) / parts) or 1
    starts = range(0, len(body) or 1, length)

    tabulars = []
    for columns in _column_groups(table, widths):
        alignment = "".join(table.alignment[j][0] for j in columns)
        for start in starts:
            lines = [rf"\noindent\begin{{tabular}}{{{alignment}}}", r"\hline"]
            lines += _upper_header([table.groups[j] for j in columns]) if table.groups else []
            for rows in header, body[start : start + length], footer * (start == starts[-1]):
                lines += [" & ".join(escape(row[j]) for j in columns) + r" \\" for row in rows]
                lines += [r"\hline"] * bool(rows)
            tabulars.append("\n".join([*lines, r"\end{tabular}"]))
    grid = "\n\\par\\medskip\n".join(tabulars)
    title, legend = escape(table.title), escape(table.legend)
    lines = [
        title and rf"\noindent {title}\par\nopagebreak\smallskip",
        f"{{\\footnotesize\\tabcolsep=3pt\n{grid}\\par}}" if small else grid,
        legend and rf"\par\nopagebreak\smallskip\noindent{{\footnotesize {legend}}}",
    ]
    return "\n".join(filter(None, lines))


def _upper_header(groups: Sequence[str]) -> list[str]:
    runs = spans(groups)
    cells = (rf"\multicolumn{{{len(run)}}}{{c}}{{{escape(heading)}}}" for heading, run in runs)
    rules = (rf"\cline{{{run[0] + 1}-{run[-1] + 1}}}" for heading, run in runs if heading)
    return [" & ".join(cells) + r" \\" + "".join(rules)]


def _wrap(rows: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    """The rows, with the rest of a long cell indented in further ones."""

    def lines(cell: str) -> list[str]:
        indent = cell[: len(cell) - len(cell.lstrip("\xa0"))]
        first, *rest = wrapped(visible(cell[len(indent) :]), _LONGEST_CELL)
        return [indent + first, *(f"{indent}\xa0\xa0{line}" for line in rest)]

    return [line for row in rows for line in zip_longest(*map(lines, row), fillvalue="")]


def _column_groups(table: Table, widths: Sequence[int]) -> Iterator[list[int]]:
    """Columns that fit on a line. Each group repeats the labels, and stars keep their place."""
    labels = next((j for j in range(1, len(widths)) if j not in table.left), 1)
    labels = labels if sum(widths[:labels]) <= _SMALL_LINE / 2 else 1
    starts = [j for j in range(labels, len(widths)) if j == labels or table.header[j]]
    group = list(range(labels))
    for start, stop in pairwise([*starts, len(widths)]):
        wider = [*group, *range(start, stop)]
        if len(group) > labels and sum(widths[j] + 1.4 for j in wider) > _SMALL_LINE:
            yield group
            wider = [*range(labels), *range(start, stop)]
        group = wider
    yield group
