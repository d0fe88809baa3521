"""What only mixed, smooth, GEE and survival fits have."""

from __future__ import annotations

from typing import Any

import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.inference.effects.random import effects_table
from glmkit.inference.effects.ratios import hazard_ratios
from glmkit.inference.testing.smooths import smooth_table
from glmkit.result.attributes import Attributes


class Special(Attributes):
    def random_effects(self) -> pd.DataFrame:
        """Each group's effects: their conditional mode as `estimate`, and their conditional
        standard deviation as `std_error`, by group, level and term. In R: `lme4::ranef(m)`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + (1 | judge)", gk.datasets.load("wine"), "cumulative")
        >>> m.random_effects().loc["judge", "7", "(Intercept)"].round(1).tolist()
        [-1.5, 0.5]
        """
        return effects_table(self._estimates)

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """exp(−β / scale) for an exponential or Weibull fit, or a Cox model's exp(β), as in `tidy`.

        `std_error` is that of the log ratio, and allows for the estimated scale. The
        coefficients of splines and polynomials are not ratios, and are left out.
        In R: `exp(-coef(m) / m$scale)`, with `car::deltaMethod`.

        >>> import glmkit as gk
        >>> m = gk.fit("Surv(time, status) ~ karno", gk.datasets.load("veteran"), "weibull")
        >>> m.hazard_ratios().estimate.round(3).to_dict()
        {'karno': 0.966}
        """
        if not (self.family.censored and self.family.censored.proportional_hazards):
            raise GlmkitError(
                f"hazard_ratios() is for cox, exponential and weibull fits, not {self.family!r}. "
                "tidy(exponentiate=True) gives this model's own ratios."
            )
        return hazard_ratios(self._model, level)

    @property
    def smooths(self) -> pd.DataFrame:
        """Each smooth's `edf`, and the `statistic`, `df` and `p_value` of a test that it is zero.

        `edf` is tr((H + S)⁻¹H) over its coefficients, and 1 for a straight line. The statistic is
        a chi-square, or an F where errors have degrees of freedom. A fit with no smooths has no
        rows. In R: `summary(mgcv::gam(...))$s.table`.

        >>> import glmkit as gk
        >>> m = gk.fit("Volume ~ s(Girth)", gk.datasets.load("trees"))
        >>> m.smooths.edf.round(1).to_dict()
        {'s(Girth)': 3.0}
        """
        return smooth_table(self._estimates)

    @property
    def qic(self) -> float:
        """A GEE fit's −2 quasi-likelihood + 2 tr(Ω V), where Ω is the information of independent
        rows and V the sandwich. Smaller is better. In R: `geepack::QIC(m)`."""
        return float(self._gee("qic"))

    @property
    def correlation(self) -> pd.Series[float]:
        """A GEE fit's working correlation: `alpha`, or one value for each pair of times.
        In R: `m$geese$alpha`."""
        return pd.Series(self._gee("correlation"), dtype=float)

    def _gee(self, member: str) -> Any:
        if member not in self._model.stats.extras:
            raise _NotGee(f"Only a GEE fit has {member}. Pass correlation= to fit() for one.")
        return self._model.stats.extras[member]


class _NotGee(GlmkitError, AttributeError):
    """An AttributeError too, so that `hasattr` and editors can look over any fit."""
