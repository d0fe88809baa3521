"""How a factor's levels become columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from formulaic.transforms.contrasts import HelmertContrasts, PolyContrasts, SumContrasts

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import match_arguments
from glmkit.formula.limits import MAX_DEGREE
from glmkit.formula.syntax import Call, Node, Number, Text, deparse
from glmkit.frames.text import examples

_SCHEMES = ("treatment", "SAS", "sum", "helmert", "poly")
# R writes `contr.sum` or `sum`, and Python's formulas write `Sum`.
_SPELLINGS = {
    spelt: scheme for scheme in _SCHEMES for spelt in (scheme, scheme.title(), f"contr.{scheme}")
}
_MATRICES = {"sum": SumContrasts, "helmert": HelmertContrasts, "poly": PolyContrasts}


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


def read_contrast(call: Call) -> tuple[Contrast | None, dict[str, Node]]:
    """The scheme that a call of `C` names, and its arguments `x`, `levels` and `base`."""
    _, arguments = match_arguments(_c, call)
    choice = arguments.pop("contr", None)
    if choice is None:
        return None, arguments
    spelt = choice.function if isinstance(choice, Call) else deparse(choice).strip('"')
    if spelt not in _SPELLINGS:
        raise FormulaError(
            f"Unknown contrasts {spelt!r}. "
            f"The choices are: {', '.join(f'contr.{scheme}' for scheme in _SCHEMES)}."
        )
    if not isinstance(choice, Call):
        return Contrast(_SPELLINGS[spelt]), arguments
    _, settings = match_arguments(_python_scheme if spelt.istitle() else _r_scheme, choice)
    if "base" in settings:
        arguments["base"] = settings["base"]
    if level := settings.get("reference"):
        arguments["base"] = Text(deparse(level)) if isinstance(level, Number) else level
    return Contrast(_SPELLINGS[spelt], numbered=isinstance(settings.get("n"), Number)), arguments


def _c(x: Node, contr: None = None, *, base: None = None, levels: None = None) -> None:
    """The parameters of `C`."""


def _r_scheme(n: None = None, base: None = None) -> None:
    """The parameters of `contr.treatment`."""


def _python_scheme(reference: None = None) -> None:
    """The parameters of `Treatment`."""
