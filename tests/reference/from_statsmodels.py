"""Runs the statsmodels side of every row of docs/from-statsmodels.md. From the project's root:

PYTHONPATH=tests python tests/reference/from_statsmodels.py
"""

import json

import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from guides import FORMULA, REFERENCE, by_start, data, filled, rows, thinned
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.iolib.summary2 import summary_col
from statsmodels.miscmodels.ordinal_model import OrderedModel

FAMILIES = {
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
MODELS = ["linear", *FAMILIES]


def model(setting, formula=FORMULA):
    if setting == "linear":
        return smf.ols(formula, data(setting))
    return smf.glm(formula, data(setting), family=FAMILIES[setting])


def estimates(fit):
    return [fit.params, fit.bse]


def converged(fit):
    """The same fit after Newton's method, as some default optimisers stop early."""
    return fit.model.fit(start_params=fit.params, method="newton", disp=False)


def namespace(setting):
    d = data(setting)
    names = globals() | {"d": d, "new": d.head(3), "f": "y ~ x", "a": 0.5}
    names |= {"y": d.y, "X": d[["x"]], "s": d.s, "w": d.w}
    names |= {"families": sm.families, "Gamma": sm.families.Gamma, "Log": sm.families.links.Log}
    names |= {"Exchangeable": sm.cov_struct.Exchangeable, "anova_lm": sm.stats.anova_lm}
    names |= {f.__name__: f for f in (OrderedModel, ConditionalLogit, summary_col)}
    names["pd"] = pd
    if setting in MODELS:
        # patsy puts factors first, and the order of the coefficients must be glmkit's.
        dummies = "y ~ a + b + x + I(1 * (g == 'b')) + I(1 * (g == 'c'))"
        names["model"] = model(setting, dummies)
        names["m"] = names["m1"] = names["model"].fit(tol=1e-13)
        names["m0"] = model(setting, "y ~ a + b").fit()
        names["with_factor"] = model(setting).fit()
    return names


LINEAR, COUNTS = ["linear"], ["poisson"]
#: By the start of a row's first cell: its settings, and the code for each result. $1 is the cell's
#: first code span.
CODE = {
    "Intercept": (LINEAR, "with_factor.params[['$1', '$2']]"),
    "C(g": (LINEAR, *2 * ["estimates(smf.ols('y ~ $1', d).fit())"]),
    "Q(": (LINEAR, *2 * ["estimates(smf.ols('y ~ $1', d).fit())"]),
    "standardize": (LINEAR, "estimates(smf.ols('y ~ $1', d).fit())"),
    "s + f": (LINEAR, "estimates(smf.glm('$1', d, family=families.Binomial()).fit())"),
    "A variable": (
        LINEAR,
        "(lambda cube: estimates(smf.ols('y ~ cube(x)', d).fit()))(lambda x: x**3)",
    ),
    "Arrays": (LINEAR, "estimates(sm.OLS($1=y, $2=sm.add_constant(X)).fit())"),
    "smf.ols": (LINEAR, "estimates($1)"),
    "smf.wls": (LINEAR, "estimates($1)"),
    "smf.logit": (["logistic"], "estimates($1)"),
    "smf.probit": (["logistic"], "estimates($1)"),
    "smf.poisson": (COUNTS, "estimates($1)"),
    "smf.glm": (["gamma"], "estimates($1)"),
    "var_weights": (
        LINEAR,
        "estimates(smf.glm(f, d, $1 d.n).fit())",
        "estimates(smf.glm(f, d, $2 d.n).fit())",
    ),
    ".fit(scale": (COUNTS, "estimates(smf.glm(f, d, family=families.Poisson())$1)"),
    "smf.negativebinomial": (COUNTS, "converged($1).params", "converged($1).bse[:2]"),
    "families.": (COUNTS, "estimates(smf.glm(f, d, family=$1).fit(tol=1e-13))"),
    "OrderedModel": (["ordinal"], "[part.iloc[0] for part in estimates(converged($1))]"),
    "smf.mnlogit": (["ordinal"], "[part.T for part in estimates($1)]"),
    "ConditionalLogit": (["logistic"], "estimates(converged($1))"),
    "smf.gee": (LINEAR, "$1.params", "$1.bse"),
    "params": (MODELS, "m.$1", "m.$2", "m.$3"),
    "tvalues": (MODELS, "m.$1", "m.$2"),
    "conf_int": (MODELS, "m.$1"),
    "llf": (MODELS, "m.$1", "m.$2", "m.$3"),
    "rsquared": (LINEAR, "m.$1", "smf.logit('event ~ a + b + x + g', d).fit().$2"),
    "fit(cov_type": (MODELS, "model.$1.bse"),
    'cov_type="cluster"': (MODELS, "model.fit($1, cov_kwds={'groups': d.id}).bse"),
    'cov_type="HAC"': (MODELS, "model.fit($1).bse"),
    "predict": (
        MODELS,
        "m.$1",
        "m.$2[['mean', 'mean_se']]",
        "m.$2[['mean_ci_lower', 'mean_ci_upper']]",
    ),
    "get_margeff": (["logistic"], "smf.logit('y ~ x + e', d).fit().$1.summary_frame().iloc[:, :2]"),
    "wald_test": (MODELS, "m.$1.pvalue", "[m.$2.effect, m.$2.sd]"),
    "compare_f_test": (LINEAR, "m.$1[1]", "(lambda m: $2)(with_factor).F[['a', 'b', 'x', 'g']]"),
    "resid_deviance": (MODELS[1:], "m.$1", "m.$2"),
    "resid_pearson": (LINEAR, "m.$1"),
    "get_influence": (
        MODELS,
        "m.$1.hat_matrix_diag",
        "m.$1.cooks_distance[0]",
        "m.$1.dfbetas",
    ),
    "summary_col": (
        LINEAR,
        "pd.to_numeric($1.tables[0].loc[['a', 'b']].stack())",
    ),
    "Ordinal thresholds": (
        ["ordinal"],
        "converged(OrderedModel(y, X, distr='logit').fit()).params[1:]",
    ),
    "aic": (LINEAR, "[m.$1, m.$2]"),
    "Tests and intervals": (["gamma"], "m.pvalues"),
    "The gamma log": (["gamma"], "m.llf"),
    "HC3": (COUNTS, "model.fit(cov_type='HC3').bse"),
    "Collinear": (LINEAR, "smf.ols('y ~ x + I(-x)', d).fit().params"),
    "An empty cell": (
        ["logistic"],
        "smf.glm('I(y * e) ~ I(1 - e)', d, family=families.Binomial()).fit().params.iloc[1] < -15",
    ),
    "Marginal effects of": (
        ["logistic"],
        "len(smf.logit('y ~ $1', d).fit().get_margeff().margeff)",
    ),
    "df_resid of": (["ordinal"], "[OrderedModel(y, X).fit().$1, smf.mnlogit(f, d).fit().$1]"),
    "The scale of a GEE": (
        LINEAR,
        "smf.gee(f, 'id', d).fit().$1",
        "smf.gee('count ~ x', 'id', d, family=families.Poisson()).fit().$1",
    ),
    "An exchangeable": (
        LINEAR,
        "smf.gee(f, 'id', d, cov_struct=Exchangeable()).fit().cov_struct.dep_params",
    ),
    "Leverage": (["gamma"], "m.get_influence().hat_matrix_diag"),
    "dfbetas": (COUNTS, "m.get_influence().$1"),
    "Sandwich errors": (["gamma"], "model.fit(cov_type='HC0', tol=1e-13).bse"),
}


def recorded(cell):
    settings, *code = by_start(CODE, cell)
    return {
        setting: [
            [float(f"{v:.7g}") for v in thinned(eval(filled(text, cell), namespace(setting)))]
            for text in code
        ]
        for setting in settings
    }


if __name__ == "__main__":
    cells = [row[0] for row in rows("from-statsmodels.md")]
    lines = ",\n".join(f"{json.dumps(cell)}: {json.dumps(recorded(cell))}" for cell in cells)
    (REFERENCE / "from_statsmodels.json").write_text(f"{{\n{lines}\n}}\n")
