"""Untidy text: blanks, one label typed two ways, and numbers or dates that arrived as text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from string import ascii_lowercase

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.frames.columns import Factor
from glmkit.frames.labels import SECONDS_PER_DAY
from glmkit.frames.levels import levels_present, text_factor

#: Up to this many labels such as "3+" or "5%" are taken to be categories.
_FEW_LABELS = 10

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]?[iI]nf", re.ASCII)
_SEPARATED = re.compile(
    r"[-+]?(\d*,\d+([eE][-+]?\d+)?|\d{1,3}([,.'\u2019 \xa0\u202f]\d{3})+([.,]\d+)?)"
)
_DECORATED = re.compile(r"[-+\u2212(\"'<>]*[$€£¥]?\s*[-\d.,]*\d(\s*[%$€£¥)\"'*]*|\s[^\d\s]{1,6})")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[/.-]\d\d?[/.-]\d{2,4})([ T]\d\d?:\d\d.*)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_UNSEEN = re.compile("[\0\u00ad\u200b\u2060\ufeff]")
_ZERO_PADDED = re.compile(r"0\d+")
# pandas.read_csv reads these as missing, unless a stray space hides them.
_MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"})
# What Stata, SAS, Weka and spreadsheets write for no value, and pandas.read_csv keeps as text.
_MARKERS = frozenset(
    {".", "..", "?", "??", "-", "--", "\\N", *(f".{letter}" for letter in ascii_lowercase)}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#N/A", "#SPILL!", "#CALC!"}
    | {"#ERROR!"}
)
_QUOTE = "[\"'\u2018\u2019\u201c\u201d]"
_ANY_QUOTE = re.compile(_QUOTE)
_QUOTED = re.compile(rf"\s*{_QUOTE}+(.+?){_QUOTE}+\s*")


def label_or_missing(text: str) -> str | None:
    """The text, or None if it is blank."""
    stripped = text.strip()
    return None if not stripped or (stripped != text and stripped in _MISSING) else text


def examples(labels: Iterable[str]) -> str:
    """The first few labels, quoted for a message."""
    labels = list(labels)
    return ", ".join(repr(label[:60]) for label in labels[:4]) + (", ..." if labels[4:] else "")


def strip_labels(levels: Factor) -> Factor:
    """Remove stray spaces around labels, unless they are all that tells two labels apart."""
    stripped = tuple(map(str.strip, levels.labels))
    if stripped == levels.labels or len(set(stripped)) < len(stripped):
        return levels
    return replace(text_factor(levels.codes, stripped), text=levels.text)


def _words(text: str) -> list[str]:
    """The words of a label as a reader sees them."""
    plain = _UNSEEN.sub("", unicodedata.normalize("NFKC", text)).casefold()
    return [word.rstrip(".,;") for word in plain.split()]


def refuse_variants(name: str, levels: Factor) -> None:
    """Refuse labels that differ only in case, spacing, quotes, Unicode or a closing full stop."""
    # Ids, which come in their hundreds of thousands, are cleared all at once.
    text = " ".join(levels.labels)
    words = _words(text)
    if len(set(words)) == len(words) == len(levels.labels) and not _ANY_QUOTE.search(text):
        return
    seen: dict[str, str] = {}
    for label in levels.labels:
        quoted = _QUOTED.fullmatch(label)
        earlier = seen.setdefault(" ".join(_words(quoted[1] if quoted else label)), label)
        if earlier != label:
            marks = "".join(sorted(set(_ANY_QUOTE.findall(earlier + label))))
            tidy = f"strip({' ' + marks!r})" if quoted or _QUOTED.fullmatch(earlier) else "strip()"
            raise DataError(
                f"Column {name!r} holds both {earlier!r} and {label!r}, which look like one label "
                f"typed two ways. Tidy it, as with data[{name!r}].str.{tidy}.str.lower(). If they "
                "are different categories, wrap the column in factor() or make it a Categorical."
            )


def refuse_markers(name: str, levels: Factor) -> None:
    """Refuse another program's mark for a missing value, which would sort first as a level."""
    if _MARKERS.isdisjoint(map(str.strip, levels.labels)):
        return
    # Beside a plus, a minus is a result.
    signs = ("-", "--") if any("+" in label for label in levels.labels) else ()
    found = [label for label in levels.labels if label.strip() in _MARKERS.difference(signs)]
    if found:
        raise DataError(
            f"Column {name!r} holds {examples(found)}, which looks like a mark for a missing "
            f"value. Read the file with pandas.read_csv(..., na_values={found!r}). If it is a "
            "category, wrap the column in factor() or make it a Categorical."
        )


