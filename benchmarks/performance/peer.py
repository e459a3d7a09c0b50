"""The peer: DBOS workers at its newest release, on a PostgreSQL cluster of their own."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from benchmarks.performance.figures import WrongResultError
from benchmarks.performance.rig import Rig
from benchmarks.performance.traffic import PAUSE
from benchmarks.performance.work import Request
from tidegate._support.processes import LOOPBACK, Child, free_port
from tidegate.errors import InputError

_SERVER_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    # Like one Kafka broker, it then acknowledges a write before the disk has it.
    "synchronous_commit": "off",
    "shared_buffers": "512MB",
    "max_wal_size": "4GB",
    "max_connections": "200",
}


class Shape(NamedTuple):
    processes: int
    threads: int

    def __str__(self) -> str:
        return f"{self.processes} x {self.threads}"


class Peer:
    """`name` has its version. With `facts`, each refund first reads its order."""

    def __init__(self, rig: Rig, name: str, workers: dict[Child, Connection], facts: bool) -> None:
        self.name = name
        self._rig, self._workers, self._facts = rig, workers, facts

    def throughput(self, count: int, shape: Shape) -> float:
        requests = self._rig.work.refunds(count)
        began = time.monotonic()
        self._run(requests, [None] * count, shape)
        rate = count / (time.monotonic() - began)
        self._rig.check_refunds(requests, facts=self._facts)
        return rate

    def latencies(self, count: int, shape: Shape, rate: float | None = None) -> list[float]:
        """Seconds for each refund, at `rate` a second or else one at a time."""
        requests = self._rig.work.refunds(count)
        if rate:
            began = time.monotonic() + 0.1
            latencies = self._run(requests, [began + n / rate for n in range(count)], shape)
        else:
            latencies = []
            for request in requests:
                time.sleep(PAUSE)
                latencies += self._run([request], [None], Shape(1, 1))
        self._rig.check_refunds(requests, facts=self._facts)
        return latencies

    def check_dedup(self, shape: Shape) -> None:
        """It is the same job only if a request that is sent again does not reach the shop."""
        requests = self._rig.work.refunds(20 * shape.processes)
        for _ in range(2):
            self._run(requests, [None] * len(requests), shape)
        self._rig.check_refunds(requests, facts=self._facts)

    def _run(
        self, requests: Sequence[Request], due: Sequence[float | None], shape: Shape
    ) -> list[float]:
        schedule = [(at, request.envelope) for at, request in zip(due, requests, strict=True)]
        workers, latencies = list(self._workers.items())[: shape.processes], []
        for number, (_, line) in enumerate(workers):
            line.send((schedule[number :: shape.processes], shape.threads, self._facts))
        for worker, line in workers:
            try:
                latencies += line.recv()
            except EOFError:
                raise WrongResultError(f"DBOS failed: {worker.output()[-2000:]}") from None
        return latencies


@contextmanager
def open_peer(rig: Rig, processes: int, *, facts: bool = False) -> Iterator[Peer]:
    python, version = _environment(rig.folder / "dbos")
    program = [python, "-P", Path(__file__).with_name("workflow.py")]
    with _postgres(rig.folder / "postgres.log") as url, ExitStack() as exits:
        workers, sockets = {}, exits.enter_context(tempfile.TemporaryDirectory())
        for name in (f"dbos-{number}" for number in range(processes)):
            command = [*program, url, urlsplit(rig.url).netloc, name, f"{sockets}/{name}"]
            worker = Child(name, command, log=rig.folder / f"{name}.log")
            exits.callback(worker.kill)
            worker.wait_until(lambda worker=worker: "ready" in worker.output().splitlines(), 120)
            workers[worker] = Client(f"{sockets}/{name}")
        peer = Peer(rig, f"DBOS {version}", workers, facts)
        peer.check_dedup(Shape(processes, 2))
        yield peer


@cache
def _environment(folder: Path) -> tuple[Path, str]:
    """Its Python and DBOS's version. Beside Tidegate's pins, only an old release would install."""
    python = folder / "bin" / "python"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    install = ["uv", "pip", "install", "--quiet", "--upgrade", "--compile-bytecode", "dbos"]
    subprocess.run([*install, "--python", python], check=True, cwd=folder)
    ask = "from importlib.metadata import version; print(version('dbos'))"
    return python, subprocess.check_output([python, "-c", ask], text=True).strip()


@contextmanager
def _postgres(log: Path) -> Iterator[str]:
    installed = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if (initdb := next(filter(None, installed), None)) is None:
        raise InputError("This row needs PostgreSQL's initdb and postgres on the PATH.")
    with tempfile.TemporaryDirectory(prefix="tidegate-bench-postgres-") as name:
        folder, port, as_user = Path(name), free_port(), []
        if os.geteuid() == 0:
            # PostgreSQL runs only as an unprivileged user.
            shutil.chown(folder, "postgres")
            as_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        create = [*as_user, initdb, "-D", folder, "-U", "postgres", "-A", "trust", "--no-sync"]
        with Child("initdb", [*create, "-E", "UTF8", "--no-locale"], log=log, cwd=folder) as child:
            if child.wait():
                raise child.failure()
        serve = [*as_user, Path(initdb).with_name("postgres"), "-D", folder, "-p", str(port)]
        serve += [f"--{setting}={value}" for setting, value in _SERVER_SETTINGS.items()]
        with Child("PostgreSQL", serve, log=log, cwd=folder) as server:
            server.wait_until(lambda: "ready to accept connections" in server.output(), 60)
            try:
                yield f"postgresql://postgres@{LOOPBACK}:{port}/refunds?sslmode=disable"
            finally:
                server.send_signal(signal.SIGQUIT)
                server.wait(30)
