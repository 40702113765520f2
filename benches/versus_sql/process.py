"""Child processes that never outlive the benchmark, and waiting with a bound."""

import ctypes
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

Found = TypeVar("Found")
_PATIENCE_S = 120
_LIBC = ctypes.CDLL(None)
_BEGAN = time.monotonic()


class Failure(Exception):
    """The benchmark cannot go on."""


class TimedOut(Exception):
    """A statement ran past its timeout."""


def notice(text: str) -> None:
    """Shows progress, after the seconds since the start."""
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {text}", file=sys.stderr, flush=True)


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

    def cpu_s(self) -> float:
        """User and system time of all its threads."""
        clock = ctypes.c_int()
        if error := _LIBC.clock_getcpuclockid(self._child.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        return time.clock_gettime(clock.value)

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self._child.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def wait_for_exit(self) -> None:
        try:
            status = self._child.wait(_PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise Failure(f"waited in vain for {self._log.stem} to stop:\n{self._tail()}") from None
        if status != 0:
            raise Failure(f"{self._log.stem} ended with {status}:\n{self._tail()}")

    def _tail(self) -> str:
        return "\n".join(self._log.read_text().splitlines()[-10:])

    def wait_for(self, what: str, probe: Callable[[], Found | None]) -> Found:
        """Repeats `probe` until it gives something, or the server ends."""
        deadline = time.monotonic() + _PATIENCE_S
        while (found := probe()) is None:
            if self._child.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"waited in vain for {what}:\n{self._tail()}")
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


def postgres_programs() -> Path:
    """Debian keeps the server's programs off PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    if installed := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(installed, key=lambda path: float(path.parts[-3])).parent
    raise Failure("PostgreSQL is not installed; on Debian, run apt-get install postgresql")


class PostgresFolder:
    """A temporary folder with a new database in `data`. Its user is `bench`."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._path = Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-postgres-")))
        self.password = secrets.token_hex()
        (self._path / "password").write_text(self.password)
        # It refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._path, self._user)
            shutil.chown(self._path / "password", self._user)
        # The C locale orders text by its bytes, as withy and DuckDB do.
        flags = ["--username=bench", "--pwfile=password", "--auth=scram-sha-256", "--locale=C", "--encoding=UTF8"]
        self.run("initdb", "--no-sync", *flags, "data")

    def run(self, program: str, *arguments: str) -> None:
        run([postgres_programs() / program, *arguments], user=self._user, cwd=self._path)

    def serve(self, name: str, port: int, settings: dict[str, object]) -> Server:
        """Starts a server on the database in the subfolder `name`."""
        settings = {**settings, "port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        command: list[str | Path] = [postgres_programs() / "postgres", "-D", name]
        command += [f"--{setting}={value}" for setting, value in settings.items()]
        return self._cleanup.enter_context(serve(command, self._path / f"{name}.log", signal.SIGQUIT, self._user))


def address_of(node: Server) -> str:
    """Waits until a withy node serves."""
    report = node.wait_for("a node to serve", lambda: line if "\n" in (line := node.printed()) else None)
    return str(json.loads(report)["address"])


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
