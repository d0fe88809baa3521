"""The formula steps of release 0.1.0, which held functions, as today's, which name them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from glmkit.formula.steps import Apply, Constant, Read
from glmkit.formula.values import Matrix
from glmkit.frames import Factor, Logical
from glmkit.frames.labels import CrossedLabels, Labels
from glmkit.frames.times import NAIVE

#: Each function's operation, and the names of the arguments that it was given by position.
_OPERATIONS = {
    "_bin": "cut",
    "_exclude": "exclude_levels",
    "_fill_missing": "missing_as_level",
    "_joined": "paste separator",
    "_known_pair": "interaction first second separator lexical",
    "_level_numbers": "level_numbers",
    "_natural": "spline spline",
    "_orthogonal": "orthogonal_polynomials centre alpha norms2",
    "_pick": "matrix_column",
    "_powers": "powers degree",
    "_products": "polynomial_products powers",
    "_rename": "rename_levels",
    "_restrict": "keep_levels",
    "_run": "user_function function keywords constants",
    "_stack": "bind_columns names",
    "_standardise": "standardise",
    "_text": "as_text",
    "_transposed": "spline spline",
    "_unordered": "as_nominal",
    "_without_unused": "drop_levels",
    "call_with": "call function keywords",
    "conform": "as_kind",
    "is_in": "in",
    "logical": "as_logical",
    "negate": "not",
    "numbers": "as_numbers",
    "operate": "operators operators",
    "rounded_like": "round_like",
}
_CLASSES = {cls.__name__: cls for cls in (Constant, Factor, Logical, Matrix, Read)}


def converted(old: Any) -> Any:
    """A step or a value, from its shell."""
    if isinstance(old, tuple | list):
        return tuple(map(converted, old))
    if isinstance(old, dict):
        return {key: converted(value) for key, value in old.items()}
    if (kind := type(old).__name__) in _CLASSES:
        own = {k: v for k, v in vars(old).items() if k in _CLASSES[kind].__dataclass_fields__}
        return _CLASSES[kind](**converted(own))
    return _labels(old) if kind == "Labels" else _step(old) if kind == "Apply" else old


def _opened(function: Any) -> tuple[str, Any, dict[str, Any]]:
    call = partial(function)
    return call.func.__name__, converted(call.args), converted(call.keywords)


def _labels(old: Any) -> Labels:
    name, given, _ = _opened(old.write)
    if name == "_pair_label":
        names = ["fast", "slow", "separator", "slow_first"]
        return CrossedLabels(old.keys, **dict(zip(names, given, strict=True)))
    return Labels(old.keys, NAIVE if name == "date_label" else None, name == "float32_label")


def _step(old: Any) -> Apply:
    name, given, learnt = _opened(old.function)
    if name == "_basis":
        name, given, learnt = _opened(learnt["function"])
    operation, *names = _OPERATIONS.get(name, name).split()
    learnt |= dict(zip(names, given, strict=True))
    called = old.label.partition("(")[0]
    if operation == "trunc":
        operation, learnt = "call", {"name": "trunc", "keywords": (None,)}
    elif operation == "call":
        learnt = {"name": called, "keywords": learnt["keywords"]}
    elif operation == "user_function":
        places = map(learnt["constants"].get, range(len(learnt["keywords"])))
        learnt |= {"name": called, "constants": tuple(map(_value, places))}
    elif operation == "interaction":
        learnt["levels"] = learnt.pop("first"), learnt.pop("second")
    elif operation == "orthogonal_polynomials":
        learnt["alpha"] = learnt["alpha"][:-1]
    elif spline := learnt.pop("spline", None):
        learnt = {"knots": spline.t, "coefficients": spline.c, "degree": spline.k}
        learnt["natural"] = name == "_natural"
    return Apply(operation, converted(old.operands), learnt, old.label)


def _value(constant: Any) -> Any:
    """From what a user's function was given."""
    if constant is None:
        return None
    plain = np.atleast_1d(constant)
    if plain.dtype.kind in "OU":
        return Factor(np.arange(len(plain)), tuple(plain.tolist()))
    return Logical.of(plain) if plain.dtype == bool else plain.astype(float)
