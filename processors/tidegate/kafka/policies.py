"""What the `policies` topic says of versions, across all tasks and both stages that judge.

A task publishes a policy under its hash when it starts to use it. Before that, a worker claims the
version, with a record on partition 0. The first claim of a version decides its rules, so of two
workers that start together with different rules, one loses. Each claim has a key of its own, so
that compaction keeps their order.
"""

import uuid
from contextlib import closing, suppress
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Producer
from pydantic import ValidationError

from tidegate.core.policy import Bundle, Policy, limits
from tidegate.core.policy.bundle import missing_rules
from tidegate.core.stage import changed_limit, other_rules
from tidegate.errors import InputError
from tidegate.events.audit import PolicyRecord
from tidegate.events.codec import Codec, UnreadableError
from tidegate.kafka.cluster import DENIED, TIMEOUT_SECONDS, Cluster
from tidegate.kafka.reader import read_headers, read_to_end

__all__ = ["History", "Register"]

_TOPIC = "policies"
_CLAIM = "claim"


class Claim(NamedTuple):
    """`text` is the bundle, unless a later release wrote one that this release cannot read."""

    rules_digest: str
    text: str | None


class History(NamedTuple):
    """The first claim of each version, and the policies that tasks have used, oldest first."""

    claims: dict[int, Claim]
    used: list[Bundle]

    @property
    def newest(self) -> int:
        return self.used[-1].version if self.used else 0

    def problem(self, policy: Policy) -> str | None:
        claim = self.claims.get(policy.version)
        if claim and claim.rules_digest != policy.bundle.rules_digest():
            return other_rules(policy.version)
        kept = {n: shape for each in self.used for n, shape in limits.shapes(each.tools).items()}
        lost = (
            None if claim else self._lost_files(policy.bundle) or self._lost_totals(policy.bundle)
        )
        return changed_limit(kept, limits.shapes(policy.bundle.tools)) or lost

    def _lost_totals(self, new: Bundle) -> str | None:
        is_next = self.used and self.newest <= new.version
        return limits.lost_totals(self.used[-1], new) if is_next else None

    def _lost_files(self, new: Bundle) -> str | None:
        """Or a restart would bring in the half copy that running workers refuse.

        A policy that shares no file's name with the one in force is no copy of it.
        """
        old = self.used[-1] if self.used else None
        if old and old.version < new.version and old.files.keys() & new.files.keys():
            return missing_rules(old, new)
        return None


class Register:
    """`role` is the stage or role whose rights it reads with."""

    def __init__(self, cluster: Cluster, codec: Codec, role: str) -> None:
        self._cluster = cluster
        self._codec = codec
        self._group = cluster.topics.group(role)
        self._name = cluster.topics.name(_TOPIC)

    def claim(self, policy: Policy, history: History) -> Policy:
        """The policy to run for this one's version. Raises `InputError` if it may not run."""
        if not history.problem(policy) and policy.version not in history.claims:
            self._write(policy)
            history = self.read()
        if problem := history.problem(policy):
            raise InputError(problem)
        # Copies may differ in comments and layout, and facts are tied to a policy's hash. So all
        # workers run the text that came first.
        text = history.claims[policy.version].text
        if text is None or text == policy.record.bundle:
            return policy
        first = Policy(text)
        return first if first.bundle.format == policy.bundle.format else policy

    def read(self) -> History:
        cluster = self._cluster
        # Claims are in no transaction, and must not wait behind one that a dead worker left open.
        own = {"group.id": self._group, "isolation.level": "read_uncommitted", "log_level": 2}
        numbers = range(cluster.applied.partitions)
        reading = read_to_end(
            cluster.connection.confluent() | own,
            self._name,
            dict.fromkeys(numbers, OFFSET_BEGINNING),
            dict.fromkeys(numbers, 0),
            patience=TIMEOUT_SECONDS,
        )
        claims: dict[int, Claim] = {}
        used: dict[str, Bundle] = {}
        with closing(reading) as batches:
            for batch in batches:
                for _, error in batch.errors:
                    if error.code() in DENIED:
                        raise cluster.explain(error, f"read {self._name}")
                if batch.stalled:
                    raise cluster.explain(KafkaError(KafkaError._TIMED_OUT), f"read {self._name}")
                for message in (each for run in batch.records.values() for each in run):
                    key = (message.key() or b"").decode(errors="replace")
                    text = bundle = None
                    with suppress(UnreadableError, ValidationError):
                        value, headers = message.value() or b"", read_headers(message)
                        found = self._codec.decode(PolicyRecord, value, headers).bundle
                        text, bundle = found, Bundle.model_validate_json(found)
                    match key.split("/"):
                        case [kind, version, digest, _] if kind == _CLAIM and version.isdecimal():
                            claims.setdefault(int(version), Claim(digest, text))
                        case _ if bundle:
                            used[key] = bundle
        return History(claims, sorted(used.values(), key=lambda each: each.version))

    def _write(self, policy: Policy) -> None:
        key = f"{_CLAIM}/{policy.version}/{policy.bundle.rules_digest()}/{uuid.uuid4().hex}"
        value, headers = self._codec.encode(policy.record, _TOPIC)
        errors: list[KafkaError | None] = []
        producer = Producer(self._cluster.connection.confluent() | {"message.timeout.ms": 30_000})
        producer.produce(
            self._name, value, key, 0, lambda error, _: errors.append(error), headers={**headers}
        )
        producer.flush()
        if error := errors[0]:
            raise self._cluster.explain(error, f"write {self._name}")
