"""One deployment with everything on: TLS, SCRAM, least privilege, tokens, tenants, a registry.

The broker and all six stages are real. The issuer, the registry and the models are stand-ins.
"""

import json
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from io import BytesIO

import fastavro
import pytest
from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import AclBindingFilter
from typer.testing import CliRunner

from tests.support.decision_server import completion
from tests.support.pipeline import PATIENCE, Pipeline, refund
from tests.support.secured import ROOT, bindings
from tests.support.services import Issuer, JsonService, RegistryStandIn
from tests.support.shop import FaultyShop
from tidegate.cli import dead_letters, topics
from tidegate.client import Client
from tidegate.errors import TidegateError
from tidegate.events.audit import read_entry
from tidegate.kafka.acls import roles
from tidegate.kafka.check import problems
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.connection import Connection
from tidegate.kafka.topics import STAGES
from tidegate.runtime.watermark import Watermarks
from tidegate.settings import load_settings

pytestmark = pytest.mark.broker

SCRIPT = {
    "kind": "scripted",
    "answers": {"route": {"draft": 1.0}},
    "rules": [{"pattern": "Where", "answers": {"route": {"lookup": 1.0}}}],
}


class Chat(JsonService):
    def answer(self, path, body, headers):
        return 200, completion("We are sorry.")


class Company(Pipeline):
    """Its own reads and writes are root's. Each stage, and each `settings_of`, has its own user."""

    def __init__(self, kafka, directory, stack):
        self.kafka = kafka
        self.issuer = stack.enter_context(Issuer(kafka.authority.server_context()))
        self.registry = stack.enter_context(
            RegistryStandIn(tls=kafka.authority.server_context(mutual=True))
        )
        self.shop = stack.enter_context(FaultyShop(directory / "shop"))
        chat = stack.enter_context(Chat())
        super().__init__(
            kafka.sasl_address, "company.", directory, self.shop.url, decision=None, draft=None
        )
        # The issuer and the registry are threads of the test's process, which may stall.
        (site := directory / "site").mkdir()
        patient = "from tidegate.identity import endpoint\nendpoint._TIMEOUT_SECONDS = 60\n"
        (site / "sitecustomize.py").write_text(patient)
        self.env["PYTHONPATH"] = str(site)
        trust = {"ca_file": str(kafka.authority.ca_file)}
        certificate_file, key_file = map(str, kafka.authority.issue("tidegate"))
        bot = {"id": "bot", "tenant": "a", "roles": ["support", "supervisor"]}
        claims = {"tenant": "org", "attributes": {"orders": "orders"}}
        self.configure(
            kafka=kafka.login(ROOT)
            | {"stages": {stage: {"sasl": kafka.sasl(f"tidegate-{stage}")} for stage in STAGES}},
            identity=self.issuer.settings(claims=claims, delegates=[bot], **trust),
            encoding="confluent",
            registry=trust
            | {
                "url": self.registry.url,
                "certificate_file": certificate_file,
                "key_file": key_file,
            },
            decision={"providers": [SCRIPT]},
            draft={"model": "stand-in", "base_url": f"{chat.url}/v1"},
        )
        self.cluster = Cluster(self.settings)

    def variables_of(self, role):
        return {
            "TIDEGATE_CONFIG": str(self.config),
            "TIDEGATE_KAFKA__SASL": json.dumps(self.kafka.sasl(f"tidegate-{role}")),
        }

    def settings_of(self, role):
        return load_settings(self.config, kafka=self.kafka.login(f"tidegate-{role}"))

    def cli(self, role, module, *arguments, **variables):
        return CliRunner().invoke(module.app, arguments, env=self.variables_of(role) | variables)

    def rights(self):
        printed = self.cli("admin", topics, "acls", "--json").stdout
        return [json.loads(line) for line in printed.splitlines()]

    def grant(self, acls):
        for answer in self.cluster.admin.create_acls(acls).values():
            self.cluster.wait(answer)

    def token(self, sub, role, org="a", **claims):
        return self.issuer.token(sub, [role], org=org, **claims)

    def bearer(self, *holder, **claims):
        return {"authorization": f"Bearer {self.token(*holder, **claims)}"}

    def framed(self, schema_id, schema, datum):
        body = BytesIO()
        fastavro.schemaless_writer(body, schema, datum)
        return b"\x00" + schema_id.to_bytes(4) + body.getvalue()

    def all_but(self, *left_out):
        """Every record of every other topic, changelogs included."""
        names = [topic.name for topic in self.topics if topic.name not in left_out]
        records = [self.records(name) for name in names]
        places = [(name, number) for name in names for number in self.numbers(name)]
        ends = self.cluster.offsets(places, end=True)
        self.until(lambda: all(self._reached.get(at, 0) >= end for at, end in ends.items()))
        return records

    def refunds(self, order_id):
        return [row for row in self.shop.ledger("refund") if row["order_id"] == order_id]


