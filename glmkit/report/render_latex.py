"""Blocks as LaTeX that compiles under pdflatex with no packages."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from glmkit.report.table import Block, Heading, Lines, Note, Table, visible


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
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
    "` ' ^ ~ = u . \" r H v c",
)
_MATH_ACCENTS = _commands("\u0302\u0303\u0304\u0301", "hat tilde bar acute")
_SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}
_LETTER_WITH_ACCENTS = re.compile(r".[\u0300-\u036f]*")
_NEGATIVE_NUMBER = re.compile(r"(?<![^\s(])-(?=\d|Inf)")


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
    if parts[0].isascii() and parts[-1] in _ACCENTS:
        return f"{_ACCENTS[parts[-1]]}{{{_letter(parts[:-1])}}}"
    script = unicodedata.decomposition(letter[0]).partition(" ")[0]
    if script in _SCRIPTS:
        return f"{_SCRIPTS[script]}{{{escape(unicodedata.normalize('NFKC', letter))}}}"
    # XeTeX and LuaTeX can set any character. pdfTeX would stop, so it gets the code point.
    points = " ".join(f"U+{ord(char):04X}" for char in letter)
    own = "".join(_letter(char) if char.isascii() else char for char in letter)
    return rf"{{\ifdefined\Umathchar{{}}{own}\else[{points}]\fi}}"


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
            return _table(block.escaped(escape))


def _table(table: Table) -> str:
    def ruled(rows: Sequence[Sequence[str]]) -> list[str]:
        return [*(" & ".join(row) + r" \\" for row in rows), r"\hline"] if rows else []

    lines = [
        table.title and rf"\noindent {table.title}\par\nopagebreak\smallskip",
        rf"\noindent\begin{{tabular}}{{{''.join(side[0] for side in table.alignment)}}}",
        r"\hline",
        *ruled([table.header]),
        *ruled(table.rows),
        *ruled(table.footer),
        r"\end{tabular}",
        table.legend and rf"\par\nopagebreak\smallskip\noindent{{\footnotesize {table.legend}}}",
    ]
    return "\n".join(filter(None, lines))
