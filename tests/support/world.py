"""The example desk less its facts, in memory, with a test playing the models and the tools."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.desks import copy_example
from tidegate.core.memory import Driver
from tidegate.core.policy import Policy
from tidegate.events.audit import read_entry
from tidegate.events.calls import Report
from tidegate.events.models import DraftAnswer, Proposal, RouteAnswer
from tidegate.events.requests import Usage
from tidegate.settings import EXAMPLE_DESK, load_policy, load_settings

START = datetime(2030, 1, 1, tzinfo=UTC)
CUSTOMER = {"id": "cust-17", "roles": ["customer"], "attributes": {"orders": ["1842"]}}
STRANGER = {"id": "cust-99", "roles": ["customer"], "attributes": {"orders": ["2001"]}}
AGENT = {"id": "agent-4", "roles": ["support"]}
OTHER_AGENT = {"id": "agent-5", "roles": ["support"]}
SUPERVISOR = {"id": "sup-1", "roles": ["supervisor"]}
OTHER_SUPERVISOR = {"id": "sup-2", "roles": ["supervisor"]}
_FOLDER = TemporaryDirectory()
PLAIN_DESK = copy_example(Path(_FOLDER.name), facts=False)
POLICY_FILES = {p.name: p.read_text() for p in (PLAIN_DESK.parent / "policy").glob("*.cedar")}


def refund(amount_cents, order_id="1842"):
    arguments = {"order_id": order_id, "amount_cents": amount_cents}
    return {"tool": "refund_order", "arguments": arguments}


def cancel_shipment(order_id="1842"):
    return {"tool": "cancel_shipment", "arguments": {"order_id": order_id}}


@cache
def _desk(rules, facts, overrides):
    desk = load_settings(EXAMPLE_DESK if facts else PLAIN_DESK, **json.loads(overrides))
    files = load_policy(desk).bundle.files if facts else POLICY_FILES
    return desk, Policy.of(desk, files | {"extra.cedar": rules})


def desk_with(rules="", facts=False, **overrides):
    """The example desk and its policy, with more Cedar rules and other settings."""
    return _desk(rules, facts, json.dumps(overrides))


class World(Driver):
    def __init__(self, rules="", partitions=2, **overrides):
        self.desk, self.policy = desk_with(rules, **overrides)
        super().__init__(self.desk, self.policy, partitions=partitions, now=START)
        self._ids = itertools.count(1)

    def post(self, topic, **fields):
        return self.publish(topic, json.dumps(fields, default=str).encode())

    def request(self, request_id="r", principal=AGENT, **fields):
        self.post("requests", request_id=request_id, principal=principal, **fields)
        self.run()
        return self.result(request_id)

    def command(self, type, principal, **fields):
        """Send a command, and return its answer if it has one yet."""
        fields.setdefault("command_id", f"c-{next(self._ids)}")
        self.post("commands", type=type, principal=principal, **fields)
        self.run()
        return self.command_result(fields["command_id"])

    def decide(self, type, principal, request_id="r", **fields):
        approval_id = self.approval(request_id).approval_id
        return self.command(type, principal, approval_id=approval_id, **fields)

    def results(self, request_id="r"):
        return [result for result in self.events("results") if result.request_id == request_id]

    def result(self, request_id="r"):
        return _last(self.results(request_id))

    def approval(self, request_id="r"):
        return _last(a for a in self.events("approvals") if a.request_id == request_id)

    def command_result(self, command_id):
        return _last(r for r in self.events("command-results") if r.command_id == command_id)

    def entries(self, kind):
        return [entry for entry in map(read_entry, self.events("audit")) if entry.kind == kind]

    def wait(self, **duration):
        self.advance(self.now + timedelta(**duration))

    def next_job(self):
        """Let time pass until there is a job, for an hour at most."""
        end = self.now + timedelta(hours=1)
        while not self.jobs and self.next_timer and self.next_timer < end:
            self.advance(self.next_timer)
        return self.jobs.popleft() if self.jobs else None

    def end_job(self, status="succeeded", job=None, **fields):
        job = job or self.next_job()
        self.report(report_of(job, status, **fields))
        self.run()
        return job

    def route(self, choice, question=None, **fields):
        self.answer(route_answer(question or self.questions.popleft(), choice, **fields))
        self.run()

    def draft(self, *operations, question=None, **fields):
        self.answer(draft_answer(question or self.questions.popleft(), *operations, **fields))
        self.run()


def _last(items):
    return next(reversed(list(items)), None)


def report_of(job, status, **fields):
    key = job.effect.dedup_key
    return Report(dedup_key=key, action=job.action, attempt=job.attempt, status=status, **fields)


def _echo(question):
    return question.model_dump(include={"request_key", "question_hash", "trace"})


def route_answer(question, choice, **fields):
    sure = {"probabilities": {choice: 1.0}, "margin": 1.0, "usage": Usage(decision_calls=1)}
    return RouteAnswer(**_echo(question), choice=choice, **sure | fields)


def draft_answer(question, *operations, **fields):
    proposals = [Proposal(**operation) for operation in operations]
    fields.setdefault("usage", Usage(chat_calls=1))
    return DraftAnswer(**_echo(question), proposals=proposals, **fields)
