"""A fit's plots, one file a subject. Importing this loads matplotlib."""

from __future__ import annotations

from typing import Any, NoReturn

from glmkit.errors import GlmkitError
from glmkit.result.plots.checks import CheckPlots
from glmkit.result.plots.coefficients import CoefficientPlots
from glmkit.result.plots.effects import EffectPlots


class Plots(CheckPlots, EffectPlots, CoefficientPlots):
    """Each plot returns its new Figure, or draws on `ax` and returns that.

    A plot with several panels takes as many Axes, or divides the space of one.
    """

    def __repr__(self) -> str:
        return f"Plots: {', '.join(name for name in dir(Plots) if name[0] != '_')}"

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise GlmkitError(f"Name a plot: R's plot(m) is m.plot.diagnostics(). {self!r}.")
