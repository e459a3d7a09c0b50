"""Remembered requests, written straight into the changelogs as compaction would leave them.

The real stages run one refund in memory. Every other refund's state is that one's, with its own
ids, keys and times put in, so the seeded state follows the stages' formats by itself.
"""

import re
from collections.abc import Iterable
from datetime import timedelta

from confluent_kafka import Producer, murmur2

from benchmarks.performance.figures import WrongResultError
from benchmarks.performance.work import principal_of, refund
from tidegate.core.memory import Driver
from tidegate.core.policy import Policy
from tidegate.events import keys
from tidegate.events.base import Identity
from tidegate.events.calls import Report
from tidegate.kafka.catalogue import Topics
from tidegate.runtime.changelog import pack
from tidegate.settings import Settings, load_policy

SEEDED_AMOUNT = 2500
_MODEL = 99_999_777
_KINDS = ("request", "call", "total", "effect")
_SPACING = timedelta(milliseconds=1)


def seed(settings: Settings, numbers: Iterable[int]) -> None:
    topics, policy = Topics(settings), load_policy(settings)
    driver = Driver(settings, policy, partitions=1)
    driver.publish("requests", refund(_MODEL, SEEDED_AMOUNT).envelope)
    driver.run()
    (job,) = driver.jobs
    effect = job.effect
    output = effect.arguments | {"refund_id": _MODEL, "status": "refunded"}
    done = {"action": "send", "attempt": 1, "status": "succeeded", "output": output}
    driver.report(Report(dedup_key=effect.dedup_key, **done))
    driver.run()

    own = _parts(policy, _MODEL) | {b"trace": effect.traceparent[3:35].encode()}
    own[b"span"] = effect.traceparent[36:52].encode()
    names = {value: name for name, value in own.items()}
    pattern = re.compile(b"|".join(map(re.escape, names)))

    def form(text: bytes) -> bytes:
        return pattern.sub(lambda part: b"%%(%s)s" % names[part[0]], text.replace(b"%", b"%%"))

    forms = [
        (topics.name(f"state.{stage}"), stage, form(key.encode()), form(change.value), change.due)
        for (stage, _), state in driver.states.items()
        for key, change in state.values.items()
        if key.partition(":")[0] in _KINDS
    ]
    properties = {"bootstrap.servers": settings.bootstrap_servers, "compression.type": "lz4"}
    producer = Producer(properties | {"linger.ms": 200, "batch.size": 262_144})
    for count, number in enumerate(numbers):
        parts, later = _parts(policy, number), count * _SPACING
        of_request = murmur2(parts[b"request"][:16], topics.partitions)
        of_order = murmur2(parts[b"limit"], topics.partitions)
        for topic, stage, key, value, due in forms:
            packed = pack(value % parts, due and due + later)
            producer.produce(
                topic, packed, key % parts, of_request if stage == "router" else of_order
            )
        while count % 1000 == 0 and len(producer) > 50_000:
            producer.poll(0.02)
    if producer.flush(120):
        raise WrongResultError("The broker did not take all the seeded state.")


def _parts(policy: Policy, number: int) -> dict[bytes, bytes]:
    """All that tells one refund's state from another's."""
    who, request_id, tool = principal_of(number), f"r-{number}", "refund_order"
    arguments = {"order_id": str(number), "amount_cents": SEEDED_AMOUNT}
    trace = keys.digest("trace", number).encode()
    return {
        b"number": b"%d" % number,
        b"principal": who.encode(),
        b"request": keys.request_key(None, who, request_id).encode(),
        b"content": keys.digest(None, (tool, arguments, "client"), []).encode(),
        b"dedup": keys.dedup_key(None, who, request_id, tool, arguments, None).encode(),
        b"limit": policy.partition_key(tool, Identity(id=who), arguments).encode(),
        b"trace": trace[:32],
        b"span": trace[32:48],
    }
