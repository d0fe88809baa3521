"""A fit's residuals, influence measures, goodness of fit, plots and report."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from glmkit.inference.checks.glance import glance
from glmkit.inference.checks.goodness import goodness_of_fit
from glmkit.inference.checks.influence import dfbetas, influence, variance_inflation
from glmkit.inference.checks.residuals import residuals
from glmkit.report.tests import TestTable
from glmkit.result.attributes import Attributes
from glmkit.result.page import write_report

if TYPE_CHECKING:
    from glmkit.result.plots import Plots


class Checks(Attributes):
    def residuals(self, type: str = "deviance", *, seed: int = 0) -> Any:
        """`"deviance"`, `"pearson"`, `"response"`, `"working"` or `"quantile"` residuals.

        A quantile residual is Φ⁻¹(u), with u drawn by `seed` between P(Y < y) and P(Y ≤ y), so it
        is standard normal under the model. A categorical response has a Pearson and a response
        residual for each category. A Cox model has `"martingale"` residuals, and `"score"` and
        `"schoenfeld"` ones for each coefficient.
        In R: `residuals(m, type)`, `statmod::qresiduals(m)`.

        >>> import glmkit as gk
        >>> m = gk.fit("breaks ~ wool + tension", gk.datasets.load("warpbreaks"), "poisson")
        >>> m.residuals("pearson").head(3).round(3).tolist()
        [-2.23, -1.598, 2.191]
        """
        return residuals(self._model, type, seed)

    def influence(self) -> Any:
        """Each row's `hat`, `cooks_d`, `std_residual`, `student_residual` and `dffits`.

        In a GLM, `cooks_d` is r²h / (φp(1 − h)²), for a Pearson residual r and leverage h.
        In R: `hatvalues`, `cooks.distance`, `rstandard`, `rstudent` and `dffits`.

        >>> import glmkit as gk
        >>> m = gk.fit("Volume ~ Girth + Height", gk.datasets.load("trees"))
        >>> m.influence().cooks_d.nlargest(1).round(3).to_dict()
        {30: 0.605}
        """
        return influence(self._model)

    def dfbetas(self) -> Any:
        """How far each row moves each coefficient: (β − β without the row) / standard error.

        In R: `dfbetas(m)`.

        >>> import glmkit as gk
        >>> m = gk.fit("Volume ~ Girth + Height", gk.datasets.load("trees"))
        >>> m.dfbetas().loc[30].round(2).tolist()
        [-0.74, 0.97, 0.34]
        """
        return dfbetas(self._model)

    def vif(self) -> pd.DataFrame:
        """Each term's generalised variance inflation factor: `gvif`, `df` and `se_factor`.

        `se_factor` is gvif^(1 / (2 df)): by how much collinearity widens the term's intervals.
        In R: `car::vif(m)`.

        >>> import glmkit as gk
        >>> gk.fit("Volume ~ Girth + Height", gk.datasets.load("trees")).vif().round(2)
                gvif  df  se_factor
        Girth   1.37   1       1.17
        Height  1.37   1       1.17
        """
        return variance_inflation(self._model)

    def glance(self) -> pd.DataFrame:
        """One row of fit statistics, with NaN for those that mean nothing for the model.

        `mcfadden` is 1 − loglik / null loglik, and `nagelkerke` is Cox and Snell's R² over its
        maximum. `concordance` is the share of pairs that the predictions put in the right order.
        In R: `broom::glance(m)`, `survival::concordance(m)`.

        >>> import glmkit as gk
        >>> m = gk.fit("low ~ smoke + lwt", gk.datasets.load("birthwt"), "binomial")
        >>> m.glance()[["nobs", "mcfadden", "concordance"]].round(3)
           nobs  mcfadden  concordance
        0   189     0.044         0.64
        """
        return glance(self._model)

    def goodness_of_fit(self, groups: int = 10) -> TestTable:
        """The tests of fit that hold for this model and these data. Notes say why others do not.

        `Deviance` and `Pearson` compare observed and expected counts over covariate patterns.
        `Hosmer-Lemeshow` and `Lipsitz` use `groups` of rows with similar predictions.
        `Overdispersion` is a score test. In R: `generalhoslem::logitgof` and `lipsitz.test`.

        >>> import glmkit as gk
        >>> girls = gk.datasets.load("menarche")
        >>> m = gk.fit("cbind(Menarche, Total - Menarche) ~ Age", girls, "binomial")
        >>> m.goodness_of_fit().frame.loc["Deviance"].round(2).tolist()
        [26.7, 23.0, 0.27]
        """
        return TestTable(goodness_of_fit(self._model, groups))

    @property
    def plot(self) -> Plots:
        """The plots, as in `m.plot.effect("x")`: `diagnostics`, `influence`, `calibration`,
        `roc`, `effect`, `latent`, `survival`, `coef`, `profile`, `parallel`, `ph` and `random`."""
        from glmkit.result.plots import Plots

        return Plots(self._model, self)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page of the model's tables, checks and plots.

        >>> import glmkit as gk, tempfile
        >>> m = gk.fit("Volume ~ Girth", gk.datasets.load("trees"))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     m.report(f"{folder}/trees.html").name
        'trees.html'
        """
        return write_report(self, self._model, path)
