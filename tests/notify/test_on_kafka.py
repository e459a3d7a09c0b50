"""Real notifiers on the real broker, with a real SMTP server and a webhook on loopback."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from tests.support.pipeline import Pipeline
from tests.support.services import JsonService
from tests.support.world import World, refund
from tidegate._support.processes import free_port
from tidegate.events.codec import Codec
from tidegate.kafka.acls import rights
from tidegate.kafka.catalogue import Topics
from tidegate.settings import EXAMPLE_DESK, load_settings


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


class Webhook(JsonService):
    def __init__(self):
        super().__init__()
        self.is_up, self.taken = False, []

    def answer(self, path, body, headers):
        if not self.is_up:
            return 500, {}
        self.taken.append(body)
        return 200, {}


def hold(pipeline, request_id):
    world = World()
    world.request(request_id, operation=refund(23_456))
    approval = world.approval(request_id)
    value, _ = Codec().encode(approval, "approvals")
    pipeline.publish("approvals", value, key=approval.approval_id)
    return approval.approval_id


def test_two_notifiers_tell_once_and_the_second_goes_on_where_the_first_left(
    bootstrap_servers, topic_prefix, tmp_path
):
    mailbox, port = Mailbox(), free_port()
    smtp = Controller(mailbox, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60)
    notify = [{"url": {"env": "HOOK"}}, {"url": {"env": "MAIL"}}]
    smtp.start()
    try:
        with Webhook() as hook:
            env = {
                "HOOK": hook.url.replace("http", "json") + "/hunter2",
                "MAIL": f"mailto://127.0.0.1:{port}?from=desk@example.com&to=staff@example.com",
            }
            with Pipeline(
                bootstrap_servers, topic_prefix, tmp_path, env=env, notify=notify
            ) as desk:
                first = desk.start("notify", "--log-level", "debug")
                second = desk.start("notify")
                desk.publish("approvals", b"not an approval", key="junk")
                ids = [hold(desk, "one")]
                desk.until(lambda: mailbox and "HOOK took no notice" in first.output())
                assert desk.stop(first) == 0
                hook.is_up = True
                ids.append(hold(desk, "two"))
                desk.until(lambda: len(hook.taken) >= 2 and len(mailbox) >= 2)
                assert desk.stop(second) == 0
                logs = first.output() + second.output()
            desk.delete_topics()
    finally:
        smtp.stop()

    texts = [mail.get_body(("plain",)).get_content() for mail in mailbox]
    assert [text.split("#inbox?id=")[1].split()[0] for text in texts] == ids
    assert mailbox[0]["Subject"] == "Tidegate: a call waits for approval"
    assert len(hook.taken) == 2
    assert "hunter2" not in logs and "23456" not in str(texts)


def test_the_notifier_may_write_only_its_own_topic():
    needed = rights(Topics(load_settings(EXAMPLE_DESK)), "notify")
    assert {(r.resource_type, r.name, r.pattern, r.operations) for r in needed} == {
        ("topic", "tidegate.approvals", "literal", ("Read",)),
        ("topic", "tidegate.layout", "literal", ("Read",)),
        ("topic", "tidegate.notices", "literal", ("Read", "Write")),
        ("group", "tidegate.notify", "literal", ("Read",)),
    }
