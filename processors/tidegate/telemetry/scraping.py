"""`/metrics`: the metrics of every stage that shares a health port, in Prometheus's text format.

Each stage is a process, and serves its own on a loopback port that it names in its pulse. The one
that holds the health port asks them all at each scrape, so an idle stage does no work for this.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from tidegate._support.processes import LOOPBACK

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Under Prometheus's default of 10 s, so that a frozen stage costs only its own metrics.
_ANSWER_SECONDS = 8


def serve_own(exits: ExitStack) -> tuple[PrometheusMetricReader, int]:
    """A reader for the SDK, and the port at which this process serves what it reads."""
    registry = CollectorRegistry()
    reader = PrometheusMetricReader(
        disable_target_info=True, scope_info_enabled=False, registry=registry
    )
    server, _ = start_http_server(0, LOOPBACK, registry)
    exits.callback(server.server_close)
    exits.callback(server.shutdown)
    return reader, server.server_port


class _Merged(NamedTuple):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def scrape(ports: list[int]) -> bytes:
    """The format allows a metric only once, so the stages' samples are gathered under it."""
    families: dict[str, Metric] = {}
    with ThreadPoolExecutor(len(ports)) as pool:
        for text in pool.map(_fetch, ports):
            for family in text_string_to_metric_families(text):
                if (first := families.setdefault(family.name, family)) is not family:
                    first.samples += family.samples
    return generate_latest(_Merged(families.values()))


def _fetch(port: int) -> str:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=_ANSWER_SECONDS)) as connection:
            connection.request("GET", "/metrics")
            reply = connection.getresponse()
            return reply.read().decode() if reply.status == 200 else ""
    except (OSError, HTTPException):
        return ""
