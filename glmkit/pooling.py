"""`pool`: one fit from those to each imputed copy of the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.fitting import Fit, fitted_again
from glmkit.model import Model
from glmkit.pipeline import LearntFormula
from glmkit.progress import progress
from glmkit.variances.rubin import in_parameters_of, pooled
from glmkit.variances.sandwich import Estimator


def pool(fits: Iterable[Fit]) -> Fit:
    """One fit from those to each imputed copy of the data, by Rubin's rules.

    The estimates are the m fits' mean, and their covariance is W + (1 + 1/m) B: the mean of the
    fits' covariances, and that between their estimates. `tidy` adds `fmi`, the fraction of missing
    information, and Barnard and Rubin's `df`. Joint tests are D1 tests. Knots, centring and
    contrasts are the first fit's. In R: `mice::pool`, `mice::D1`.

    >>> import glmkit as gk
    >>> copies = gk.impute(gk.datasets.load("airquality"), n=5, seed=1)
    >>> m = gk.pool([gk.fit("Ozone ~ Wind + Temp", copy) for copy in copies])
    >>> m.nobs, list(m.tidy().columns[-2:])
    (153, ['fmi', 'df'])
    """
    listed = fits.values() if isinstance(fits, Mapping) else fits
    fits = list(listed) if np.iterable(listed) else [listed]
    if len(fits) < 2 or not all(isinstance(each, Fit) for each in fits):
        raise GlmkitError(
            "pool takes two or more fits, one to each imputed copy of the data: "
            "gk.pool([gk.fit(formula, copy) for copy in gk.impute(data)])."
        )
    for number, each in enumerate(fits, 1):
        _require_poolable(each, number)
        for aspect, of in _ASPECTS.items():
            if (own := of(each)) != (first := of(fits[0])):
                raise GlmkitError(
                    f"Fits 1 and {number} cannot be pooled, because they differ in {aspect}: "
                    f"{str(first)[:200]} against {str(own)[:200]}."
                )
    others = (_like(fits[0]._model, fits[k], k + 1) for k in progress(range(1, len(fits)), "pool"))
    return PooledFit(pooled([fits[0]._model, *others]), fits)


def _arguments(each: Fit) -> dict[str, str]:
    """Arrays may differ, as weights that were estimated on each copy do."""
    given = {k: v for k, v in each._arguments.items() if k not in ("family", "env")}
    return {
        k: "[...]" if np.iterable(v) and not isinstance(v, str | tuple) else str(v)
        for k, v in given.items()
    }


def _errors(each: Fit) -> str:
    if not (estimator := each._estimator):
        return "the model's own"
    ways = [grouping.name for grouping in estimator.groupings]
    return f"robust({estimator.kind!r}, cluster={ways}, lags={estimator.lags})"


#: What fits must share, if their coefficients are to mean the same.
_ASPECTS: Mapping[str, Callable[[Fit], Any]] = {
    "the formula": lambda each: each.formula.replace(" ", ""),
    "the family": lambda each: repr(each.family),
    "the arguments": _arguments,
    "the standard errors": _errors,
    "the data's number of rows": lambda each: (
        each._model.spec.rows_used + sum(each._model.spec.dropped.values())
    ),
    "the response's categories": lambda each: tuple(each.family.equations),
    "the event": lambda each: each._model.stats.description.event,
    "the number of parameters, as when a copy lacks a level": lambda each: each._model.stats.rank,
}


def _require_poolable(each: Fit, number: int) -> None:
    model = each._model
    if model.variance.imputations:
        raise GlmkitError(f"Fit {number} is already pooled. Pool the fits to all copies at once.")
    if model.fitted is None:
        raise GlmkitError(f"Fit {number} was saved without its rows. Pool the fits, and save that.")
    if model.spec.has_smooths:
        raise GlmkitError(
            "Fits with s() cannot be pooled, because each copy chooses its own smoothness. Use a "
            "fixed spline, such as ns(x, df = 4) or rcs(x, 5)."
        )
    if model.separation and model.separation.only_edges:
        raise GlmkitError(
            f"Fit {number} has infinite estimates, which cannot be averaged: "
            f"{model.separation.edges[0][0]}. Pool the simpler model."
        )
    if model.separation:
        remedy = ", or use method='firth'" if model.family.allows_firth else ""
        raise GlmkitError(
            f"Fit {number} has infinite estimates (separation), which cannot be averaged. Merge "
            f"rare levels{remedy}."
        )


def _like(first: Model, each: Fit, number: int) -> Model:
    """The fit again in the first one's columns, so that their parameters can be averaged."""
    refusal = f"Fit {number} cannot be pooled with the first."
    formula = LearntFormula.of(first.encoder)
    try:
        again = fitted_again(formula, each._data, each._arguments, each._estimator)
    except GlmkitError as error:
        raise type(error)(f"{refusal} In the first one's columns: {error}") from None
    _require_poolable(again, number)
    model = again._model
    if len(model.params) != len(first.params) or not _means_the_same(first, model):
        raise GlmkitError(f"{refusal} Its data determine other combinations of the parameters.")
    return model


def _means_the_same(first: Model, model: Model) -> bool:
    def reported(model: Model) -> Any:
        return [*model.coef, *(estimate for estimate, _ in model.ancillary.values())]

    # Absorbed effects that are infinite have no parameter, and must be so in every copy.
    if first.stats.separated_rows[0] != model.stats.separated_rows[0]:
        return False
    as_first = replace(first, params=in_parameters_of(first, model)[0])
    return np.allclose(reported(as_first), reported(model), 1e-6, 1e-12, equal_nan=True)


class PooledFit(Fit):
    """It keeps the fits, so that a change to the model is made to each and pooled again."""

    def __init__(self, model: Model, fits: Sequence[Fit]) -> None:
        super().__init__(model, None, fits[0]._arguments, fits[0]._estimator)
        self._fits = fits

    def update(self, formula: Any = None, **arguments: Any) -> Fit:
        """Update the fit to each copy, and pool again. `data` is a list of new copies."""
        if "data" not in arguments:
            return pool(each.update(formula, **arguments) for each in self._fits)
        if not isinstance(copies := arguments.pop("data"), list | tuple):
            raise GlmkitError("A pooled fit takes a list of imputed copies as its data.")
        return pool(self._fits[0].update(formula, data=copy, **arguments) for copy in copies)

    def _robust(self, estimator: Estimator) -> Self:
        return pool(each._robust(estimator) for each in self._fits)  # type: ignore[return-value]

    def __reduce__(self) -> tuple[Any, ...]:
        return (pool, (self._fits,)) if self._model.blocks.in_memory else super().__reduce__()


pool.__module__ = "glmkit"
