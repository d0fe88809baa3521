"""A model as a scikit-learn estimator. Importing this module loads scikit-learn."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd

from glmkit.design.likelihood import stacked
from glmkit.errors import DataError, GlmkitError
from glmkit.families import resolve_family
from glmkit.families.base import Family
from glmkit.fitting import Fit, fit
from glmkit.formula import formula_text, parse
from glmkit.formula.syntax import Name, is_call, names_in
from glmkit.inference.checks.outcomes import has_outcomes

try:
    from sklearn import metrics, utils
    from sklearn.base import BaseEstimator
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_is_fitted
except ModuleNotFoundError as error:
    raise GlmkitError("gk.Estimator needs scikit-learn: pip install 'glmkit[sklearn]'.") from error

#: What the response of a one-sided formula is called.
_RESPONSE = "y"


class Estimator(BaseEstimator):  # type: ignore[misc]
    """`glmkit.fit` for Pipeline, cross_val_score and GridSearchCV. In R: a `parsnip` model.

    The arguments are those of `fit`. `X` is a data frame, or an array whose columns are `x0`, `x1`
    and so on. `y` fills the columns that the response reads, and may be left out if `X` has them.
    Binary and categorical families make a classifier. Once fitted, `model_` is the `Fit`.

    >>> import glmkit as gk
    >>> from sklearn.model_selection import cross_val_score
    >>> births = gk.datasets.load("birthwt")
    >>> model = gk.Estimator("low ~ lwt + smoke + race", "binomial")
    >>> cross_val_score(model, births, births.low, scoring="roc_auc").shape
    (5,)
    """

    def __init__(
        self,
        formula: Any = "~ .",
        family: Any = "gaussian",
        *,
        weights: str | None = None,
        freq: str | None = None,
        offset: str | None = None,
        subset: str | None = None,
        information: str | None = None,
        method: str | None = None,
        quadrature: int | None = None,
        correlation: Any = None,
        design: Any = None,
        env: Mapping[str, Any] | None = None,
    ) -> None:
        # scikit-learn finds the parameters in this signature, and needs each kept as it came.
        self.formula, self.family = formula, family
        self.weights, self.freq, self.offset, self.subset = weights, freq, offset, subset
        self.information, self.method, self.quadrature = information, method, quadrature
        self.correlation, self.design, self.env = correlation, design, env

    @property
    def _family(self) -> Family:
        return resolve_family(self.family)

    def _classifies(self) -> bool:
        return has_outcomes(self._family)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.sparse = True
        if self._classifies():
            tags.estimator_type = "classifier"
            tags.classifier_tags = utils.ClassifierTags(multi_class=not self._family.binary)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", utils.RegressorTags()
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` takes the place of `weights`."""
        arguments = self.get_params(deep=False)
        for name in ("weights", "freq", "offset", "subset"):
            if not isinstance(arguments[name], str | None):
                raise GlmkitError(
                    f"An Estimator is fitted to different rows in turn, so {name} must be a column "
                    "of X or an expression, and not an array."
                )
        if sample_weight is not None:
            if self.weights is not None:
                raise GlmkitError("Give weights= or sample_weight=, not both.")
            arguments["weights"] = np.asarray(sample_weight)
        frame = _frame(X)
        arguments["formula"], data, labels = self._with_response(frame, y)
        if self._family.binary and labels is not None and _name(self.formula):
            data = data.assign(**{_name(self.formula): _as_event(labels)})
        self.model_ = fit(data=data, **arguments)
        self.n_features_in_ = frame.shape[1]
        if hasattr(X, "columns"):
            self.feature_names_in_ = frame.columns.to_numpy(object)
        if self._classifies():
            self.classes_, self._categories = _classes(self.model_, labels)
        return self

    def _with_response(self, frame: pd.DataFrame, y: Any) -> tuple[str, pd.DataFrame, Any]:
        """The two-sided formula, the data with the response, and that as one column if it is."""
        parsed, name = parse(self.formula), _name(self.formula)
        formula = formula_text(self.formula)
        if parsed.response is None:
            if y is None or name in frame:
                raise GlmkitError(f"{formula!r} has no response. Name it, as in 'died {formula}'.")
            formula = f"{name} {formula}"
        if y is None:
            return formula, frame, frame.get(name)
        given = pd.DataFrame(y).reset_index(drop=True)
        if len(given) != len(frame):
            raise DataError(f"y has {len(given):,} rows, and X has {len(frame):,}.")
        node = parsed.expressions.get(parsed.response or "", Name(name))
        if not (name or self._classifies() or is_call(node, "Surv")):
            raise GlmkitError(
                f"Predictions of {parsed.response} would be scored against y itself. Transform y "
                "first, and give it a plain name in the formula."
            )
        wanted = [each for each in dict.fromkeys(names_in(node)) if each not in (self.env or {})]
        if set(wanted) <= set(given.columns):
            given = given[wanted]
        if given.shape[1] == len(wanted):
            frame = frame.assign(**{k: given.iloc[:, j].array for j, k in enumerate(wanted)})
        elif name or not set(wanted) <= set(frame.columns):
            raise DataError(f"y needs one column for each of {', '.join(wanted)}.")
        return formula, frame, given.iloc[:, 0] if given.shape[1] == 1 else None

    def _predicted(self, X: Any) -> Any:
        check_is_fitted(self)
        frame = _frame(X)
        if not hasattr(X, "keys") and not hasattr(X, "columns"):
            if frame.shape[1] != self.n_features_in_:
                raise DataError(f"X has {frame.shape[1]} columns, not {self.n_features_in_}.")
            frame.columns = getattr(self, "feature_names_in_", frame.columns)
        return self.model_.predict(frame).to_numpy(float)

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each of `classes_`."""
        predicted = self._predicted(X)
        if predicted.ndim == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        return np.where(self._categories < 0, 0.0, predicted[:, self._categories])

    def predict(self, X: Any) -> Any:
        """A classifier's likeliest class, and otherwise what `Fit.predict` gives."""
        if not self._classifies():
            return self._predicted(X)
        probabilities = self.predict_proba(X)
        if (unknown := np.isnan(probabilities).any(axis=1)).any():
            raise DataError(
                f"{unknown.sum():,} of the rows have no class, because a predictor is missing or "
                "the model leaves them open. Impute or drop them, or use predict_proba."
            )
        return self.classes_[probabilities.argmax(axis=1)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """A classifier's accuracy, a survival model's concordance, and otherwise R²."""
        check_is_fitted(self)
        frame = _frame(X)
        if self._family.censored:
            if sample_weight is not None:
                raise GlmkitError("To weight a concordance, name a column of X as weights=.")
            table = self.model_.validate(self._with_response(frame, y)[1])
            return float(table.frame.estimate["concordance"])
        if y is None and (y := frame.get(_name(self.formula))) is None:
            raise GlmkitError("A score needs y, unless the response is a plain column of X.")
        measure = metrics.accuracy_score if self._classifies() else metrics.r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))


