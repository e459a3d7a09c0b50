"""`/healthz`, `/readyz` and `/metrics`: one port answers for each stage on this host that has it.

Whichever stage holds the folder's lock serves the port, and another takes over if it ends. So the
same setting suits one stage in a container and all six under one `tidegate run`.
"""

import logging
import os
import socket
import threading
from contextlib import ExitStack
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

import orjson

from tidegate.errors import InputError
from tidegate.telemetry.options import HealthOptions
from tidegate.telemetry.pulses import STARTING, Pulse, read_pulses, try_lock

log = logging.getLogger("tidegate.telemetry")

_TAKEOVER_SECONDS = 0.5


def open_health(
    settings: HealthOptions, state_dir: Path, stage: str, metrics_port: int, exits: ExitStack
) -> Pulse:
    """Report this stage on the health port, until `exits` closes."""
    port = settings.health_port
    # Containers can share a volume and a port's number, but then differ in their host name.
    folder = state_dir.expanduser() / "health" / f"{socket.gethostname()}-{port}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder / "server.lock", os.O_RDWR | os.O_CREAT, 0o600)
        exits.callback(os.close, lock)
        pulse = Pulse(folder, stage, metrics_port)
    except FileExistsError:
        raise InputError(
            f"Another {stage} stage on this host reports on port {port}. "
            "Give each run its own telemetry.health_port."
        ) from None
    except OSError as error:
        raise InputError(
            f"The health endpoints need to write in {folder}: {error.strerror}. Set state_dir."
        ) from None
    exits.callback(pulse.close)

    stop = threading.Event()
    # Binding here, and not on the thread, lets a port that is taken stop the start.
    server = _listen(settings, folder) if try_lock(lock) else None
    thread = threading.Thread(
        target=_serve, args=(server, settings, folder, lock, stop), name="health", daemon=True
    )
    thread.start()
    exits.callback(thread.join)
    exits.callback(stop.set)
    return pulse


def report(folder: Path, stuck_after: float) -> dict[str, Any]:
    """A stage that is starting may be loading a model, and has no loop yet to fall silent."""
    stages = {
        stage: {
            "phase": phase,
            "silent_seconds": round(silent, 1),
            "stuck": phase != STARTING and silent > stuck_after,
        }
        for stage, (phase, silent, _) in read_pulses(folder).items()
    }
    live = bool(stages) and not any(stage["stuck"] for stage in stages.values())
    ready = live and all(stage["phase"] == "running" for stage in stages.values())
    return {"live": live, "ready": ready, "stages": stages}


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    timeout = _TAKEOVER_SECONDS

    def __init__(self, settings: HealthOptions, folder: Path) -> None:
        self.folder, self.stuck_after = folder, settings.stuck_after.total_seconds()
        if ":" in settings.health_host:
            self.address_family = socket.AF_INET6
        super().__init__((settings.health_host, settings.health_port or 0), _Handler)

    def handle_error(self, *_: object) -> None:
        log.debug("A health probe was not answered.")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if asked := {"/healthz": "live", "/readyz": "ready"}.get(path):
            found = report(self.server.folder, self.server.stuck_after)
            self._json(HTTPStatus.OK if found[asked] else HTTPStatus.SERVICE_UNAVAILABLE, found)
        elif path == "/metrics":
            self._metrics()
        else:
            self._json(HTTPStatus.NOT_FOUND, {"error": "Ask for /healthz, /readyz or /metrics."})

    def _metrics(self) -> None:
        readings = read_pulses(self.server.folder).values()
        if ports := [reading.metrics_port for reading in readings if reading.metrics_port]:
            from tidegate.telemetry.scraping import CONTENT_TYPE, scrape

            self._reply(HTTPStatus.OK, CONTENT_TYPE, scrape(ports))
        else:
            self._json(HTTPStatus.NOT_FOUND, {"error": "Metrics are turned off."})

    def _json(self, status: HTTPStatus, found: dict[str, Any]) -> None:
        body = orjson.dumps(found, option=orjson.OPT_APPEND_NEWLINE)
        self._reply(status, "application/json", body)

    def _reply(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: object) -> None:
        """Probes come every few seconds."""


def _listen(settings: HealthOptions, folder: Path) -> _Server:
    try:
        return _Server(settings, folder)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {settings.health_host}:{settings.health_port}: {error.strerror}. "
            "Stop what is using that port, or change telemetry.health_port or health_host."
        ) from None


def _serve(
    server: _Server | None,
    settings: HealthOptions,
    folder: Path,
    lock: int,
    stop: threading.Event,
) -> None:
    complained = False
    while server is None:
        if stop.wait(_TAKEOVER_SECONDS):
            return
        try:
            server = _listen(settings, folder) if try_lock(lock) else None
        except InputError as error:
            log.log(logging.DEBUG if complained else logging.ERROR, "%s", error)
            complained = True
    with server:
        while not stop.is_set():
            server.handle_request()
