"""New responses from a fitted model, written as the user wrote them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import require_whole
from glmkit.families.slots import Outcome
from glmkit.frames import Factor
from glmkit.inference.effects.prediction import require_table
from glmkit.inference.intervals.replicates import drawn, generator, local_blocks, written_out
from glmkit.model import Model


def simulations(model: Model, count: int, seed: Any) -> pd.DataFrame:
    """Rows × simulations. A response of several columns has them side by side under each."""
    require_whole("n", count, 1)
    rng, blocks = generator(seed), local_blocks(model, "simulate()")
    width = len(np.atleast_2d(blocks[0].outcome.y))
    what = f"{count:,} simulations of {model.stats.nobs:,} rows"
    require_table(model.stats.nobs * count * width, what, "Ask for fewer at a time")
    blocks = written_out(blocks)
    labels = _labels(model)
    columns: dict[Any, Any] = {}
    for number in range(1, count + 1):
        values = _decoded(model, drawn(model, blocks, rng), labels)
        if isinstance(values, dict):
            columns |= {(f"sim_{number}", name): column for name, column in values.items()}
        else:
            columns[f"sim_{number}"] = values
    index = blocks[0].origin.index.append([block.origin.index for block in blocks[1:]])
    return pd.DataFrame(columns, index, copy=False)


def _labels(model: Model) -> pd.CategoricalDtype | None:
    """The labels of a response that is not a number, in the order of its codes."""
    family, response = model.family, model.spec.response
    if response.kind != "factor" or (family.categories and response.values is not None):
        return None
    if family.categories:
        return pd.CategoricalDtype(list(family.classes), response.ordered or bool(family.ordered))
    # A binary response: the family's own coding says which label is the event.
    found: dict[bool, Any] = {}
    for block in local_blocks(model, "simulate()"):
        given: Factor = block.origin.response
        names = given.levels if given.values is None else given.values
        events, rows = np.unique(block.outcome.y, return_index=True)
        found |= {bool(e): names[given.codes[row]] for e, row in zip(events, rows, strict=True)}
    # If only one outcome was seen, the other is never drawn, unless the fit is penalised.
    others = [level for level in response.levels if level not in found.values()]
    labels = [found.get(e, others[0] if others else ("no", "yes")[e]) for e in (False, True)]
    return pd.CategoricalDtype(labels, response.ordered)


def _decoded(model: Model, outcome: Outcome, labels: pd.CategoricalDtype | None) -> Any:
    if labels is not None:
        return pd.Categorical.from_codes(outcome.y.astype(int), dtype=labels)
    family = model.family
    values = family.decode(outcome)
    if isinstance(values, dict):
        return {k: v.astype(np.int64) for k, v in values.items()} if family.grouped else values
    if family.categories or not family.discrete or outcome.trials is not None:
        return values
    return values.astype(bool if model.spec.response.kind == "logical" else np.int64)
