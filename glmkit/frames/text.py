"""Untidy text: blanks, one label typed two ways, and numbers or dates that arrived as text."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from string import ascii_lowercase

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.frames.columns import Factor
from glmkit.frames.levels import levels_present, text_factor
from glmkit.frames.times import parse_date

#: Up to this many labels such as "3+" or "5%" are taken to be categories.
_FEW_LABELS = 10

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]?[iI]nf", re.ASCII)
_SEPARATED = re.compile(
    r"[-+]?(\d*,\d+([eE][-+]?\d+)?|\d{1,3}([,.'\u2019 \xa0\u202f]\d{3})+([.,]\d+)?)"
)
_DECORATED = re.compile(r"[-+\u2212(\"'<>]*[$€£¥]?\s*[-\d.,]*\d(\s*[%$€£¥)\"'*]*|\s[^\d\s]{1,6})")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[/.-]\d\d?[/.-]\d{2,4})([ T]\d\d?:\d\d.*)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
# Invisible characters, a terminal's colours and HTML tags.
_UNSEEN = re.compile(
    r"[\0\u00ad\u200b\u2060\ufeff]|\x1b\[[\d;]*m|</?(?:[abip]|br|em|strong|span|div)\b[^<>]*>"
)
_BOLD = re.compile(r"\*\*([^*]+)\*\*")
_ZERO_PADDED = re.compile(r"0\d+")
# pandas.read_csv reads these as missing, unless a stray space hides them.
_MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"})
# What Stata, SAS, Weka and spreadsheets write for no value, and pandas.read_csv keeps as text.
_MARKERS = frozenset(
    {".", "..", "?", "??", "-", "--", "\\N", *(f".{letter}" for letter in ascii_lowercase)}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#N/A", "#SPILL!", "#CALC!"}
    | {"#ERROR!"}
)
_WITHOUT_LABELS = (
    "read its numbers, with pandas.read_stata or read_spss(..., convert_categoricals=False), and "
    "make any codes for no answer missing"
)
_QUOTE = "[\"'\u2018\u2019\u201c\u201d]"
_ANY_QUOTE = re.compile(_QUOTE)
_QUOTED = re.compile(rf"\s*{_QUOTE}+(.+?){_QUOTE}+\s*")


def label_or_missing(text: str) -> str | None:
    """The text, or None if it is blank."""
    stripped = text.strip()
    return None if not stripped or (stripped != text and stripped in _MISSING) else text


def examples(labels: Iterable[str], count: int = 4) -> str:
    """The first few labels, quoted for a message."""
    labels = list(labels)
    return ", ".join(repr(label[:60]) for label in labels[:count]) + ", ..." * (len(labels) > count)


def strip_labels(levels: Factor) -> Factor:
    """Remove stray spaces around labels, unless they are all that tells two labels apart."""
    stripped = tuple(map(str.strip, levels.labels))
    if stripped == levels.labels or len(set(stripped)) < len(stripped):
        return levels
    return replace(text_factor(levels.codes, stripped), text=levels.text)


def _words(text: str) -> list[str]:
    """The words of a label as a reader sees them."""
    plain = _BOLD.sub(r"\1", _UNSEEN.sub("", unicodedata.normalize("NFKC", text))).casefold()
    return [word.rstrip(".,;") for word in plain.split()]


def refuse_variants(name: str, levels: Factor) -> None:
    """Refuse labels that differ only in case, spacing, quotes, markup, Unicode or a full stop."""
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
            tidy, untidy = sorted((earlier, label), key=len)
            raise DataError(
                f"Column {name!r} holds both {earlier!r} and {label!r}, which look like one label "
                f"typed two ways. {_as_categories(name)} If they are one label, correct the "
                f"data, as with data[{name!r}].replace({untidy!r}, {tidy!r})."
            )


def refuse_markers(name: str, levels: Factor, remedy: str | None = None) -> None:
    """Refuse another program's mark for a missing value, which would sort first as a level."""
    if _MARKERS.isdisjoint(map(str.strip, levels.labels)):
        return
    # Beside a plus, a minus is a result.
    signs = ("-", "--") if any("+" in label for label in levels.labels) else ()
    found = [label for label in levels.labels if label.strip() in _MARKERS.difference(signs)]
    if found:
        raise DataError(
            f"Column {name!r} holds {examples(found)}, which looks like a mark for a missing "
            f"value. {remedy or _as_categories(name)} If it is such a mark, read the file with "
            f"pandas.read_csv(..., na_values={found!r})."
        )


def refuse_numbers_as_text(name: str, levels: Factor) -> None:
    """Refuse text that holds numbers or dates, and would silently get a coefficient for each."""
    if found := apparent_content(name, [label.strip() for label in levels.labels]):
        stored = "is partly labelled, and" if levels.declared else "is text, but"
        raise DataError(
            f"Column {name!r} {stored} holds {found[0]}. {_as_categories(name)} Otherwise "
            f"{_WITHOUT_LABELS if levels.declared else found[1]}."
        )
    refuse_markers(name, levels)


def refuse_written_dates(name: str, levels: object) -> None:
    """Refuse text on Dask that may have been dates, however few there are."""
    if not isinstance(levels, Factor) or not levels.text or not levels.count:
        return
    if all(map(_ISO_DATE.fullmatch, levels.labels)):
        raise DataError(
            f"Column {name!r} holds dates as text ({examples(levels.labels)}), which is also what "
            f"Dask makes of Python dates. {_as_categories(name)} Otherwise convert it with "
            "dask.dataframe.to_datetime."
        )


