"""A model inside scikit-learn's tools."""

import pickle
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import glmkit as gk

BIRTHS = gk.datasets.load("birthwt").sample(frac=1, random_state=1)
X = BIRTHS[["lwt", "age", "smoke"]]
SIZE = pd.cut(BIRTHS.bwt, [0, 2500, 3200, 9999], labels=["small", "medium", "large"])
LABELS = {
    "numbers": BIRTHS.low,
    "logical": BIRTHS.low.to_numpy(bool),
    "one and two": BIRTHS.low + 1,
    "event first": BIRTHS.low.map({1: "case", 0: "control"}),
    "any text": BIRTHS.low.map({1: "b", 0: "a"}).tolist(),
    "three": SIZE,
}


@pytest.mark.parametrize("name", LABELS)
def test_a_classifier_scores_as_scikit_learns_own_does(name):
    ours = gk.Estimator("~ .", "multinomial" if name == "three" else "binomial")
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    # From scikit-learn 1.10, the penalty is alpha = 1 / C.
    theirs.set_params(**{"alpha": 1e-12} if hasattr(theirs, "alpha") else {"C": 1e12})
    ours, theirs = (make_pipeline(StandardScaler(), m).fit(X, LABELS[name]) for m in (ours, theirs))
    assert is_classifier(ours) and list(ours.classes_) == list(theirs.classes_)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), 1e-5)
    assert ours.score(X, LABELS[name]) == theirs.score(X, LABELS[name])


def test_a_regressor_with_weights_and_sparse_columns():
    coded = make_column_transformer((OneHotEncoder(drop="first"), ["race"]), sparse_threshold=1)
    columns, weights = coded.fit_transform(BIRTHS), BIRTHS.age
    ours, theirs = gk.Estimator(), LinearRegression()
    assert is_regressor(ours) and not hasattr(ours, "predict_proba")
    ours.fit(columns, BIRTHS.bwt, weights), theirs.fit(columns.toarray(), BIRTHS.bwt, weights)
    assert_allclose(ours.score(columns, BIRTHS.bwt), theirs.score(columns, BIRTHS.bwt))


def test_a_search_over_formulas_and_families_pickles():
    grid = {"formula": ["size ~ 1", "size ~ lwt + smoke"], "family": [gk.cumulative("probit")]}
    search = GridSearchCV(gk.Estimator(family="cumulative"), grid, scoring="neg_log_loss", cv=3)
    best = pickle.loads(pickle.dumps(search.fit(X, SIZE))).best_estimator_
    direct = gk.fit("size ~ lwt + smoke", X.assign(size=SIZE), gk.cumulative("probit"))
    assert_allclose(best.predict_proba(X), direct.predict(X)[best.classes_])
    with pytest.raises(NotFittedError):
        clone(best).predict(X)


def test_the_response_may_be_in_x_or_an_expression():
    expected = gk.fit("low ~ lwt", BIRTHS, "binomial", offset="age / 50").predict()
    for formula, y in [("low ~ lwt", None), ("I(low == 0) ~ lwt", BIRTHS.low)]:
        offset = "age / 50" if y is None else "-age / 50"
        model = gk.Estimator(formula, "binomial", offset=offset).fit(BIRTHS, y)
        assert_allclose(model.predict_proba(BIRTHS)[:, 1], expected)


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_survival_is_scored_by_concordance(family):
    data = gk.datasets.load("veteran")
    model = gk.Estimator("Surv(time, status) ~ karno", family)
    scores = cross_val_score(model, data[["karno"]], data[["status", "time"]], cv=2)
    assert_allclose(scores, cross_val_score(model, data, cv=2))
    assert_allclose(model.fit(data).score(data), model.model_.glance().concordance)


@pytest.mark.parametrize(
    ("arguments", "y", "words"),
    [
        ({"formula": "log(bwt) ~ lwt"}, BIRTHS.bwt, "Transform y"),
        ({"formula": "I(bwt < 2500) ~ lwt", "family": "binomial"}, BIRTHS.bwt, "Recode y"),
        ({"weights": BIRTHS.age}, BIRTHS.bwt, "not an array"),
        ({}, None, "no response"),
        ({}, BIRTHS.bwt[:5], "5 rows"),
    ],
)
def test_refusals(arguments, y, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.Estimator(**arguments).fit(X, y)


def test_only_the_estimator_needs_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "glmkit.estimator", raising=False)
    assert "Estimator" not in {*gk.__all__, *vars(gk)}
    with pytest.raises(gk.GlmkitError, match="needs scikit-learn"):
        gk.Estimator()
