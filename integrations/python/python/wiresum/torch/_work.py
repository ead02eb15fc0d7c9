"""Calls that are under way, and the thread that makes them in order."""

import threading
from collections.abc import Callable
from datetime import timedelta
from queue import SimpleQueue

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._errors import Error, UsageError

Call = Callable[[], object]


class CompletedWork(dist.Work):
    """A call that was made at once."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self._tensors = tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return None

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future()
        future.set_result(self._tensors)
        return future


class QueuedWork(CompletedWork):
    """A call that the group's thread makes."""

    def __init__(self, call: Call, tensors: list[Tensor]) -> None:
        super().__init__(tensors)
        self._call = call
        self._error: Exception | None = None
        self._finished = threading.Event()
        self._signal: Future[None] = Future()

    def run(self) -> None:
        try:
            # Only in this mode can tensors that were made in it be written to.
            with torch.inference_mode():
                self._call()
        except Exception as error:
            self._error = error
        self._finished.set()
        self._signal.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        # PyTorch's C++ passes 0 for no limit.
        if not self._finished.wait(timeout.total_seconds() if timeout else None):
            raise Error(f"the call was still under way after {timeout}")
        self.result()
        return True

    def is_completed(self) -> bool:
        return self._finished.is_set()

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Tensor]:
        if not self._finished.is_set():
            raise UsageError("the call is still under way; wait() for it before taking its result")
        if self._error is not None:
            raise self._error
        return self._tensors

    def get_future(self) -> Future[list[Tensor]]:
        # DDP's C++ does not see `Future.set_exception`, but does see a callback that raises.
        return self._signal.then(lambda _: self.result())


class Worker:
    """Makes queued calls one at a time, while the program computes."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[QueuedWork | None] = SimpleQueue()
        self._lock = threading.Lock()
        # The thread is idle when these are equal. A call's callbacks count as part of it.
        self._queued = self._completed = 0
        self._stopped = False
        # Nobody asks a blocking call for its tensors, and making a Work takes microseconds.
        self._done = CompletedWork([])
        self._thread = threading.Thread(target=self._run, name="wiresum", daemon=True)
        self._thread.start()

    def submit(self, call: Call, tensors: list[Tensor], asynchronous: bool) -> dist.Work:
        """Makes `call` after all earlier ones. A blocking call skips an idle thread."""
        if not asynchronous and self._queued == self._completed:
            call()
            return self._done
        work = QueuedWork(call, tensors)
        with self._lock:
            queued = self._can_queue()
            if queued:
                self._queued += 1
                self._queue.put(work)
        if not queued:
            work.run()
        return work

    def _can_queue(self) -> bool:
        # A callback, which runs on the thread, may wait for a call of its own, as PowerSGD's do.
        if self._thread is threading.current_thread():
            return False
        # With no thread, as in a forked child, the call itself says what is wrong.
        return not self._stopped and self._thread.is_alive()

    def stop(self) -> None:
        """Returns once the queued calls have been made."""
        with self._lock:
            self._stopped = True
            self._queue.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        while work := self._queue.get():
            work.run()
            # Or its tensors would be kept until the next call.
            del work
            self._completed += 1
