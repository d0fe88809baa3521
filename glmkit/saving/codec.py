"""Between values and JSON's types. An object's `"$"` says what it stands for."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from glmkit.errors import GlmkitError
from glmkit.families.links import MEAN_LINKS, PROBABILITY_LINKS, Link
from glmkit.saving.registry import CLASSES, LEFT_OUT, REBUILT

_NAMES = {cls: name for name, cls in CLASSES.items()}
_LINKS = MEAN_LINKS | PROBABILITY_LINKS


def encode(value: Any, pickling: bool = False) -> Any:
    """For a pickle, arrays and the user's own classes are left as they are."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$": "float", "value": str(value)}
    if isinstance(value, np.ndarray):
        return value if pickling else _from_array(value)
    if type(value) in (tuple, list):
        return [encode(item, pickling) for item in value]
    if isinstance(value, Mapping) and all(type(key) is str and key != "$" for key in value):
        return {key: encode(item, pickling) for key, item in value.items()}
    if tagged := _tagged(value):
        return {"$": tagged[0], **encode(tagged[1], pickling)}
    if pickling:
        return value
    raise GlmkitError(
        f"This model holds a {type(value).__name__}, for which the file format has no place. "
        "Pickle the fit instead."
    )


def _tagged(value: Any) -> tuple[str, dict[str, Any]] | None:
    if name := _NAMES.get(type(value)):
        return name, _fields(value)
    if isinstance(value, Mapping):
        return "mapping", {"pairs": list(value.items())}
    if isinstance(value, Link) and _LINKS.get(value.name) == value:
        return "link", {"name": value.name}
    if isinstance(value, sparse.csr_array | sparse.coo_array):
        table = value.tocoo()
        return "sparse", {"shape": table.shape, "at": table.coords, "values": table.data}
    return None


def _fields(value: Any) -> dict[str, Any]:
    """Without those that are empty, false or zero by default, and are so here."""
    if isinstance(value, tuple):
        defaults = {key: value._field_defaults.get(key, True) for key in value._fields}  # type: ignore[attr-defined]
    else:
        defaults = {
            field.name: field.default_factory()
            if callable(field.default_factory)
            else field.default
            for field in dataclasses.fields(value)
        }
    left_out = LEFT_OUT[type(value)](value) if type(value) in LEFT_OUT else ()
    own = {key: getattr(value, key) for key in defaults if key not in left_out}
    return {
        key: v
        for key, v in own.items()
        if not (_is_empty(v) and _is_empty(defaults[key]) and v == defaults[key])
    }


def _is_empty(value: Any) -> bool:
    return isinstance(value, int | str | tuple | dict | None) and not value


def _from_array(array: NDArray[Any]) -> dict[str, Any]:
    saved: dict[str, Any] = {"$": "array", "shape": array.shape}
    flat = array.ravel()
    if array.dtype.kind not in "biuf":
        return saved | {"dtype": "object", "values": encode(flat.tolist())}
    if array.dtype != np.float64:
        saved["dtype"] = array.dtype.name
    if 3 * np.count_nonzero(flat) < flat.size:
        saved["at"], flat = np.flatnonzero(flat).tolist(), flat[flat != 0]
    values = flat.tolist()
    for position in np.flatnonzero(~np.isfinite(flat)):
        values[position] = str(values[position])
    return saved | {"values": values}


def _to_array(shape: Any, values: Any, at: Any = None, dtype: str = "float64") -> NDArray[Any]:
    array = np.zeros(shape, dtype)
    array.reshape(-1)[slice(None) if at is None else list(at)] = np.array(values, dtype)
    return array


_BUILDERS: dict[str, Callable[..., Any]] = {
    **{name: REBUILT.get(cls, cls) for name, cls in CLASSES.items()},
    "array": _to_array,
    "float": lambda value: float(value),
    "link": lambda name: _LINKS[name],
    "mapping": lambda pairs: dict(pairs),
    "sparse": lambda shape, at, values: sparse.csr_array((values, at), shape=shape),
}


def decode(value: Any) -> Any:
    """Lists come back as tuples, and a field that is absent takes its default."""
    if type(value) is list:
        return tuple(map(decode, value))
    if type(value) is not dict:
        return value
    # An array's numbers, which may be millions, are read by NumPy.
    plain = ("values", "at") if value.get("$") == "array" and value.get("dtype") != "object" else ()
    fields = {k: item if k in plain else decode(item) for k, item in value.items() if k != "$"}
    return _BUILDERS[value["$"]](**fields) if "$" in value else fields
