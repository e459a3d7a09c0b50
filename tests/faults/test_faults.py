"""The short fault run, and proof that its check can fail. benchmarks/faults.py is the long one."""

import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from confluent_kafka import KafkaError

from tests.faults import faults
from tests.faults.faults import interfere, kill, stall, wipe
from tests.faults.fleet import trap, wait_for
from tests.faults.judge import stopped_at_the_total, violations
from tests.faults.trial import Trial, unsettle
from tests.support.pipeline import PATIENCE

pytestmark = [pytest.mark.broker, pytest.mark.timeout(480)]

UNACCOUNTED = "requests without one final result or an open item"
OVERPAID = "orders refunded past their totals"
PLAN = {
    "intake": [interfere("late_copy"), kill("records_sent"), faults.REWIND, stall()],
    "router": [
        stall("offsets_sent"),
        kill("half_sent", "timers or reports"),
        wipe("every worker"),
        faults.DELETE_OFFSETS,
    ],
    "gateway": [kill("committed"), interfere("delay"), stall("changes_sent"), kill()],
    "dispatcher": [
        stall("saved"),
        kill("calling"),
        stall("gathered", "timers or reports"),
        interfere("lost_reply"),
    ],
    "broker": [faults.restart_broker("kill -9")],
}


@pytest.fixture(scope="module")
def storm(rig, tmp_path_factory):
    with Trial(rig, tmp_path_factory.mktemp("storm"), seed=1) as trial:
        dropped = unsettle(trial.shop)
        trial.storm(PLAN, requests=600, rate=30, broker_rest=14)
        trial.come_to_rest()
        return trial, trial.evidence(), dropped


def test_no_effect_twice_none_lost_and_no_unknown_hidden(storm):
    trial, evidence, dropped = storm
    assert violations(evidence) == {}
    assert (len(trial.fired), trial.missed) == (sum(map(len, PLAN.values())), [])
    # A run in which little got through would pass any check.
    assert all(fault.hits for fault in dropped)
    assert len(evidence.ledger) > len(evidence.requests) / 4
    assert trial.audit["checked"]["verdicts"] >= len(evidence.ledger)
    assert stopped_at_the_total(evidence)
    seen = {result.status for result in evidence.results}
    assert seen >= {"completed", "duplicate", "pending_approval", "unknown", "cancelled", "expired"}


def test_the_check_finds_evidence_that_was_tampered_with(storm):
    _, evidence, _ = storm
    ledger, verdicts = evidence.ledger, evidence.verdicts
    paid = {(row["order_id"], row["amount_cents"]) for row in ledger}
    approved = {c["approval_id"] for c in evidence.commands.values() if c["type"] == "approve"}
    # A refund that was held, and that nobody approved, is paid all the same.
    held = next(
        card
        for card in evidence.approvals
        if card.kind == "tool_call"
        and card.approval_id not in approved
        and sum(a or 0 for o, a in paid if o == card.arguments["order_id"]) > 9000
    )
    forged = {"id": 0, "kind": "refund", "idempotency_key": held.dedup_key} | held.arguments
    completed = next(result for result in evidence.results if result.status == "completed")
    others = [r for r in evidence.results if r is not completed]

    def found(**changes):
        return set(violations(replace(evidence, **changes)))

    assert "duplicate effects" in found(ledger=[*ledger, ledger[0]])
    assert found(ledger=[*ledger, forged]) >= {"limits passed", "effects without an ALLOW"}
    assert "effects without an ALLOW" in found(verdicts=[v for v in verdicts if v.hold])
    assert found(ledger=[]) == {"results that contradict the ledger"}
    assert found(results=others) == {UNACCOUNTED}
    assert found(answers=[]) == {"commands without an answer"}
    lapsed = [
        card.model_copy(update={"state": "expired"}) if card.state == "approved" else card
        for card in evidence.approvals
    ]
    assert found(approvals=lapsed) == {"approvals that were sent in time and expired"}


def holder(trial, stage):
    return next(worker for worker in trial.workers[stage] if worker.tasks)


def send(trial, kind):
    envelope = trial.traffic.request(kind)
    trial.traffic.tick()
    return envelope


def kill_the_router_after_its_result_is_out(trial):
    router = holder(trial, "router")
    at = trap("records_sent", signal.SIGKILL)
    assert router.springs(at, PATIENCE, lambda: send(trial, "forbidden"))
    router.until_gone()
    router.start()


def wake_a_dispatcher_whose_call_another_has_made(trial):
    zombie = holder(trial, "dispatcher")
    at = trap("gathered", signal.SIGSTOP)
    assert zombie.springs(at, PATIENCE, lambda: send(trial, "shipment"))
    trial.pipeline.finals(1)
    zombie.signal(signal.SIGCONT)


def send_a_finished_request_again(trial):
    envelope = send(trial, "shipment")
    trial.pipeline.finals(1)
    trial.traffic.duplicate(envelope)


def approve_four_refunds_of_a_third_of_an_order(trial):
    for _ in range(4):
        trial.traffic.request("greedy")


def deliver_a_commit_request_inside_the_next_transaction(trial):
    owner = trial.pipeline.topics.transactional_prefix("intake")
    mishap = trial.proxy.arm("late_copy", owner)
    send(trial, "small")
    trial.pipeline.finals(1)
    send(trial, "small")
    wait_for("the late copy", lambda: mishap.done)
    trial.proxy.disarm(mishap)
    fenced = (KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
    assert mishap.answer in (0, *fenced)


@pytest.mark.parametrize(
    ("safeguard", "script", "violation"),
    [
        ("transactions", kill_the_router_after_its_result_is_out, UNACCOUNTED),
        ("fencing", wake_a_dispatcher_whose_call_another_has_made, "duplicate effects"),
        ("dedup", send_a_finished_request_again, "duplicate effects"),
        ("producer replacement", deliver_a_commit_request_inside_the_next_transaction, UNACCOUNTED),
        ("facts", approve_four_refunds_of_a_third_of_an_order, OVERPAID),
    ],
    ids=["transactions", "fencing", "dedup", "producer-replacement", "facts"],
)
def test_the_check_fails_without_a_safeguard_and_passes_with_it(
    rig, tmp_path, safeguard, script, violation
):
    def run(off):
        # One task, so the script knows who holds it. `send_by` is too far off to stop a zombie.
        desk = {"kafka": {"partitions": 1}, "timing": {"send_grace": "5m"}}
        with Trial(rig, tmp_path / ("off" if off else "on"), 1, off=off, **desk) as trial:
            script(trial)
            trial.come_to_rest(patience=0 if off else PATIENCE)
            return violations(trial.evidence())

    with ThreadPoolExecutor(2) as pool:
        with_it, without_it = pool.map(run, [None, safeguard])
    assert with_it == {}
    assert violation in without_it
