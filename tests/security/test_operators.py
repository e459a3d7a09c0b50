"""The notifier and `tidegate status`, each with exactly the rights that `topics acls` prints."""

import json

import pytest
from typer.testing import CliRunner

from tests.notify.test_on_kafka import Webhook, hold
from tests.support.pipeline import Pipeline
from tests.support.secured import ROOT, bindings
from tidegate.cli import topics
from tidegate.errors import TidegateError
from tidegate.kafka.cluster import Cluster
from tidegate.runtime.status import read_status
from tidegate.settings import load_settings

pytestmark = pytest.mark.broker


def test_the_printed_rights_are_enough(secured, topic_prefix, tmp_path):
    def status_as(role):
        return read_status(load_settings(desk.config, kafka=secured.login(f"tidegate-{role}")))

    def is_granted():
        try:
            return status_as("status")
        except TidegateError:
            return False

    kafka = secured.login(ROOT) | {"stages": {"notify": {"sasl": secured.sasl("tidegate-notify")}}}
    sections = {"kafka": kafka, "notify": [{"url": {"env": "HOOK"}}]}
    with (
        Webhook() as hook,
        Pipeline(secured.sasl_address, topic_prefix, tmp_path, **sections) as desk,
    ):
        words = ["acls", "notify", "status", "--json", "--config", str(desk.config)]
        rows = map(json.loads, CliRunner().invoke(topics.app, words).stdout.splitlines())
        root = Cluster(desk.settings)
        for answer in root.admin.create_acls(bindings(rows)).values():
            root.wait(answer)
        desk.until(is_granted)

        hook.is_up = True
        desk.start("notify", env={"HOOK": hook.url.replace("http", "json")})
        hold(desk, "one")
        desk.until(lambda: hook.taken)
        notifier = status_as("status").stages[-1]
        assert (notifier.stage, notifier.workers) == ("notify", 1)
        desk.until(lambda: any(root.offsets([("notices", 0), ("notices", 1)], end=True).values()))
        with pytest.raises(TidegateError, match=r"may not describe .*state\.router"):
            status_as("notify")
