"""Estimates and Wald tests of functions of the coefficients, by the delta method."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.engine.maximise import Restriction
from glmkit.errors import GlmkitError
from glmkit.formula.syntax import Chain, Node, deparse, names_in
from glmkit.inference.models.model import Model
from glmkit.inference.testing.anova import Tests, cautions, tests_frame
from glmkit.inference.testing.expressions import Dual, Reader, evaluate
from glmkit.inference.testing.restricted import Tested, headers, judged, wald_statistic
from glmkit.inference.wald import wald_table


@np.errstate(all="ignore")
def _linearised(model: Model, node: Node, label: str) -> tuple[float, Floats]:
    """An expression's value and its gradient in θ, which is NaN if it rests on an infinity."""
    coefficients, maximum = model.coefficients, model.maximum
    names = list(dict.fromkeys(names_in(node)))
    known = [name for name in names if name in coefficients.names]
    further = [name for name in names if name in model.ancillary and name not in known]

    def at(coef: Floats) -> Dual:
        values = [*coef[positions], *(np.float64(model.ancillary[name][0]) for name in further)]
        seeds = zip(known + further, values, np.eye(len(values)), strict=True)
        return evaluate(node, {name: Dual(value, seed) for name, value, seed in seeds})

    positions = np.array([coefficients.position(name) for name in known], np.intp)
    try:
        value, slopes = at(coefficients.of(maximum.theta))
    except KeyError as unknown:
        coefficients.position(unknown.args[0])
        raise
    if not known + further:
        raise GlmkitError(f"{label!r} has no coefficient in it. Use the names in coef.")
    for position in positions[coefficients.aliased[positions]]:
        raise GlmkitError(
            f"{coefficients.names[position]} is aliased, so {label!r} has no estimate. "
            "Leave it out, or drop a term that duplicates it."
        )
    gradient = slopes[: len(known)] @ coefficients.gradients(positions)
    if further and model.family.ancillary:
        gradient[-1] += slopes[-1] * model.family.ancillary.report(float(maximum.theta[-1]))[1]
    if maximum.separation and not model.finite[positions].all():
        # A difference of infinite estimates may still be finite.
        moved = at(coefficients.of(maximum.theta + maximum.separation.direction)).value
        steady = np.isfinite(gradient).all() and math.isclose(moved, value, abs_tol=1e-9)
        if not steady or maximum.separation.limits(gradient[None]).any():
            return float(at(model.coef).value), gradient * np.nan
    if not np.isfinite([value, *slopes]).all():
        raise GlmkitError(
            f"{label!r} or its derivative is not finite at the estimates. "
            "Look for a division by zero, or a logarithm or root of a negative number."
        )
    return float(value), gradient


def _texts(given: str | Iterable[str], example: str) -> list[str]:
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not texts:
        raise GlmkitError(f"Give at least one {example}, written with the names in coef.")
    return texts


def _errors(model: Model, gradients: Floats) -> Floats:
    errors = np.sqrt(model.covariance.variances(np.nan_to_num(gradients)))
    return np.where(np.isnan(gradients).any(axis=1), np.nan, errors)


def estimates(model: Model, expressions: str | Iterable[str], level: float) -> pd.DataFrame:
    """The columns of `tidy`, by expression."""
    texts = _texts(expressions, "expression, such as 'exp(a - b)'")
    reader = Reader(model.coefficients.names)
    values, gradients = zip(*(_linearised(model, reader.parse(t), t) for t in texts), strict=True)
    errors = _errors(model, np.array(gradients))
    return wald_table(np.array(values), errors, texts, level, model.wald_df)


def _differences(text: str, node: Node) -> list[tuple[str, Node]]:
    """What an equation says is zero, by label. `a = b = c` says two things."""
    if not isinstance(node, Chain) or not set(node.operators) <= {"=", "=="}:
        return [(f"{text} = 0", node)]
    pairs = list(pairwise(node.operands))
    return [
        (text if len(pairs) == 1 else " = ".join(map(deparse, pair)), Chain(pair, ("-",)))
        for pair in pairs
    ]


def _tested(model: Model, values: Floats, gradients: Floats) -> Tested:
    if np.isnan(gradients).any():
        return Tested(math.nan, len(values), math.nan)
    # Solving for the step, and not for θ, keeps a small difference from being lost in rounding.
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
    statistic = wald_statistic(model, Restriction(rows, rows @ model.maximum.theta + step))
    return judged(model, "wald", statistic, len(rows))


def hypotheses(model: Model, equations: Sequence[str]) -> Tests:
    """A Wald test of each equation, and then of them all."""
    reader = Reader(model.coefficients.names)
    texts = _texts(equations, "equation, such as 'a = b'")
    stated = [pair for text in texts for pair in _differences(text, reader.parse(text))]
    linearised = [_linearised(model, node, label) for label, node in stated]
    values, gradients = map(np.array, zip(*linearised, strict=True))
    chosen = [*([k] for k in range(len(stated))), list(range(len(stated)))]
    results = [_tested(model, values[rows], gradients[rows]) for rows in chosen]
    frame = tests_frame(results, [*(label for label, _ in stated), "Joint"])
    frame.insert(0, "estimate", np.append(values, np.nan))
    frame.insert(1, "std_error", np.append(_errors(model, gradients), np.nan))
    labels = {**headers(model, "wald"), "estimate": "Left - right", "std_error": "Std. Error"}
    heading = [f"Model: {model.spec.formula}, {model.family!r}"]
    return Tests("Wald test of hypotheses", frame, heading, cautions([model], "wald"), labels)
