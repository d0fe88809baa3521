"""The outcomes that predictions are set against: those fitted, or those of new rows.

Some measures need a yes or no. That event is a binary response itself, an ordinal one at or above
some category, or a survival time that ends by some horizon.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.likelihood import Block
from glmkit.errors import DataError, GlmkitError
from glmkit.families.base import Family
from glmkit.families.slots import Outcome, product
from glmkit.formula import ModelFrame
from glmkit.formula.values import categories, known_levels
from glmkit.frames import Blocks, Factor, Frame, read_frame
from glmkit.frames.columns import as_index
from glmkit.frames.levels import NO_CODES, levels_present, recode
from glmkit.frames.text import examples
from glmkit.inference.checks.concordance import Pairs
from glmkit.inference.checks.outcomes import observed
from glmkit.inference.effects.prediction import Predictor
from glmkit.model import Model


@dataclass(frozen=True)
class Cases:
    """Single outcomes. A row of counts is a case for each outcome that it has."""

    family: Family
    blocks: Sequence[Block]
    #: The row of each case.
    rows: Ints
    #: The last category below the event, or the horizon. None if there is no such event.
    cut: Any
    #: For an event of survival times, those times.
    times: Floats | None = None
    notes: Sequence[str] = ()

    @cached_property
    def y(self) -> Any:
        return np.concatenate([block.outcome.y for block in self.blocks], axis=-1)

    @cached_property
    def weights(self) -> Floats:
        return np.concatenate([block.all_weights for block in self.blocks])

    @cached_property
    def freq(self) -> Floats:
        return np.concatenate([np.ones(b.rows) if b.freq is None else b.freq for b in self.blocks])

    @cached_property
    def strata(self) -> Ints | None:
        if not (self.family.partial and self.blocks[0].groups):
            return None
        return np.concatenate([block.groups[0].codes for block in self.blocks])

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs.of(self.family, self.y, self.strata)

    @cached_property
    def happened(self) -> Bools:
        if self.times is not None:
            return np.asarray((self.times <= self.cut) & (self.y[1] > 0))
        return np.asarray(self.y > self.cut)

    @cached_property
    def _exits(self) -> tuple[Ints, Bools]:
        """The place of each time among those up to the horizon, and whether it is lost before."""
        assert self.times is not None
        places = np.unique(np.minimum(self.times, self.cut), return_inverse=True)[1]
        return places, (self.times < self.cut) & (self.y[1] == 0)

    def seen(self, weights: Floats) -> Floats:
        """The weights for `happened`. A row that is censored before the horizon passes its weight
        on to those who outlast it, which weights them by 1 / the Kaplan-Meier chance of that."""
        if self.times is None:
            return weights
        places, lost = self._exits
        later = np.bincount(places, weights)[:0:-1].cumsum()[::-1]
        factors = 1 + np.bincount(places, weights * lost)[:-1] / np.where(later > 0, later, np.inf)
        return np.asarray(weights * ~lost * np.append(1.0, factors.cumprod())[places])

    def event(self, model: Model) -> str:
        if self.family.censored:
            return f"an event by time {self.cut:.6g}"
        if self.family.ordered:
            return f"{self.family.symbol} >= {self.family.classes[self.cut + 1]}"
        return model.stats.description.event or self.family.response_name


def has_cases(model: Model) -> bool:
    """Whether it predicts binary, ordinal or survival outcomes."""
    family = model.family
    conditional = model.spec.strata and not family.partial
    return bool(family.binary or family.ordered or family.censored) and not conditional


@np.errstate(all="ignore")
def cases_of(model: Model, data: Any, at: Any) -> Cases:
    """Those of the user's `data`, or else of the rows fitted."""
    data = None if data is None else read_frame(data)
    family, notes = model.family, list[str]()
    if not has_cases(model):
        what = "matched sets" if model.spec.strata else f"the {family.name} family"
        raise GlmkitError(f"Validation is for binary, ordinal and survival models, not {what}.")
    if data is None and model.copies:
        raise GlmkitError("A pooled fit has no one set of rows, so validate it on new data.")
    if data is None and model.fitted is None:
        raise GlmkitError("A saved fit holds no rows, so give the rows to validate it on as data=.")
    if not (data or model.blocks).in_memory:
        raise GlmkitError(
            "Validation ranks all the rows, so it needs them in memory: call .compute()."
        )
    blocks = model.blocks.collect(lambda b: b) if data is None else _new(model, data, notes)
    rows = np.arange(sum(block.rows for block in blocks))
    if family.censored:
        return _with_horizon(Cases(family, blocks, rows, None, None, notes), at)
    split = [_single_outcomes(family, block) for block in blocks]
    starts = np.cumsum([0, *(block.rows for block in blocks)])
    rows = np.concatenate([start + own for start, (_, own) in zip(starts, split, strict=False)])
    return Cases(family, [block for block, _ in split], rows, _cut(family, at), None, notes)


