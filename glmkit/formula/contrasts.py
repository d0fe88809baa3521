"""How a factor's levels become columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from formulaic.transforms.contrasts import HelmertContrasts, PolyContrasts, SumContrasts

from glmkit.arrays import Floats
from glmkit.errors import DataError, LimitError
from glmkit.formula.limits import MAX_DEGREE
from glmkit.frames.text import examples

SCHEMES = ("treatment", "SAS", "sum", "helmert", "poly")
_MATRICES = {"sum": SumContrasts, "helmert": HelmertContrasts, "poly": PolyContrasts}


@dataclass(frozen=True)
class Contrast:
    """One of R's `contr.*` schemes."""

    scheme: str = "treatment"
    #: The reference level of treatment contrasts, if it is not the first.
    base: str | None = None
    #: Whether columns take the number of their level, as when R is given the function itself.
    numbered: bool = False

    def coding(self, levels: tuple[str, ...], label: str) -> tuple[Floats, list[str]]:
        """The matrix with a row for each level, and the suffixes of its columns' names."""
        count = len(levels)
        numbers = [str(number + 1) for number in range(count)]
        if self.scheme == "poly" and count > MAX_DEGREE + 1:
            raise LimitError(
                f"{label} has {count:,} levels, and polynomial contrasts are limited to "
                f"{MAX_DEGREE + 1}. Use factor(), or poly() of low degree."
            )
        if self.scheme in _MATRICES:
            matrix = np.asarray(_MATRICES[self.scheme]().get_coding_matrix(range(count)))
            if self.scheme == "poly":
                numbers = [".L", ".Q", ".C", *(f"^{degree}" for degree in numbers[3:])]
            return matrix, numbers[: count - 1]
        if self.base is not None and self.base not in levels:
            raise DataError(
                f"The reference level {self.base!r} of {label} has no rows. "
                f"Choose one of {examples(levels)}."
            )
        base = levels.index(self.base or levels[-1 if self.scheme == "SAS" else 0])
        names = numbers if self.numbered else list(levels)
        matrix = np.zeros((count, count - 1))
        matrix[np.delete(np.arange(count), base), np.arange(count - 1)] = 1
        return matrix, names[:base] + names[base + 1 :]
