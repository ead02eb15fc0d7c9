"""Times rounds of Flower's SecAgg+: its own server workflow and client mod, checked.

Usage: CLIENTS PARAMETERS ROUNDS SHARES. Prints the seconds of each round as a JSON list.

The clients are spread over one process a core, and messages cross pipes. That leaves out Flower's
gRPC link, its polling and its process for each message, and the clients do not train. All of
this favours Flower.
"""

import json
import logging
import multiprocessing
import os
import pickle
import sys
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.task_identity import TaskIdentity
from numpy.typing import NDArray

RUN = 1
SERVER = 0
# Flower scales a vector by its weight over this, before it rounds to 22 bits within 8.
MAX_WEIGHT = 1.0
TOLERANCE = 1e-4

Vector = NDArray[np.float32]


def update_of(node: int, parameters: int) -> Vector:
    return np.random.default_rng(node).normal(0, 0.01, parameters).astype(np.float32)


def context_of(node: int) -> Any:
    return Context(run_id=RUN, node_id=node, node_config={}, state=RecordDict(), run_config={})


class Client(NumPyClient):  # type: ignore[misc]
    def __init__(self, update: Vector) -> None:
        self.update = update

    def fit(self, parameters: list[Vector], config: Any) -> tuple[list[Vector], int, Any]:
        return [parameters[0] + self.update], 1, {}


def host_clients(pipe: Connection, nodes: list[int], parameters: int) -> None:
    updates = {node: update_of(node, parameters) for node in nodes}
    contexts = {node: context_of(node) for node in nodes}

    def client_fn(context: Any) -> Any:
        return Client(updates[context.node_id]).to_client()

    app = ClientApp(client_fn=client_fn, mods=[secaggplus_mod])
    while True:
        messages = map(pickle.loads, pipe.recv())
        pipe.send([app(sent, contexts[sent.metadata.dst_node_id]) for sent in messages])


class Pipes:
    """As much of Flower's grid as its workflows use."""

    run = SimpleNamespace(run_id=RUN)

    def __init__(self, clients: int, parameters: int) -> None:
        self.nodes = list(range(1, clients + 1))
        self.pipes: list[Connection] = []
        hosts = min(len(os.sched_getaffinity(0)), clients)
        fork = multiprocessing.get_context("fork")
        for host in range(hosts):
            ours, theirs = fork.Pipe()
            nodes = [node for node in self.nodes if node % hosts == host]
            fork.Process(target=host_clients, args=(theirs, nodes, parameters), daemon=True).start()
            theirs.close()
            self.pipes.append(ours)

    def get_node_ids(self) -> list[int]:
        return self.nodes

    def send_and_receive(self, messages: Iterable[Message], **_: object) -> list[Message]:
        batches: list[list[bytes]] = [[] for _ in self.pipes]
        for message in messages:
            # One by one, as messages share records that each client changes.
            batches[message.metadata.dst_node_id % len(batches)].append(pickle.dumps(message))
        for pipe, batch in zip(self.pipes, batches, strict=True):
            pipe.send(batch)
        return [reply for pipe in self.pipes for reply in pipe.recv()]


def main(clients: int, parameters: int, rounds: int, shares: int) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN, SERVER, 1
    grid = Pipes(clients, parameters)
    mean = np.mean([update_of(node, parameters) for node in grid.nodes], axis=0)
    secure = SecAggPlusWorkflow(shares, shares // 2 + 1, max_weight=MAX_WEIGHT)
    seconds: list[float] = []

    def timed_round(grid: Any, context: Any) -> None:
        start = time.perf_counter()
        secure(grid, context)
        seconds.append(time.perf_counter() - start)

    def check(number: int, model: list[Vector], _: Any) -> None:
        if np.abs(model[0] - number * mean).max() > number * TOLERANCE:
            sys.exit(f"Flower's model is wrong after round {number}")

    strategy = FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=clients,
        min_available_clients=clients,
        evaluate_fn=check,
        initial_parameters=ndarrays_to_parameters([np.zeros(parameters, np.float32)]),
    )
    context = LegacyContext(context_of(SERVER), ServerConfig(num_rounds=rounds), strategy)
    DefaultWorkflow(fit_workflow=timed_round)(grid, context)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