@pytest.fixture(scope="module")
def company(secured, tmp_path_factory):
    with ExitStack() as stack:
        company = Company(secured, tmp_path_factory.mktemp("company"), stack)
        company.grant(bindings(company.rights()))
        subprocess.run(
            [sys.executable, "-m", "tidegate", "topics", "apply"],
            env=company.env | company.variables_of("admin"),
            check=True,
        )
        stack.enter_context(company)
        # A client that fell back on the shared login would then get nowhere.
        company.start(*STAGES, env=company.variables_of("nobody"))
        yield company


def schema_named(name, **more):
    fields = {"request_id": "string", "text": "string"} | more
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def test_each_route_works_on_exactly_the_printed_rights(company):
    customer = company.token("cust-17", "customer", orders=["1842"])
    agent, supervisor = company.token("agent-4", "support"), company.token("sup-1", "supervisor")
    email = {"tool": "send_email", "arguments": {"order_id": "1842", "body": "Hello"}}
    with Client(company.settings_of("producer")) as producer:
        lookup = producer.request(
            {"request_id": "l", "text": "Where is order 1842?"}, token=customer, timeout=PATIENCE
        )
        draft = producer.request(
            {"request_id": "d", "text": "Say sorry"}, token=customer, timeout=PATIENCE
        )
        mail = producer.request(
            {"request_id": "e", "operation": email}, token=agent, timeout=PATIENCE
        )
        producer.submit(refund("big", 25_000), token=agent)
    assert (lookup.route, lookup.status, mail.status) == ("lookup", "completed", "completed")
    assert draft.reply == "We are sorry."

    company.pending("big")
    with Client(company.settings_of("approver")) as approver:
        (waiting,) = (each for each in approver.inbox() if each.request_id == "big")
        approve = {"command_id": "c", "type": "approve", "approval_id": waiting.approval_id}
        assert approver.command(approve, token=supervisor, timeout=PATIENCE).accepted
    assert company.final("big").status == "completed"
    assert len(company.refunds("1842")) == 1

    for role, topic in [("auditor", "audit"), ("service.send_email", "effects.send_email")]:
        with (
            Client(company.settings_of(role)) as reader,
            reader.follow(topic, until_end=True) as feed,
        ):
            assert next(feed).event

    held = repr(company.all_but("requests", "commands", "layout"))
    assert "agent-4" in held
    assert not any(token[-40:] in held for token in (customer, agent, supervisor))


def test_only_the_router_writes_tool_calls_and_only_the_gateway_the_outbox(company):
    guarded = {"tool-calls": "router", "outbox": "gateway", "admitted": "intake"}
    answers, producers = {}, []
    for role in roles(company.topics):
        producers.append(
            Producer(Connection(company.settings_of(role)).confluent() | {"log_level": 0})
        )
        # The rightful writers' own writes are shown by the test above.
        for topic in (topic for topic, writer in guarded.items() if writer != role):

            def note(error, _, attempt=(role, topic)):
                answers[attempt] = error and error.code()

            producers[-1].produce(
                company.topics.name(topic), b"forged", partition=0, on_delivery=note
            )
    assert not any(producer.flush(PATIENCE) for producer in producers)
    assert {("draft", "tool-calls"), ("router", "outbox"), ("admin", "outbox")} <= set(answers)
    assert set(answers.values()) == {KafkaError.TOPIC_AUTHORIZATION_FAILED}