def _as_categories(name: str) -> str:
    """The remedy that loses nothing, which a refusal offers first."""
    written = name if name.replace(".", "_").isidentifier() else f"`{name}`"
    return f"To keep each value as a category, write factor({written})."


def apparent_content(name: str, labels: list[str]) -> tuple[str, str] | None:
    """What the labels seem to hold, and how to convert them."""
    numbers = [label for label in labels if _NUMBER.fullmatch(label)]
    others = [label for label in labels if not _NUMBER.fullmatch(label)]
    separated = [label for label in others if _SEPARATED.fullmatch(label)]
    words = [label for label in others if not re.search(r"\d", label) or label.startswith("#")]
    if separated and 2 * (len(numbers) + len(separated)) >= len(labels):
        return (
            f"numbers with decimal commas or thousands separators ({examples(separated)})",
            "read the file with pandas.read_csv(..., decimal=',') or thousands=','",
        )
    if numbers and not others:
        if all(map(str.isdigit, numbers)) and any(map(_ZERO_PADDED.fullmatch, numbers)):
            return None
        return f"only numbers ({examples(numbers)})", "convert it with pandas.to_numeric"
    measured = len(numbers) > _FEW_LABELS
    if len(numbers) >= max(2, len(others)) and (measured or words == others):
        return (
            f"numbers apart from {examples(others)}",
            "replace these with their numbers or, if they have none, make them missing with "
            f"pandas.to_numeric(data[{name!r}], errors='coerce')",
        )
    decorated = [label for label in others if _DECORATED.fullmatch(label)]
    dates = [label for label in others if _DATE.fullmatch(label)]
    if len(dates) > max(_FEW_LABELS, len(labels) / 2):
        return f"dates ({examples(dates)})", "convert it with pandas.to_datetime"
    signed = [label for label in decorated if label.startswith("\u2212")]
    amounts = [label for label in decorated if not re.search(r"\d-\d", label)]
    if signed or (amounts and len(amounts) + len(numbers) > max(_FEW_LABELS, len(labels) / 2)):
        return (
            f"numbers with signs or units ({examples(amounts)})",
            "remove those, and convert it with pandas.to_numeric",
        )
    return None


def refuse_typo(name: str, label: str, present: Iterable[str]) -> None:
    """Refuse a label that no row has, if it seems meant for one of those present."""
    if label in _MISSING:
        raise DataError(
            f"{name} has no label {label!r}, which pandas reads as a missing value. To keep it, "
            "read the file with pandas.read_csv(..., keep_default_na=False, na_values=['']). "
            f"To find missing values, write is.na({name})."
        )
    present = list(present)
    if near := next((other for other in present if _is_typo(label, other)), None):
        raise DataError(
            f"{name} has no label {label!r}. Did you mean {near!r}? Its labels include "
            f"{examples(present)}. If {label!r} is right, and has no rows, make it one of the "
            "categories of a Categorical."
        )


def _is_typo(typed: str, label: str) -> bool:
    """Whether it is the label in another case, misspelt or cut short. "site 3" is not "site 2"."""
    words = [re.findall(r"[^\W\d_]+|[\d+<>]+|-\B", " ".join(_words(t))) for t in (typed, label)]
    first, second = map("".join, words)
    if first == second:
        return bool(first)
    if len(words[0]) == len(words[1]) > 1:
        differing = [pair for pair in zip(*words, strict=True) if pair[0] != pair[1]]
        return all(min(map(len, pair)) > 3 and _is_typo(*pair) for pair in differing)
    if not (first + second).isalpha():
        return False
    short, long = sorted((first, second), key=len)
    if len(long) < 4:
        return len(long) == 3 and (sorted(short) == sorted(long) or short == long[0] != long[1])
    return long.startswith(short) or difflib.SequenceMatcher(None, first, second).ratio() >= 0.75


def spelt_numbers(labels: Sequence[str]) -> Floats | None:
    """The numbers that the labels spell, if they all do."""
    if not all(_NUMBER.fullmatch(label.strip()) for label in labels):
        return None
    return np.array([*map(float, labels)])


def level_numbers(factor: Factor, ignoring: str | None = None) -> Floats | None:
    """The numbers that a factor's levels stand for or spell, if they all do."""
    if factor.values is not None:
        return factor.values
    return spelt_numbers([label for label in factor.labels if label != ignoring])


def parse_numbers(factor: Factor, zone: str | None = None) -> Floats:
    """The numbers that a factor's labels spell. An ISO date is its days since 1970.

    With a `zone`, the labels must all be times.
    """
    numbers = np.full(factor.count + 1, np.nan)
    for code in np.flatnonzero(levels_present(factor)).tolist():
        label = factor.labels[code].strip()
        numbers[code] = _parse_number(label) if zone is None else parse_date(label, zone)
    return numbers[factor.codes]


def _parse_number(label: str) -> float:
    try:
        if _ISO_DATE.fullmatch(label):
            return parse_date(label)
        return float(label)
    except ValueError:
        raise DataError(f"{label!r} is not a number. Correct it, or make it missing.") from None
