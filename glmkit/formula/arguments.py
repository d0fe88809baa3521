"""Matching a call's arguments to a function's parameters, by R's rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from glmkit.errors import FormulaError, suggestion
from glmkit.formula.syntax import Call, Name, Node

_signature = cache(inspect.signature)
_NULL = (Name("NULL"), Name("None"))


def match_arguments(function: Callable[..., Any], call: Call) -> tuple[list[Node], dict[str, Node]]:
    """The arguments to pass by position and by keyword.

    Named arguments match first, by any unambiguous prefix, and the rest fill the remaining
    parameters in order. R's `Boundary.knots` is the parameter `boundary_knots`.
    """
    parameters = _signature(function).parameters.values()
    named = {p.name.strip("_"): p.name for p in parameters if p.kind != p.VAR_POSITIONAL}
    given: dict[str, Node] = {}
    unnamed: list[Node] = []
    for keyword, operand in zip(call.keywords, call.operands, strict=True):
        if keyword is None or not named:
            unnamed.append(operand)
            continue
        spelt = keyword.lower().replace(".", "_")
        found = [spelt] if spelt in named else [name for name in named if name.startswith(spelt)]
        if len(found) != 1 or named[found[0]] in given:
            known = [name.replace("_", ".") for name in named]
            raise FormulaError(
                f"{call.function}() takes the arguments {', '.join(known)}, once each, and not "
                f"this {keyword!r}.{suggestion(keyword, known)}"
            )
        given[named[found[0]]] = operand
    positional: list[Node] = []
    for parameter in parameters:
        if parameter.kind == parameter.VAR_POSITIONAL:
            positional = [
                given.pop(p.name) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD
            ]
            positional, unnamed = positional + unnamed, []
        elif parameter.kind != parameter.KEYWORD_ONLY:
            if parameter.name not in given and unnamed:
                given[parameter.name] = unnamed.pop(0)
            if parameter.default is parameter.empty and given.get(parameter.name) in (None, *_NULL):
                raise FormulaError(f"{call.function}() needs its argument {parameter.name!r}.")
    if unnamed:
        raise FormulaError(f"{call.function}() is given too many unnamed arguments.")
    if given.get("exclude") in _NULL:
        # The one argument for which NULL is not the default, but an empty vector.
        given["exclude"] = Call("c", (), ())
    return positional, {name: node for name, node in given.items() if node not in _NULL}


def call_with(function: Callable[..., Any], keywords: tuple[str | None, ...], *values: Any) -> Any:
    """Call a function, passing by name the values that have a keyword."""
    pairs = list(zip(keywords, values, strict=True))
    positional = [value for keyword, value in pairs if keyword is None]
    return function(*positional, **{keyword: value for keyword, value in pairs if keyword})
