"""Who is told what and when, from the router's own snapshots. Only Apprise is left out."""

import logging
from concurrent.futures import Future
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from tests.support.world import START, SUPERVISOR, World, cancel_shipment, refund
from tidegate._support.processes import free_port
from tidegate.cli import check, run
from tidegate.errors import InputError
from tidegate.notify import notifier, sending
from tidegate.notify.checking import findings
from tidegate.notify.wording import Notice
from tidegate.settings import EXAMPLE_DESK, load_settings
from tidegate.settings.kafka import Secret

CONSOLE = {"origins": ["https://desk.example.com"]}


def entry(name, **more):
    return {"url": {"env": name}, **more}


@pytest.fixture(scope="module")
def held():
    world = World()
    world.request(operation=refund(20_000))
    return world.approval()


class Desk:
    """A notifier whose services take every notice, unless they are in `down` or `hung`."""

    def __init__(self, monkeypatch):
        self.marks, self.sent, self.down, self.hung, self.now = set(), [], set(), set(), START
        monkeypatch.setattr(notifier, "send", self._send)

    def start(self, *entries, approvals=()):
        settings = load_settings(EXAMPLE_DESK, notify=list(entries), console=CONSOLE)
        self.notifier = notifier.Notifier(settings, set(self.marks), self._keep)
        self.take(*approvals)
        self.notifier.caught_up()

    def take(self, *approvals):
        for approval in approvals:
            self.notifier.take(approval.approval_id, approval)

    def told(self, seconds=0):
        """The places that are sent something once this much more time has passed."""
        self.now += timedelta(seconds=seconds)
        self.sent.clear()
        for _ in range(10):
            self.notifier.turn(self.now)
        return [place for place, _ in self.sent]

    def _keep(self, mark, is_told):
        (self.marks.add if is_told else self.marks.discard)(mark)

    def _send(self, url, _, notice):
        self.sent.append((url.env, notice))
        taken = Future()
        if url.env not in self.hung:
            taken.set_result(url.env not in self.down)
        return taken


@pytest.fixture
def desk(monkeypatch):
    return Desk(monkeypatch)


def like(approval, **fields):
    return approval.model_copy(update=fields)


def test_a_notice_has_the_kind_the_rule_and_a_link_and_nothing_of_the_customer(desk, held):
    desk.start(entry("A"), approvals=[like(held, text="Ms Smith", tenant="acme")])
    desk.told()
    body = (
        f"tool_call of refund_order, rule {held.rules[0].id}.\n"
        "Waiting since 2030-01-01 00:00 UTC.\nFor: supervisor.\n"
        f"https://desk.example.com/#inbox?id={held.approval_id}"
    )
    assert desk.sent == [("A", ("Tidegate: a call waits for approval", body))]


def test_kinds_and_roles_choose_who_is_told_and_a_vote_can_change_that(desk, held):
    desk.start(
        entry("REVIEWS", kinds=["review"]),
        entry("SUPERVISORS", roles=["supervisor"], kinds=["tool_call"]),
        entry("FINANCE", roles=["finance"]),
        entry("LATE", roles=["supervisor"], after="30m"),
        approvals=[held],
    )
    assert desk.told() == ["SUPERVISORS"]
    desk.take(like(held, roles=["finance"], approved_by=["sup-1"]))
    assert desk.told(3600) == ["FINANCE"]


def test_a_repeat_a_reopening_and_a_restart_make_no_new_notice(desk, held):
    desk.start(entry("A"), approvals=[held])
    assert desk.told() == ["A"]
    desk.take(held, like(held, state="resolved"), held)
    assert desk.told(100) == []
    desk.start(entry("NEW"), entry("A"), approvals=[held])
    assert desk.told(100) == ["NEW"]


def test_marks_go_with_their_approval(desk, held):
    other = like(held, approval_id="other")
    desk.start(entry("A"), approvals=[held, other])
    assert len(desk.told()) == len(desk.marks) == 2
    desk.notifier.take("other", None)
    assert [mark.partition("/")[2] for mark in desk.marks] == [held.approval_id]
    desk.start(entry("A"))
    assert desk.marks == set()


def test_after_tells_only_of_what_still_waits(desk):
    world = World()
    for request_id, order in (("kept", "1842"), ("decided", "2001")):
        world.request(request_id, operation=refund(20_000, order))
    desk.start(entry("A", after="30m"), approvals=map(world.approval, ("kept", "decided")))
    assert desk.told(1799) == []
    world.decide("reject", SUPERVISOR, "decided")
    desk.take(world.approval("decided"))
    assert desk.told(1) == ["A"]
    assert desk.sent[0][1].body.endswith(world.approval("kept").approval_id)


