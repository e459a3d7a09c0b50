"""What the checks run on, whether it comes from the topics or from an export."""

from datetime import UTC, datetime, timedelta
from typing import Any, Self

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError

from tidegate.events import keys, salts
from tidegate.events.audit import AnyEntry, AuditRecord, PolicyRecord, chain_partition
from tidegate.events.base import Event
from tidegate.events.calls import Effect

ENTRIES: TypeAdapter[AnyEntry] = TypeAdapter(AnyEntry)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def parse(text: str) -> AnyEntry | None:
    """None for what no stage writes, such as a time that cannot be compared or added to."""
    try:
        entry = ENTRIES.validate_json(text)
    except ValidationError:
        return None
    until = entry.remembered_until if entry.kind == "settlement" else None
    sound = entry.at.tzinfo and 1 < entry.at.year < 9999 and (until is None or until.tzinfo)
    return entry if sound else None


def micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def moment_of(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


class Filter(Event):
    """`since` is inclusive and `until` exclusive."""

    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    tenant: str | None = None
    principal: str | None = None
    tool: str | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in self.__dict__.values())

    def __str__(self) -> str:
        given = self.model_dump(mode="json", exclude_none=True)
        return ", ".join(f"{name} {value}" for name, value in given.items())

    @property
    def leaves_gaps(self) -> bool:
        """A span of time is an unbroken piece of each chain. Any other filter picks from it."""
        return (self.tenant, self.principal, self.tool) != (None, None, None)


class Scope(Event):
    """How much of the log this is. `trimmed` lists the audit partitions whose start is deleted."""

    format: int = 1
    taken_at: AwareDatetime
    retention_seconds: float | None = None
    trimmed: list[int] = []
    filter: Filter = Filter()

    def is_trimmed(self, task: int) -> bool:
        return chain_partition(task) in self.trimmed

    def lacks_start(self, task: int) -> bool:
        return self.is_trimmed(task) or bool(self.filter)


class SeenEffect(Event):
    """An outbox record with each argument as a digest.

    Both keys are audit keys. `derived_key` is the one that its real arguments give, worked out
    while they were in hand. `salt` would open the digests, so it is never written out.
    """

    partition: int
    offset: int
    dedup_key: str
    derived_key: str
    tenant: str | None = None
    principal_id: str
    request_id: str
    proposer_id: str | None = None
    tool: str
    argument_digests: dict[str, str]
    deadline: AwareDatetime | None = None
    approval_id: str | None = None
    policy_hash: str
    at: AwareDatetime
    salt: str | None = Field(default=None, exclude=True, repr=False)

    @classmethod
    def of(cls, effect: Effect, partition: int, offset: int) -> Self:
        request = effect.tenant, effect.principal_id, effect.request_id
        salt = effect.salt or keys.request_key(*request)
        dedup_key = keys.dedup_key(*request, effect.tool, effect.arguments, effect.step)
        derived = {
            "partition": partition,
            "offset": offset,
            "dedup_key": effect.audit_key,
            "derived_key": salts.audit_key(effect.salt, dedup_key),
            "argument_digests": {
                name: keys.text_digest(salt, value) for name, value in effect.arguments.items()
            },
        }
        return cls.model_validate(effect.__dict__ | derived)

    def public_digest(self, value: Any) -> str:
        return keys.text_digest(
            keys.request_key(self.tenant, self.principal_id, self.request_id), value
        )

    def comparable_with(self, allowed: dict[str, Any], salt: str) -> Self:
        """Give a public digest to each argument that its ALLOW shows in clear anyway.

        Whoever has an export, and so no salt, can then still compare the two.
        """
        digests = {
            name: self.public_digest(allowed[name])
            if name in allowed and digest == keys.text_digest(salt, allowed[name])
            else digest
            for name, digest in self.argument_digests.items()
        }
        return self.model_copy(update={"argument_digests": digests})


class Finding(Event):
    """Something that an untouched log of a sound system would not show."""

    code: str
    where: str
    message: str
    request_id: str | None = None


# A `Finding` stands in for what could not be read.
Evidence = Scope | PolicyRecord | AuditRecord | SeenEffect | Finding


def place(stage: str, task: int, sequence: int) -> str:
    return f"{stage}/{task} #{sequence}"
