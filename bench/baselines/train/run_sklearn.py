"""scikit-learn, with the fastest solver, type and thread count. Effort is `max_iter`."""

import time
import warnings
from typing import Any

import numpy as np
import sklearn
from harness import Fit, Trainer, serve, set_affinity
from problem import Problem
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits
from tuning import Candidate, Options

# A solver that factorises a matrix is tried up to this many unknowns.
DIRECT_UNKNOWNS = 2048
# Small enough that `max_iter` ends every fit.
TOLERANCE = 1e-15


class ScikitLearn(Trainer):
    version = sklearn.__version__

    def __init__(self, problem: Problem, request: dict[str, Any]) -> None:
        super().__init__(problem, request)
        set_affinity(request["cpus"])
        self.data = {"float32": problem.x}
        # wiresum's clock does not run while it checks its data either.
        sklearn.set_config(assume_finite=True)
        warnings.simplefilter("ignore")

    def solvers(self) -> list[str]:
        problem = self.problem
        small = problem.features * problem.outputs <= DIRECT_UNKNOWNS
        newton = ["newton-cholesky"] if small else []
        return {
            "logistic": ["lbfgs", "newton-cg", "sag", "saga", "liblinear", *newton],
            "softmax": ["lbfgs", "newton-cg", "sag", "saga", *newton],
            "poisson": ["lbfgs", *newton],
            "svm": ["primal", "dual"],
            "linear": ["lsqr", "sparse_cg", "sag"] + ["cholesky"] * (small and problem.dense),
        }[problem.family]

    def candidate(self, options: Options) -> Candidate:
        solver = options["solver"]
        if solver in ("newton-cg", "newton-cholesky", "liblinear", "primal"):
            return Candidate(options, max_effort=200, growth=1.3)
        return Candidate(options, max_effort=1 if solver == "cholesky" else 1 << 16)

    def candidates(self) -> list[Candidate]:
        common = {"dtype": "float32", "threads": self.cores}
        return [self.candidate({"solver": solver, **common}) for solver in self.solvers()]

    def alternatives(self, best: Options) -> list[Candidate]:
        variants = [{**best, "dtype": "float64"}, {**best, "threads": 1}]
        return self.candidates() + [self.candidate(one) for one in variants if one != best]

    def estimator(self, solver: str, effort: int) -> Any:
        problem = self.problem
        limits = {"max_iter": effort, "tol": TOLERANCE}
        if problem.family == "poisson":
            return PoissonRegressor(alpha=problem.l2, solver=solver, **limits)
        if problem.family == "linear":
            return Ridge(alpha=1 / problem.cost, solver=solver, random_state=0, **limits)
        # LIBLINEAR penalises the bias, and a larger constant feature makes that matter less.
        common = {"intercept_scaling": 10, "random_state": 0, **limits}
        if problem.family == "svm":
            return LinearSVC(C=problem.cost, dual=solver == "dual", **common)
        # Two rows of softmax weights are plus and minus half of one logistic row.
        cost = problem.cost * (2 if problem.outputs == 2 else 1)
        return LogisticRegression(C=cost, solver=solver, **common)

    def fit(self, options: Options, effort: int) -> Fit:
        dtype = options["dtype"]
        if dtype not in self.data:
            self.data[dtype] = self.problem.x.astype(dtype)
        model = self.estimator(options["solver"], effort)
        with threadpool_limits(options["threads"]):
            began = time.perf_counter()
            model.fit(self.data[dtype], self.problem.y)
            seconds = time.perf_counter() - began
        weights = np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])
        if self.problem.outputs == 2:
            weights = np.vstack([-weights / 2, weights / 2])
        return Fit(weights.astype(np.float64), seconds)


if __name__ == "__main__":
    serve(ScikitLearn)
