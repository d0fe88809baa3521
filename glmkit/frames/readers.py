"""Reading one column, of any dtype, from pandas or from the libraries that narwhals knows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from glmkit.arrays import Floats, Ints
from glmkit.errors import DataError
from glmkit.frames.columns import Factor, Logical, Stored, code_type
from glmkit.frames.labels import SECONDS_PER_DAY, number_label
from glmkit.frames.levels import LOGICAL_LEVELS, keep_levels, renumber, text_factor
from glmkit.frames.text import label_or_missing

_NUMBERS = frozenset({"integer", "floating", "mixed-integer-float", "decimal", "empty"})
_DATES = frozenset({"date", "datetime", "datetime64"})
_DURATIONS = frozenset({"timedelta", "timedelta64"})


def read_values(values: Any) -> Stored:
    """A column from a list, an array or any library's Series, which later edits do not reach."""
    if isinstance(values, Factor | Logical):
        return values
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and not isinstance(values, pd.Series):
        return read_narwhals(series)
    try:
        return read_pandas(pd.Series(values, copy=True).array)
    except (TypeError, ValueError) as error:
        raise DataError(f"It is not one column of values ({error}).") from None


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
        return read_pandas(array.__arrow_array__().to_pandas().array)
    if kind in "mM":
        return _days(array, dates=kind == "M")
    try:
        codes, found = pd.factorize(array)
    except (TypeError, NotImplementedError):
        raise DataError("It holds lists or other containers. Give each row one value.") from None
    return _from_distinct(codes, found.tolist())


def holds_dates(array: Any) -> bool:
    """Whether a pandas array holds dates, which `read_pandas` gives as days since 1970."""
    return array.dtype.kind == "M" or (
        array.dtype.kind == "O" and infer_dtype(np.asarray(array[:1000]), skipna=True) in _DATES
    )


def read_narwhals(series: nw.Series[Any]) -> Stored:
    """A column of a Polars or Arrow frame."""
    dtype = series.dtype
    if series.implementation.is_pyarrow():
        return read_pandas(series.to_native().to_pandas().array)
    if dtype == nw.Boolean:
        return Logical(series.cast(nw.Int8).fill_null(-1).to_numpy())
    if dtype == nw.Enum:
        labels = series.cat.get_categories().to_list()
        return _categorical(_positions(series, labels), labels, ordered=True)
    if dtype in (nw.String, nw.Categorical):
        # A Polars Categorical says that categories are meant, but gives them no order.
        labels = series.unique().drop_nulls().to_list()
        factor = text_factor(_positions(series, labels), [*map(label_or_missing, labels)])
        return replace(factor, text=dtype == nw.String)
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


def _days(times: Any, *, dates: bool) -> Floats:
    """Durations in days, or dates in days since 1970 (in UTC, if they have a time zone)."""
    series = pd.Series(times)
    if dates:
        series = pd.to_datetime(series, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    durations = series if series.dtype.kind == "m" else pd.to_timedelta(series)
    seconds = durations.dt.total_seconds().to_numpy(dtype=np.float64, na_value=np.nan)
    return seconds / SECONDS_PER_DAY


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
    elif kind in _DATES | _DURATIONS:
        numbers = _days(found, dates=kind in _DATES)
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
    if len(set(labels)) < len(labels):
        raise DataError("Two of its categories have the same label. Merge or rename them.")
    numeric = all(isinstance(category, int | float) for category in categories)
    values = np.array(categories, dtype=np.float64) if numeric else None
    factor = Factor(codes, labels, ordered, declared=True, values=values)
    if all(map(str.strip, labels)):
        return factor
    return keep_levels(factor, np.flatnonzero([bool(label.strip()) for label in labels]))