def _cut(family: Family, at: Any) -> int:
    if at is None:
        return max(len(family.classes) // 2 - 1, 0)
    if not family.ordered:
        raise GlmkitError("at= is a time or an ordinal category, and a binary model needs neither.")
    for k, category in enumerate(family.classes[1:]):
        if np.ndim(at) == 0 and (at == category or str(at) == str(category)):
            return k
    above = examples([str(category) for category in family.classes[1:]])
    raise GlmkitError(f"at= must be a category above the lowest, one of {above}, not {at!r}.")


def _with_horizon(cases: Cases, at: Any) -> Cases:
    responses = [block.origin.response for block in cases.blocks]
    if responses[0].start is not None or responses[0].upper is not None:
        if at is not None:
            raise GlmkitError("A horizon at= needs right-censored times that all start from 0.")
        return cases
    times = np.concatenate([response.time for response in responses])
    if at is None:
        at = np.quantile(times, 0.5, method="inverted_cdf", weights=cases.weights)
    elif not isinstance(at, Real) or not times.min() <= float(at) <= times.max():
        raise GlmkitError(
            f"at= must be one time within the follow-up, from {times.min():g} to {times.max():g}, "
            f"not {at!r}."
        )
    return replace(cases, cut=float(at), times=times)


def _single_outcomes(family: Family, block: Block) -> tuple[Block, Ints]:
    y = block.outcome.y
    if y.dtype.kind != "f":
        return block, np.arange(block.rows)
    shares = observed(family, block)
    rows, levels = np.nonzero(shares.T)
    block = block.take(rows)
    weights = product(block.outcome.precision, shares[levels, rows])
    outcome = Outcome(levels > 0 if family.binary else levels, weights)
    return block._replace(outcome=outcome, weights=product(weights, block.freq)), rows


def _new(model: Model, data: Blocks[Frame], notes: list[str]) -> list[Block]:
    """The blocks of the new rows that are complete, and that the model can predict."""
    spec, encoder, predictor = model.spec, model.encoder, Predictor.of(model)
    if not spec.outcome_steps:
        raise GlmkitError("This model was saved without its response. Fit it again to validate it.")
    whole, blocks = replace(spec, steps={**spec.steps, **spec.outcome_steps}), []
    for frame in data.collect(lambda frame: frame):
        try:
            rows = whole.apply(frame)
        except DataError as error:
            given = [f"{part}={label}" for part, label in spec.outcome_steps if part != "response"]
            needs = " and ".join([f"the response, {spec.response.name}", *given])
            unknown = "no column" in str(error)
            raise DataError(f"{error}{f' Validation also reads {needs}.' * unknown}") from None
        rows = _as_fitted(model, rows, notes)
        for window, _ in encoder.windows(rows):
            block = encoder.block(window)
            known = ~predictor.undetermined(block, predictor.predictors(block), "response")
            blocks.append(block.take(np.flatnonzero(known & (block.all_weights > 0))))
    total, used = data.sum(lambda frame: frame.nrows), sum(block.rows for block in blocks)
    if not used:
        raise DataError("The new data have no complete row that the model can predict.")
    if used < total:
        notes.append(
            f"Left out, for a missing value, a weight of 0 or a prediction that the fit leaves "
            f"open: {total - used:,} of {total:,} rows."
        )
    return [block for block in blocks if block.rows]


def _as_fitted(model: Model, rows: ModelFrame, notes: list[str]) -> ModelFrame:
    """With the response in the model's own categories."""
    family, response, key = model.family, model.spec.response, rows.parts["response"][0]
    value = rows.variables[key]
    if response.kind == "counts" and family.categories:
        counts: Any = rows.response
        unused = [name not in family.classes for name in response.levels]
        if counts.columns[unused].any():
            raise DataError(f"{response.name} has counts in a category that had none in the fit.")
    if response.kind == "factor":
        known = Factor(NO_CODES, response.levels, values=response.values)
        found = recode(categories(value), known)
        present = np.flatnonzero(levels_present(found, as_index(rows.rows)))
        fitted = set(getattr(family, "levels", response.levels))
        unseen = [k for k in present.tolist() if found.labels[k] not in fitted]
        if unseen:
            found = _placed(family, found, unseen, notes)
        value = known_levels(found, known, as_index(rows.rows))
    return replace(rows, variables={**rows.variables, key: value}, survival=bool(family.censored))


def _placed(family: Any, found: Factor, unseen: list[int], notes: list[str]) -> Factor:
    """A number between two categories is at most the higher one, and so counts with it."""
    labels, numeric = [found.labels[k] for k in unseen], family.response.values is not None
    try:
        if not (family.ordered and numeric and (np.diff(family.scores) > 0).all()):
            raise ValueError
        places = np.searchsorted(family.scores[:-1], np.array(labels, float))
    except ValueError:
        raise DataError(
            f"{family.response_name} has values that the model was not fitted to: "
            f"{examples(labels[:5])}. Recode them, or drop these rows."
        ) from None
    codes = np.append(np.arange(found.count), -1)
    codes[unseen] = family.used[places]
    notes.append(
        f"Values of {family.response_name} that the fit never saw count with the next category "
        f"up, or the top one: {examples(labels)}."
    )
    return found.with_codes(codes[found.codes])
