"""R's formulas: syntax, evaluation, terms and factor coding."""

from glmkit.formula.building import build_model, model_matrix
from glmkit.formula.conversion import formula_text
from glmkit.formula.formula import Formula, parse, update_formula
from glmkit.formula.parser import parse_expression
from glmkit.formula.rows import Counts, ModelFrame
from glmkit.formula.spec import ResponseInfo, Spec
from glmkit.formula.surv import Survival
from glmkit.formula.syntax import deparse
from glmkit.formula.terms import Term, TermData

__all__ = [
    "Counts",
    "Formula",
    "ModelFrame",
    "ResponseInfo",
    "Spec",
    "Survival",
    "Term",
    "TermData",
    "build_model",
    "deparse",
    "formula_text",
    "model_matrix",
    "parse",
    "parse_expression",
    "update_formula",
]
