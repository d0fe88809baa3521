"""Arithmetic on estimates that keeps their exact derivatives, their range and their inner scale.

An odds ratio exp(u) or a probability plogis(u) is far from normal where u is close to it. So such a
quantity is kept as an outer function of u, and is tested and bounded as u.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.solve.separation import Separation, in_the_limit

_UNBOUNDED = (-math.inf, math.inf)


class Dual(NamedTuple):
    """A value, and its gradient in the parameters: an array, or 0 for a constant."""

    value: Any
    gradient: Any = 0.0


def _normal_density(x: Any) -> Any:
    return np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


#: Each function, with its derivative.
FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "exp": (np.exp, np.exp),
    "expm1": (np.expm1, np.exp),
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "log2": (np.log2, lambda x: 1 / (x * math.log(2))),
    "log10": (np.log10, lambda x: 1 / (x * math.log(10))),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
    "tanh": (np.tanh, lambda x: np.cosh(x) ** -2),
    "plogis": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "qlogis": (special.logit, lambda p: 1 / (p * (1 - p))),
    "pnorm": (special.ndtr, _normal_density),
    "qnorm": (special.ndtri, lambda p: 1 / _normal_density(special.ndtri(p))),
}


def _call(name: str, operand: Dual) -> Dual:
    function, derivative = FUNCTIONS[name]
    return Dual(function(operand.value), derivative(operand.value) * operand.gradient)


_EXP = partial(_call, "exp")


def _operate(operator: str, left: Dual, right: Dual) -> Dual:
    (a, da), (b, db) = left, right
    if operator == "+":
        return Dual(a + b, da + db)
    if operator == "-":
        return Dual(a - b, da - db)
    if operator == "*":
        return Dual(a * b, da * b + a * db)
    if operator == "/":
        return Dual(a / b, (da - a / b * db) / b)
    # A negative base has no logarithm, and a constant power needs none.
    through_power = a**b * np.log(a) * db if np.any(db) else 0.0
    return Dual(a**b, b * a ** (b - 1) * da + through_power)


class Quantity(NamedTuple):
    """outer(inner), or just `inner` for a constant or a quantity with no bound."""

    inner: Dual
    outer: Callable[[Dual], Dual] | None = None
    bounds: tuple[float, float] = _UNBOUNDED
    #: For a sum of positive terms, their values. Each is a share of the sum.
    addends: tuple[float, ...] = ()

    @classmethod
    def constant(cls, value: float) -> Quantity:
        return cls(Dual(np.float64(value)), bounds=(value, value))

    @property
    def is_constant(self) -> bool:
        return not np.ndim(self.inner.gradient)

    def at(self, inner: Dual) -> Dual:
        if self.is_constant:
            return self.inner
        return self.outer(inner) if self.outer else inner

    def values(self, inner: Any) -> Floats:
        """The quantity, for some values on the inner scale."""
        return np.asarray(self.at(Dual(np.asarray(inner, float))).value)


class Algebra(NamedTuple):
    """Functions and operators on quantities."""

    separation: Separation | None

    def limit(self, linear: Dual) -> Dual:
        """Where separation takes a linear function. Sums are formed first, as infinities cancel."""
        (limit,) = in_the_limit(np.zeros(1), linear.gradient[None], self.separation)
        return linear if limit == 0 else Dual(limit, np.zeros_like(linear.gradient))

    def dual(self, quantity: Quantity) -> Dual:
        return quantity.at(quantity.inner if quantity.is_constant else self.limit(quantity.inner))

    def call(self, name: str, operand: Quantity) -> Quantity:
        if operand.is_constant:
            return Quantity.constant(_call(name, operand.inner).value)
        if name == "exp" and not operand.outer:
            return Quantity(operand.inner, _EXP, (0.0, math.inf))
        low, high = FUNCTIONS[name][0](np.array(operand.bounds))
        bounds = (low, high) if low < high and (name != "abs" or operand.bounds[0] >= 0) else None
        return self._composed(operand, lambda u: _call(name, operand.at(u)), bounds or _UNBOUNDED)

    def _composed(
        self, source: Quantity, outer: Callable[[Dual], Dual], bounds: tuple[float, float]
    ) -> Quantity:
        if source.outer or bounds != _UNBOUNDED:
            return Quantity(source.inner, outer, bounds)
        return Quantity(outer(self.limit(source.inner)))

    def operate(self, operator: str, left: Quantity, right: Quantity) -> Quantity:
        if left.is_constant and right.is_constant:
            return Quantity.constant(_operate(operator, left.inner, right.inner).value)
        scaled = operator in "*/" and (right.is_constant or (left.is_constant and operator == "*"))
        if not (left.outer or right.outer) and (operator in "+-" or scaled):
            return Quantity(_operate(operator, left.inner, right.inner))
        if left.outer is right.outer is _EXP and operator in "*/":
            logarithm = _operate("+" if operator == "*" else "-", left.inner, right.inner)
            return left._replace(inner=logarithm)

        def outer(inner: Dual) -> Dual:
            return _operate(operator, left.at(inner), right.at(inner))

        one, other = self.dual(left), self.dual(right)
        bounds = _bounds(operator, left.bounds, right.bounds)
        if operator == "/" and one.value in right.addends and left.bounds[0] >= 0:
            bounds = (0.0, 1.0)
        same_inner = all(map(np.array_equal, left.inner, right.inner))
        if left.is_constant or right.is_constant or same_inner:
            source = right if left.is_constant or (right.outer and not left.outer) else left
            result = self._composed(source, outer, bounds)
        else:
            null = outer(Dual(np.float64(0))).value
            result = _on_own_scale(_operate(operator, one, other), null, bounds)
        if operator == "+" and min(left.bounds[0], right.bounds[0]) >= 0:
            addends = (left.addends or (one.value,)) + (right.addends or (other.value,))
            return result._replace(addends=addends)
        return result


def _bounds(
    operator: str, left: tuple[float, float], right: tuple[float, float]
) -> tuple[float, float]:
    """Interval arithmetic. A corner such as 0 × ∞ adds nothing to the other three."""
    if (operator == "/" and right[0] < 0 <= right[1]) or (operator == "^" and left[0] < 0):
        return _UNBOUNDED
    corners = _operate(operator, Dual(np.array(left)[:, None]), Dual(np.array(right) + 0.0)).value
    low, high = np.fmin.reduce(corners, axis=None), np.fmax.reduce(corners, axis=None)
    return (low, high) if low < high else _UNBOUNDED


def _on_own_scale(dual: Dual, null: float, bounds: tuple[float, float]) -> Quantity:
    """A quantity of one sign that mixes several estimates, such as a ratio of risks.

    Its inner scale is the logarithm or, between two bounds, the logit, measured from `null`.
    """
    near, far = sorted(bounds, key=abs)
    low, high = bounds
    if low < 0 < high or not (low < dual.value < high and low < null < high):
        return Quantity(dual)
    link, inverse, end = ("log", "exp", null) if math.isinf(far) else ("qlogis", "plogis", far)
    size = end - near
    origin = _call(link, Dual((null - near) / size))
    inner = _call(link, Dual((dual.value - near) / size, dual.gradient / size))

    def outer(u: Dual) -> Dual:
        value, gradient = _call(inverse, _operate("+", u, origin))
        return Dual(near + size * value, size * gradient)

    return Quantity(_operate("-", inner, origin), outer, bounds)
