"""Pickles of release 0.1.0, read with empty shells in the place of its classes."""

from __future__ import annotations

import inspect
import math
import pickle
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from glmkit.design.coefficients import Coefficients
from glmkit.design.information import Covariance, Tridiagonal
from glmkit.design.likelihood import Likelihood
from glmkit.errors import GlmkitError, opening, warn
from glmkit.families import FAMILIES
from glmkit.families.base import Family
from glmkit.formula import ResponseInfo, Spec, Term
from glmkit.model import Model, Variance
from glmkit.objectives.correlation import Correlation
from glmkit.objectives.statistics import Statistics
from glmkit.saving.design import Columns, SavedDesign
from glmkit.saving.document import cluster_argument, coefficients_of, with_clusters
from glmkit.saving.old_steps import converted
from glmkit.solve.separation import Separation
from glmkit.variances.sandwich import Estimator

_CONSTRUCTORS = {name.replace("_", ""): each for name, each in FAMILIES.items()}
_CONSTRUCTORS["conditional"] = FAMILIES["binomial"]


class _Shell:
    """Takes any attributes. `given` has the constructor's arguments, or a named tuple's items."""

    def __new__(cls, *given: Any) -> _Shell:
        shell = super().__new__(cls)
        vars(shell)["given"] = given
        return shell

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _Spline(BSpline):
    """SciPy 1.15, 1.17 and 1.18 each pickle a spline differently, and read only their own."""

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):
            state = {name: getattr(state[0], name) for name in ("t", "c", "k", "extrapolate")}
        own = {name.lstrip("_"): value for name, value in state.items()}
        super().__init__(own["t"], own["c"], own["k"], own["extrapolate"])


