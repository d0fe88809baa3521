"""Estimates and Wald tests of functions of the coefficients, by the delta method."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.coefficients import as_list
from glmkit.errors import GlmkitError
from glmkit.formula.syntax import Chain, Node, Number, deparse, names_in
from glmkit.inference.testing.expressions import Reader, evaluate
from glmkit.inference.testing.quantities import Algebra, Dual, Quantity
from glmkit.inference.testing.restricted import Tested, wald_test
from glmkit.inference.testing.tables import Tests, tests_frame, tests_table
from glmkit.inference.wald import delta_table
from glmkit.model import Estimates
from glmkit.solve.maximise import Restriction

#: Values on an inner scale at which two outer functions are compared.
_PROBES = np.linspace(-3, 3, 7)


def _named(model: Estimates, node: Node, label: str) -> dict[str, Quantity]:
    """The coefficients, and any ancillary parameter, that an expression names."""
    coefficients, params, named = model.coefficients, model.params, {}
    coef = coefficients.of(params)
    for name in dict.fromkeys(names_in(node)):
        if name in model.ancillary and name not in coefficients.names:
            value, (gradient,) = model.ancillary[name]
            # A correlation is bounded on the scale of Fisher's z, and the others on the log scale.
            inner, slope, outer = np.log(value), value, "exp"
            if name.startswith("cor("):
                inner, slope, outer = np.arctanh(value), 1 - value**2, "tanh"
            named[name] = Algebra(model.separation).call(
                outer, Quantity(Dual(inner, gradient / slope))
            )
            continue
        position = coefficients.position(name)
        if coefficients.aliased[position]:
            raise GlmkitError(
                f"{name} is aliased, so {label!r} has no estimate. "
                "Leave it out, or drop a term that duplicates it."
            )
        named[name] = Quantity(Dual(coef[position], coefficients.gradients([position])[0]))
    if not named:
        raise GlmkitError(f"{label!r} has no coefficient in it. Use the names in coef.")
    return named


def _linearised(model: Estimates, quantity: Quantity, label: str) -> Dual:
    """The value and its gradient in the parameters: NaN if separation leaves it no error."""
    value, gradient = Algebra(model.separation).dual(quantity)
    finite = np.isfinite(value) and np.isfinite(gradient).all()
    if model.separation and not (finite and gradient.any()):
        return Dual(value, gradient * np.nan)
    if not finite:
        raise GlmkitError(
            f"{label!r} or its derivative is not finite at the estimates. "
            "Look for a division by zero, or a logarithm or root of a negative number."
        )
    return Dual(value, gradient)


def _texts(given: str | Iterable[str], example: str) -> list[str]:
    if not (texts := as_list(given)):
        raise GlmkitError(f"Give at least one {example}, written with the names in coef.")
    return texts


def _stacked(duals: Iterable[Dual]) -> tuple[Floats, Floats]:
    values, gradients = zip(*duals, strict=True)
    return np.array(values), np.array(gradients)


@np.errstate(all="ignore")
def estimates(model: Estimates, expressions: str | Iterable[str], level: float) -> pd.DataFrame:
    """The columns of `tidy`, by expression, with tests and limits from the inner scale."""
    texts = _texts(expressions, "expression, such as 'exp(a - b)'")
    reader, quantities = Reader([*model.coefficients.names, *model.ancillary]), []
    for text in texts:
        node = reader.parse(text)
        quantities.append(evaluate(node, _named(model, node, text), Algebra(model.separation)))
    duals = map(partial(_linearised, model), quantities, texts)
    table = delta_table(model, *_stacked(duals), texts, level)
    inner = delta_table(model, *_stacked(each.inner for each in quantities), texts, level)
    for row, (quantity, test) in enumerate(zip(quantities, inner.to_numpy(), strict=True)):
        if quantity.outer and table["std_error"].iloc[row] >= 0:
            path = quantity.values(np.linspace(test[4], test[5], 101))
            # Limits carry over only through a monotone function.
            steps, rounding = np.diff(path), 1e-14 * np.abs(path[1:])
            if (steps >= -rounding).all() or (steps <= rounding).all():
                table.iloc[row, 2:] = np.array([*test[2:4], *np.sort(path[[0, -1]]), *test[6:]])
    return table


def _equations(text: str, node: Node) -> list[tuple[str, tuple[Node, Node]]]:
    """The two sides of each equation, by label. `a = b = c` says two things."""
    if not isinstance(node, Chain) or not set(node.operators) <= {"=", "=="}:
        return [(f"{text} = 0", (node, Number(0.0)))]
    pairs = list(pairwise(node.operands))
    return [(text if len(pairs) == 1 else " = ".join(map(deparse, pair)), pair) for pair in pairs]


def _root(quantity: Quantity) -> float | None:
    """The inner value at which the quantity is zero, looking outwards from the estimate."""
    from scipy.optimize import brentq

    def value(inner: float) -> float:
        return float(quantity.values(inner))

    start = quantity.inner.value
    for end in start + np.outer(2.0 ** np.arange(-4, 12), [1, -1]).ravel():
        if value(start) * value(end) <= 0:
            root = brentq(value, start, end, xtol=1e-14)
            # The sign changes at a pole too.
            if abs(value(root)) <= 1e-6 * max(abs(value(start)), abs(value(end))):
                return float(root)
    return None


def _contrasts(model: Estimates, sides: tuple[Node, Node], label: str) -> tuple[Dual, Dual]:
    """Left − right, and what the equation says is zero on the inner scale."""
    algebra, named = Algebra(model.separation), _named(model, Chain(sides, ("-",)), label)
    left, right = (evaluate(side, named, algebra) for side in sides)
    gap = algebra.operate("-", left, right)
    difference = _linearised(model, gap, label)
    if not gap.bounds[0] < 0 < gap.bounds[1]:
        raise GlmkitError(
            f"{label!r} cannot hold for any finite coefficients. "
            "Test a ratio against 1, as in 'exp(a) = 1', and a probability against one below 1."
        )
    if left.outer and right.outer:
        if np.array_equal(left.values(_PROBES), right.values(_PROBES)):
            gap = algebra.operate("-", Quantity(left.inner), Quantity(right.inner))
        elif left.bounds[0] == right.bounds[0] == 0:
            gap = algebra.operate("-", algebra.operate("/", left, right), Quantity.constant(1.0))
    if gap.outer and (root := _root(gap)) is not None:
        gap = Quantity(Dual(gap.inner.value - root, gap.inner.gradient))
    inner = _linearised(model, gap, label)
    # Two risks can be compared when separation makes the logit of one infinite.
    return difference, difference if np.isnan(inner.gradient).any() else inner


def _tested(model: Estimates, values: Floats, gradients: Floats) -> Tested:
    if np.isnan(gradients).any():
        return Tested(math.nan, len(values), math.nan)
    # Solving for the step, not the parameters, keeps a small difference from rounding away.
    rows, step = Restriction.of(gradients, -values)
    lengths = np.linalg.norm(gradients, axis=1)
    if not lengths.all():
        raise GlmkitError("An equation does not change with the coefficients. Leave it out.")
    missed = (gradients @ (step @ rows) + values) / lengths
    if np.abs(missed).max() > 1e-6 * np.abs(step).max():
        raise GlmkitError(
            "The equations contradict each other, or say one thing in two nonlinear forms. "
            "Leave one out."
        )
    return wald_test(model, Restriction(rows, rows @ model.params + step))


@np.errstate(all="ignore")
def hypotheses(model: Estimates, equations: Sequence[str]) -> Tests:
    """A Wald test of each equation, and then of them all."""
    reader = Reader([*model.coefficients.names, *model.ancillary])
    texts = _texts(equations, "equation, such as 'a = b'")
    stated = [pair for text in texts for pair in _equations(text, reader.parse(text))]
    shown, tested = zip(*(_contrasts(model, sides, label) for label, sides in stated), strict=True)
    values, gradients = _stacked(tested)
    chosen = [*([k] for k in range(len(stated))), list(range(len(stated)))]
    results = [_tested(model, values[rows], gradients[rows]) for rows in chosen]
    frame = tests_frame(results, [*(label for label, _ in stated), "Joint"])
    table = delta_table(model, *_stacked(shown), None, 0.95)
    frame.insert(0, "estimate", np.append(table["estimate"], np.nan))
    frame.insert(1, "std_error", np.append(table["std_error"], np.nan))
    tests = tests_table(model, "wald", "Wald test of hypotheses", frame)
    return tests._replace(labels={**tests.labels, "estimate": "Left - right"})
