"""What to do instead of calling a function that formulas do not have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from glmkit.errors import FormulaError, suggestion
from glmkit.formula.syntax import Call, deparse, shorten

BAR_MEANING = (
    "A bar absorbs factors, as in y ~ x | id. It does not give a model for zeros, as in pscl, nor "
    "instruments. A random effect has parentheses, as in (1 | id)."
)
_ACROSS_ROWS = (
    "Its value in one row depends on other rows, which a function in env cannot see either. "
    "Compute it as a column of the data first."
)
_INSTEAD = {
    name: advice
    for names, advice in {
        "rank order sort ave lag lead shift diff cumsum cumprod cummax cummin cummean rollmean "
        "ecdf ntile row_number percent_rank dense_rank duplicated reorder fct_reorder fct_infreq "
        "fct_lump tapply table length len nrow seq_along mad weighted.mean "
        "argsort roll": _ACROSS_ROWS,
        "cr": "For a restricted cubic spline with k knots, use rcs(x, k).",
        "lo pspline": "For a penalised smooth, use s(x).",
        "te ti t2": "A smooth takes one variable. Use s(x) + s(z), or s(x, by = z).",
        "lsp": "For a linear spline, use bs(x, degree = 1, knots = ...).",
        "pol": "Use poly(x, degree, raw = TRUE).",
        "cut2 qcut": "Use cut(x, quantile(x), include.lowest = TRUE).",
        "findInterval digitize": "Use cut(x, breaks, right = FALSE, labels = FALSE).",
        "if_else case_when": "Use ifelse(test, yes, no).",
        "between": "Write low <= x & x <= high.",
        "which": "Give the condition itself, as in subset='age > 30'.",
        "not": "Python's `not` is written !.",
        "ln": "The natural logarithm is log(x).",
        "logit": "Use qlogis(p).",
        "expit": "Use plogis(x).",
    }.items()
    for name in names.split()
}


def unknown_function(call: Call, known: Iterable[str]) -> FormulaError:
    """The error for a call to none of the known functions."""
    label = shorten(deparse(call))
    name = call.name.removeprefix("numpy.").removeprefix("np.")
    if name in ("offset", "strata", "cs", "s"):
        return FormulaError(f"{label} must be a term of its own, added with +.")
    if name == "cluster":
        ways = " + ".join(map(deparse, call.operands))
        return FormulaError(
            f"Leave {label} out of the formula, and call .robust(cluster={ways!r}) on the fit."
        )
    near = suggestion(name, [other for other in known if _is_typo(name, str(other))])
    advice = _INSTEAD.get(name) or (
        f"{near} Compute it as a column of the data or, if it treats each row on its own, pass "
        f"it as env={{{call.function!r}: function}}."
    )
    return FormulaError(f"A formula has no function {call.function!r}. {advice.strip()}")


def _is_typo(typed: str, known: str) -> bool:
    """Whether one typing error explains it. Short names are too often alike by chance."""
    first, second = Counter(typed.casefold()), Counter(known.casefold())
    differing = (first - second).total() + (second - first).total()
    return differing <= (2 if min(len(typed), len(known)) > 4 else 1)