def test_a_flood_is_summed_up_once_a_minute_with_unknown_outcomes_first(desk, held):
    world = World()
    world.request(operation=cancel_shipment())
    world.end_job("unknown")
    world.wait(minutes=5)
    desk.start(entry("A"))
    for number in range(6):
        desk.take(like(held, approval_id=f"single-{number}"))
        assert desk.told(1) == ["A"]
    desk.take(*(like(held, approval_id=str(number)) for number in range(2000)), world.approval())
    assert desk.told(59) == []
    assert desk.told(1) == ["A"]
    title, body = desk.sent[0][1]
    assert title == "Tidegate: 2,001 items wait for a person"
    assert body.splitlines()[:2] == [
        "1 x unknown_outcome of cancel_shipment, reason outcome_unknown.",
        f"2,000 x tool_call of refund_order, rule {held.rules[0].id}.",
    ]
    assert desk.told(600) == []


def test_a_failing_or_hanging_service_delays_no_other_and_is_tried_again(desk, held):
    desk.down, desk.hung = {"DOWN"}, {"HUNG"}
    desk.start(entry("HUNG"), entry("DOWN"), entry("UP"), approvals=[held])
    assert desk.told() == ["HUNG", "DOWN", "UP"]
    assert [desk.told(seconds) for seconds in (1, 1, 3, 1)] == [[], ["DOWN"], [], ["DOWN"]]
    desk.down = desk.hung = set()
    desk.start(entry("HUNG"), entry("DOWN"), entry("UP"), approvals=[held])
    assert desk.told() == ["HUNG", "DOWN"]


@pytest.mark.parametrize(
    ("url", "level", "words"),
    [
        (" json://127.0.0.1/hunter2 ", "ok", "can use"),
        ("hunter2", "failed", "does not hold a URL"),
        ("nosuch://me:hunter2@127.0.0.1", "failed", "does not hold a URL"),
        ("json://127.0.0.1/hunter2, json://127.0.0.1/other", "failed", "several"),
        ("", "failed", "not set"),
    ],
)
def test_check_judges_a_url_without_quoting_it(monkeypatch, caplog, url, level, words):
    monkeypatch.setenv("A", url)
    settings = load_settings(EXAMPLE_DESK, notify=[entry("A")], console=CONSOLE)
    ((found, message),) = findings(settings, offline=False)
    assert found == level and words in message
    assert "hunter2" not in message + caplog.text


@pytest.mark.parametrize(
    "wrong",
    [{"url": "json://127.0.0.1/hunter2"}, entry("A", kinds=["refund"]), entry("A", roles=[])],
)
def test_a_mistaken_entry_stops_the_desk_from_loading(wrong):
    with pytest.raises(InputError, match=r"notify") as refusal:
        load_settings(EXAMPLE_DESK, notify=[wrong])
    assert "hunter2" not in str(refusal.value)


def test_run_and_check_take_in_the_notifier_only_where_the_desk_has_one(monkeypatch):
    started, options = [], ["--config", str(EXAMPLE_DESK)]
    monkeypatch.setattr(run, "supervise", lambda commands, *_: started.append("notify" in commands))
    variables = {"TIDEGATE_NOTIFY": '[{"url": {"env": "A"}}]', "A": "not a URL"}
    for env in ({}, variables):
        CliRunner().invoke(run.app, options, env=env)
    assert started == [False, True]
    checked = CliRunner().invoke(check.app, [*options, "--offline"], env=variables)
    assert checked.exit_code == 1 and "A does not hold a URL" in checked.stdout


def test_a_service_that_is_down_leaves_its_url_in_no_log(monkeypatch, tmp_path):
    monkeypatch.setenv("A", f"json://127.0.0.1:{free_port()}/hunter2")
    records, root = [], logging.Logger.root
    handler = logging.Handler()
    handler.emit = records.append
    monkeypatch.setattr(root, "handlers", [handler])
    level = root.level
    root.setLevel(logging.DEBUG)
    try:
        assert sending.send(Secret(env="A"), tmp_path, Notice("a", "b")).result(60) is False
    finally:
        root.setLevel(level)
    assert records == []


def test_a_spot_check_is_told_only_to_those_who_ask_for_it(desk):
    world = World(routing={"spot_check": 1})
    world.request(text="Where is order 1842?")
    world.route("lookup")
    world.end_job(output={"status": "shipped", "item": "Kettle"})
    desk.start(
        entry("ALL"),
        entry("REVIEWS", kinds=["review"]),
        entry("CHECKERS", kinds=["spot_check"]),
        approvals=[world.approval()],
    )
    assert desk.told() == ["CHECKERS"]
