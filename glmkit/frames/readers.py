"""Reading one column, of any dtype, from pandas or from the libraries that narwhals knows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from glmkit.arrays import Ints
from glmkit.errors import DataError
from glmkit.frames.columns import Factor, Logical, Stored, code_type
from glmkit.frames.labels import LONG, number_label
from glmkit.frames.levels import (
    LOGICAL_LEVELS,
    as_factor,
    has_long,
    keep_levels,
    renumber,
    text_factor,
)
from glmkit.frames.text import label_or_missing, spelt_numbers
from glmkit.frames.times import DATE_KINDS, NAIVE, date_days, date_labels, duration_days, zone_of

_NUMBERS = frozenset({"integer", "floating", "mixed-integer-float", "decimal", "empty"})
_DURATIONS = frozenset({"timedelta", "timedelta64"})


def read_values(values: Any) -> Stored:
    """A column from a list, an array or any library's Series, which later edits do not reach."""
    if isinstance(values, Factor | Logical):
        return values
    if isinstance(values, list) and {*map(type, values)} in ({str}, {float}, {int}, {bool}):
        return _from_distinct(np.arange(len(values)), values)
    return read_series(as_series(values))


def read_series(series: pd.Series[Any] | nw.Series[Any]) -> Stored:
    """A column from any library's Series."""
    return read_narwhals(series) if isinstance(series, nw.Series) else read_pandas(series.array)


class naming(AbstractContextManager[None]):
    """Say whose values could not be read."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        # Arrow raises the second for a type, such as a union, that pandas has no form for.
        if isinstance(error, DataError | NotImplementedError):
            raise DataError(f"{self._what} cannot be used. {error}") from None


def as_series(values: Any) -> pd.Series[Any] | nw.Series[Any]:
    """A copy of a list, an array or any library's Series."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and not isinstance(values, pd.Series):
        return series
    try:
        return pd.Series(unrounded(values), copy=True)
    except (TypeError, ValueError) as error:
        raise DataError(f"It is not one column of values ({error}).") from None