def test_a_claim_without_its_token_moves_no_money(company):
    boss = {"id": "sup-1", "roles": ["supervisor"]}
    company.send(refund("bare", 100, "1843", boss))
    company.send(
        refund("borrowed", 100, "1843", boss), headers=company.bearer("cust-17", "customer")
    )
    company.send(
        refund("expired", 100, "1843", boss), headers=company.bearer("sup-1", "supervisor", exp=1)
    )
    results = [company.final(name) for name in ("bare", "borrowed", "expired")]
    assert [r.reason.code for r in results] == [
        "no_principal",
        "delegation_refused",
        "token_expired",
    ]
    assert {(r.status, r.principal_id) for r in results} == {("refused", None)}
    assert not company.refunds("1843")


def test_tenants_neither_collide_nor_decide_for_each_other(company):
    for org in "ab":
        company.send(
            refund("same", 20_000, "1845", None), headers=company.bearer("agent-4", "support", org)
        )
    ours, theirs = (company.first("approvals", request_id="same", tenant=org) for org in "ab")
    assert ours.dedup_key != theirs.dedup_key

    outsider = company.bearer("sup-1", "supervisor", "b")
    for type in ("approve", "reject"):
        assert not company.command(
            type, None, headers=outsider, approval_id=ours.approval_id
        ).accepted
    company.command("cancel", None, headers=outsider, request_id="same", requester_id="agent-4")
    assert company.first("results", request_id="same", tenant="b", final=True).status == "cancelled"

    bot = company.bearer("bot", "bot")
    assert company.command("approve", headers=bot, approval_id=ours.approval_id).accepted
    assert company.first("results", request_id="same", tenant="a", final=True).status == "completed"
    entries = map(read_entry, company.settled("audit"))
    (entry,) = (
        e
        for e in entries
        if e.kind == "command" and e.accepted and e.approval_id == ours.approval_id
    )
    assert (entry.sender.id, entry.sender.delegate) == ("sup-1", "bot")


@pytest.mark.parametrize("name", ["issuer", "registry"])
def test_an_outage_pauses_intake_and_makes_no_dead_letter(company, name):
    service, before = getattr(company, name), len(company.settled("dead-letters"))
    company.issuer.add_key(name)
    schema = schema_named(name)
    value = company.framed(
        company.registry.add(schema)["id"], schema, {"request_id": name, "text": "Hi"}
    )
    service.outage, calls = (503, {}), len(service.calls)
    company.send(value, headers=company.bearer("cust-17", "customer", key_id=name))
    company.until(lambda: len(service.calls) >= calls + 2)
    assert not company.settled("results", request_id=name)
    service.outage = None
    assert company.final(name).status == "completed"
    assert len(company.settled("dead-letters")) == before


def test_a_dead_letter_is_listed_and_redriven_but_not_by_a_mere_reader(company):
    roles = {"type": "array", "items": "string"}
    who = {
        "type": "record",
        "name": "Who",
        "fields": [{"name": "id", "type": "string"}, {"name": "roles", "type": roles}],
    }
    schema = schema_named("Late", principal=who)
    datum = {
        "request_id": "late",
        "text": "Hi",
        "principal": {"id": "agent-4", "roles": ["support"]},
    }
    early = company.framed(len(company.registry.schemas) + 100, schema, datum)
    company.send(
        early, {"request_id": "odd", "\x1b[2J": 1}, headers=company.bearer("agent-4", "support")
    )
    company.until(lambda: len(company.events("dead-letters")) == 2)
    listed = company.cli("operator", dead_letters, "list").stdout
    assert "unknown_schema" in listed
    assert "\\x1b[2J" in listed
    letter = json.loads(
        company.cli("operator", dead_letters, "list", "--json", "--code", "unknown_schema").stdout
    )
    assert letter["headers"] == {}

    company.registry.add(schema)["id"] = int.from_bytes(early[1:5])
    bot = {"TIDEGATE_TOKEN": company.token("bot", "bot")}
    assert "keeps no token" in str(
        company.cli("operator", dead_letters, "redrive", "--all").exception
    )
    denied = company.cli("operator", dead_letters, "redrive", letter["id"], **bot)
    assert "company.requests" in str(denied.exception)
    assert (
        "would_send"
        in company.cli("operator", dead_letters, "redrive", letter["id"], "--dry-run").stdout
    )

    printed = company.cli(
        "admin", topics, "acls", "operator", "--json", "--principal", "User:tidegate-producer"
    )
    company.grant(bindings(map(json.loads, printed.stdout.splitlines())))
    done = company.cli("producer", dead_letters, "redrive", "--all", "--json", **bot)
    actions = sorted(json.loads(line)["action"] for line in done.stdout.splitlines())
    assert (done.exit_code, actions) == (1, ["sent", "skipped"])
    assert company.final("late").principal_id == "agent-4"


