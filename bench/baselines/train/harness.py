"""What every external trainer does: read `request.json`, tune or time, and respond."""

import contextlib
import json
import math
import os
import sys
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from problem import Problem, Weights
from tuning import Candidate, Options, Trial, Tuner

# All of tuning may take this many times the limit on one fit.
TUNING_LIMITS = 5
TRIES = 8


@dataclass(frozen=True)
class Fit:
    weights: Weights
    seconds: float
    wait_seconds: float = 0.0


class Trainer(ABC):
    version: str
    is_root = True

    def __init__(self, problem: Problem, request: dict[str, Any]) -> None:
        self.problem = problem
        self.cores: int = len(request["cpus"])

    @abstractmethod
    def candidates(self) -> list[Candidate]:
        """The options that tuning starts with."""

    @abstractmethod
    def alternatives(self, best: Options) -> list[Candidate]:
        """The options that might beat `best`."""

    @abstractmethod
    def fit(self, options: Options, effort: int) -> Fit:
        """Trains from zero. Only the solver is timed, with the data in the form that it likes."""

    def neighbours(self, best: Options) -> list[Candidate]:
        """The options that are tried beside the leader in every round."""
        return []

    def broadcast(self, trial: Trial) -> Trial:
        """The trial as all ranks are to see it."""
        return trial


def set_affinity(cpus: list[int], policy: int = os.SCHED_OTHER) -> None:
    """Keeps to these cores, as do the threads that imports have started."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cpus)
            os.sched_setscheduler(int(thread), policy, os.sched_param(0))


def serve(kind: type[Trainer]) -> None:
    folder = Path(sys.argv[1])
    request = json.loads((folder / "request.json").read_text())
    trainer = kind(Problem(folder), request)
    writing = threading.Lock()
    fits: list[Fit] = []

    def respond(options: Options, effort: int, earlier: list[Trial]) -> None:
        if not trainer.is_root:
            return
        history = [
            {"epoch": trial.effort, "seconds": trial.seconds, "objective": trial.objective}
            for trial in sorted(earlier, key=lambda trial: trial.effort)
            if trial.effort < effort and math.isfinite(trial.objective)
        ]
        fields = {
            "version": trainer.version,
            "choice": {"options": options, "effort": effort},
            "seconds": fits[0].seconds,
            "wait_seconds": fits[0].wait_seconds,
            "history": history,
        }
        with writing:
            fits[0].weights.tofile(folder / "weights")
            (folder / "response.json").write_text(json.dumps(fields))

    def attempt(options: Options, effort: int) -> Trial:
        fits[:] = [trainer.fit(options, effort)]
        objective = trainer.problem.objective(fits[0].weights)
        trial = trainer.broadcast(Trial(effort, fits[0].seconds, objective))
        if request["verbose"] and trainer.is_root:
            print(options, trial, file=sys.stderr)
        return trial

    def give_up() -> None:
        # A solver cannot be interrupted, and the best response so far is written already.
        with writing:
            (folder / "cut-short").touch()
            os._exit(0)

    if choice := request["choice"]:
        # The first fit of a process also pays for page faults and thread pools.
        trainer.fit(choice["options"], 1)
        # A solver that shuffles can miss where tuning reached the target. Only the last try counts.
        effort = choice["effort"]
        for _ in range(TRIES):
            trial = attempt(choice["options"], effort)
            if trial.objective <= request["target"] or trial.seconds > request["time_limit"]:
                break
            effort += math.ceil(effort / 10)
        respond(choice["options"], trial.effort, [])
        return
    watchdog = threading.Timer(max(TUNING_LIMITS * request["time_limit"], 10), give_up)
    watchdog.daemon = True
    watchdog.start()
    first = trainer.candidates()
    trainer.fit(first[0].options, 1)
    tuner = Tuner(
        attempt,
        request["target"],
        request["time_limit"],
        lambda candidate, trial: respond(candidate.options, trial.effort, candidate.trials),
    )
    try:
        tuner.tune(first, trainer.neighbours, trainer.alternatives)
    except RuntimeError:
        # Gloo's complaint that another rank's watchdog was the first to fire.
        if not (folder / "cut-short").exists():
            raise