def refuse_disguised(name: str, levels: Factor) -> None:
    """Refuse text that holds numbers or dates, and would silently get a coefficient for each."""
    problem = _disguise(name, [label.strip() for label in levels.labels])
    if problem:
        raise DataError(
            f"Column {name!r} is text, but holds {problem}. If its values are categories, wrap "
            "the column in factor() or make it a Categorical."
        )
    refuse_markers(name, levels)


def _disguise(name: str, labels: list[str]) -> str | None:
    numbers = [label for label in labels if _NUMBER.fullmatch(label)]
    others = [label for label in labels if not _NUMBER.fullmatch(label)]
    separated = [label for label in others if _SEPARATED.fullmatch(label)]
    words = [label for label in others if not re.search(r"\d", label) or label.startswith("#")]
    if separated and 2 * (len(numbers) + len(separated)) >= len(labels):
        return (
            f"numbers with decimal commas or thousands separators ({examples(separated)}). "
            "Read the file with pandas.read_csv(..., decimal=',') or thousands=','"
        )
    if numbers and not others:
        if all(map(str.isdigit, numbers)) and any(map(_ZERO_PADDED.fullmatch, numbers)):
            return None
        return f"only numbers ({examples(numbers)}). Convert it with pandas.to_numeric"
    measured = len(numbers) > _FEW_LABELS
    if len(numbers) >= max(2, len(others)) and (measured or words == others):
        return (
            f"numbers apart from {examples(others)}. Correct these, or make them missing with "
            f"pandas.to_numeric(data[{name!r}], errors='coerce')"
        )
    decorated = [label for label in others if _DECORATED.fullmatch(label)]
    dates = [label for label in others if _DATE.fullmatch(label)]
    if len(dates) > max(_FEW_LABELS, len(labels) / 2):
        return f"dates ({examples(dates)}). Convert it with pandas.to_datetime"
    signed = [label for label in decorated if label.startswith("\u2212")]
    amounts = [label for label in decorated if not re.search(r"\d-\d", label)]
    if signed or (amounts and len(amounts) + len(numbers) > max(_FEW_LABELS, len(labels) / 2)):
        return (
            f"numbers with signs or units ({examples(amounts)}). Remove those, and convert it "
            "with pandas.to_numeric"
        )
    return None


def spelt_numbers(labels: Sequence[str]) -> Floats | None:
    """The numbers that the labels spell, if they all do."""
    if not all(_NUMBER.fullmatch(label.strip()) for label in labels):
        return None
    return np.array([*map(float, labels)])


def parse_numbers(factor: Factor) -> Floats:
    """The numbers that a factor's labels spell. An ISO date is its days since 1970."""
    numbers = np.full(factor.count + 1, np.nan)
    for code in np.flatnonzero(levels_present(factor)).tolist():
        numbers[code] = _parse_number(factor.labels[code].strip())
    return numbers[factor.codes]


def _parse_number(label: str) -> float:
    try:
        if _ISO_DATE.fullmatch(label):
            return float(np.datetime64(label, "ms").astype(np.int64) / (1000 * SECONDS_PER_DAY))
        return float(label)
    except ValueError:
        raise DataError(f"{label!r} is not a number. Correct it, or make it missing.") from None
