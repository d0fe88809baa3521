"""How a factor's levels become columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import ContrastsRegistry

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import match_arguments
from glmkit.formula.limits import MAX_DEGREE
from glmkit.formula.syntax import Call, Name, Node, Number, Text, deparse, is_call
from glmkit.frames.text import examples

#: R's name for each scheme, and formulaic's.
_SCHEMES = {name: name for name in ("treatment", "SAS", "sum", "helmert", "poly")} | {
    "sdif": "diff"
}
# R writes `contr.sum` or `sum`, and Python's formulas write `Sum`.
_SPELLINGS = {
    spelt: scheme
    for scheme, alias in _SCHEMES.items()
    for spelt in (scheme, alias.title(), f"contr.{scheme}", f"contr.{alias}")
}


@dataclass(frozen=True)
class Contrast:
    """One of R's `contr.*` schemes."""

    scheme: str = "treatment"
    #: The reference level of treatment contrasts, if it is not the first.
    base: str | None = None
    #: Whether columns take the number of their level, as after `contr.treatment(4)`.
    numbered: bool = False

    def coding(self, levels: tuple[str, ...], label: str) -> tuple[Floats, list[str]]:
        """The matrix with a row for each level, and the suffixes of its columns' names."""
        count = len(levels)
        if self.scheme == "poly" and count > MAX_DEGREE + 1:
            raise LimitError(
                f"{label} has {count:,} levels, and polynomial contrasts are limited to "
                f"{MAX_DEGREE + 1}. Use factor(), or poly() of low degree."
            )
        if self.base is not None and self.base not in levels:
            raise DataError(
                f"The reference level {self.base!r} of {label} has no rows. "
                f"Choose one of {examples(levels)}."
            )
        numbered = self.numbered or self.scheme in ("sum", "helmert")
        names = [str(number + 1) for number in range(count)] if numbered else list(levels)
        base = {} if self.base is None else {"base": names[levels.index(self.base)]}
        scheme = getattr(ContrastsRegistry, _SCHEMES[self.scheme])(**base)
        # Made densely, a large identity matrix would be copied twice.
        sparse = self.scheme == "treatment" and count > 256
        matrix = scheme.get_coding_matrix(names, sparse=sparse)
        if self.scheme == "sdif":
            suffixes = [f"{later}-{earlier}" for earlier, later in pairwise(names)]
        elif self.scheme == "helmert":
            suffixes = names[:-1]
        else:
            suffixes = scheme.get_coding_column_names(names)
        return np.ascontiguousarray(matrix.toarray("C") if sparse else matrix), suffixes


@dataclass(frozen=True)
class OwnContrast(Contrast):
    """The user's own matrix, in tuples so that it can be hashed."""

    scheme: str = "own"
    columns: tuple[tuple[float, ...], ...] = ()
    names: tuple[str, ...] = ()
    #: The level of each row, if the matrix says.
    rows: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: Any) -> OwnContrast:
        """From an array, a DataFrame or a mapping of columns."""
        try:
            table = pd.DataFrame(given).astype(np.float64)
        except (TypeError, ValueError):
            table = pd.DataFrame()
        if table.empty or not np.isfinite(table.to_numpy()).all():
            raise DataError("Its contrasts must be finite numbers, with a row for each level.")
        names = [n if isinstance(n, str) and n else str(at + 1) for at, n in enumerate(table)]
        rows = () if isinstance(table.index, pd.RangeIndex) else tuple(map(str, table.index))
        return cls(columns=(*map(tuple, table.to_numpy().T),), names=tuple(names), rows=rows)

    def coding(self, levels: tuple[str, ...], label: str) -> tuple[Floats, list[str]]:
        """As in R, too few columns are completed by others that are orthogonal to them."""
        matrix, count = np.array(self.columns).T, len(levels)
        if len(matrix) != count or {*(self.rows or levels)} != {*levels}:
            raise DataError(
                f"The contrasts of {label} need one row for each of its {count} levels in the rows "
                f"used ({examples(levels)}), but have {examples(self.rows) or len(matrix)}."
            )
        matrix = matrix[[*map(self.rows.index, levels)]] if self.rows else matrix
        spanned = np.column_stack([np.ones(count), matrix])
        width = spanned.shape[1]
        if np.linalg.matrix_rank(spanned) < width or len({*self.names}) < width - 1:
            raise DataError(
                f"The contrasts of {label} must be at most {count - 1} columns, with distinct "
                "names, independent of each other and of a constant."
            )
        rest = _complement(spanned) if width < count else matrix[:, :0]
        return np.hstack([matrix, rest]), [*self.names, *map(str, range(width, count))]


def _complement(columns: Floats) -> Floats:
    """The rest of Q, by Householder reflections scaled as in R's QR.

    A linear trend meets a pivot of exactly zero, where LAPACK's rounding picks another basis.
    """
    count, width = columns.shape
    work = np.hstack([columns, np.eye(count)])
    for k in range(width):
        normal = work[k:, k] / np.copysign(np.linalg.norm(work[k:, k]), work[k, k] or 1)
        normal[0] += 1
        work[k:] -= np.outer(normal, normal @ work[k:] / normal[0])
    return work[width:, width:].T


def read_contrast(
    call: Call, env: Mapping[str, Any], evaluate: Callable[[Node], Floats]
) -> tuple[Contrast | None, dict[str, Node]]:
    """The contrasts that a call of `C` gives, and its arguments `x`, `levels` and `base`."""
    _, arguments = match_arguments(_c, call)
    choice = arguments.pop("contr", None)
    if choice is None:
        return None, arguments
    spelt = choice.function if isinstance(choice, Call) else deparse(choice).strip('"')
    spelt = spelt.removeprefix("MASS::")
    if isinstance(choice, Name) and choice.name in env and spelt not in _SPELLINGS:
        return OwnContrast.of(env[choice.name]), arguments
    if isinstance(choice, Call) and is_call(choice, "c", "cbind"):
        pairs = zip(choice.keywords, choice.operands, strict=True)
        columns = {key or at: node for at, (key, node) in enumerate(pairs)}
        columns = columns if spelt == "cbind" else {0: choice}
        return OwnContrast.of({key: evaluate(node) for key, node in columns.items()}), arguments
    if spelt not in _SPELLINGS:
        raise FormulaError(
            f"Unknown contrasts {spelt!r}. The choices are: "
            f"{', '.join(f'contr.{scheme}' for scheme in _SCHEMES)}, cbind(), or a matrix in env."
        )
    if not isinstance(choice, Call):
        return Contrast(_SPELLINGS[spelt]), arguments
    _, settings = match_arguments(_python_scheme if spelt.istitle() else _r_scheme, choice)
    if "base" in settings:
        arguments["base"] = settings["base"]
    # In formulaic, the first argument of contr.treatment is the label of the base.
    level = settings["n"] if isinstance(settings.get("n"), Text) else settings.get("reference")
    if level:
        arguments["base"] = Text(deparse(level)) if isinstance(level, Number) else level
    return Contrast(_SPELLINGS[spelt], numbered=isinstance(settings.get("n"), Number)), arguments


def _c(x: Node, contr: None = None, *, base: None = None, levels: None = None) -> None:
    """The parameters of `C`."""


def _r_scheme(n: None = None, base: None = None) -> None:
    """The parameters of `contr.treatment`."""


def _python_scheme(reference: None = None) -> None:
    """The parameters of `Treatment`."""
