"""Predictions for the rows fitted or for new ones, with confidence and prediction intervals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats
from glmkit.design.components import loadings_in, with_loadings_times
from glmkit.design.encoder import Encoder
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.row_covariance import RowCovariance
from glmkit.errors import GlmkitError, LimitError, require_choice, warn
from glmkit.families.base import POINTS, Prediction
from glmkit.families.protocols import as_points, require_points
from glmkit.families.slots import FAR, STILL, Predictors
from glmkit.frames import Blocks, Frame
from glmkit.frames.columns import as_index
from glmkit.inference.effects.baseline_errors import BaselineErrors
from glmkit.inference.effects.hazards import predicted
from glmkit.inference.effects.pooled import pooled_predictions
from glmkit.inference.effects.random import (
    KINDS,
    averaged,
    conditional_variances,
    grouping_columns,
    groups_in,
    labelled,
    posterior_of,
)
from glmkit.inference.wald import LIMITS, critical_value, limits_in_range
from glmkit.model import Estimates, Model, Variance
from glmkit.objectives.mixed.posterior import Posterior
from glmkit.solve.constraints import applies, combine
from glmkit.solve.separation import Separation

#: The most numbers in one table of rows × categories held in memory.
MAX_TABLE = 250_000_000


@dataclass(frozen=True)
class Predictor:
    """What prediction needs of a model. It holds no rows, so it can be sent to them."""

    encoder: Encoder
    likelihood: Likelihood
    params: Floats
    separation: Separation | None
    #: What becomes of any random effects, and for "conditional" what is known of them.
    random: str = "average"
    posterior: Posterior | None = None

    @classmethod
    def of(cls, model: Estimates) -> Predictor:
        return cls(model.encoder, model.likelihood, model.params, model.separation)

    @cached_property
    def predictors(self) -> Callable[[Block], Predictors]:
        plain, posterior = self.likelihood.at(self.params), self.posterior
        if posterior:
            return lambda block: posterior.given(plain(block), [g.codes for g in block.groups])
        return (lambda b: with_loadings_times(plain(b), 0.0)) if self.random == "zero" else plain

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        """Averaged over the effects that are still random."""
        if self.encoder.random:
            return averaged(self.likelihood.family, kind, eta, at)
        return self.likelihood.family.predict(kind, eta, at)

    def undetermined(self, block: Block, eta: Predictors, kind: str) -> Bools:
        """The new rows about which the data say nothing, through aliasing or separation."""
        unknown = ~self.encoder.estimable(block) & (eta.shared > -FAR / 2)
        if self.separation is None or self.separation.only_edges:
            return unknown
        directions = [self.likelihood.along(flat)(block) for flat in self.separation.flat.T]
        for contrast in self.likelihood.family.deciding_contrasts(eta, kind):
            along = np.column_stack([combine(contrast, moved, None) for moved in directions])
            lengths = np.linalg.norm(along, axis=1)
            rows = np.flatnonzero(applies(contrast, lengths > 100 * STILL))
            if len(rows):
                unknown[rows] |= np.isnan(self.separation.signs(along[rows] / lengths[rows, None]))
        return unknown


@dataclass(frozen=True)
class _Request:
    predictor: Predictor
    kind: str
    at: Floats | None
    dispersion: float
    interval: str | None = None
    level: float = 0.95
    variance: Variance | None = None
    #: For a type that needs a baseline hazard: gives a block's measures.
    curves: Callable[[Block], Floats] | None = None

    @cached_property
    def _covariance(self) -> RowCovariance:
        assert self.variance is not None
        return RowCovariance(self.predictor.likelihood, self.variance.covariance)

    def values(
        self, block: Block, fitted: Callable[[Block], Predictors] | None = None
    ) -> tuple[Floats, Sequence[str] | None]:
        """An array of measures × quantities × rows, and the quantities' names."""
        if self.curves and self.at is not None:
            return self._on_curves(self.curves(block), block), [f"{at:g}" for at in self.at]
        family, pieces, new = self.predictor.likelihood.family, [], fitted is None
        predictors = fitted or self.predictor.predictors
        # Even a row that was fitted may say nothing of one of its predictors.
        partly_seen = family.levels_off or (family.categories and family.categories.sequential)
        kind = "response" if self.kind == "class" else self.kind
        for chunk in block._replace(origin=None).chunks(len(family.equations)):
            eta = predictors(chunk)
            prediction = self.predictor.predict(kind, eta, self.at)
            measures = np.array(self._measures(chunk, eta, prediction))
            if new or (partly_seen and self.predictor.separation):
                self._blank(measures, self.predictor.undetermined(chunk, eta, self.kind))
            if self.kind == "class":
                likeliest = measures.argmax(axis=1, keepdims=True)
                measures = np.where(np.isnan(measures[:, :1]), np.nan, likeliest)
            pieces.append(measures)
        return np.concatenate(pieces, axis=2), prediction.labels

    def _on_curves(self, measures: Floats, block: Block) -> Floats:
        measures[:, :, ~self.predictor.encoder.estimable(block)] = np.nan
        if self.kind != "quantile" and np.isnan(measures[0]).any():
            warn(
                "Some predictions are NaN, because the data do not determine them: the time lies "
                "beyond the follow-up of the row's stratum, or a coefficient is aliased or open."
            )
        return measures

    @staticmethod
    def _blank(measures: Floats, undetermined: Bools) -> None:
        if np.isnan(measures[0]).any():
            warn(
                "Some rows are predicted as NaN, because the model gives them no valid "
                "distribution: its cumulative curves cross there, or its mean is out of range. "
                "They lie beyond the rows fitted."
            )
        if undetermined.any():
            warn(
                "Some rows are predicted as NaN, because the data fitted do not determine them: "
                "they depend on an aliased coefficient, or lie in the gap between separated "
                "outcomes."
            )
            measures[:, :, undetermined] = np.nan

    def _measures(self, block: Block, eta: Predictors, prediction: Prediction) -> list[Floats]:
        estimate = prediction.values
        if self.variance is None:
            return [estimate]
        likelihood, gradients = self.predictor.likelihood, prediction.gradients
        if posterior := self.predictor.posterior:
            params = self.predictor.params
            form, own = conditional_variances(likelihood, params, posterior, block, prediction)
            error, df = np.sqrt(form(self.variance.covariance) + own), self.variance.df_from(form)
        else:
            error = np.sqrt(self._covariance.variances(block, gradients()))
            df = self.variance.df_from(
                lambda v: RowCovariance(likelihood, v).variances(block, gradients())
            )
        if self.variance.gap and np.isnan(df).any():
            warn(self.variance.gap)
        error[~np.isfinite(estimate) | np.isnan(df)] = np.nan
        t = critical_value(self.level, df)
        half_width = t * error
        if self.interval == "prediction":
            limits = self._new_observation(eta, estimate, error, t)
        elif prediction.limits:
            limits = prediction.limits(half_width)
        else:
            limits = limits_in_range(estimate, half_width, prediction.valid_range)
        if eta.drift is not None:
            # A prediction that separation takes to the end of its range has no Wald interval.
            ends = np.abs(estimate - np.reshape(prediction.valid_range, (2, 1, 1))).min(axis=0)
            return [estimate, *np.where(ends < 1e-50, np.nan, [error, *limits])]
        return [estimate, error, *limits]

    def _new_observation(
        self, eta: Predictors, estimate: Floats, error: Floats, t: Floats
    ) -> tuple[Floats, Floats]:
        """Exact for least squares. Otherwise each side of the interval combines the response's own
        spread with the estimate's, as the root of their summed squares on the scale of the link."""
        family = self.predictor.likelihood.family
        between_groups = (loadings_in(eta) ** 2).sum(axis=0)
        if family.least_squares:
            half_width = t * np.sqrt(error**2 + self.dispersion + between_groups)
            return estimate - half_width, estimate + half_width
        if between_groups.any():
            raise GlmkitError(
                "Only a linear mixed model has prediction intervals for new groups. Use simulate()."
            )
        tail = (1 - self.level) / 2
        own = [family.quantile(p, eta, self.dispersion) for p in (tail, 1 - tail)]
        valid = family.predict("response", eta).valid_range
        if valid[0] < 0 or family.discrete:
            low, high = (np.hypot(limit - estimate, t * error) for limit in own)
            low, high = np.maximum(estimate - low, valid[0]), estimate + high
            return (np.rint(low), np.rint(high)) if family.discrete else (low, high)
        # Where nearly every response is zero, so is the upper quantile.
        own[1] = np.maximum(own[1], estimate)
        low, high = (np.hypot(np.log(limit / estimate), t * error / estimate) for limit in own)
        return estimate * np.exp(-low), np.minimum(estimate * np.exp(high), valid[1])

    def table(self, values: Floats, labels: Sequence[str] | None, index: Any) -> Any:
        family = self.predictor.likelihood.family
        if self.kind == "class":
            codes = np.nan_to_num(values[0, 0], nan=-1).astype(int)
            dtype = pd.CategoricalDtype(list(family.classes), bool(family.ordered))
            return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), index)
        if self.interval is None:
            if labels is None:
                return pd.Series(values[0, 0], index)
            return pd.DataFrame(values[0].T, index, list(labels), copy=False)
        if labels is not None:
            name = "category" if family.categories else "at"
            rows = np.arange(len(index)).repeat(len(labels))
            repeated = [index.get_level_values(k)[rows] for k in range(index.nlevels)]
            codes = np.tile(np.arange(len(labels)), len(index))
            inner = pd.Categorical.from_codes(codes, pd.Index(labels))
            index = pd.MultiIndex.from_arrays([*repeated, inner], names=[*index.names, name])
        return pd.DataFrame(values.T.reshape(-1, 4), index, ["estimate", "std_error", *LIMITS])

    def fitted(self, predictors: Callable[[Block], Predictors], block: Block) -> Any:
        return self.table(*self.values(block, predictors), block.origin.index)

    def new(self, frame: Frame) -> Any:
        encoder = self.predictor.encoder
        rows = encoder.spec.apply(frame)
        windows = [(rows, 0)] if self.curves else encoder.windows(rows)
        blocks = (encoder.predictors(window) for window, _ in windows)
        if posterior := self.predictor.posterior:
            groups = groups_in(encoder, frame, posterior)
            blocks = (
                block._replace(groups=[group.take(as_index(block.origin.rows)) for group in groups])
                for block in blocks
            )
        pieces = [self.values(block) for block in blocks]
        values = np.concatenate([piece for piece, _ in pieces], axis=2)
        if rows.nrows < frame.nrows:
            found, values = values, np.full((*values.shape[:2], frame.nrows), np.nan)
            values[:, :, rows.positions] = found
        return self.table(values, pieces[0][1], frame.index)