def test_a_partition_moves_on_past_bad_records(company):
    customer = company.bearer("cust-17", "customer")
    properties = {"compression.type": "gzip", "message.max.bytes": 10_000_000}
    producer = Producer(Connection(company.settings_of("producer")).confluent() | properties)
    good = json.dumps({"request_id": "after", "text": "Hi"})
    for value, headers in [
        (None, {}),
        # Compressed, it passes the broker's limit.
        (json.dumps({"request_id": "huge", "text": "a" * 5_000_000}), customer),
        (json.dumps({"request_id": "long", "text": "a" * 900_000}), customer),
        (good, customer | {"note": b"\xff\xfe"}),
    ]:
        producer.produce(company.topics.name("requests"), value, b"bad", 0, headers=headers)
    assert not producer.flush(PATIENCE)
    assert company.final("after").status == "completed"
    assert company.final("long").reason.code == "too_large"
    codes = {letter.reason.code for letter in company.settled("dead-letters", key=b"bad")}
    assert codes == {"empty_record", "too_large"}


def test_the_router_takes_its_watermark_with_no_right_to_read_requests(company):
    now, router = datetime.now(UTC), Cluster(company.settings, "router")
    granted = {r["name"]: r for r in company.rights() if r["role"] == "router"}
    assert "Read" not in repr([granted[f"company.{n}"] for n in ("requests", "commands", "intake")])
    with closing(Watermarks(router, "router", 2, lambda: now)) as watermarks:
        survey = company.until(
            lambda: watermarks._wanted.set() or watermarks.advance([]) or watermarks._latest
        )
    assert survey.ends["admitted", 0] + survey.ends["admitted", 1] > 0


def revoke(company, gone):
    acls = bindings(row for row in company.rights() if (row["role"], row["name"]) in gone)
    filters = [
        AclBindingFilter(
            a.restype,
            a.name,
            a.resource_pattern_type,
            a.principal,
            a.host,
            a.operation,
            a.permission_type,
        )
        for a in acls
    ]
    for answer in company.cluster.admin.delete_acls(filters).values():
        company.cluster.wait(answer)


def test_a_worker_that_lacks_a_right_for_its_timers_or_clock_names_the_remedy(company):
    assert problems(company.settings) == []
    # The workers would stop as they lost their rights, so the last two tests do without them.
    company.kill(company.workers[0])
    revoke(company, {("router", "company.intake"), ("dispatcher", "company.clock")})
    company.until(lambda: len(problems(company.settings)) == 2)
    status, output = company.ended(company.start("dispatcher", wait=False))
    assert (status, "may not use company.clock" in output) == (1, True)
    assert "`tidegate topics acls`" in output

    router = Cluster(company.settings, "router")
    with (
        closing(Watermarks(router, "router", 2, lambda: datetime.now(UTC))) as watermarks,
        pytest.raises(TidegateError, match=r"describe the group company\.intake.*topics acls"),
    ):
        company.until(lambda: watermarks._wanted.set() or watermarks.advance([]))


def test_check_names_each_missing_right(company):
    gone = {
        ("gateway", "company.outbox"),
        ("router", "company.router-"),
        ("router", "company.intake"),
        ("dispatcher", "company.clock"),
        ("draft", "company.draft"),
    }
    revoke(company, gone)
    found = company.until(lambda: len(found := problems(company.settings)) >= 5 and found)
    assert [line.partition(":")[0] for line in found] == [
        "The router stage lacks Describe on the group company.intake",
        "The router stage lacks Write on the transactional-id company.router-",
        "The gateway stage lacks Write on the topic company.outbox",
        "The dispatcher stage lacks Write on the topic company.clock",
        "The draft stage lacks Read on the group company.draft",
    ]
