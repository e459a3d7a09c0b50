"""Roll-outs on the real broker."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.pipeline import Pipeline, pipeline, refund  # noqa: F401
from tests.support.rollout import STRICTER, adoptions, publish_stricter, roll_out, versions_judged
from tests.support.world import desk_with
from tidegate.cli.check import _rollout
from tidegate.core.policy import Policy
from tidegate.errors import InputError
from tidegate.events.codec import Codec
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.policies import Register
from tidegate.runtime.wiring import build_loop
from tidegate.settings import load_policy


def claim(pipeline, policy, history=None):  # noqa: F811
    register = Register(Cluster(pipeline.settings), Codec(), "gateway")
    return register.claim(policy, history or register.read())


def test_of_two_workers_that_claim_a_version_at_once_one_loses(pipeline):  # noqa: F811
    empty = Register(Cluster(pipeline.settings), Codec(), "gateway").read()
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(claim, pipeline, desk_with(r)[1], empty) for r in ("", STRICTER)]
    (refusal,) = filter(None, (each.exception() for each in tries))
    assert "version 1 already stands for other rules" in str(refusal)


def test_a_router_runs_the_gateways_text_or_is_refused(pipeline):  # noqa: F811
    first = build_loop(pipeline.settings, "gateway").rollout.watch.current.policy
    mine = pipeline.config.parent / "policy" / "mine.cedar"
    mine.write_text("// Only a comment.")
    assert build_loop(pipeline.settings, "router").rollout.watch.current.policy.hash == first.hash
    mine.write_text(STRICTER)
    with pytest.raises(InputError, match="already stands for other rules"):
        build_loop(pipeline.settings, "router")


@pytest.mark.heavy
def test_a_stricter_rule_takes_hold_on_two_workers_under_load(
    bootstrap_servers, topic_prefix, tmp_path, shop
):
    with Pipeline(bootstrap_servers, topic_prefix, tmp_path, shop.url, facts=True) as desk:
        for worker in [desk.start(wait=False), desk.start("router", "gateway", wait=False)]:
            desk.until_ready(worker)
        rolled = roll_out(desk, per_second=20)
        assert versions_judged(desk) == {1, 2}
    assert sorted(result.request_id for result in rolled.results) == sorted(rolled.sent)
    endings = [(result.status, result.reason and result.reason.code) for result in rolled.results]
    assert {code for _, code in endings} == {None, "forbidden"}
    assert len(shop.ledger("refund")) == endings.count(("completed", None)) >= 16
    assert {result.reason.code for result in rolled.later} == {"forbidden"}


@pytest.mark.heavy
def test_a_worker_that_is_behind_leaves_the_tasks_to_others_until_its_copy_comes(
    pipeline,  # noqa: F811
    tmp_path,
):
    copy = shutil.copytree(pipeline.config.parent, tmp_path / "copy")
    slow = pipeline.start("gateway", env={"TIDEGATE_CONFIG": str(copy)})
    pipeline.start("intake", "router", "dispatcher")
    quick = pipeline.start("gateway")
    publish_stricter(pipeline)
    pipeline.until(lambda: adoptions(pipeline) == 3)  # Both of the router's, and one gateway task.

    # Its tasks go to the worker that is behind, which must hand them back.
    pipeline.stop(quick)
    pipeline.until(lambda: "this worker holds 1" in slow.output())
    quick = pipeline.start("gateway")
    orders = ("1842", "1843", "2001")
    pipeline.send(*(refund(order, 20_000, order) for order in orders))
    assert [pipeline.pending(order).kind for order in orders] == ["tool_call"] * 3

    pipeline.stop(quick)
    pipeline.send(refund("after", 20_000))
    shutil.copytree(pipeline.config.parent, copy, dirs_exist_ok=True)
    assert pipeline.pending("after").kind == "tool_call"
    assert versions_judged(pipeline) == {2}

    # The same deployment shows `check` four waiting calls, and a limit that it has kept.
    policy = load_policy(pipeline.settings)
    assert [each.level for each in _rollout(pipeline.settings, policy)] == ["ok"]
    renamed = Policy(policy.record.bundle.replace("refund_order", "pay_back"))
    found = [each.area for each in _rollout(pipeline.settings, renamed) if each.level == "failed"]
    assert found == ["policy", *["waiting"] * 4]
    moved = desk_with(policy={"version": 3}, tools={"refund_order": {"partition_by": "tenant"}})
    with pytest.raises(InputError, match="Give the changed limit a new name"):
        claim(pipeline, moved[1])