def unrounded(values: Any) -> Any:
    """The values in a form from which pandas makes no floats of long integers, if one is None."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    listed = isinstance(values, list | tuple)
    if listed and any(isinstance(v, int | np.integer) and abs(int(v)) >= LONG for v in values):
        return pd.array(values, dtype=object)
    return values


def series_zone(series: pd.Series[Any] | nw.Series[Any]) -> str | None:
    """The zone of a column of times."""
    if not isinstance(series, nw.Series):
        return zone_of(series.array)
    dtype = series.dtype
    return (getattr(dtype, "time_zone", None) or NAIVE) if dtype in (nw.Date, nw.Datetime) else None


def read_factor(column: Stored, zone: str | None, originals: Callable[[], list[Any]]) -> Factor:
    """A column as categories. Long integers that became floats are taken from the `originals`."""
    factor = as_factor(column, zone)
    if not (isinstance(column, np.ndarray) and column.dtype.kind == "f"):
        return factor
    assert factor.values is not None
    if not has_long(factor.values):
        return factor
    values = originals()
    exact = [
        _whole(value) if present else None
        for value, present in zip(values, column == column, strict=True)
    ]
    for value in {each for each in exact if isinstance(each, float)}:
        # A float with few digits, such as 1e18, was typed so. No id has twenty-one.
        if LONG <= abs(value) < 1e20 and float(f"{value:.15g}") != value:
            raise DataError(
                f"It holds floats such as {value:.0f}, too long to keep their last digits, so "
                "different ids may have become one. One missing value makes floats of a column: "
                "read it with pandas.read_csv(..., dtype={name: 'string'})."
            )
    return factor if column.dtype != np.float64 else as_factor(np.array(exact, dtype=object))


def _whole(value: Any) -> int | float:
    exact = isinstance(value, int | np.integer | Decimal) and value == int(value)
    return int(value) if exact else float(value)


def read_pandas(array: Any) -> Stored:
    """A column from the array behind a pandas Series. NumPy numbers are not copied."""
    if isinstance(array, pd.Categorical):
        return _categorical(array.codes, array.categories.tolist(), bool(array.ordered))
    kind = array.dtype.kind
    if isinstance(array, np.ndarray) or type(array) is pd.arrays.NumpyExtensionArray:
        array = np.asarray(array)
        if kind in "fiu":
            return array  # type: ignore[no-any-return]
        if kind == "b":
            return Logical.of(array)
    elif kind == "b":
        return Logical.of(array.to_numpy(dtype=bool, na_value=False), np.asarray(array.isna()))
    elif kind in "iu" and not array.isna().any():
        return np.asarray(array)
    elif kind in "fiu":
        floats = np.float32 if array.dtype.name in ("Float32", "float[pyarrow]") else np.float64
        return np.asarray(array.to_numpy(dtype=floats, na_value=np.nan))
    elif isinstance(array.dtype, pd.ArrowDtype) and array.dtype.name.startswith("dictionary"):
        return _dictionary(array.__arrow_array__())
    elif array.dtype.name == "null[pyarrow]":
        return np.full(len(array), np.nan)
    if kind in "mM":
        return date_days(array) if kind == "M" else duration_days(array)
    try:
        codes, found = pd.factorize(array)
    except (TypeError, NotImplementedError):
        raise DataError("It holds lists or other containers. Give each row one value.") from None
    return _from_distinct(codes, found.tolist())


def _dictionary(arrow: Any) -> Factor:
    array = arrow.to_pandas().array
    factor = _categorical(array.codes, array.categories.tolist(), bool(array.ordered))
    # Arrow lists the values as it meets them, which is no order for numbers or times.
    if array.categories.inferred_type != "string" and not (factor.ordered or factor.text):
        return keep_levels(factor, array.categories.argsort())
    return _numerals_in_order(factor)


def _numerals_in_order(factor: Factor) -> Factor:
    numbers = None if factor.ordered else spelt_numbers(factor.labels)
    if numbers is None:
        return factor
    return replace(keep_levels(factor, np.argsort(numbers, kind="stable")), declared=True)


def read_narwhals(series: nw.Series[Any]) -> Stored:
    """A column of a Polars or Arrow frame."""
    dtype = series.dtype
    if series.implementation.is_pyarrow():
        arrow = series.to_native()
        return (
            _dictionary(arrow) if dtype == nw.Categorical else read_pandas(arrow.to_pandas().array)
        )
    if dtype == nw.Boolean:
        return Logical(series.cast(nw.Int8).fill_null(-1).to_numpy())
    if dtype == nw.Enum:
        labels = series.cat.get_categories().to_list()
        return _categorical(_positions(series, labels), labels, ordered=True)
    if dtype in (nw.String, nw.Categorical):
        # A Polars Categorical says that categories are meant, but gives them no order.
        labels = series.unique().drop_nulls().to_list()
        factor = text_factor(_positions(series, labels), [*map(label_or_missing, labels)])
        return factor if dtype == nw.String else _numerals_in_order(replace(factor, text=False))
    if dtype in (nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    if dtype.is_nested():
        raise DataError("It holds lists or other containers. Give each row one value.")
    return read_pandas(pd.Series(series.to_numpy(), copy=False).array)


def _positions(series: nw.Series[Any], labels: list[str]) -> Ints:
    if not labels:
        return np.full(len(series), -1)
    codes = series.replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int32)
    return codes.fill_null(-1).to_numpy().astype(code_type(len(labels)))


def _from_distinct(codes: Ints, found: list[Any]) -> Stored:
    """A column of Python objects, whose kind is judged from its distinct values."""
    kind = infer_dtype(found)
    if kind == "boolean":
        return Logical(renumber(codes, found, 2))
    numbers: NDArray[Any]
    if kind == "integer" and codes.min() >= 0 and max(map(abs, found)) < 2**63:
        return np.array(found, dtype=np.int64)[codes]
    if kind in _NUMBERS:
        numbers = np.array(found, dtype=np.float64)
    elif kind in DATE_KINDS:
        numbers = date_days(found)
    elif kind in _DURATIONS:
        numbers = duration_days(found)
    elif kind == "string" and all(found) and [*map(str.strip, found)] == found:
        return text_factor(codes, [*map(str, found)])
    elif kind == "complex":
        raise DataError("It holds complex numbers. Use their real part or their modulus.")
    else:
        labels = [label_or_missing(_label(value)) for value in found]
        values = [value for value, label in zip(found, labels, strict=True) if label is not None]
        if kind != "string" and infer_dtype(values) in {"boolean", *_NUMBERS}:
            # Blank cells of a spreadsheet, among numbers.
            present = np.array([label is not None for label in labels])
            new_codes = np.where(present, np.cumsum(present) - 1, -1)
            return _from_distinct(renumber(codes, new_codes, len(values)), values)
        return text_factor(codes, labels)
    return np.append(numbers, np.nan)[codes]


def _label(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return LOGICAL_LEVELS[int(value)]
    if isinstance(value, float | np.floating):
        return number_label(float(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(" 00:00:00")


def _categorical(codes: Ints, categories: Sequence[Any], ordered: bool) -> Factor:
    labels = tuple(map(_label, categories))
    zoned = labels and getattr(categories[0], "tzinfo", None)
    if zoned and (zone := zone_of(np.array(categories))):
        labels = tuple(date_labels(date_days([*categories]), zone))
    if len(set(labels)) < len(labels):
        raise DataError("Two of its categories have the same label. Merge or rename them.")
    numeric = [issubclass(kind, Real | Decimal) for kind in set(map(type, categories))]
    values = np.array(categories, dtype=np.float64) if all(numeric) else None
    # read_stata and read_spss make categories of any number that has a label for one value.
    partly_labelled = any(numeric) and values is None
    factor = Factor(codes, labels, ordered, declared=True, values=values, text=partly_labelled)
    if all(map(str.strip, labels)):
        return factor
    return keep_levels(factor, np.flatnonzero([bool(label.strip()) for label in labels]))
