"""R's operators, and its functions that learn nothing from the data."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.formula.arguments import call_with
from glmkit.formula.steps import operation
from glmkit.formula.values import (
    Matrix,
    Value,
    categories,
    logical,
    missing_rows,
    numbers,
    rounded_like,
)
from glmkit.frames import Factor, Logical
from glmkit.frames.levels import match_levels, recode, renumber, text_factor
from glmkit.frames.text import examples, parse_numbers
from glmkit.frames.times import NAIVE, rezoned

_ONE, _ZERO = np.ones(1), np.zeros(1)
_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    ">": np.greater,
    "<=": np.less_equal,
    ">=": np.greater_equal,
}


@operation("operators")
def _operate(left: Value, *rest: Value, operators: tuple[str, ...]) -> Value:
    """Apply binary operators from left to right."""
    for operator, right in zip(operators, rest, strict=True):
        if operator in _ARITHMETIC:
            left = _ARITHMETIC[operator](numbers(left), numbers(right))
        elif operator == "^":
            base, power = numbers(left), numbers(right)
            # A scalar power lets NumPy square by multiplying, which is many times quicker.
            left = base ** (float(power[0]) if len(power) == 1 else power)
        elif operator in COMPARISONS:
            left = _compare(operator, left, right)
        else:
            left = _connect(logical(left), logical(right), decisive=int(operator[0] == "|"))
    return left


def _connect(left: Logical, right: Logical, decisive: int) -> Logical:
    """`&` or `|`. One decisive operand settles it, even if the other is missing."""
    settled = (left.codes == decisive) | (right.codes == decisive)
    return Logical.of(settled == decisive, ~settled & ((left.codes < 0) | (right.codes < 0)))


def _compare(operator: str, left: Value, right: Value) -> Logical:
    missing = missing_rows(left) | missing_rows(right)
    left, right = _unquoted(left, beside=right), _unquoted(right, beside=left)
    factors = [side for side in (left, right) if isinstance(side, Factor)]
    ordered = [factor for factor in factors if factor.ordered]
    if not factors:
        left, right = rounded_like(left, right), rounded_like(right, left)
        # Two columns of long ids would lose their last digits as floats.
        sides: list[Any] = [s if _is_integer(s) else numbers(s) for s in (left, right)]
        return Logical.of(COMPARISONS[operator](*sides), missing)
    known = (ordered or factors)[0]
    first = recode(categories(left), known)
    second = recode(categories(right), first)
    if operator not in ("==", "!="):
        if not ordered:
            raise DataError(
                f"Categories such as {examples(known.labels[:5])} have no order to compare by. "
                "Use %in%, or ordered(x, levels=...)."
            )
        if second.count > known.count:
            raise DataError(f"{second.labels[-1]!r} is not among {examples(known.labels[:5])}.")
    return Logical.of(COMPARISONS[operator](first.codes, second.codes), missing)


def _is_integer(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu"


def _unquoted(value: Value, beside: Value) -> Value:
    """A quoted number or date, such as "2020-03-01", as a number if it is compared with numbers."""
    quoted = isinstance(value, Factor) and value.text and len(value) == 1 == value.count
    if quoted and isinstance(beside, np.ndarray | Matrix):
        with suppress(DataError):
            return parse_numbers(categories(value))
    return value


@operation("in")
def _is_in(value: Value, choices: Value) -> Logical:
    """R's `%in%`, which is never missing."""
    if isinstance(value, Factor) or isinstance(choices, Factor):
        factor = categories(value)
        found = match_levels(factor, categories(choices)) >= 0
        return Logical.of(np.append(found, missing_rows(choices).any())[factor.codes])
    floats, choices = numbers(value), rounded_like(choices, value)
    matches_missing = np.isnan(floats) & missing_rows(choices).any()
    return Logical.of(np.isin(floats, numbers(choices)) | matches_missing)


@operation("not")
def _negate(x: Value) -> Logical:
    """R's `!`."""
    codes = logical(x).codes
    return Logical.of(codes == 0, codes < 0)


@operation("call")
def _call(*values: Value, name: str, keywords: tuple[str | None, ...]) -> Value:
    result: Value = call_with(FUNCTIONS[name], keywords, *values)
    return result


def _power(left: Value, right: Value) -> Value:
    return _operate(left, right, operators=("^",))


def _unary(function: Callable[[Floats], Floats], x: Value) -> Floats:
    return function(numbers(x))


def _exact(function: Callable[[Floats], Floats], x: Value) -> Value:
    """A function that rounds nothing, and so leaves float32 as it is."""
    return rounded_like(function(numbers(x)), x)


def _special(name: str, x: Value) -> Floats:
    import scipy.special

    return np.asarray(getattr(scipy.special, name)(numbers(x)))


def _log(x: Value, base: Value | None = None) -> Floats:
    return np.log(numbers(x)) if base is None else np.log(numbers(x)) / np.log(numbers(base))


