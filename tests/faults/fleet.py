"""The workers of a trial, as the harness sees and signals them."""

import json
import shutil
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.pipeline import BYTECODE, PATIENCE
from tidegate._support.processes import LOOPBACK, Child, free_port

ROOT = Path(__file__).parents[2]


def holds_within(seconds, condition, pause=0.02):
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            return False
        time.sleep(pause)
    return True


def wait_for(what, condition, pause=0.02):
    if not holds_within(PATIENCE, condition, pause):
        raise TimeoutError(f"Waited {PATIENCE} s for {what}.")


@contextmanager
def nursery(directory, env):
    """The process that forks workers. Yields its port, and ends them all."""
    port = free_port()
    env = dict(env)
    if env.pop("PYTHONDONTWRITEBYTECODE", None):
        env["PYTHONPYCACHEPREFIX"] = str(BYTECODE)
    command = [sys.executable, "-m", "tests.faults.worker", str(port)]
    child = Child("The nursery", command, log=directory / "nursery.log", env=env, cwd=ROOT)
    try:
        child.wait_until(lambda: "ready" in child.output().splitlines(), PATIENCE)
        yield port
    finally:
        child.kill()


def trap(point, number, commit="input"):
    return {"point": point, "signal": number, "commit": commit}


class Worker:
    """One stage's process and state folder. `heard` has the last of each of its notices."""

    def __init__(self, nursery_port, pipeline, stage, name, off):
        self.stage, self.name = stage, name
        self.folder = pipeline.state_dir / name
        self.errors = []
        self.heard = {}
        self._port = nursery_port
        self._process = None
        self._spec = {
            "stage": stage,
            "config": str(pipeline.config),
            "state_dir": str(self.folder),
            "log": str(pipeline.directory / f"{name}.log"),
            "off": off,
        }

    @property
    def tasks(self):
        """None unless it is alive and has restored its assignment."""
        return self.heard.get("tasks")

    def start(self, trap=None):
        self._socket = socket.create_connection((LOOPBACK, self._port))
        heard = self.heard = {}
        self._send(self._spec | {"trap": trap})
        threading.Thread(target=self._listen, args=[self._socket, heard], daemon=True).start()
        wait_for(f"{self.name} to start", lambda: "pid" in heard)
        self._process = psutil.Process(heard["pid"])

    def springs(self, trap, patience, then=lambda: None):
        """Set a trap, call `then`, and say whether the worker reached it."""
        heard = self.heard
        heard.update(sprung=False, armed=None)
        self._send(trap)
        wait_for(f"{self.name} to take a trap", lambda: heard["armed"] or "ended" in heard)
        then()
        if not holds_within(patience, lambda: heard["sprung"]):
            self._send(None)
            wait_for(
                f"{self.name} to lift a trap",
                lambda: heard["sprung"] or not heard["armed"] or "ended" in heard,
            )
        return heard["sprung"]

    def set_clock(self, lead):
        """Put the worker's own idea of the time `lead` seconds ahead. Says whether it took."""
        heard = self.heard
        self._send({"lead": lead})
        wait_for(f"the clock of {self.name}", lambda: heard.get("lead") == lead or "ended" in heard)
        return "ended" not in heard

    def signal(self, number):
        if self._process is not None:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(number)

    def until_stopped(self):
        wait_for(f"{self.name} to stall", lambda: self._process.status() == psutil.STATUS_STOPPED)

    def until_gone(self):
        if self._process is not None:
            wait_for(f"{self.name} to end", lambda: not self._process.is_running())
            wait_for(f"the last notice of {self.name}", lambda: "ended" in self.heard)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.until_gone()

    def wipe(self):
        shutil.rmtree(self.folder)

    def _send(self, order):
        with suppress(OSError):
            self._socket.sendall(json.dumps(order).encode() + b"\n")

    def _listen(self, connection, heard):
        with suppress(OSError, ValueError), connection, connection.makefile("rb") as notices:
            for notice in notices:
                heard.update(json.loads(notice))
        # A worker that finds no broker at its start is meant to say so and exit.
        never_began = "assigned" not in heard and heard.get("error", "").startswith("ClusterError")
        if "error" in heard and not never_began:
            self.errors.append(f"{self.name}: {heard['error']}")
        heard.update(tasks=None, assigned=[], ended=True)


def share_all_tasks(workers, partitions):
    held = [worker.tasks for worker in workers]
    return None not in held and sorted(n for tasks in held for n in tasks) == [*range(partitions)]


def drain(workers):
    for worker in workers:
        worker.signal(signal.SIGTERM)
    for worker in workers:
        worker.until_gone()
