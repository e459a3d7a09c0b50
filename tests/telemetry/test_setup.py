"""What the settings switch on, and the health endpoints."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from tidegate._support.processes import free_port
from tidegate.errors import InputError
from tidegate.settings import EXAMPLE_DESK, load_settings
from tidegate.telemetry.environment import is_exported
from tidegate.telemetry.monitor import monitored

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


@pytest.mark.parametrize(
    ("environ", "traces", "metrics"),
    [
        ({}, False, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SERVICE_NAME": "desk"}, False, False),
        (ENDPOINT, True, True),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_HEADERS": "a=Bearer x, b=c%2Cd=="}, True, True),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False, False),
        (ENDPOINT | {"OTEL_METRICS_EXPORTER": "none"}, True, False),
        ({"OTEL_METRICS_EXPORTER": "otlp"}, False, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "https://127.0.0.1/v1/traces"}, True, False),
    ],
)
def test_only_what_is_asked_for_is_exported(environ, traces, metrics):
    assert (is_exported("TRACES", environ), is_exported("METRICS", environ)) == (traces, metrics)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4318"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://me:hunter2@127.0.0.1"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer hunter2"),
        ("OTEL_TRACES_SAMPLER", "ratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "5%"),
        ("OTEL_TRACES_SAMPLER_ARG", "5"),
    ],
)
def test_a_setting_that_cannot_work_is_named_without_its_secret(name, value):
    environ = ENDPOINT | {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", name: value}
    with pytest.raises(InputError, match=name) as refusal:
        is_exported("TRACES", environ)
    assert "hunter2" not in str(refusal.value)


def test_by_default_the_sdk_is_not_imported_and_no_thread_starts():
    program = """
import sys, threading
from tidegate.settings import EXAMPLE_DESK, load_settings
from tidegate.telemetry.monitor import monitored
with monitored(load_settings(EXAMPLE_DESK), "router") as monitor:
    print("opentelemetry.sdk" in sys.modules, threading.active_count(), monitor.begin_trace)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["False", "1", "None"]


@pytest.fixture
def settings(tmp_path):
    return load_settings(EXAMPLE_DESK, state_dir=tmp_path, telemetry={"health_port": free_port()})


@pytest.fixture
def skip_ahead(monkeypatch):
    real, ahead = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(ahead))
    return ahead.append


def get(settings, path):
    try:
        reply = urlopen(f"http://127.0.0.1:{settings.telemetry.health_port}{path}", timeout=30)
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.load(reply)


def statuses(settings):
    return get(settings, "/healthz")[0], get(settings, "/readyz")[0]


def test_a_stage_is_ready_while_it_runs_and_live_while_it_beats(settings, skip_ahead):
    with monitored(settings, "router") as monitor:
        skip_ahead(600)
        assert statuses(settings) == (200, 503)
        monitor.changed("restoring", [0])
        assert statuses(settings) == (200, 503)
        monitor.changed("running", [0])
        assert statuses(settings) == (200, 200)
        skip_ahead(61)
        assert statuses(settings) == (503, 503)
        monitor.beat()
        assert statuses(settings) == (200, 200)
        assert get(settings, "/other")[0] == 404


def test_a_model_stage_whose_questions_never_end_is_stuck(settings, skip_ahead):
    with monitored(settings, "decision") as monitor:
        for in_flight in (0, 0, 1, 1):
            skip_ahead(100)
            monitor.on_beat(in_flight)
            assert statuses(settings) == (200, 200)
        skip_ahead(100)
        monitor.on_beat(1)
        assert statuses(settings) == (503, 503)
        monitor.on_beat(1, calls=1)
        assert statuses(settings) == (200, 200)
        skip_ahead(200)
        monitor.on_beat(1, calls=1)
        assert statuses(settings) == (503, 503)
        monitor.on_beat(0, calls=1)
        assert statuses(settings) == (200, 200)


def test_another_stage_takes_the_port_over_and_forgets_the_one_that_left(settings):
    with ExitStack() as first:
        first.enter_context(monitored(settings, "intake"))
        with monitored(settings, "router"):
            assert list(get(settings, "/healthz")[1]["stages"]) == ["intake", "router"]
            first.close()
            give_up = time.monotonic() + 30
            while True:
                try:
                    assert list(get(settings, "/healthz")[1]["stages"]) == ["router"]
                    break
                except OSError:
                    assert time.monotonic() < give_up
                    time.sleep(0.05)


def test_one_scrape_has_every_stage_and_names_each_metric_once(settings):
    url = f"http://127.0.0.1:{settings.telemetry.health_port}/metrics"
    with monitored(settings, "router"), monitored(settings, "notify") as notifier:
        notifier.on_notice("SLACK_URL", False)
        with urlopen(url, timeout=30) as reply:
            text = reply.read().decode()
    for stage in ("router", "notify"):
        assert (
            f'tidegate_stage_silence_seconds{{phase="starting",tidegate_stage="{stage}"}}' in text
        )
    assert text.count("# TYPE tidegate_stage_silence_seconds gauge") == 1
    labels = 'channel="SLACK_URL",outcome="failed",tidegate_stage="notify"'
    assert f"tidegate_notices_total{{{labels}}} 1.0" in text


def test_metrics_can_be_turned_off(tmp_path):
    telemetry = {"health_port": free_port(), "metrics": False}
    settings = load_settings(EXAMPLE_DESK, state_dir=tmp_path, telemetry=telemetry)
    with monitored(settings, "router"):
        assert get(settings, "/metrics") == (404, {"error": "Metrics are turned off."})


def test_a_clash_stops_the_start(settings):
    with (
        monitored(settings, "router"),
        pytest.raises(InputError, match="Another router stage"),
        monitored(settings, "router"),
    ):
        pass
    with (
        socket.create_server(("127.0.0.1", settings.telemetry.health_port)),
        pytest.raises(InputError, match=r"Cannot listen on 127\.0\.0\.1"),
        monitored(settings, "router"),
    ):
        pass
