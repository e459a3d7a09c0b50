"""The Helm chart, linted, validated and read as a pod would read it. No cluster runs it."""

import base64
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from tidegate.cli.main import COMMANDS
from tidegate.kafka.catalogue import AUTHORITY_STAGES, STAGES
from tidegate.kafka.connection import Connection
from tidegate.settings import EXAMPLE_DESK, load_policy, load_settings

pytestmark = pytest.mark.heavy

CHART = Path(__file__).parents[2] / "deploy" / "helm" / "tidegate"
NEEDED = ["--set", "image=example.com/tidegate:1", "--set", "kafka.bootstrapServers=kafka:9093"]


class Chart:
    def __init__(self, helm, folder):
        self.program, self.folder, self.desk = helm, folder, folder / "desk"
        shutil.copytree(CHART, folder, ignore=shutil.ignore_patterns("desk"))
        shutil.copytree(EXAMPLE_DESK.parent, self.desk)
        self.edit(notify=[{"url": {"env": "SLACK_URL"}}], identity={"mode": "trusted"})

    def edit(self, **sections):
        """A section of None is removed."""
        path = self.desk / "tidegate.yaml"
        merged = yaml.safe_load(path.read_text()) | sections
        kept = {name: value for name, value in merged.items() if value is not None}
        path.write_text(yaml.safe_dump(kept, sort_keys=False))

    def helm(self, command, *values):
        options = [word for value in values for word in ("--set", value)]
        words = [self.program, *command.split(), self.folder, *NEEDED, *options]
        return subprocess.run(words, capture_output=True, text=True)

    def render(self, *values):
        done = self.helm("template tg", *values)
        assert done.returncode == 0, done.stderr
        return list(filter(None, yaml.safe_load_all(done.stdout)))


@pytest.fixture
def chart(program, tmp_path):
    return Chart(program("helm"), tmp_path / "tidegate")


def pods(objects):
    return {
        each["metadata"]["name"].removeprefix("tg-"): each["spec"]["template"]["spec"]
        for each in objects
        if "template" in each.get("spec", {})
    }


def volume(pod, name):
    return next(each for each in pod["volumes"] if each["name"] == name)


def test_it_lints_and_fits_the_kubernetes_schemas(chart, tmp_path):
    linted = chart.helm("lint --strict")
    assert linted.returncode == 0, linted.stdout
    every_option = chart.render(
        "kafka.login=mtls,kafka.caSecret=ca,defaults.replicas=2,defaults.secrets={keys}",
        "defaults.env.A=1,defaults.serviceAccountName=s,defaults.nodeSelector.a=b",
        "imagePullSecrets={pull},storageClassName=fast,workloads.gateway.storage=",
    )
    rendered = tmp_path / "rendered.yaml"
    rendered.write_text(yaml.safe_dump_all(chart.render() + every_option))
    validator = Path(sys.executable).with_name("kubernetes-validate")
    done = subprocess.run([validator, "--strict", rendered], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_pod_loads_the_desk_and_logs_in_as_its_own_user(chart, tmp_path, monkeypatch):
    objects = chart.render("workloads.dispatcher.secrets={shop}")
    maps = {each["metadata"]["name"]: each for each in objects if each["kind"] == "ConfigMap"}
    assert set(pods(objects)) == {*STAGES, "notify", "serve", "topics"}
    for name, pod in pods(objects).items():
        (container,), root = pod["containers"], tmp_path / name
        # The kubelet's layout: each name at the top is a link through `..data`.
        desk, source = root / "desk", volume(pod, "desk")["configMap"]
        for item in source["items"]:
            (path := desk / "..1" / item["path"]).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(maps[source["name"]]["binaryData"][item["key"]]))
        (desk / "..data").symlink_to("..1")
        for path in (desk / "..1").iterdir():
            (desk / path.name).symlink_to(f"..data/{path.name}")
        (root / "kafka-user").mkdir()
        (root / "kafka-user" / "password").write_text("secret")
        with monkeypatch.context() as patch:
            for each in container["env"]:
                patch.setenv(each["name"], each["value"].replace("/etc/tidegate", str(root)))
            settings = load_settings()
        connection, user = (
            Connection(settings, name),
            {"topics": "admin", "serve": "server"}.get(name, name),
        )
        assert (connection.security_protocol, connection.password) == ("SASL_SSL", "secret")
        assert connection.sasl.username == f"tidegate-{user}"
        assert volume(pod, "kafka-user")["secret"]["secretName"] == f"tidegate-{user}"
        assert load_policy(settings).hash == load_policy(load_settings(chart.desk)).hash
        assert ("envFrom" in container) == (name == "dispatcher")
        assert not any("subPath" in mount for mount in container["volumeMounts"])
        assert container["args"][0] in COMMANDS
        if container["args"][0] == "run":
            assert settings.telemetry.health_port == container["ports"][0]["containerPort"]
            drain = settings.kafka.drain_timeout.total_seconds()
            assert pod["terminationGracePeriodSeconds"] > drain + 15


