"""Holding processes back by stopping and continuing them, which needs no privileges."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from versus_sql.process import Server

_STEP_S = 0.001
_PERIOD_S = 0.05
_SAVED_S = 0.01
"""How much of its unused share a process may spend at once."""


@contextmanager
def _repeating(step: Callable[[], None], servers: Sequence[Server]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            step()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        for server in servers:
            server.send(signal.SIGCONT)


@contextmanager
def slowed(server: Server, times: int) -> Iterator[None]:
    """It runs for one part in `times` of each period."""

    def step() -> None:
        server.send(signal.SIGSTOP)
        time.sleep(_PERIOD_S * (1 - 1 / times))
        server.send(signal.SIGCONT)
        time.sleep(_PERIOD_S / times)

    with _repeating(step, [server]):
        yield


class _Budget:
    def __init__(self, server: Server, cores: float) -> None:
        self._server = server
        self._cores = cores
        self._left_s = _SAVED_S
        self._when, self._used_s = time.monotonic(), server.cpu_s()

    def enforce(self) -> None:
        when, used_s = time.monotonic(), self._server.cpu_s()
        was_running = self._left_s > 0
        self._left_s = min(_SAVED_S, self._left_s + (when - self._when) * self._cores - (used_s - self._used_s))
        self._when, self._used_s = when, used_s
        if was_running != (self._left_s > 0):
            self._server.send(signal.SIGSTOP if was_running else signal.SIGCONT)


@contextmanager
def held_to(servers: Sequence[Server], cores: float) -> Iterator[None]:
    """Each is stopped while it has had more than its share of the processor."""
    budgets = [_Budget(server, cores) for server in servers]

    def step() -> None:
        for budget in budgets:
            budget.enforce()
        time.sleep(_STEP_S)

    with _repeating(step, servers):
        yield
