"""Type 3 hypotheses: a term's effect, averaged with equal weights over the factors it meets.

That is what its coefficients measure under sum contrasts, once the numeric variables that it meets
are centred. Here it is found from the cell values that each term's coding gives, and from the means
of the numeric columns, so neither the contrasts nor the basis of the fit matters.
"""

from __future__ import annotations

import math

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.encoder import part_of
from glmkit.design.likelihood import Block
from glmkit.errors import GlmkitError
from glmkit.families.slots import CATEGORY
from glmkit.formula import Term
from glmkit.inference.effects.derivatives import as_table
from glmkit.model import Model


def balanced_rows(model: Model, position: int) -> Floats:
    """Linear functions of the parameters that are zero if a term has no average effect."""
    coefficients, family, term = model.coefficients, model.family, model.spec.terms[position]
    part = part_of(term, family)
    # Only terms with its numeric variables, and on the same side of the model, trade effects.
    peers = {
        k: other
        for k, other in enumerate(model.spec.terms)
        if set(term.covariates) <= set(other.covariates)
        and other.predictor == term.predictor
        and not other.smooth
    }
    wider = [other for other in peers.values() if term.variables < other.variables]
    if not wider:
        return coefficients.testable(np.flatnonzero(coefficients.term == position))
    for other in wider:
        if part != CATEGORY == part_of(other, family) and other.covariates == term.covariates:
            raise GlmkitError(
                f"{term.label} is shared and cs({other.label}) is not, so the model itself depends "
                f"on the contrasts and has no type 3 tests. Write cs({term.label}), or use type=2."
            )
    peers = {k: other for k, other in peers.items() if part in (CATEGORY, part_of(other, family))}
    contrasted = _contrasted(model, term)
    specific, shared = family.slope_signs
    equations = len(family.equations) if part == CATEGORY else 1
    blocks = []
    for other in peers.values():
        effects = _average_effects(model, other, term, contrasted)
        if part_of(other, family) == CATEGORY:
            sign = specific if other.variables else 1
            blocks.append(sign * np.kron(effects, np.eye(equations)))
        else:
            # The shared predictor is subtracted from the by-category one.
            blocks.append(-shared * effects.repeat(equations, axis=0))
    positions = coefficients.in_terms(peers)
    return coefficients.testable(positions, np.hstack(blocks))


def _by_cell(model: Model, term: Term) -> Floats:
    """The coding, with an axis for each factor, one for the numeric values, and the columns."""
    levels = [model.spec.factors["predictor", name].count for name in term.factors]
    return term.coding.reshape([*levels, max(term.width, 1), -1], order="F")


def _over_rows(model: Model, source: Term, term: Term) -> Floats:
    """The coding of `source` by cell, averaged over the numeric variables that `term` lacks."""
    coding = _by_cell(model, source)
    if source.covariates == term.covariates:
        return coding
    names, kept = source.covariates, term.covariates

    def totals(block: Block) -> Floats:
        """An axis for each numeric variable, over its columns."""
        product = block.all_weights
        for name in names:
            columns = np.atleast_2d(as_table(block.origin.value(("predictor", name))))
            product = product[..., None, :] * (np.ones_like(columns) if name in kept else columns)
        return np.asarray(product.sum(axis=-1))

    def over_copies() -> Floats:
        return np.asarray(np.mean([m.blocks.sum(totals) for m in model.each_copy], axis=0))

    sums = model.remember(" except ".join(["totals of " + ":".join(names), *kept]), over_copies)
    means, levels = sums / model.stats.cases, coding.shape[:-2]
    by_column = coding.reshape([*levels, *means.shape, -1], order="F") * means[..., None]
    averaged = tuple(len(levels) + k for k, name in enumerate(names) if name not in kept)
    return np.asarray(by_column.sum(averaged).reshape([*levels, -1, coding.shape[-1]], order="F"))


def _contrasted(model: Model, term: Term) -> list[int]:
    """The axes of the factors that have contrasts, and not a column for every level."""
    coding = _by_cell(model, term)
    unfolded = [np.moveaxis(coding, k, 0).reshape(n, -1) for k, n in enumerate(coding.shape[:-2])]
    return [
        k for k, m in enumerate(unfolded) if np.linalg.matrix_rank(m @ m.T, hermitian=True) < len(m)
    ]


def _average_effects(model: Model, source: Term, term: Term, contrasted: list[int]) -> Floats:
    """What each column of `source` adds to each of the term's coefficients under sum contrasts."""
    averaged = tuple(k for k, name in enumerate(source.factors) if name not in term.factors)
    absent = tuple(k for k, name in enumerate(term.factors) if name not in source.factors)
    effects = np.expand_dims(_over_rows(model, source, term).mean(axis=averaged), absent)
    effects = np.broadcast_to(effects, (*_by_cell(model, term).shape[:-1], len(source.columns)))
    for axis in contrasted:
        effects = np.delete(effects - effects.mean(axis=axis, keepdims=True), -1, axis)
    return effects.reshape(math.prod(effects.shape[:-1]), -1)
