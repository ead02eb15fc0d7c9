"""LIBLINEAR, through its authors' Python package. Effort n stands for the tolerance 2^(-n/2)."""

import ctypes
import time
from importlib import metadata
from typing import Any

import numpy as np
from harness import Fit, Trainer, serve, set_affinity
from liblinear import liblinear
from problem import Problem
from scipy import sparse
from tuning import Candidate, Options

# The numbers of the primal and the dual solver.
SOLVERS = {"logistic": (0, 7), "svm": (2, 1), "linear": (11, 12)}
# The solvers that the multi-core edition runs on several threads.
PARALLEL = (0, 1, 2, 11)


class Liblinear(Trainer):
    def __init__(self, problem: Problem, request: dict[str, Any]) -> None:
        super().__init__(problem, request)
        set_affinity(request["cpus"])
        packages = metadata.packages_distributions().get("liblinear", [])
        self.version = " ".join(f"{name} {metadata.version(name)}" for name in packages)
        defaults = liblinear.parameter("-q")
        self.can_free_bias = hasattr(defaults, "regularize_bias")
        self.can_thread = hasattr(defaults, "nr_thread")
        self.data = liblinear.problem(problem.y, sparse.csr_matrix(problem.x), 1)

    def candidates(self) -> list[Candidate]:
        primal, dual = SOLVERS[self.problem.family]
        # Only -R solves our problem exactly. A larger constant feature weakens the bias's penalty.
        first = f"-s {primal} -B 1 -R" if self.can_free_bias else f"-s {primal} -B 10"
        all_flags = [first, f"-s {dual} -B 1", f"-s {dual} -B 10"]
        if self.can_thread and self.cores > 1:
            parallel = [flags for flags in all_flags if int(flags.split()[1]) in PARALLEL]
            all_flags = [f"{flags} -m {self.cores}" for flags in parallel] + all_flags
        return [Candidate({"flags": flags}, max_effort=60, growth=1.5) for flags in all_flags]

    def alternatives(self, best: Options) -> list[Candidate]:
        return self.candidates()

    def fit(self, options: Options, effort: int) -> Fit:
        problem = self.problem
        # Its squared loss has no factor of a half.
        cost = problem.cost / (2 if problem.family == "linear" else 1)
        # A dual solver's tolerance is on margins, and is useful well above 1.
        is_dual = int(options["flags"].split()[1]) == SOLVERS[problem.family][1]
        tolerance = (16 if is_dual else 1) * 2 ** (-effort / 2)
        settings = liblinear.parameter(f"{options['flags']} -c {cost} -e {tolerance} -p 0 -q")
        # It can add the constant feature or remove it, but not change its value.
        self.data.set_bias(-1)
        self.data.set_bias(settings.bias)
        if refusal := liblinear.liblinear.check_parameter(self.data, settings):
            raise ValueError(refusal)
        # The dual solvers shuffle with rand().
        ctypes.CDLL(None).srand(1)
        began = time.perf_counter()
        trained = liblinear.liblinear.train(self.data, settings)
        seconds = time.perf_counter() - began
        model = liblinear.toPyModel(trained)
        weights = np.ctypeslib.as_array(model.w, (1, problem.features + 1)).copy()
        weights[0, -1] *= settings.bias
        # Its weights speak for the label that it lists first.
        if problem.family != "linear" and model.label[0] == 0:
            weights = -weights
        return Fit(weights, seconds)


if __name__ == "__main__":
    serve(Liblinear)
