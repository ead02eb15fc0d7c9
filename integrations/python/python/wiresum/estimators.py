"""scikit-learn estimators over wiresum's trainer of generalised linear models.

Both minimise  mean(loss(y, w·x + b)) + l2/2·‖w‖² + l1·‖w‖₁  on the features as they are.
"""

import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Error, UsageError
from ._native import Group, rounding_tolerance, train
from ._partition import ColumnPartition

try:
    from scipy.special import log_softmax
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_random_state
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "wiresum.estimators needs scikit-learn 1.6 or later: pip install -U scikit-learn"
    ) from error

if TYPE_CHECKING:
    from ._native import _Fitted

__all__ = ["GLMClassifier", "GLMRegressor"]

# The versions of the pickled state, and the type in which each sums its weights up.
_FORMATS = {1: "<f4", 2: "<f8"}
_Solver = Literal["auto", "saga", "newton", "sgd"]
_MATRIX: Mapping[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class _GLM(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share."""

    _MODELS: tuple[str, ...]
    coef_: NDArray[np.floating]
    intercept_: Any

    def _parameters(self) -> dict[str, object]:
        """Checks the names and types. The trainer checks the ranges."""
        if self.model not in self._MODELS:
            raise UsageError(f"model is {self.model!r}; use one of {', '.join(self._MODELS)}")
        if self.solver not in (solvers := get_args(_Solver)):
            raise UsageError(f"there is no solver {self.solver!r}; use one of {', '.join(solvers)}")
        parameters = {"model": self.model, "solver": self.solver, "class_weights": None}
        for name in ("l2", "l1", "step"):
            value = parameters[name] = getattr(self, name)
            if not isinstance(value, Real) and (name, value) != ("step", None):
                raise UsageError(f"{name} is {value!r}; give a number")
        for name in ("epochs", "batch", "micro_batch"):
            value = parameters[name] = getattr(self, name)
            if value is not None and not _is_count(value):
                raise UsageError(f"{name} is {value!r}; give a whole number from 0, or None")
        seed = self.random_state
        if not _is_count(seed):
            seed = 0 if seed is None else check_random_state(seed).randint(2**31)
        return {**parameters, "seed": seed}

    def _partition(self, matrix: Any, group: Group | None) -> ColumnPartition:
        return ColumnPartition(matrix, group, rounding_tolerance(self.l2))

    def _set_fitted(self, columns: ColumnPartition, fits: list["_Fitted"]) -> None:
        parts = [columns.gather_weights(fit["weights"], len(fit["bias"])) for fit in fits]
        weights = np.vstack(parts)
        bias = np.array([bias for fit in fits for bias in fit["bias"]])
        dtype = np.float32 if _fits_float32(weights) and _fits_float32(bias) else np.float64
        self.coef_, self.intercept_ = weights.astype(dtype), bias.astype(dtype)
        self.objective_ = sum(fit["objective"] for fit in fits)
        self.n_iter_ = max(fit["epochs"] for fit in fits)
        shortfalls = [fit["shortfall"] for fit in fits if fit["shortfall"]]
        self.converged_ = not shortfalls
        if shortfalls:
            message = f"training had not converged after {self.n_iter_} epochs: {shortfalls[0]}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _scores(self, X: ArrayLike) -> NDArray[np.float64]:
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, **_MATRIX)
        return np.asarray(matrix @ self.coef_.T.astype(np.float64) + self.intercept_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        version = 1 if all(_fits_float32(part) for part in _weights(state)) else 2
        return {**state, "_wiresum_format": version, "_wiresum_checksum": _checksum(state, version)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (found := state.pop("_wiresum_format", None)) not in _FORMATS:
            raise Error(
                f"this estimator was pickled in format {found}, but this release of wiresum "
                f"reads up to format {max(_FORMATS)}; upgrade wiresum"
            )
        if state.pop("_wiresum_checksum", None) != _checksum(state, found):
            raise Error("the pickled estimator's weights are damaged; fit it again")
        super().__setstate__(state)


class GLMClassifier(ClassifierMixin, _GLM):  # type: ignore[misc]
    """Logistic regression, or a linear support vector machine.

    Parameters
    ----------
    model : "logistic" or "svm"
        With more than two classes, "logistic" is softmax regression, and "svm" (the squared
        hinge) fits each class against the rest.
    l2, l1 : float
        The weights of the penalties. scikit-learn's C is 1 / (l2 * rows).
    class_weight : dict, "balanced" or None
    solver : "auto", "saga", "newton" or "sgd"
    step, epochs, batch, micro_batch : number or None
        A fixed step size, a cap on the epochs, the rows between two changes of the weights, and
        the rows in one AllReduce. The trainer chooses those that are None.
    random_state : int, RandomState or None
        Decides the order of the rows. None is 0, so that the ranks of a group agree.

    Attributes
    ----------
    classes_, coef_, intercept_, objective_, n_iter_, converged_
    """

    _MODELS = ("logistic", "svm")

    def __init__(
        self,
        model: Literal["logistic", "svm"] = "logistic",
        *,
        l2: float = 1e-4,
        l1: float = 0.0,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        solver: _Solver = "auto",
        step: float | None = None,
        epochs: int | None = None,
        batch: int | None = None,
        micro_batch: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.l2 = l2
        self.l1 = l1
        self.class_weight = class_weight
        self.solver = solver
        self.step = step
        self.epochs = epochs
        self.batch = batch
        self.micro_batch = micro_batch
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, group: Group | None = None) -> Self:
        """Fits the model. With `group`, every rank passes the same data, trains on its share of
        the columns, and gets the whole model."""
        with _on_all_ranks_or_none(group):
            parameters = self._parameters()
            matrix, labels = validate_data(self, X, y, **_MATRIX)
            check_classification_targets(labels)
            classes, of_row = np.unique(labels, return_inverse=True)
            if len(classes) < 2:
                raise UsageError(f"y has only one class, {classes[0]}; a classifier needs two")
            weights = compute_class_weight(self.class_weight, classes=classes, y=labels)
            columns = self._partition(matrix, group)

        def fit_one(targets: NDArray[Any], weights: list[float]) -> "_Fitted":
            own = parameters | ({"class_weights": weights} if self.class_weight else {})
            rows = targets.astype(np.uint32)
            return train(columns.shard, rows, len(weights), own, columns.fingerprint, group)

        if len(classes) > 2 and self.model == "svm":
            fits = [fit_one(of_row == index, [1.0, weight]) for index, weight in enumerate(weights)]
        else:
            parameters["model"] = self.model if len(classes) == 2 else "softmax"
            fits = [fit_one(of_row, weights.tolist())]
        self._set_fitted(columns, fits)
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """A score for each class, or with two classes, one that is positive for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class with the highest score."""
        scores = self.decision_function(X)
        best = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _is_logistic(self) -> bool:
        return self.model == "logistic"

    @available_if(_is_logistic)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The logarithm of `predict_proba`."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        return np.asarray(log_softmax(scores, axis=1))

    @available_if(_is_logistic)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The probability of each of `classes_`. Only for the logistic model."""
        return np.asarray(np.exp(self.predict_log_proba(X)))


class GLMRegressor(RegressorMixin, _GLM):  # type: ignore[misc]
    """Linear or Poisson regression. The other parameters are those of `GLMClassifier`.

    Parameters
    ----------
    model : "linear" or "poisson"
        The loss is (y − z)² / 2, or exp(z) − y·z, of the score z.

    Attributes
    ----------
    coef_, intercept_, objective_, n_iter_, converged_
    """

    _MODELS = ("linear", "poisson")

    def __init__(
        self,
        model: Literal["linear", "poisson"] = "linear",
        *,
        l2: float = 1e-4,
        l1: float = 0.0,
        solver: _Solver = "auto",
        step: float | None = None,
        epochs: int | None = None,
        batch: int | None = None,
        micro_batch: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.l2 = l2
        self.l1 = l1
        self.solver = solver
        self.step = step
        self.epochs = epochs
        self.batch = batch
        self.micro_batch = micro_batch
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, group: Group | None = None) -> Self:
        """Fits the model. `group` is as for `GLMClassifier.fit`."""
        with _on_all_ranks_or_none(group):
            parameters = self._parameters()
            matrix, values = validate_data(self, X, y, y_numeric=True, **_MATRIX)
            targets = np.array(values, np.float64)
            columns = self._partition(matrix, group)
        fit = train(columns.shard, targets, 0, parameters, columns.fingerprint, group)
        self._set_fitted(columns, [fit])
        self.coef_, self.intercept_ = self.coef_[0], float(self.intercept_[0])
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """The expected value of y."""
        scores = self._scores(X)
        return np.exp(scores) if self.model == "poisson" else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.model == "poisson"
        return tags


@contextmanager
def _on_all_ranks_or_none(group: Group | None) -> Iterator[None]:
    """Fails every rank if the block fails on any, so that none is left waiting."""
    if group is None:
        yield
        return
    if not isinstance(group, Group):
        raise UsageError(f"group must be a wiresum.Group, not {type(group).__name__}")
    try:
        yield
    except Exception:
        group.allgather(np.array(True))
        raise
    for rank in np.flatnonzero(group.allgather(np.array(False))):
        raise Error(f"rank {rank} could not start training; see its own message", int(rank))


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) < 2**64


def _fits_float32(values: NDArray[Any]) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.all(values.astype(np.float32) == values))


def _weights(state: Mapping[str, Any]) -> list[NDArray[Any]]:
    return [np.asarray(state.get(name, ())) for name in ("coef_", "intercept_")]


def _checksum(state: Mapping[str, Any], version: int) -> int:
    parts = (part.astype(_FORMATS[version]).tobytes() for part in _weights(state))
    return zlib.crc32(b"".join(parts))
