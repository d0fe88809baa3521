"""The information among the effects of absorbed factors, which has far too many rows to store.

The factor with the most levels comes first. Its block is diagonal, so it is eliminated exactly.
What remains is factorised if it is small, and otherwise solved by conjugate gradients.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, sparse

from glmkit.arrays import Floats, Ints
from glmkit.design.pieces import Indexed
from glmkit.design.sums import as_dense
from glmkit.errors import ConvergenceError, LimitError

#: The most levels, beyond the first factor's, whose information is factorised.
_FACTORISED = 1500
_MAX_GRADIENT_STEPS = 20_000
_LARGEST_TABLE = 50_000_000


@dataclass(frozen=True)
class EffectsInformation:
    diagonal: Floats
    #: Where each factor's levels start, and where the last one's end.
    edges: Ints
    #: The weight in each pair of levels of two factors, as a dense or sparse table.
    tables: Mapping[tuple[int, int], Any]

    @property
    def definite(self) -> bool:
        return bool((self.diagonal > 0).all()) and (not self._factorised or self._root is not None)

    def plus(self, diagonal: Floats) -> EffectsInformation:
        return replace(self, diagonal=self.diagonal + diagonal) if diagonal.any() else self

    def scaled(self, factor: float) -> EffectsInformation:
        tables = {pair: table * factor for pair, table in self.tables.items()}
        return EffectsInformation(self.diagonal * factor, self.edges, tables)

    @property
    def _first(self) -> Floats:
        return self.diagonal[: self.edges[1]]

    @property
    def _factorised(self) -> bool:
        return bool(0 < self.edges[-1] - self.edges[1] <= _FACTORISED)

    @cached_property
    def _across(self) -> Any:
        """The first factor's levels × all the others."""
        tables = [self.tables[0, j] for j in range(1, len(self.edges) - 1)]
        if len(tables) == 1:
            return tables[0]
        return sparse.hstack([sparse.csr_array(table) for table in tables], format="csr")

    @cached_property
    def _among(self) -> Any:
        """The other factors' own block."""
        edges = self.edges[1:] - self.edges[1]
        among = sparse.diags_array(self.diagonal[self.edges[1] :], format="csr")
        for i, j in combinations(range(len(edges) - 1), 2):
            table = sparse.coo_array(self.tables[i + 1, j + 1])
            at = (table.row + edges[i], table.col + edges[j])
            placed = sparse.csr_array((table.data, at), shape=among.shape)
            among = among + placed + placed.T
        return among

    @cached_property
    def _schur(self) -> Floats:
        explained = self._across.T @ (self._across * (1 / self._first[:, None]))
        return as_dense(self._among) - as_dense(explained)

    @cached_property
    def _root(self) -> Floats | None:
        root, failed = linalg.lapack.dpotrf(self._schur)
        return None if failed else root

    def times(self, columns: Floats) -> Floats:
        product = self.diagonal[:, None] * columns
        for (i, j), table in self.tables.items():
            first, second = slice(*self.edges[i : i + 2]), slice(*self.edges[j : j + 2])
            product[first] += table @ columns[second]
            product[second] += table.T @ columns[first]
        return product

    def solve(self, values: Floats) -> Floats:
        columns = values.reshape(len(values), -1)
        first = columns[: self.edges[1]] / self._first[:, None]
        if len(first) == len(columns):
            return first.reshape(values.shape)
        remainder = columns[self.edges[1] :] - self._across.T @ first
        if self._factorised:
            others = linalg.lapack.dpotrs(self._root, remainder)[0]
        else:
            others = self._conjugate_gradients(remainder, np.abs(columns).max(axis=0))
        first -= self._across @ others / self._first[:, None]
        return np.concatenate([first, others]).reshape(values.shape)

    def _conjugate_gradients(self, residual: Floats, sizes: Floats) -> Floats:
        """All columns at once, so that each step reads the tables once."""
        diagonal, first = self.diagonal[self.edges[1] :, None], self._first[:, None]
        solution, direction = np.zeros_like(residual), residual / diagonal
        norm = np.einsum("ij,ij->j", residual, direction)
        for _ in range(_MAX_GRADIENT_STEPS):
            active = np.abs(residual).max(axis=0) > 1e-11 * sizes
            if not active.any():
                return solution
            product = self._among @ direction - self._across.T @ (self._across @ direction / first)
            length = np.where(active, norm / np.einsum("ij,ij->j", direction, product), 0.0)
            solution += length * direction
            residual = residual - length * product
            previous, norm = norm, np.einsum("ij,ij->j", residual, residual / diagonal)
            direction = residual / diagonal + np.where(active, norm / previous, 0.0) * direction
        raise ConvergenceError(
            "The absorbed factors are too weakly connected for their effects to be told apart. "
            "Absorb fewer factors, or merge rare levels."
        )

    def redundant(self) -> Ints:
        """Levels whose effects the others can stand in for, so that they must be pinned.

        Exact, except for three or more large factors, where only pairs of them are compared.
        """
        from scipy.sparse.csgraph import connected_components

        empty = self.diagonal == 0
        if self._factorised:
            scale = np.sqrt(np.maximum(self.diagonal[self.edges[1] :], 1e-300))
            filled = replace(self, diagonal=np.where(empty, 1e-300, self.diagonal))
            schur = filled._schur / scale / scale[:, None]
            _, order, rank, _ = linalg.lapack.dpstrf(schur, tol=1e-10)
            rank = rank if schur.diagonal().max() > 1e-10 else 0
            return np.union1d(self.edges[1] + order[rank:] - 1, np.flatnonzero(empty))
        pinned = [np.flatnonzero(empty)]
        for j in range(1, len(self.edges) - 1):
            choices = []
            for i in range(j):
                first, second = self.tables[i, j].nonzero()
                links = (np.ones(len(first)), (first + self.edges[i], second + self.edges[j]))
                graph = sparse.csr_array(links, shape=(len(empty), len(empty)))
                component = connected_components(graph)[1][self.edges[j] : self.edges[j + 1]]
                choices.append(np.unique(component, return_index=True)[1])
            pinned.append(self.edges[j] + max(choices, key=len))
        return np.unique(np.concatenate(pinned))

    def row_variances(self, groups: Sequence[Indexed]) -> Floats:
        """z′B⁻¹z, where z marks a row's levels."""
        rows, others = len(groups[0].codes), int(self.edges[-1] - self.edges[1])
        if not others:
            return 1 / self._first[groups[0].codes]
        levels = [group.codes + edge for group, edge in zip(groups, self.edges, strict=False)]
        if not self._factorised or others * int(self.edges[1]) > _LARGEST_TABLE:
            if rows * len(self.diagonal) > _LARGEST_TABLE:
                raise LimitError(
                    "With several large absorbed factors, leverages and prediction errors are "
                    f"available for {_LARGEST_TABLE // len(self.diagonal):,} rows at a time."
                )
            marks = np.zeros((len(self.diagonal), rows))
            marks[levels, np.arange(rows)] = 1.0
            return np.asarray(np.einsum("ij,ij->j", marks, self.solve(marks)))
        inverse = linalg.lapack.dpotrs(self._root, np.eye(others))[0]
        shares = as_dense(self._across) / self._first[:, None]
        crossed = shares @ inverse
        variances = (1 / self._first + np.einsum("ij,ij->i", shares, crossed))[levels[0]]
        own = [level - self.edges[1] for level in levels[1:]]
        for one in own:
            variances += sum(inverse[one, other] for other in own) - 2 * crossed[levels[0], one]
        return np.asarray(variances)