def _name(formula: Any) -> str:
    """The response's column, or nothing if it is an expression."""
    parsed = parse(formula)
    node = parsed.expressions[parsed.response] if parsed.response else Name(_RESPONSE)
    return node.name if isinstance(node, Name) else ""


def _frame(X: Any) -> pd.DataFrame:
    if hasattr(X, "columns") and not isinstance(X, pd.DataFrame):
        X = nw.from_native(X, eager_only=True).to_pandas()
    frame = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X).infer_objects()
    return frame.rename(columns=lambda name: name if isinstance(name, str) else f"x{name}")


def _as_event(labels: pd.Series[Any]) -> Any:
    """Any two labels will do, as for other classifiers."""
    plain = labels.nunique() != 2 or labels.dropna().isin([0, 1]).all()
    return labels.array if plain else pd.Categorical(labels)


def _classes(fitted: Fit, labels: pd.Series[Any] | None) -> tuple[Any, Any]:
    """The classes, sorted as scikit-learn's metrics assume, and the model's category for each:
    −1 for a class that had no row in the fit."""
    model = fitted._model
    coded = stacked(model.blocks, lambda block: block.outcome.y)
    if labels is None or coded.dtype.kind == "f":
        own = np.array(model.family.classes or [0, 1])
        return np.sort(own), np.argsort(own)
    rows = stacked(model.blocks, lambda block: np.asarray(block.origin.rows))
    classes = np.unique(np.asarray(labels.dropna()))
    places = np.searchsorted(classes, np.asarray(labels.iloc[rows]))
    categories = np.full(len(classes), -1)
    categories[places] = coded
    if (categories[places] != coded).any() or len(set(places)) != len(set(coded)):
        raise DataError(
            f"The values of y are not the categories of {model.spec.response.name}, so predictions "
            "cannot be scored against them. Recode y first, and name it plainly in the formula."
        )
    return classes, categories
