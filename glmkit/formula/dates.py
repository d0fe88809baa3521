"""Which expressions are times, and how text and other times are read beside them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from glmkit.errors import DataError
from glmkit.formula.steps import Constant, Read, Vector
from glmkit.formula.syntax import Call, Chain, Name, Node, Unary, is_call
from glmkit.formula.values import numbers
from glmkit.frames import Factor
from glmkit.frames.text import parse_numbers
from glmkit.frames.times import NAIVE, rezoned

#: Functions that give times of times.
_TIME_VALUED = {"I", "c", "seq", "rev", "unique", "pmin", "pmax", "ifelse"}
_TIME_VALUED |= {"min", "max", "range", "mean", "median", "quantile"}
#: A bare number beside a date is days since 1970 only in this range: not 2021, nor 20210301.
_DAY_COUNTS = 3_000, 100_000


def zone_in(node: Node, zones: Mapping[str, str | None]) -> str | None:
    """The zone of an expression that gives times, from those of the names in it."""
    match node:
        case Name(name):
            return zones.get(name)
        case Unary("(", operand):
            return zone_in(operand, zones)
        case Chain(operands, ("+" | "-", *_) as signs):
            found = [zone_in(operand, zones) for operand in operands]
            dated = [sign for sign, z in zip(("+", *signs), found, strict=True) if z is not None]
            return _shared(found) if dated.count("+") - dated.count("-") == 1 else None
        case Call(_, operands) if is_call(node, *_TIME_VALUED):
            return _shared([zone_in(operand, zones) for operand in operands])
    return NAIVE if is_call(node, "as.Date") else None


def _shared(zones: Sequence[str | None]) -> str | None:
    return next(filter(None, zones), NAIVE if NAIVE in zones else None)


def in_one_zone(parts: Sequence[Vector]) -> list[Vector]:
    """The operands, with quoted dates and times of no zone read in the zone of the others."""
    columns_first = sorted(parts, key=lambda part: isinstance(part.step, Constant))
    zone = _shared([part.zone for part in columns_first])
    return [part if zone is None else _in_zone(part, zone) for part in parts]


def _in_zone(part: Vector, zone: str) -> Vector:
    step = part.step
    if isinstance(step, Constant) and isinstance(step.value, Factor):
        return replace(Vector.of(parse_numbers(step.value, zone), part.label), zone=zone)
    if part.zone != NAIVE or zone == NAIVE:
        return part
    if isinstance(step, Constant):
        return replace(part, step=Constant(rezoned(numbers(step.value), NAIVE, zone)), zone=zone)
    if isinstance(step, Read):
        return replace(part, step=replace(step, zone=zone), zone=zone)
    raise DataError(
        f"{part.label} has no time zone, and is used with times in {zone}. "
        "To work in local days, wrap each in as.Date()."
    )


def refuse_unquoted(number: Vector) -> None:
    """Refuse, in the place of a date, a year or what the subtraction 2021-03-01 leaves."""
    if isinstance(number.step, Constant) and isinstance(number.kind, np.ndarray):
        sizes = np.abs(numbers(number.constant()))
        unlikely = np.isfinite(sizes) & ((sizes < _DAY_COUNTS[0]) | (sizes > _DAY_COUNTS[1]))
        if number.zone is None and unlikely.any():
            raise DataError(
                f"{number.label} is a number, where a date is needed. Put a date in quotes, as in "
                "'2021-03-01'. For days since 1970, wrap the dates in as.numeric()."
            )
