"""Child processes that never outlive the benchmark, and waiting with a bound."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

Found = TypeVar("Found")
_PATIENCE_S = 120


class Failure(Exception):
    """The benchmark cannot go on."""


class TimedOut(Exception):
    """A statement ran past its timeout."""


def run(command: Sequence[str | Path], *, user: str | None = None, cwd: Path | None = None) -> str:
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, user=user, cwd=cwd)
    if ended.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} ended with {ended.returncode}:\n{ended.stderr}")
    return ended.stdout


class Server:
    def __init__(self, child: subprocess.Popen[bytes], log: Path) -> None:
        self._child = child
        self._log = log

    def printed(self) -> str:
        return self._log.with_suffix(".out").read_text()

    def wait_for(self, what: str, probe: Callable[[], Found | None]) -> Found:
        """Repeats `probe` until it gives something, or the server ends."""
        deadline = time.monotonic() + _PATIENCE_S
        while (found := probe()) is None:
            if self._child.poll() is not None or time.monotonic() > deadline:
                tail = "\n".join(self._log.read_text().splitlines()[-10:])
                raise Failure(f"waited in vain for {what}:\n{tail}")
            time.sleep(0.1)
        return found


@contextmanager
def serve(command: Sequence[str | Path], log: Path, stop: signal.Signals, user: str | None = None) -> Iterator[Server]:
    """Its output goes to files, so it never waits for a reader."""
    with log.with_suffix(".out").open("w") as out, log.open("w") as err:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, user=user, cwd=log.parent)
    try:
        yield Server(child, log)
    finally:
        child.send_signal(stop)
        child.wait()
