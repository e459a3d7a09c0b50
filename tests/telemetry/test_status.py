"""`tidegate status`, on the real broker."""

import json

from typer.testing import CliRunner

from tests.support.pipeline import pipeline, refund  # noqa: F401 (a fixture)
from tidegate.cli.status import app
from tidegate.settings import load_policy


def test_status_shows_workers_lag_policy_pauses_and_waits(pipeline):  # noqa: F811
    def run(*options):
        return CliRunner().invoke(app, ["--config", str(pipeline.config), *options]).stdout

    def stages():
        found = json.loads(run("--json"))["stages"]
        return {stage["stage"]: (stage["workers"], stage["lag"]) for stage in found}

    pipeline.send(refund("held", 12_000), refund("rejected", 12_000, "2001"))
    assert stages()["intake"] == (0, 2)

    pipeline.start("intake", "router", "gateway")
    held = pipeline.pending("held")
    pipeline.command("reject", approval_id=pipeline.pending("rejected").approval_id)
    for type, tool in (("pause", "refund_order"), ("pause", "get_order"), ("resume", "get_order")):
        assert pipeline.command(type, tool=tool).accepted
    pipeline.until(lambda: [stages()[s] for s in ("intake", "router", "gateway")] == [(1, 0)] * 3)

    status, policy = json.loads(run("--json")), load_policy(pipeline.settings)
    by_stage = {stage["stage"]: stage for stage in status["stages"]}
    live = [{"version": policy.version, "hash": policy.hash, "tasks": 2}]
    assert by_stage["router"]["policies"] == by_stage["gateway"]["policies"] == live
    assert by_stage["dispatcher"]["workers"] == 0 and by_stage["dispatcher"]["lag"] >= 6
    assert status["paused_tools"] == ["refund_order"]
    counts = {kind: waits["count"] for kind, waits in status["waiting"].items()}
    assert counts == {"tool_call": 1, "review": 0, "unknown_outcome": 0}
    text = run()
    assert f"version {policy.version} ({policy.hash[:12]})" in text
    assert f"tool_call: 1, the oldest since {held.opened_at:%Y-%m-%d %H:%M} UTC" in text
