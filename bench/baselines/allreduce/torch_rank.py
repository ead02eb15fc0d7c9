"""Times torch.distributed.all_reduce as one rank, through any backend.

This is the twin of measure.rs and pattern.rs: the same inputs, checks, batches and clock. The
arguments are the backend, and either one round as JSON or a tcp:// address at which to meet. Rounds
then come as coprocess.rs describes. Rank 0 writes `times` beside this file.
"""

import importlib
import json
import os
import statistics
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from time import perf_counter_ns

import numpy as np
import torch
import torch.distributed as dist

MAX_BATCH = 4096
MAX_RUN, RUN_BYTES = 64, 1 << 16
TRIAL_NS = 100_000_000
TYPES = {"i32": np.int32, "f32": np.float32, "f64": np.float64}
# Gloo would wait half an hour for a rank that is gone.
TIMEOUT = timedelta(minutes=5)


@dataclass(frozen=True)
class Limits:
    budget_ns: int
    min_calls: int
    max_calls: int

    def next_batch(self, done: int, elapsed_ns: int) -> int:
        if done < self.min_calls:
            return min(self.min_calls - done, MAX_BATCH)
        fit = max(self.budget_ns - elapsed_ns, 0) // (elapsed_ns // max(done, 1) + 1)
        return min(fit, done, self.max_calls - done, MAX_BATCH)


class CallTimer:
    """Makes checked calls of one size.

    Filling and checking a small vector takes NumPy longer than the call, so a run of them is
    filled before, and checked after, calls that are back to back.
    """

    def __init__(self, element: str, size: int) -> None:
        dtype = np.dtype(TYPES[element])
        self.data = np.zeros((min(RUN_BYTES // size + 1, MAX_RUN), size // dtype.itemsize), dtype)
        self.tensors = [torch.from_numpy(vector) for vector in self.data]
        self.positions = np.arange(self.data.shape[1], dtype=np.uint32) * np.uint32(0x85EBCA6B)
        self.calls = 0
        ranks = dist.get_world_size()
        self.weight, self.all_weights = dist.get_rank() + 1, ranks * (ranks + 1) // 2

    def phase(self, limits: Limits) -> list[int]:
        """The slowest rank's time for each call, in nanoseconds."""
        start, elapsed_ns = perf_counter_ns(), 0
        times: list[int] = []
        while batch := limits.next_batch(len(times), elapsed_ns):
            dist.barrier()
            own: list[int] = []
            while len(own) < batch:
                own += self.timed_run(min(batch - len(own), len(self.tensors)))
            slowest = torch.tensor([*own, perf_counter_ns() - start])
            dist.all_reduce(slowest, dist.ReduceOp.MAX)
            times += slowest.tolist()
            elapsed_ns = times.pop()
        return times

    def timed_run(self, count: int) -> list[int]:
        calls = np.arange(self.calls + 1, self.calls + count + 1, dtype=np.uint32)
        self.calls += count
        hashes = self.positions + calls[:, None] * np.uint32(0x9E3779B9)
        base = 2 * (hashes >> 20).view(np.int32) - 4095
        self.data[:count] = self.weight * base
        times = []
        for tensor in self.tensors[:count]:
            start = perf_counter_ns()
            dist.all_reduce(tensor)
            times.append(perf_counter_ns() - start)
        for row, index in np.argwhere(self.data[:count] != self.all_weights * base):
            sys.exit(f"wrong sum: element {index} in call {calls[row]} is {self.data[row, index]}")
        return times


def place(placement: int, cpus: list[int]) -> None:
    """Gloo hands each call between threads, one of which spins, so their scheduling matters.

    Bit 0 keeps a thread that wakes from preempting another. Bit 1 frees the threads from this
    rank's CPU to those of all ranks. With no CPUs given, they stay where a launcher bound them.
    """
    policy = os.SCHED_BATCH if placement & 1 else os.SCHED_OTHER
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):
            os.sched_setscheduler(thread, policy, os.sched_param(0))
            if cpus:
                os.sched_setaffinity(thread, cpus if placement & 2 else [cpus[dist.get_rank()]])


def fastest_placement(timer: CallTimer, cpus: list[int]) -> int:
    def median(placement: int) -> float:
        place(placement, cpus)
        return statistics.median(timer.phase(Limits(TRIAL_NS, 3, MAX_BATCH)))

    return min(range(4) if cpus else (2, 3), key=median)


def run_round(backend: str, request: str) -> None:
    work = json.loads(request)
    workload, lines = work["workload"], []
    for size, placement in zip(workload["sizes"], work["placements"], strict=True):
        timer = CallTimer(workload["element"], size)
        if placement is None:
            placement = fastest_placement(timer, work["cpus"]) if backend == "gloo" else 0
        place(placement, work["cpus"])
        timer.phase(Limits(**workload["warm_up"]))
        times = timer.phase(Limits(**workload["limits"]))
        lines.append(" ".join(map(str, [placement, *times])) + "\n")
    if dist.get_rank() == 0:
        Path(__file__).with_name("times").write_text("".join(lines))
    dist.barrier()


def main() -> None:
    backend, task = sys.argv[1:]
    coprocess = task.startswith("tcp://")
    if backend == "wiresum":
        importlib.import_module("wiresum.torch")
    torch.set_num_threads(1)
    dist.init_process_group(
        backend,
        init_method=task if coprocess else f"file://{Path(__file__).with_name('store')}",
        rank=int(os.environ["WIRESUM_RANK"]),
        world_size=int(os.environ["WIRESUM_WORLD_SIZE"]),
        timeout=TIMEOUT,
    )
    if coprocess:
        dist.barrier()
        os.write(0, b".")
        for request in sys.stdin:
            run_round(backend, request)
            os.write(0, b".")
    else:
        run_round(backend, task)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
