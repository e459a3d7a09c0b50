"""The peer: DBOS workers, on a PostgreSQL cluster of their own."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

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
    def __init__(self, rig: Rig, workers: list[ProcessPoolExecutor]) -> None:
        self._rig, self._workers = rig, workers

    def throughput(self, count: int, shape: Shape) -> float:
        requests = self._rig.work.refunds(count)
        began = time.monotonic()
        self._run(requests, [None] * count, shape)
        rate = count / (time.monotonic() - began)
        self._rig.check_refunds(requests)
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
        self._rig.check_refunds(requests)
        return latencies

    def check_dedup(self, shape: Shape) -> None:
        """It is the same job only if a request that is sent again does not reach the shop."""
        requests = self._rig.work.refunds(20 * shape.processes)
        for _ in range(2):
            self._run(requests, [None] * len(requests), shape)
        self._rig.check_refunds(requests)

    def _run(
        self, requests: Sequence[Request], due: Sequence[float | None], shape: Shape
    ) -> list[float]:
        schedule = [(at, request.envelope) for at, request in zip(due, requests, strict=True)]
        shares = [
            worker.submit(_in_workflow, "run", schedule[number :: shape.processes], shape.threads)
            for number, worker in enumerate(self._workers[: shape.processes])
        ]
        return [latency for share in shares for latency in share.result()]


@contextmanager
def open_peer(rig: Rig, processes: int) -> Iterator[Peer]:
    with _postgres(rig.folder / "postgres.log") as url, ExitStack() as exits:
        workers = []
        for number in range(processes):
            worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            # DBOS's own threads would keep the process from ending.
            exits.callback(os.kill, worker.submit(os.getpid).result(), signal.SIGKILL)
            worker.submit(_in_workflow, "launch", url, rig.url, f"worker-{number}").result()
            workers.append(worker)
        peer = Peer(rig, workers)
        peer.check_dedup(Shape(processes, 2))
        yield peer


def _in_workflow(function: str, *arguments: Any) -> Any:
    from benchmarks.performance import workflow  # Only the workers load DBOS.

    return getattr(workflow, function)(*arguments)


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
