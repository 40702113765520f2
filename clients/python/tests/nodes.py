"""A cluster of real processes on loopback."""

import json
import os
import select
import signal
import subprocess
from pathlib import Path

PATIENCE_S = 120


class Cluster:
    def __init__(self, folder: Path, size: int = 3):
        self._folder = folder
        self.files = folder / "files"
        """What external tables may read."""
        self.files.mkdir(exist_ok=True)
        self._size = size
        self._processes: dict[int, subprocess.Popen] = {}
        self.addresses: list[str] = []

    def __enter__(self):
        try:
            for place in range(self._size):
                flags = ["--join", self.addresses[0]] if place else ["--partitions", "16"]
                self.addresses.append(self.start(place, "--listen", "127.0.0.1:0", *flags))
            self.wait_until_healthy()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for place in list(self._processes):
            self.kill(place)

    def start(self, place: int, *flags: str) -> str:
        """Returns its address once it serves. A folder remembers its flags, so a restart needs none."""
        folder, log = self._folder / f"node-{place}", self._folder / f"node-{place}.log"
        command = [os.environ["WITHY_BINARY"], "start", "--output", "json", "--data-dir", folder, *flags]
        command += ["--files", self.files]
        with log.open("a") as errors:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors)
        self._processes[place] = process
        report = process.stdout.readline() if select.select([process.stdout], [], [], PATIENCE_S)[0] else b""
        assert report, f"node {place} did not start:\n{log.read_text()}"
        return json.loads(report)["address"]

    def kill(self, place: int):
        with self._processes.pop(place) as process:
            process.kill()

    def freeze(self, place: int):
        process = self._processes[place]
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)

    def run(self, *arguments) -> subprocess.CompletedProcess:
        command = [os.environ["WITHY_BINARY"], "--endpoints", ",".join(self.addresses), "--timeout", f"{PATIENCE_S}s"]
        return subprocess.run([*command, *arguments], capture_output=True, text=True)

    def wait_until_healthy(self):
        command = [os.environ["WITHY_BINARY"], "status", "--wait", "--timeout", f"{PATIENCE_S}s"]
        subprocess.run([*command, "--endpoints", ",".join(self.addresses)], check=True, stdout=subprocess.DEVNULL)