def _round(x: Value, digits: Value = _ZERO) -> Floats:
    scale = 10.0 ** np.rint(numbers(digits))
    floats = numbers(x)
    # R takes the nearer of the two candidates as doubles, so that 0.15 rounds to 0.1.
    low, high = np.floor(floats * scale), np.ceil(floats * scale)
    below, above = floats - low / scale, high / scale - floats
    return np.where((below < above) | ((below == above) & (low % 2 == 0)), low, high) / scale


def _pnorm(q: Value, mean: Value = _ZERO, sd: Value = _ONE) -> Floats:
    return _special("ndtr", (numbers(q) - numbers(mean)) / numbers(sd))


def _qnorm(p: Value, mean: Value = _ZERO, sd: Value = _ONE) -> Floats:
    return numbers(mean) + numbers(sd) * _special("ndtri", p)


def _extreme(
    strict: np.ufunc, lenient: np.ufunc, first: Value, *rest: Value, na_rm: Value = _ZERO
) -> Floats:
    extreme = numbers(first)
    for other in map(numbers, rest):
        extreme = np.where(numbers(na_rm), lenient(extreme, other), strict(extreme, other))
    return extreme


def _clip(x: Value, low: Value, high: Value) -> Floats:
    return np.clip(numbers(x), numbers(low), numbers(high))


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    codes = logical(test).codes

    def choose(when_true: Any, when_false: Any, missing: float) -> Any:
        return np.where(codes < 0, missing, np.where(codes == 1, when_true, when_false))

    if isinstance(yes, Factor) or isinstance(no, Factor):
        first, second = (categories(numbers(s) if _is_na(s) else s) for s in (yes, no))
        shifted = renumber(second.codes, first.count + np.arange(second.count), 2**31)
        chosen = text_factor(choose(first.codes, shifted, -1), first.levels + second.levels)
        return replace(chosen, text=False)
    if isinstance(yes, Logical) and isinstance(no, Logical):
        return Logical(choose(yes.codes, no.codes, -1))
    return np.asarray(choose(numbers(yes), numbers(no), np.nan))


def _is_na(value: Value) -> bool:
    return isinstance(value, Logical) and bool(missing_rows(value).all())


def _is_missing(x: Value) -> Logical:
    return Logical.of(missing_rows(x))


def _complete_cases(x: Value, *others: Value) -> Logical:
    return Logical.of(~reduce(np.logical_or, map(missing_rows, (x, *others))))


def _as_date(x: Value, *, tz: Value | None = None) -> Floats:
    if isinstance(x, Factor):
        return np.floor(parse_numbers(x, NAIVE))
    zone = NAIVE if tz is None else categories(tz).labels[0]
    try:
        return np.floor(rezoned(numbers(x), zone, NAIVE))
    except (KeyError, ValueError):
        raise DataError(f"{zone!r} is not a time zone, such as 'Europe/Berlin'.") from None


def _relabel(function: Callable[[str], str], x: Value) -> Factor:
    factor = categories(x)
    return text_factor(factor.codes, [function(label) for label in factor.labels])


_NUMPY = {
    **{name: name for name in ["exp", "expm1", "log2", "log10", "log1p", "sqrt", "sign"]},
    **{name: name for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "trunc"]},
    **{f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "ceiling": "ceil",
}
_SCIPY = {"plogis": "expit", "qlogis": "logit", "gamma": "gamma", "lgamma": "gammaln"}

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(_unary, getattr(np, numpy)) for name, numpy in _NUMPY.items()},
    **{f"np.{numpy}": partial(_unary, getattr(np, numpy)) for numpy in _NUMPY.values()},
    **{f"np.{name}": partial(_unary, getattr(np, name)) for name in ["square", "cbrt"]},
    **dict.fromkeys(["abs", "np.abs", "np.absolute"], partial(_exact, np.abs)),
    **{name: partial(_special, scipy) for name, scipy in _SCIPY.items()},
    **dict.fromkeys(["log", "np.log"], _log),
    **dict.fromkeys(["round", "np.round"], _round),
    **dict.fromkeys(["pmin", "np.minimum"], partial(_extreme, np.minimum, np.fmin)),
    **dict.fromkeys(["pmax", "np.maximum"], partial(_extreme, np.maximum, np.fmax)),
    **dict.fromkeys(["ifelse", "np.where"], _ifelse),
    **dict.fromkeys(["is.na", "np.isnan"], _is_missing),
    "I": lambda x: x,
    "complete.cases": _complete_cases,
    "pnorm": _pnorm,
    "qnorm": _qnorm,
    "np.clip": _clip,
    "np.power": _power,
    "as.Date": _as_date,
    "as.logical": lambda x: logical(x),
    "tolower": partial(_relabel, str.lower),
    "toupper": partial(_relabel, str.upper),
    "trimws": partial(_relabel, str.strip),
}
