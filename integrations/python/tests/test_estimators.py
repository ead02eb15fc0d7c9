"""The estimators, against scikit-learn's own checks and its solvers' optima."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import wiresum
from wiresum.estimators import GLMClassifier, GLMRegressor

ROWS, L2 = 400, 0.01
C = 1 / (ROWS * L2)
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((ROWS, 12)) * (RANDOM.random((ROWS, 12)) < 0.4)
SCORES = X @ RANDOM.standard_normal((12, 3)) + RANDOM.standard_normal((ROWS, 3))
THREE = np.array(["a", "b", "c"])[SCORES.argmax(axis=1)]
TWO, VALUES, COUNTS = THREE == "a", SCORES[:, 0], RANDOM.poisson(np.exp(SCORES[:, 0] / 3))
FIXTURE = Path(__file__).with_name("fixtures") / "classifier-1.pickle"


@parametrize_with_checks(
    [GLMClassifier(), GLMClassifier("svm"), GLMRegressor(), GLMRegressor("poisson")]
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csc_array])
@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (GLMClassifier(l2=L2), linear_model.LogisticRegression(C=C), TWO),
        (GLMClassifier(l2=L2), linear_model.LogisticRegression(C=C), THREE),
        (
            GLMClassifier(l2=L2, class_weight="balanced"),
            linear_model.LogisticRegression(C=C, class_weight="balanced"),
            THREE,
        ),
        (GLMClassifier("svm", l2=L2), svm.LinearSVC(C=C, intercept_scaling=10), THREE),
        (GLMRegressor(l2=L2), linear_model.Ridge(1 / C), VALUES),
        (GLMRegressor(l2=0, l1=0.05), linear_model.Lasso(0.05), VALUES),
        (GLMRegressor("poisson", l2=L2), linear_model.PoissonRegressor(alpha=L2), COUNTS),
    ],
)
def test_the_weights_are_those_of_scikit_learns_solver(ours, theirs, y, layout):
    ours.fit(layout(X), y)
    theirs.fit(X, y)
    assert ours.converged_
    assert ours.coef_.shape == theirs.coef_.shape
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=0.04)
    for method in ("predict_proba", "decision_function", "predict"):
        if hasattr(theirs, method):
            found, expected = getattr(ours, method)(layout(X)), getattr(theirs, method)(X)
            np.testing.assert_allclose(found, expected, atol=0.1, rtol=0.05)
            break


def test_repeated_and_unsorted_sparse_entries_count_as_scipy_counts_them():
    untidy = sparse.csr_array(([1.0, 2, 3, 4], [1, 0, 1, 0], [0, 3, 4, 4]), shape=(3, 2))
    tidy = sparse.csr_array(untidy.toarray())
    fits = [GLMRegressor().fit(matrix, [1, 2, 4]).coef_.tolist() for matrix in (untidy, tidy)]
    assert fits[0] == fits[1]
    assert untidy.nnz == 4


def test_a_grid_search_over_a_pipeline_finds_the_better_penalty():
    pipeline = make_pipeline(StandardScaler(), GLMClassifier())
    search = GridSearchCV(pipeline, {"glmclassifier__l2": [1e3, 1e-2]}, cv=3)
    search.fit(*datasets.load_wine(return_X_y=True))
    assert search.best_params_ == {"glmclassifier__l2": 1e-2}
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("matrix", [X, sparse.csr_array(X), X[:, :2], sparse.csr_array(X[:, :1])])
def test_a_group_gives_every_rank_the_whole_model(switch, matrix):
    before = switch.completed()
    fits = switch.ranks(3, lambda group: GLMClassifier(l2=L2).fit(matrix, THREE, group))
    assert switch.completed() >= before + fits[0].n_iter_
    assert len({fit.coef_.tobytes() + fit.intercept_.tobytes() for fit in fits}) == 1
    single = GLMClassifier(l2=L2).fit(matrix, THREE)
    assert fits[0].objective_ == pytest.approx(single.objective_, rel=1e-3)
    np.testing.assert_allclose(fits[0].coef_, single.coef_, atol=0.05)


@pytest.mark.parametrize(
    ("fit", "complaint"),
    [
        (lambda g: GLMRegressor().fit(X + g.rank, VALUES, g), "disagree on the data"),
        (lambda g: GLMRegressor(l2=g.rank).fit(X, VALUES, g), "disagree on l2"),
    ],
)
def test_ranks_that_differ_all_fail(switch, fit, complaint):
    assert all(complaint in str(error) for error in switch.ranks(2, fit))


@pytest.mark.parametrize(
    ("solver", "factor", "complaint"), [("saga", np.nan, "NaN"), ("adam", 1, "no solver")]
)
def test_bad_input_on_one_rank_fails_all_and_the_group_goes_on(switch, solver, factor, complaint):
    def work(group):
        model = GLMRegressor(solver=["saga", solver][group.rank])
        with pytest.raises((ValueError, wiresum.Error)) as caught:
            model.fit(X * [1, factor][group.rank], VALUES, group)
        group.barrier()
        return str(caught.value)

    first, second = switch.ranks(2, work)
    assert "rank 1 could not start" in first
    assert complaint in second


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"model": "svm"}, "model is 'svm'; use one of linear, poisson"),
        ({"model": "poisson"}, "takes labels from 0"),
        ({"l2": -1}, "^l2 is -1"),
        ({"l1": "much"}, "l1 is 'much'"),
        ({"epochs": -1}, "epochs is -1"),
        ({"batch": 2, "micro_batch": 4}, "^micro_batch 4 is larger than batch 2"),
        ({"solver": "adam"}, "no solver"),
    ],
)
def test_a_wrong_parameter_is_named(parameters, complaint):
    with pytest.raises(wiresum.UsageError, match=complaint):
        GLMRegressor(**parameters).fit(X, VALUES)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_values_beyond_float32_are_refused(layout):
    with pytest.raises(ValueError, match="too large for float32"):
        GLMRegressor().fit(layout(X * 1e200), VALUES)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_column_below_float32_is_refused_where_no_penalty_hides_it(layout):
    matrix = layout(X * np.where(np.arange(12) == 3, 1e-60, 1))
    with pytest.raises(ValueError, match="column 3 of X is too small"):
        GLMRegressor(l2=0).fit(matrix, VALUES)
    assert GLMRegressor().fit(matrix, VALUES).converged_


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_a_column_of_times_fits_as_it_does_without_its_offset(layout, solver):
    near = np.round(1000 * X[:, :3])
    far = near + np.array([1.7e12, 0, 0])
    expected = GLMRegressor().fit(near, VALUES)
    model = GLMRegressor(solver=solver).fit(layout(far), VALUES)
    assert model.converged_
    assert model.coef_.dtype == np.float64
    assert model.predict(layout(far)) == pytest.approx(expected.predict(near), abs=1e-4)


def test_separable_classes_without_a_penalty_are_reported():
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not GLMClassifier(l2=0).fit(X, X[:, 0] > 0).converged_


def test_scores_of_float32_input_are_summed_in_float64():
    model = GLMRegressor().fit(X[:, :2], VALUES)
    model.coef_, model.intercept_ = np.float32([1, 1]), -(2.0**30)
    assert model.predict(np.float32([[2**30, 1]])).tolist() == [1]


def test_weights_that_float32_cannot_hold_are_pickled_whole_as_format_2():
    model = GLMRegressor().fit(X[:, :2], VALUES)
    model.coef_, model.intercept_ = np.array([1 + 1e-12, -1]), 0.5
    stored = pickle.dumps(model)
    assert model.__getstate__()["_wiresum_format"] == 2
    assert pickle.loads(stored).coef_.tolist() == [1 + 1e-12, -1]
    with pytest.raises(wiresum.Error, match="damaged"):
        pickle.loads(stored.replace(model.coef_.tobytes(), np.array([1.0, -1]).tobytes()))


def test_stopping_at_the_cap_warns():
    with pytest.warns(ConvergenceWarning, match="after 1 epochs"):
        assert not GLMClassifier(epochs=1).fit(X, THREE).converged_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_format_1_is_read_and_damage_or_a_later_format_is_refused():
    stored = FIXTURE.read_bytes()
    model = pickle.loads(stored)
    assert model.predict([[-1, 0], [3, 0]]).tolist() == ["no", "yes"]
    with pytest.raises(wiresum.Error, match="damaged"):
        pickle.loads(stored.replace(model.coef_.tobytes(), (-model.coef_).tobytes()))
    with pytest.raises(wiresum.Error, match="format 3"):
        GLMClassifier().__setstate__(model.__getstate__() | {"_wiresum_format": 3})
