"""The alert rules and the dashboard, held to what `/metrics` really serves."""

import json
import re
import subprocess
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from tests.support.world import AGENT, cancel_shipment, refund, route_answer
from tests.telemetry.test_steps import Watched, scans, with_facts  # noqa: F401 (a fixture)
from tidegate._support.processes import Child, free_port
from tidegate.events.requests import Usage
from tidegate.kafka.catalogue import STAGES
from tidegate.settings import EXAMPLE_DESK, load_settings
from tidegate.telemetry.monitor import monitored

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
ALERTS = MONITORING / "alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


@pytest.fixture
def port(tmp_path):
    """A health port, behind which the in-memory stages have done a little of everything."""
    telemetry = {"health_port": free_port()}
    settings = load_settings(EXAMPLE_DESK, state_dir=tmp_path, telemetry=telemetry)
    world = Watched(**with_facts())
    with ExitStack() as stack:
        for stage in (*STAGES, "notify"):
            world.monitors[stage] = stack.enter_context(monitored(settings, stage))
            world.monitors[stage].changed("running", ())
        for request_id, cents in (("paid", 100), ("denied", 500_000)):
            world.request(request_id, operation=refund(cents))
            while world.jobs:
                world.end_job(output={"total_cents": 5000})
        world.request("lost", operation=cancel_shipment())
        world.end_job("unknown")
        world.wait(minutes=5)
        world.publish("requests", b"not json")
        world.request("text", AGENT, text="Say sorry")
        question, usage = world.questions[0], Usage(decision_calls=2, cost_usd=None)
        answer = route_answer(question, "draft", usage=usage, known_cost_usd=Decimal("0.25"))
        world.monitors["decision"].on_answer(question, answer.model_copy(update={"model": "m"}), 1)
        world.monitors["notify"].on_notice("SLACK_URL", False)
        world.monitors["intake"].sampled((), {("requests", 0): 3})
        world.sample("router")
        world.sample("dispatcher")
        yield telemetry["health_port"]


def test_every_metric_and_label_that_the_files_name_is_exported(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as reply:
        text = reply.read().decode()
    exported = {}
    for name, labels in re.findall(r"^(tidegate_\w+)\{(.*)\}", text, re.MULTILINE):
        exported.setdefault(name, set()).update(re.findall(r'(\w+)="', labels))
    for query in [*QUERIES, *(rule["expr"] for rule in RULES)]:
        metrics = set(re.findall(r"tidegate_\w+", query)) - {"tidegate_stage"}
        assert metrics and metrics <= set(exported), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        named = {*grouped, *re.findall(r'(\w+)[=!][=~]?"', query)}
        assert all(named <= exported[metric] for metric in metrics), query


@pytest.mark.heavy
def test_promtool_accepts_the_rules_and_they_fire_when_they_should(program):
    cases = Path(__file__).with_name("alert_cases.yaml")
    for words in (["check", "rules", ALERTS], ["test", "rules", cases]):
        done = subprocess.run([program("promtool"), *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.heavy
def test_prometheus_scrapes_it_fills_every_panel_and_raises_an_alert(program, port, tmp_path):
    def ask(query):
        fields = urlencode({"query": query.replace("$__rate_interval", "5m")})
        try:
            with urlopen(f"http://{address}/api/v1/query?{fields}", timeout=30) as reply:
                return json.load(reply)["data"]["result"]
        except OSError:
            return []

    job = {"job_name": "tidegate", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    config, address = tmp_path / "prometheus.yaml", f"127.0.0.1:{free_port()}"
    intervals = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    document = {"global": intervals, "rule_files": [str(ALERTS)], "scrape_configs": [job]}
    config.write_text(yaml.safe_dump(document))
    command = [program("prometheus"), f"--config.file={config}", f"--web.listen-address={address}"]
    command.append(f"--storage.tsdb.path={tmp_path / 'data'}")
    with Child("Prometheus", command, log=tmp_path / "prometheus.log") as prometheus:
        firing = 'ALERTS{alertname="TidegateOutcomeUnknown", alertstate="firing"}'
        prometheus.wait_until(lambda: ask(firing) and ask("rate(tidegate_steps_total[5m])"), 120)
        assert [query for query in QUERIES if not ask(query)] == []
        (completed,) = ask('sum(tidegate_requests_total{status="completed"})')
        assert completed["value"][1] == "1"
