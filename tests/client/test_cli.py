import json
from typing import get_args

import pytest

from tests.support.pipeline import operation, refund
from tests.support.running_desk import refunds
from tidegate.cli import approvals
from tidegate.events.approvals import CommandType

SUPPORT = ("--as", "agent-4", "--role", "support")
SUPERVISOR = ("--as", "sup-1", "--role", "supervisor")
CUSTOMER = ("--as", "cust-17", "--role", "customer", "--attribute", "orders=1842,1843")


def refunding(order_id, cents):
    return (
        "--tool",
        "refund_order",
        "--arg",
        f"order_id={order_id}",
        "--arg",
        f"amount_cents={cents}",
    )


def jsonl(*envelopes):
    return "".join(json.dumps(envelope) + "\n" for envelope in envelopes).encode()


def waiting(tidegate, *arguments):
    (result,) = tidegate("send", *arguments, "--json").rows
    return result["approval_id"]


def test_send_types_arguments_and_attributes_by_the_desk(tidegate):
    own = tidegate("send", "--tool", "get_order", "--arg", "order_id=1843", *CUSTOMER)
    other = tidegate("send", "--tool", "get_order", "--arg", "order_id=1844", *CUSTOMER)
    assert (own.status, other.status) == (0, 1)
    assert "desk lamp" in own.out
    assert ": refused" in other.out


def test_a_held_refund_is_listed_and_only_another_person_releases_it(tidegate, desk):
    request = (*refunding(1842, 25_000), "--id", "big", *SUPPORT)
    approval_id = waiting(tidegate, *request)
    listed = tidegate("approvals", "list", "--kind", "tool_call").out
    assert approval_id in listed
    assert '"amount_cents": 25000' in listed

    own = tidegate("approvals", "approve", approval_id, *SUPPORT)
    assert (own.status, own.out.splitlines()[0]) == (1, "approve: not accepted")
    assert tidegate("approvals", "approve", approval_id, "--note", "Fine", *SUPERVISOR).status == 0

    again = tidegate("send", *request, "--final")
    assert "big: completed" in again.out
    assert "sent before" in again.err
    assert refunds(desk, "1842") == [25_000]
    assert approval_id not in tidegate("approvals", "list").out


@pytest.mark.parametrize(
    ("decision", "status", "route"),
    [
        (("review", "--reply", "Sorry."), "completed", "review"),
        (("review", "--route", "lookup"), "completed", "lookup"),
        (("review", *refunding(1843, 5)), "completed", "review"),
        (("reject",), "rejected", "review"),
    ],
)
def test_a_review_takes_each_decision(tidegate, desk, decision, status, route):
    name = " ".join(decision)
    approval_id = waiting(tidegate, "About order 1843", "--id", name, *CUSTOMER)
    assert tidegate("approvals", *decision, approval_id, *SUPPORT).status == 0
    assert (desk.final(name).status, desk.final(name).route) == (status, route)


def test_cancel_of_another_persons_request(tidegate, desk):
    waiting(tidegate, *refunding(1844, 11_000), "--id", "stop", *SUPPORT)
    ran = tidegate("approvals", "cancel", "stop", "--requester", "agent-4", *SUPERVISOR, "--json")
    assert ran.rows[0]["accepted"]
    assert desk.final("stop").status == "cancelled"


def test_an_unknown_outcome_is_resolved(tidegate, desk):
    desk.shop.fail("/shipments/cancel", drop_reply=True)
    ran = tidegate(
        "send", "--tool", "cancel_shipment", "--arg", "order_id=1843", *SUPPORT, "--json"
    )
    (result,) = ran.rows
    assert (ran.status, result["status"]) == (1, "unknown")
    resolve = ("resolve", result["approval_id"], "--outcome", "succeeded")
    assert tidegate("approvals", *resolve, *SUPERVISOR).status == 0
    assert desk.final(result["request_id"]).status == "completed"


def test_a_paused_tool_holds_its_effects(tidegate, desk):
    assert tidegate("tools", "pause", "refund_order", *SUPPORT).status == 1
    assert tidegate("tools", "pause", "refund_order", *SUPERVISOR).status == 0
    ran = tidegate("send", *refunding(1845, 9), "--id", "paused", "--timeout", 1, *SUPPORT)
    assert (ran.status, refunds(desk, "1845")) == (1, [])
    assert "no final result in 1 s" in ran.err
    assert tidegate("approvals", "resume", "refund_order", *SUPERVISOR).status == 0
    assert desk.final("paused").status == "completed"


def test_approvals_can_send_every_type_of_command():
    assert {c.name for c in approvals.app.registered_commands} == {
        "list",
        *get_args(CommandType),
    } - {"erase"}


def test_a_file_is_answered_in_order_and_flags_fill_in_the_principal(tidegate):
    envelopes = [operation(f"row-{n}", "get_order", None, order_id="1842") for n in range(300)]
    ran = tidegate("send", "-f", "-", "--json", *SUPPORT, stdin=jsonl(*envelopes))
    assert ran.status == 0
    assert [row["request_id"] for row in ran.rows] == [e["request_id"] for e in envelopes]


def test_a_file_with_a_fault_sends_nothing(tidegate):
    ran = tidegate("send", "-f", "-", stdin=jsonl(refund("early", 1), {"text": "Hi"}))
    assert (ran.status, ran.out) == (2, "")
    assert "standard input, line 2" in ran.err
    assert "early" not in tidegate("watch", "requests", "--until-end").out


def test_watch_prints_what_send_did_not_wait_for(tidegate, desk):
    sent = tidegate("send", "", "--id", "blank", "--no-wait", *SUPPORT)
    assert sent.out == "blank: sent\n"
    desk.final("blank")
    rows = tidegate("watch", desk.topics.name("results"), "--until-end", "--json").rows
    assert [row["event"]["status"] for row in rows if row["key"] == "blank"] == ["refused"]
    assert len(tidegate("watch", "admitted", "--from-start", "-n", 1, "--json").rows) == 1
    assert tidegate("watch", "dead-letters", "-n", 1, "--timeout", 0.1).status == 1
    for topic in ("audit", "state.router", "policies"):
        assert tidegate("watch", topic, "--from-start", "-n", 1).out


def test_customer_text_cannot_drive_the_terminal(tidegate):
    text = "\x1b[2J\x9b31m\u202e[bold]hi\r\nforged: tool_call, pending"
    waiting(tidegate, text, *CUSTOMER)
    for shown in (("approvals", "list"), ("watch", "requests", "--until-end")):
        for out in (tidegate(*shown).out, tidegate(*shown, "--json").out):
            assert "[bold]hi" in out
            assert not set(out) & set("\x1b\x9b\u202e\r")
            assert "\nforged" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("send", "Hello"), "--as ID"),
        (("send", *SUPPORT), "Give the request's text"),
        (("send", *refunding(1842, "25.000"), *SUPPORT), "must be a JSON integer"),
        (("send", "Hello", "--deadline", "2030-01-01T00:00", *SUPPORT), "timezone"),
        (("send", "-f", "absent.jsonl"), "No such file"),
        (("approvals", "review", "a", *SUPPORT), "exactly one"),
        (("watch", "result"), "There are: requests"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(tidegate, arguments, message):
    ran = tidegate(*arguments)
    assert ran.status == 2
    assert message in ran.err