class _Unpickler(pickle.Unpickler):
    upgraded: Callable[..., Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("glmkit.fitting", "Fit"):
            return self.upgraded
        if (module, name) == ("builtins", "getattr"):
            return lambda owner, name: getattr(owner, name, _Shell)
        if module == "scipy.interpolate._bsplines":
            return _Spline
        if module.startswith("scipy._lib.array_api_compat"):
            return _Shell
        if module.startswith("glmkit."):
            return type(name, (_Shell,), {})
        return super().find_class(module, name)


def read(path: Any, new_fit: Callable[..., Any], refit: Callable[..., Any]) -> Any:
    """What the pickle holds, with a fit of this release for each old one."""
    with opening(path, "read") as given, given.open("rb") as file:
        unpickler = _Unpickler(file)
        unpickler.upgraded = partial(_upgraded, new_fit, refit)
        try:
            found = unpickler.load()
        except GlmkitError:
            raise
        except Exception as error:
            raise GlmkitError(f"{path} cannot be read as a pickle of a fit: {error!r}.") from error
    if isinstance(found, _Shell):
        raise GlmkitError(f"{path} holds a {type(found).__name__}, and only fits are upgraded.")
    return found


def _upgraded(new_fit: Any, refit: Any, old: Any, data: Any, arguments: dict[str, Any]) -> Any:
    arguments = {**arguments, "family": _family(arguments["family"])}
    if gee := arguments.get("correlation"):
        arguments["correlation"] = Correlation(gee.name, gee.groups)
    coefficients, estimator = _coefficients(old), _estimator(old, data, arguments.get("env"))
    params, formula = old.maximum.point.given[0], coefficients.encoder.spec.formula
    if not hasattr(data, "items"):
        return new_fit(_recovered(old, coefficients), None, arguments, estimator)

    def agrees(model: Model) -> bool:
        if list(model.coefficients.names) != list(coefficients.names):
            return False
        gap = np.abs(model.coef - coefficients.of(params))
        return not (gap > 1e-3 * model.se + 1e-6 * np.abs(model.coef)).any()

    frame, family = data.items[0].table.given[0], coefficients.encoder.family
    weighted = "weights" in arguments and (family.discrete or family.censored)
    if weighted or (coefficients.encoder.spec.absorbed and not family.canonical):
        # These had the model's own variance, which is no longer always the default.
        arguments = {**arguments, "design": "model"}
    fitted = refit(formula, frame, arguments, estimator)
    if not agrees(fitted._model) and family.response and family.response.kind == "factor":
        # The order of the levels, and which is the event, are no longer guessed as they were.
        event = family.binary and family.binary.event
        levels = ", ".join(map(repr, sorted(family.response.levels, key=lambda v: v == event)))
        response = f"factor({family.response.name}, levels = c({levels}))"
        fitted = refit(f"{response} ~{formula.partition('~')[2]}", frame, arguments, estimator)
    if not agrees(fitted._model):
        warn(f"The estimates of {formula!r} differ from those of 0.1.0. The changelog says why.")
    return fitted


def _as(cls: Any, shell: Any, **changes: Any) -> Any:
    """A dataclass from the fields that a shell has of it."""
    names = {field.name for field in fields(cls)}
    return cls(**{k: v for k, v in vars(shell).items() if k in names} | changes)


def _family(old: Any) -> Family:
    constructor = _CONSTRUCTORS[type(old).__name__.lower()]
    names = inspect.signature(constructor).parameters
    given = {name: getattr(old, name) for name in names if hasattr(old, name)}
    return constructor(**given | ({"link": old.link.name} if "link" in given else {}))


def _estimator(old: Any, data: Any, env: Any) -> Estimator | None:
    """With its type spelt out, so that no default has a say."""
    if old.sandwich is None:
        return None
    if not hasattr(old.sandwich, "estimator"):
        return Estimator("HC0")
    own, clusters = old.sandwich.estimator, []
    columns = data.items[0].names if hasattr(data, "items") else ()
    for way in own.groupings:
        # These signs were arithmetic, and now combine groupings.
        computed = way.labels is None and way.name not in columns and set("+^") & set(way.name)
        clusters.append(cluster_argument(f"I({way.name})" if computed else way.name, way.labels))
    return with_clusters(Estimator(own.kind, lags=own.lags, counts_nested=True), clusters, env)


def _coefficients(old: Any) -> Coefficients:
    encoder = old.coefficients.encoder
    design, response = encoder.design, _as(ResponseInfo, encoder.spec.response)
    family = _family(encoder.family)
    link = {"link": vars(family)["link"]} if "link" in vars(family) else {}
    family = _as(type(family), encoder.family, response=response, **link)
    scale = {"role": "shared", "predictor": "scale"}
    terms = tuple(
        _as(Term, term, reads=tuple(term.data_columns), **scale if term.role == "scale" else {})
        for term in encoder.spec.terms
    )
    steps, factors = converted(encoder.spec.steps), converted(encoder.spec.factors)
    spec = _as(Spec, encoder.spec, response=response, terms=terms, factors=factors, steps=steps)
    constant = np.array([not term.variables for term in terms for _ in term.columns], float)
    working, *vanishing = (
        Columns(basis, constant @ basis)
        for basis in (design.basis, design.aliases)
        if basis is not None
    )
    centres, residual = [[0.0] * term.width for term in terms], np.zeros(len(design.kept), bool)
    saved = SavedDesign(
        centres, working, residual, vanishing, design.kept, design.sizes, design.aliases
    )
    category, shared, _ = (part.given for part in old.coefficients.reporting.layout.parts)
    return coefficients_of(spec, family, saved, shared[4] - category[2] * category[3])


def _recovered(old: Any, coefficients: Coefficients) -> Model:
    """A fit to a Dask frame was pickled with its covariance and its summary's figures."""
    spec, family, maximum = coefficients.encoder.spec, coefficients.encoder.family, old.maximum
    params = maximum.point.given[0]
    cone = maximum.separation and _as(Separation, maximum.separation)
    sums = ("deviance", "null_deviance", "loglik", "cases", "pearson")
    figures = {name: getattr(old, name, math.nan) for name in sums}
    stats = Statistics.known({"_spec": spec, "_family": family, **figures})
    stats.nobs, stats.rank, stats.iterations = old.nobs, len(params), maximum.iterations
    stats.on_edge, stats.has_deviance = bool(len(maximum.tight)), True
    stats.status = "separated" if cone else "boundary" if stats.on_edge else "converged"
    stats.has_likelihood = family.has_likelihood
    stats.estimates_dispersion = family.estimates_dispersion
    stats.df_dispersion = getattr(old, "df_dispersion", stats.df_residual)
    stats.df_null = stats.df_residual + stats.rank - coefficients.is_intercept.sum().item()
    stats.df_null -= len(family.ancillary)
    stats.separated_rows = getattr(old, "separated_rows", (0, []))
    own = old.covariance
    leading = own.leading and _as(Tridiagonal, own.leading)
    uncovered = 0 if own.root is None else int(np.isnan(own.root).any(axis=1).sum())
    variance = Variance(
        _as(Covariance, own, leading=leading, uncovered=uncovered),
        stats.df_dispersion if family.estimates_dispersion else math.inf,
        old.sandwich and old.sandwich.description,
    )
    likelihood = Likelihood(family, coefficients.reporting.layout, cone and cone.direction)
    return Model(
        coefficients, likelihood, params, cone, variance, stats, old.information, old.method
    )
