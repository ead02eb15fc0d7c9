"""A switch on loopback, and ranks as threads or as processes. scripts/test-python runs these."""

import importlib.util
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

import wiresum

TIMEOUT = 120
_names = (f"test-{number}" for number in itertools.count())


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        needs(False, "PyTorch (scripts/setup-python torch)")


def needs(present, what):
    """Skips the test, or fails it when CI=true."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


class Switch:
    def __init__(self, address):
        self.address = address

    def completed(self):
        status = subprocess.check_output(["wiresum", "status", "--switch", self.address, "--json"])
        return json.loads(status)["completed"]

    def ranks(self, size, work, **options):
        """Runs `work(group)` on a thread for each rank, and returns what each gave or raised."""
        job = next(_names)

        def rank(rank):
            place = {"job": job, "rank": rank, "world_size": size}
            with wiresum.Group(switch=self.address, **place, **options) as group:
                return work(group)

        with ThreadPoolExecutor(size) as pool:
            futures = [pool.submit(rank, number) for number in range(size)]
            return [future.exception(TIMEOUT) or future.result() for future in futures]


@pytest.fixture(scope="session")
def switch():
    command = ["wiresum", "switch", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        found = filter(None, (re.search(r"listening on (\S+)", line) for line in process.stderr))
        address = next(found)[1]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(process.stderr.read)
            yield Switch(address)
            process.terminate()


@pytest.fixture(autouse=True)
def _no_inherited_job(monkeypatch):
    for name in [name for name in os.environ if name.startswith("WIRESUM_")]:
        if name != "WIRESUM_PYTHON":
            monkeypatch.delenv(name)


@pytest.fixture
def job():
    return next(_names)


@pytest.fixture
def alone(switch, job):
    with wiresum.Group(switch=switch.address, job=job, world_size=1) as group:
        yield group


@pytest.fixture
def start():
    """Starts a command with further variables. What is left of it is killed after the test."""

    def kill(process):
        with suppress(ProcessLookupError):
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)

    def start(*command, **variables):
        process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(kill, process)
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def script(start, switch, job):
    """Starts Python code as a rank of the test's job."""

    def script(code, rank=0, size=1, **variables):
        prelude = "import os, signal, threading, time, numpy as np, wiresum\n"
        # A shell's background jobs start with Ctrl-C ignored, and Python leaves it so.
        prelude += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        place = {"WIRESUM_JOB": job, "WIRESUM_RANK": rank, "WIRESUM_WORLD_SIZE": size}
        command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)]
        return start(*command, WIRESUM_SWITCH=switch.address, **place, **variables)

    return script


def output(process):
    """What a process that succeeds prints."""
    out, err = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0, out + err
    return out


def on_switchml(start, ranks, *arguments):
    """Runs Python as a lab's ranks. Returns the lines that they print, and the switch's sums."""
    lab = ["wiresum", "run", "-n", ranks, "--protocol", "switchml", "--"]
    run = start(*lab, sys.executable, *arguments, GLOO_SOCKET_IFNAME="lo")
    out, err = run.communicate(timeout=TIMEOUT)
    assert run.returncode == 0, out + err
    return out.splitlines(), int(re.search(r"completed (\d+) sums", err)[1])