def predict(
    model: Model,
    data: Blocks[Frame] | None,
    kind: str,
    interval: str | None,
    level: float,
    at: Any,
    random: str = "average",
) -> Any:
    """A Series or DataFrame: lazy, if the rows are on Dask."""
    family, spec = model.family, model.spec
    require_choice("type", kind, family.prediction_types)
    require_choice("random", random, KINDS)
    by_group = model.spec.random and random == "conditional"
    curves = family.partial and kind in POINTS
    needs_copies = data is None or by_group or curves or (interval and model.covariance.uncovered)
    if model.copies and needs_copies:
        each = (predict(copy, data, kind, interval, level, at, random) for copy in model.copies)
        return pooled_predictions(model, each, kind, interval, level, prediction_points(kind, at))
    predictor = replace(Predictor.of(model), random=random)
    if by_group:
        predictor = replace(predictor, posterior=posterior_of(model, "A conditional prediction"))
        data = data and data.with_columns(grouping_columns(model.spec))
    dispersion = model.stats.dispersion if interval else 1.0
    request = _Request(predictor, kind, prediction_points(kind, at), dispersion)
    if interval is not None:
        require_choice("interval", interval, ["confidence", "prediction"])
        if kind == "class" or (interval == "prediction" and kind != "response"):
            raise GlmkitError(f"type={kind!r} has no {interval} interval. Use type='response'.")
        critical_value(level)
        model.covariance.require(np.ones(len(model.params)))
        request = replace(request, interval=interval, level=level)
        request = replace(request, variance=model.variance.without_rows())
    if family.partial and (points := request.at) is not None:
        errors = BaselineErrors(model) if interval else None
        t = critical_value(level, errors.df) if errors else 0.0
        request = replace(request, curves=partial(predicted, model, kind, points, errors, t))
        _require_room(model, data, len(points), interval, f"at {len(points):,} points")
    if kind not in ("class", "mean") and (width := len(family.equations)):
        what = f"by {width + 1:,} categories"
        _require_room(model, data, width, interval, what, ", or use type='mean'")
    if data is None:
        predictors = predictor.predictors if model.spec.random else model.predictors
        return model.blocks.gather(lambda b: labelled(spec, request.fitted(predictors, b), random))
    return data.gather(lambda frame: labelled(spec, request.new(frame), random))


def _require_room(
    model: Model, data: Any, width: int, interval: str | None, what: str, remedy: str = ""
) -> None:
    if (data or model.blocks).in_memory:
        rows = model.objective.rows if data is None else data.sum(lambda frame: frame.nrows)
        numbers = rows * width * (4 if interval else 1)
        require_table(
            numbers, f"Predictions of {rows:,} rows {what}", f"Predict fewer rows{remedy}"
        )


def require_table(numbers: int, what: str, remedy: str) -> None:
    if numbers > MAX_TABLE:
        raise LimitError(f"{what} are past the limit of {MAX_TABLE:,} numbers. {remedy}.")


def prediction_points(kind: str, at: Any) -> Floats | None:
    """The points at which a type of prediction is wanted."""
    if kind in ("quantile", "survival", "rmst"):
        return require_points(kind, at)
    if at is None:
        return None
    if kind not in POINTS:
        raise GlmkitError(
            f"type={kind!r} takes no times, probabilities or counts. Put values in newdata."
        )
    return as_points(at)
