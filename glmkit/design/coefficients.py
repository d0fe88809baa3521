"""The user's coefficients: their names and order, and their relation to the parameters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.basis import part_names
from glmkit.design.encoder import Encoder
from glmkit.design.information import Covariance, Tridiagonal
from glmkit.design.layout import Reporting
from glmkit.design.likelihood import Likelihood
from glmkit.errors import GlmkitError, suggestion
from glmkit.families.slots import CATEGORY
from glmkit.formula import Term
from glmkit.frames.results import index_of


def term_label(term: Term) -> str:
    return f"{term.label}[{term.predictor}]" if term.predictor else term.label


def as_list(values: Any) -> list[Any]:
    """An argument that takes one value or several."""
    return [values] if isinstance(values, str) or not np.iterable(values) else list(values)


@dataclass(frozen=True)
class Coefficients:
    """Arrays here have one entry for each coefficient, in formula order.

    A column with by-category coefficients has them side by side, one for each equation.
    """

    encoder: Encoder
    reporting: Reporting

    @cached_property
    def _repeats(self) -> Ints:
        by_category = self.encoder.design.parts == 0
        return np.where(by_category, len(self.encoder.family.equations), 1)

    @cached_property
    def column(self) -> Ints:
        """The column of the design."""
        return np.arange(len(self._repeats)).repeat(self._repeats)

    @cached_property
    def part(self) -> NDArray[np.str_]:
        """As in `Slot.part`."""
        return np.array(part_names(self.encoder.family))[self.encoder.design.parts[self.column]]

    @cached_property
    def equation(self) -> Ints:
        """The equation of a by-category coefficient, and 0 for the others."""
        firsts: Ints = self._repeats.cumsum() - self._repeats
        return np.arange(len(self.column)) - firsts[self.column]

    @cached_property
    def term(self) -> Ints:
        """The position of the term in the Spec."""
        widths = [len(term.columns) for term in self.encoder.spec.terms]
        return np.arange(len(widths)).repeat(widths)[self.column]

    @cached_property
    def is_intercept(self) -> Bools:
        """Intercepts and thresholds."""
        return np.array([not term.variables for term in self.encoder.spec.terms], bool)[self.term]

    @cached_property
    def parametric(self) -> Bools:
        """Those that belong to no smooth."""
        return np.array([not term.smooth for term in self.encoder.spec.terms], bool)[self.term]

    @cached_property
    def is_threshold(self) -> Bools:
        return np.asarray((self.column == 0) & bool(self.encoder.family.ordered))

    @cached_property
    def aliased(self) -> Bools:
        aliased = np.ones(len(self._repeats), bool)
        aliased[self.encoder.design.kept] = False
        return aliased[self.column]

    @cached_property
    def _reported(self) -> Ints:
        """The position among the parameters: by part, then by equation, then by column."""
        if not self.encoder.family.equations:
            return np.arange(len(self.encoder.design.parts))
        return np.lexsort((self.equation, self.encoder.design.parts[self.column])).argsort()

    @cached_property
    def names(self) -> pd.Index[Any]:
        return index_of(self.labels)

    @cached_property
    def labels(self) -> list[str]:
        """The names, as plain text."""
        family, parts = self.encoder.family, self.encoder.design.parts
        columns = [(name, term) for term in self.encoder.spec.terms for name in term.columns]
        names: list[str] = []
        for (name, term), part in zip(columns, parts.tolist(), strict=True):
            if part:
                names.append(f"{name}[{term.predictor}]" if term.predictor else name)
            elif not term.variables and family.ordered:
                names += family.equations
            else:
                names += [f"{name}[{equation}]" for equation in family.equations]
        return names

    def __len__(self) -> int:
        return len(self.column)

    def position(self, name: str) -> int:
        """Where a named coefficient is."""
        found = np.flatnonzero(self.names == name)
        if len(found) == 1:
            return int(found[0])
        if len(found):
            raise GlmkitError(f"Two coefficients are named {name!r}. Rename a column or a level.")
        hint = suggestion(name, self.names[-2000:]) or f" It has: {', '.join(self.names[-30:])}."
        raise GlmkitError(f"The model has no coefficient {name!r}.{hint}")

    def in_terms(self, terms: Iterable[int]) -> Ints:
        """The coefficients of the terms at some positions in the Spec."""
        chosen = np.zeros(len(self.encoder.spec.terms), bool)
        chosen[list(terms)] = True
        return chosen[self.term].nonzero()[0]

    def matching(self, name: str) -> Ints:
        """The coefficients of a term, or the one so named. Spaces in a term need not be R's."""
        typed, terms = str(name).replace(" ", ""), self.encoder.spec.terms
        labels = (term_label(term).replace(" ", "") for term in terms)
        owners = [k for k, label in enumerate(labels) if typed in (label, f"cs({label})")]
        return self.in_terms(owners) if owners else np.flatnonzero(self.names == str(name))

    def chosen(self, terms: str | Iterable[str] | None) -> Ints:
        """The coefficients that names and term labels pick out, in the order asked for."""
        if terms is None:
            return np.arange(len(self))
        positions: list[int] = []
        for name in as_list(terms):
            if not len(found := self.matching(name)):
                labels = [term_label(term) for term in self.encoder.spec.terms]
                hint = suggestion(name, [*labels, *self.names[-2000:]])
                raise GlmkitError(
                    f"The model has no term or coefficient {name!r}.{hint} "
                    f"Its terms are: {', '.join(labels[:30])}."
                )
            positions += found.tolist()
        return np.array(list(dict.fromkeys(positions)), np.intp)

    def of(self, params: Floats) -> Floats:
        """The coefficients for `params`, or for each column of a matrix. Aliased ones are zero."""
        return self.reporting(params).take(self._reported, axis=0)

    def gradients(self, positions: Any = slice(None)) -> Floats:
        """The gradient in the parameters of the chosen coefficients, one to a row."""
        return self.reporting.rows(self._reported[positions])

    def variances(self, covariance: Covariance) -> Floats:
        """The diagonal of the coefficients' covariance, without forming the rest."""
        core, root = covariance.core, covariance.root
        if root is None:
            variances = self.of(self.of(core).T).diagonal().copy()
        else:
            variances = ((self.of(root) @ core) * self.of(root)).sum(axis=1)
        if isinstance(covariance.leading, Tridiagonal):
            variances[self.is_threshold] += covariance.leading.inverse_band.diagonal
        return np.maximum(variances, 0.0)

    def _unidentified(self, positions: Ints) -> Floats:
        """The null vectors of the design, at the chosen coefficients, one to a column."""
        design, family = self.encoder.design, self.encoder.family
        assert design.aliases is not None
        columns, equation = self.column[positions], self.equation[positions]
        specific, shared = family.slope_signs
        # The shared predictor is subtracted from the by-category one.
        signs = np.array([-specific, shared, 1.0]).take(design.parts[columns], mode="clip")
        signs[self.is_intercept[positions] & (self.part[positions] == CATEGORY)] = -1.0
        changes = []
        for alias in design.aliases.T:
            change = signs * alias[columns]
            if owner := design.parts[alias != 0].max():
                changes.append(change * (design.linear_predictor[columns] == owner))
            else:
                changes += [change * (equation == k) for k in range(len(family.equations))]
        return np.transpose(changes)

    def testable(self, positions: Ints, combinations: Floats | None = None) -> Floats:
        """Gradients for the hypothesis that some coefficients, or combinations of them, are zero.

        Whatever aliased columns can make up for is left out, as if the model had been refitted
        without the others.
        """
        weights, design = combinations, self.encoder.design
        if design.aliases is not None and len(positions):
            weights = np.eye(len(positions)) if weights is None else weights
            sizes = design.sizes[self.column[positions]]
            hidden = self._unidentified(positions) * sizes[:, None]
            weights = weights / sizes
            weights = weights / np.linalg.norm(weights, axis=1, keepdims=True)
            left, values, _ = linalg.svd(weights @ hidden)
            weights = left[:, np.count_nonzero(values > 1e-8) :].T @ weights
            weights[np.abs(weights) < 1e-9] = 0.0
            weights = weights * sizes
        likelihood = Likelihood(self.encoder.family, self.reporting.layout)
        gradients = self.gradients(positions)
        return likelihood.beyond_ties(gradients if weights is None else weights @ gradients)
