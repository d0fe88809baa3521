"""What a paper reports of a fit: contrasts, and the regression table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from glmkit.inference.contrasts.table import contrasts
from glmkit.report.journal import JournalTable
from glmkit.report.labels import Labels
from glmkit.result.attributes import Attributes
from glmkit.result.journal import Options, layout

Names = str | Sequence[str] | None


class Paper(Attributes):
    def contrast(
        self,
        variable: Names = None,
        by: Names = None,
        *,
        values: Any = None,
        at: Mapping[str, Any] | None = None,
        exponentiate: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Differences in the linear predictor, (x₁ − x₀)β, with the columns of `tidy`.

        Each level is compared with the reference, and a number's third quartile with its first,
        through any splines and interactions. `values` chooses others, the reference first. `by`
        gives a contrast for each subgroup, and `p_interaction`. Other variables that matter are
        held at `at`, or at their median or commonest level, which the label then states.
        In R: `rms::contrast`, `summary` of an rms fit, `emmeans::contrast`.

        >>> import glmkit as gk
        >>> m = gk.fit("low ~ rcs(lwt, 4) + smoke * race", gk.datasets.load("birthwt"), "binomial")
        >>> m.contrast("lwt", exponentiate=True).estimate.round(2).to_dict()
        {'140 / 110': 1.04}
        >>> m.contrast("smoke", by="race", exponentiate=True).estimate.round(2).tolist()
        [4.84, 3.29, 1.15]
        """
        return contrasts(self._model, variable, by, values, at, exponentiate, level)

    def table(
        self,
        exponentiate: bool | None = None,
        unadjusted: bool = False,
        labels: Mapping[Any, str] | None = None,
        digits: int = 2,
        *,
        variables: Names = None,
        by: Names = None,
        values: Any = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        title: str = "",
    ) -> JournalTable:
        """A journal's regression table: levels with their counts, intervals, and a p for each term.

        It shows ratios if the model has them. A slope is per unit, and a curve is a `contrast`.
        `unadjusted` adds each variable's fit without the others, on the same rows. `labels` maps
        a column, or a pair of a column and a level, to its text. `by` shows one of the `variables`
        in subgroups, with tests of interaction. In R: `gtsummary::tbl_regression`.

        >>> import glmkit as gk
        >>> m = gk.fit("low ~ age + smoke", gk.datasets.load("birthwt"), "binomial")
        >>> print(m.table(labels={"smoke": "Smoking", ("smoke", 0): "No", ("smoke", 1): "Yes"}))
        Variable         N  Events  Odds ratio (95% CI)  P value
        age, per unit  189      59  0.95 (0.89, 1.01)       0.12
        Smoking                                            0.032
          No           115      29  Reference
          Yes           74      30  2.00 (1.06, 3.75)
        ...
        """
        options = Options(exponentiate, unadjusted, Labels.of(labels), digits, values, at, level)
        return JournalTable(layout(self, variables, by, options), str(title))
