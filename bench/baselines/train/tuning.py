"""Finds the options with which a trainer reaches an objective soonest.

An *effort* is a whole number that makes a fit longer and better, such as a count of epochs.
Every decision follows from the trials alone, so ranks that agree on those stay in step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Options = dict[str, Any]

# Efforts that differ by less than this factor are not told apart.
RESOLUTION = 1.1
# A fit that takes this share of a budget has used it up.
ENOUGH = 0.75


@dataclass(frozen=True)
class Trial:
    effort: int
    seconds: float
    objective: float


@dataclass
class Candidate:
    options: Options
    max_effort: int = 1 << 20
    # The most that the effort grows at once. Newton's later steps take far longer than its first.
    growth: float = 2.0
    trials: list[Trial] = field(default_factory=list)

    def longest(self) -> Trial:
        return max(self.trials, key=lambda trial: trial.effort)

    def lowest(self) -> float:
        return min(trial.objective for trial in self.trials)


Related = Callable[[Options], list[Candidate]]


@dataclass
class Tuner:
    attempt: Callable[[Options, int], Trial]
    target: float
    time_limit: float
    # Hears of each trial that is the best so far.
    on_best: Callable[[Candidate, Trial], None]
    best: tuple[Candidate, Trial] | None = None
    known: list[Candidate] = field(default_factory=list)

    def tune(self, first: list[Candidate], neighbours: Related, alternatives: Related) -> None:
        """Halves the candidates until one reaches the target. Its alternatives get as long."""
        self.halve(first, neighbours)
        tried: list[Options] = []
        while self.best and self.reached(self.best[1]):
            fresh = [one for one in alternatives(self.best[0].options) if one.options not in tried]
            if not fresh:
                return
            tried.append(fresh[0].options)
            self.advance(self.register(fresh[0]), self.best[1].seconds)

    def halve(self, first: list[Candidate], neighbours: Related) -> None:
        budget = min(self.register(candidate).longest().seconds for candidate in first)
        survivors = len(self.known)
        while self.best and not self.reached(self.best[1]) and budget < self.time_limit:
            budget = min(max(2 * budget, 1e-3), self.time_limit)
            # None is said to have missed the limit before it has had all of that time.
            is_last = budget == self.time_limit
            survivors = len(self.known) if is_last else max(2, math.ceil(survivors / 2))
            ready = [one for one in self.known if self.can_continue(one, budget)]
            leaders = sorted(ready, key=Candidate.lowest)[:survivors]
            # The best step size moves as fits get longer, so the search follows it.
            for candidate in leaders[:1] + neighbours(self.best[0].options) + leaders[1:]:
                if not self.reached(self.best[1]):
                    self.advance(self.register(candidate), budget)

    def register(self, candidate: Candidate) -> Candidate:
        """The known candidate with these options. A new one first runs with the least effort."""
        for known in self.known:
            if known.options == candidate.options:
                return known
        self.known.append(candidate)
        self.run(candidate, 1)
        return candidate

    def can_continue(self, candidate: Candidate, budget: float) -> bool:
        last = candidate.longest()
        return (
            last.effort < candidate.max_effort
            and last.seconds < ENOUGH * budget
            and math.isfinite(last.objective)
            and not any(self.reached(trial) for trial in candidate.trials)
        )

    def advance(self, candidate: Candidate, budget: float) -> None:
        """Raises the effort within the budget, and narrows it down if it reaches the target."""
        while self.can_continue(candidate, budget):
            last = candidate.longest()
            factor = min(candidate.growth, budget / max(last.seconds, 1e-9))
            effort = max(last.effort + 1, int(last.effort * factor))
            self.run(candidate, min(effort, candidate.max_effort))
        self.narrow(candidate)

    def narrow(self, candidate: Candidate) -> None:
        while True:
            trials = sorted(candidate.trials, key=lambda trial: trial.effort)
            first = next((at for at, trial in enumerate(trials) if self.reached(trial)), 0)
            if first == 0:
                return
            short, long = trials[first - 1].effort, trials[first].effort
            if long <= max(short + 1, RESOLUTION * short):
                return
            self.run(candidate, max((short + long) // 2, long * 3 // 4))

    def run(self, candidate: Candidate, effort: int) -> None:
        trial = self.attempt(candidate.options, effort)
        candidate.trials.append(trial)
        if self.best is None or self.rank(trial) < self.rank(self.best[1]):
            self.best = (candidate, trial)
            self.on_best(candidate, trial)

    def reached(self, trial: Trial) -> bool:
        return trial.objective <= self.target

    def rank(self, trial: Trial) -> tuple[bool, float]:
        return (False, trial.seconds) if self.reached(trial) else (True, trial.objective)
