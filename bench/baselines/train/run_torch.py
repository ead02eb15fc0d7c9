"""PyTorch over Gloo: data-parallel SGD with Nesterov momentum. Effort is the number of epochs.

It is leaner than DistributedDataParallel: gradients are in closed form, batches are cut
beforehand, and a step has one AllReduce. The step size rises, and then falls to zero.
"""

import math
import os
import sys
import time
import warnings
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from harness import Fit, Trainer, serve, set_affinity
from problem import Problem
from tuning import Candidate, Options, Trial

MOMENTA = (0.9, 0.6)
# The share of the steps over which their size rises.
WARM_UP = 0.3
BATCHES = (128, 512, 2048)
# In units of one over the objective's largest curvature at zero.
STEPS = (1 / 2, 2, 8)
# Epochs all take as long, so tuning can go straight to the number that fills its time.
GROWTH = 64
CURVATURE = {"logistic": 0.25, "softmax": 0.5, "svm": 2.0, "linear": 1.0, "poisson": 1.0}

# This rank's rows of a batch, their transpose, and their targets.
Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Torch(Trainer):
    version = str(torch.__version__)

    def __init__(self, problem: Problem, request: dict[str, Any]) -> None:
        super().__init__(problem, request)
        self.rank = int(os.environ["WIRESUM_RANK"])
        self.ranks = int(os.environ["WIRESUM_WORLD_SIZE"])
        self.is_root = self.rank == 0
        self.fixed_batch: int | None = request["batch"]
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        torch.set_grad_enabled(False)
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ.get("WIRESUM_IFACE", "lo")
        store = dist.FileStore(os.path.join(sys.argv[1], "store"), self.ranks)
        timeout = timedelta(seconds=max(120, request["time_limit"]))
        dist.init_process_group(
            "gloo", store=store, rank=self.rank, world_size=self.ranks, timeout=timeout
        )
        self.cut: dict[int, list[Batch]] = {}
        # Gloo's threads spin, and can keep each other off a core for milliseconds.
        self.affinities = {
            "pinned": (list(os.sched_getaffinity(0)), os.SCHED_OTHER),
            "unpinned": (request["cpus"], os.SCHED_OTHER),
            "unpinned batch": (request["cpus"], os.SCHED_BATCH),
        }
        self.affinity = "pinned"

    def candidate(self, batch: int, step: float, momentum: float = MOMENTA[0]) -> Candidate:
        batch = self.fixed_batch or min(max(batch, 16), self.problem.rows)
        options = {"batch": batch, "step": step, "momentum": momentum, "threads": self.affinity}
        return Candidate(options, growth=GROWTH)

    def affinity_seconds(self, affinity: str) -> float:
        """The time of about 50 steps with the threads placed in this way."""
        options = {**self.candidate(BATCHES[1], 0.0).options, "threads": affinity}
        steps = len(self.batches(options["batch"]))
        return self.broadcast(
            Trial(0, self.fit(options, math.ceil(50 / steps)).seconds, 0.0)
        ).seconds

    def candidates(self) -> list[Candidate]:
        if self.ranks > 1:
            self.affinity = min(self.affinities, key=self.affinity_seconds)
        unit = self.broadcast(Trial(0, 0.0, 1 / self.curvature())).objective
        # A power of two, so that neighbouring steps meet exactly.
        unit = 2.0 ** round(math.log2(unit))
        grid = [self.candidate(batch, step * unit) for batch in BATCHES for step in STEPS]
        return list({str(one.options): one for one in grid}.values())

    def moved(self, best: Options, moves: list[tuple[float, float]]) -> list[Candidate]:
        batch, step, momentum = best["batch"], best["step"], best["momentum"]
        self.affinity = best["threads"]
        return [self.candidate(int(batch * a), step * b, momentum) for a, b in moves]

    def neighbours(self, best: Options) -> list[Candidate]:
        # A quarter of the memory takes four times the step.
        factor, momentum = (4, MOMENTA[1]) if best["momentum"] == MOMENTA[0] else (0.25, MOMENTA[0])
        other = self.candidate(best["batch"], factor * best["step"], momentum)
        return [*self.moved(best, [(1, 0.5), (1, 2)]), other]

    def alternatives(self, best: Options) -> list[Candidate]:
        others = [name for name in self.affinities if name != best["threads"] and self.ranks > 1]
        rebound = [Candidate({**best, "threads": name}, growth=GROWTH) for name in others]
        return self.neighbours(best) + self.moved(best, [(2, 1), (0.5, 1)]) + rebound

    def curvature(self) -> float:
        """By power iteration on a sample of the rows."""
        x = self.problem.x[:: max(1, self.problem.rows // 2048)]
        vector, size = np.ones(self.problem.features, np.float32), 0.0
        for _ in range(8):
            vector = x.T @ (x @ vector) / x.shape[0]
            size = float(np.linalg.norm(vector))
            vector /= max(size, 1e-30)
        return CURVATURE[self.problem.family] * (size + 1) + self.problem.l2

    def batches(self, batch: int) -> list[Batch]:
        if batch not in self.cut:
            order = np.random.default_rng(0).permutation(self.problem.rows)
            parts = np.array_split(order, math.ceil(len(order) / batch))
            self.cut = {batch: [self.batch(part[self.rank :: self.ranks]) for part in parts]}
        return self.cut[batch]

    def batch(self, rows: Any) -> Batch:
        problem = self.problem
        x, y = problem.x[rows], torch.from_numpy(problem.y[rows]).float()[:, None]
        if problem.family == "softmax":
            y = (y == torch.arange(problem.outputs)).float()
        elif problem.family == "svm":
            y = 2 * y - 1
        if problem.dense:
            return torch.from_numpy(x), torch.from_numpy(x).T, y
        csr = torch.sparse_csr_tensor(x.indptr, x.indices, x.data, x.shape)
        return csr, csr.to_sparse_coo().t().coalesce(), y

    def residuals(self, scores: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        family = self.problem.family
        if family == "softmax":
            return scores.softmax(1).sub_(y)
        if family == "logistic":
            return scores.sigmoid_().sub_(y)
        if family == "svm":
            return (y * scores - 1).clamp_(max=0).mul_(2 * y)
        return (scores.exp_() if family == "poisson" else scores).sub_(y)

    def fit(self, options: Options, effort: int) -> Fit:
        problem, batches = self.problem, self.batches(options["batch"])
        share, steps = len(batches) / problem.rows, effort * len(batches)
        rising, falling = max(WARM_UP * steps, 1), max((1 - WARM_UP) * steps, 1)
        random = np.random.default_rng(0)
        order = [at for _ in range(effort) for at in random.permutation(len(batches)).tolist()]
        model = torch.zeros(problem.features + 1, problem.outputs)
        gradient, velocity = torch.zeros_like(model), torch.zeros_like(model)
        w, bias, w_gradient, bias_gradient = model[:-1], model[-1], gradient[:-1], gradient[-1]
        step, momentum, waited = options["step"], options["momentum"], 0.0
        set_affinity(*self.affinities[options["threads"]])
        dist.barrier()
        began = time.perf_counter()
        for done, at in enumerate(order):
            x, transposed, y = batches[at]
            residuals = self.residuals(torch.addmm(bias, x, w), y).mul_(share)
            torch.addmm(w, transposed, residuals, beta=problem.l2 / self.ranks, out=w_gradient)
            torch.sum(residuals, 0, out=bias_gradient)
            if self.ranks > 1:
                asked = time.perf_counter()
                dist.all_reduce(gradient)
                waited += time.perf_counter() - asked
            torch.add(gradient, velocity, alpha=momentum, out=velocity)
            gradient.add_(velocity, alpha=momentum)
            model.sub_(gradient, alpha=step * min((done + 1) / rising, (steps - done) / falling))
        seconds = time.perf_counter() - began
        return Fit(model.T.double().numpy(), seconds, waited)

    def broadcast(self, trial: Trial) -> Trial:
        both = torch.tensor([trial.seconds, trial.objective], dtype=torch.float64)
        dist.broadcast(both, 0)
        return Trial(trial.effort, float(both[0]), float(both[1]))


if __name__ == "__main__":
    serve(Torch)
    if dist.is_initialized():
        dist.destroy_process_group()