def test_a_new_policy_reaches_the_running_pods_and_any_other_edit_replaces_them(chart):
    def router():
        return pods(chart.render())["router"]

    before = router()
    with (chart.desk / "policy" / "risk.cedar").open("a") as file:
        file.write("// stricter\n")
    chart.edit(policy={"version": 99})
    assert router() == before
    (chart.desk / "policy" / "more.cedar").write_text("// new\n")
    with_file = router()
    chart.edit(topic_prefix="other.")
    names = {volume(pod, "desk")["configMap"]["name"] for pod in (before, with_file, router())}
    assert len(names) == 3


def test_an_edit_that_running_pods_would_not_take_replaces_them(chart):
    def name():
        return volume(pods(chart.render())["draft"], "desk")["configMap"]["name"]

    (document := chart.desk / "policy" / "returns.md").write_text("30 days")
    names = [name()]
    document.write_text("14 days")
    names.append(name())
    tools = yaml.safe_load((chart.desk / "tidegate.yaml").read_text())["tools"]
    tools["refund_order"]["promise"] = "none"
    chart.edit(tools=tools, policy={"version": 2})
    assert len({*names, name()}) == 3


def test_what_a_local_run_left_in_the_desk_does_not_reach_the_cluster(chart, tmp_path):
    (chart.desk / ".tidegate").mkdir()
    (chart.desk / ".tidegate" / "large.index").write_bytes(bytes(6_000_000))
    (chart.desk / ".env").write_text("TOKEN=secret")
    items = volume(pods(chart.render())["router"], "desk")["configMap"]["items"]
    mounted = {item["path"] for item in items}
    assert "policy/risk.cedar" in mounted
    assert not [path for path in mounted if path.startswith((".", "evaluation/"))]
    # A package has the files that a release stores.
    subprocess.run([chart.program, "package", chart.folder, "-d", tmp_path], check=True)
    with tarfile.open(next(tmp_path.glob("*.tgz"))) as package:
        assert {
            name.split("/desk/")[1] for name in package.getnames() if "/desk/" in name
        } == mounted


def test_only_what_the_desk_needs_is_run(chart):
    chart.edit(notify=None, routing=None, decision=None, draft=None)
    objects = chart.render("workloads.serve.enabled=false,topicsJob.enabled=false")
    assert set(pods(objects)) == set(AUTHORITY_STAGES)


def test_mistakes_are_named(chart):
    assert "replica" in chart.helm("template tg", "workloads.router.replica=2").stderr
    (chart.desk / "large.md").write_text("x" * 1_000_000)
    assert "over 1 MB" in chart.helm("template tg").stderr
    shutil.rmtree(chart.desk)
    assert "Copy your desk" in chart.helm("template tg").stderr
