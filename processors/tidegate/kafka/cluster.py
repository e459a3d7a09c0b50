"""Questions to the cluster, with its errors put into words that name the remedy."""

import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]

from tidegate.errors import TidegateError
from tidegate.kafka.catalogue import LAYOUT, Topics
from tidegate.kafka.connection import Connection
from tidegate.kafka.layout import LAYOUT_FORMAT, Recorded, read_layout
from tidegate.kafka.reader import read_to_end
from tidegate.settings import Settings

T = TypeVar("T")
TIMEOUT_SECONDS = 15
_REFRESH_SECONDS = 2
DENIED = frozenset(
    {
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.CLUSTER_AUTHORIZATION_FAILED,
        KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    }
)
MISSING = frozenset({KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC})


class ClusterError(TidegateError):
    """The cluster did not serve a request. It may the next time."""


class Layout(NamedTuple):
    """What a stage found before it began. `ids` holds Kafka's id of each of its topics."""

    partitions: int
    ids: dict[str, str]


class Cluster:
    """Topic names carry no prefix here, except those of Kafka's own topics."""

    def __init__(self, settings: Settings, stage: str | None = None) -> None:
        self.topics = Topics(settings)
        self.connection = Connection(settings, stage)
        self._stage = stage
        self._last_error: KafkaError | None = None
        self.admin = self._retired = self._new_admin()

    def wait(self, future: Future[T]) -> T:
        """An admin request's answer. Polling serves OAuth renewals and tells of a bad login."""
        while not future.done():
            self.admin.poll(0.005)
            if (error := self._last_error) and error.code() == KafkaError._AUTHENTICATION:
                self._last_error = None
                raise ClusterError(f"Kafka refused the credentials: {error.str()}")
        failure = future.exception()
        if isinstance(failure, KafkaException) and failure.args[0].code() == KafkaError._TIMED_OUT:
            self._replace_admin()
        return future.result()

    def explain(self, error: KafkaError, doing: str) -> TidegateError:
        who = f"The {self._stage} stage's Kafka user" if self._stage else "This Kafka user"
        if error.code() in DENIED:
            return TidegateError(
                f"{who} may not {doing}: {error.str().rstrip('.')}. "
                "`tidegate topics acls` prints the rights that it needs."
            )
        if error.code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            cause = (self._last_error or error).str()
            return ClusterError(
                f"Kafka at {self.connection.bootstrap_servers} did not answer: {cause}. Check "
                "bootstrap_servers and the kafka settings; `tidegate broker` runs a local one."
            )
        return ClusterError(f"Could not {doing}: {error.str()}")

    def ask(self, future: Future[T], doing: str) -> T:
        try:
            return self.wait(future)
        except KafkaException as error:
            raise self.explain(error.args[0], doing) from None

    @property
    def brokers(self) -> int:
        return len(self.hosts)

    @cached_property
    def hosts(self) -> list[str]:
        """Each broker's host, as the cluster gives it to clients."""
        answer = self.admin.describe_cluster(request_timeout=TIMEOUT_SECONDS)
        return [node.host for node in self.ask(answer, "describe the cluster").nodes]

    def describe(self, names: Iterable[str]) -> dict[str, Any]:
        """Each topic's description, or the `KafkaError` that says it is missing or denied."""
        full = {self._full(name): name for name in names}
        answers = self.admin.describe_topics(
            TopicCollection(list(full)),
            include_authorized_operations=True,
            request_timeout=TIMEOUT_SECONDS,
        )
        return {full[name]: self._or_error(answer) for name, answer in answers.items()}

    def configs(self, names: Iterable[str]) -> dict[str, dict[str, str] | KafkaError]:
        full = {self._full(name): name for name in names}
        if not full:
            return {}
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in full]
        answers = self.admin.describe_configs(resources, request_timeout=TIMEOUT_SECONDS)
        found = {full[each.name]: self._or_error(answer) for each, answer in answers.items()}
        return {
            name: got if isinstance(got, KafkaError) else {k: v.value for k, v in got.items()}
            for name, got in found.items()
        }

    def offsets(
        self, partitions: Iterable[tuple[str, int]], *, end: bool, committed: bool = False
    ) -> dict[tuple[str, int], int]:
        """The first offsets, or the ends of all that is written, or of all that is `committed`."""
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        places, began = list(partitions), time.monotonic()
        try:
            return self._offsets(places, level, end=end)
        except ClusterError:
            # The admin client remembers each partition's leader, and does not look again when a
            # broker says that it has changed. Every later request would fail in the same way.
            with suppress(KafkaException):
                for name in {name for name, _ in places}:
                    self.admin.list_topics(self._full(name), _REFRESH_SECONDS)
            if time.monotonic() - began >= TIMEOUT_SECONDS:
                raise
        return self._offsets(places, level, end=end)

    def _offsets(
        self, partitions: list[tuple[str, int]], level: IsolationLevel, *, end: bool
    ) -> dict[tuple[str, int], int]:
        spec = OffsetSpec.latest() if end else OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        answers = self.admin.list_offsets(
            {TopicPartition(self._full(name), number): spec for name, number in partitions},
            isolation_level=level,
            request_timeout=TIMEOUT_SECONDS,
        )
        offsets = {}
        for at, answer in answers.items():
            offset = self.ask(answer, f"read {at.topic}").offset
            # If the connection drops, librdkafka gives -1001 and no error. Taken for an end,
            # it would make a changelog or the audit log look empty.
            if offset < 0:
                raise ClusterError(
                    f"Kafka gave no offset for partition {at.partition} of {at.topic}. "
                    "Its leader may be restarting: try again."
                )
            offsets[self.topics.bare(at.topic), at.partition] = offset
        return offsets

    def committed(
        self, stage: str, partitions: Iterable[tuple[str, int]], seconds: float
    ) -> dict[tuple[str, int], int]:
        """A stage's group offsets, negative where it has none. It does not join the group.

        The admin client has a call for this, but aborts the process if such a request outlives
        the group's coordinator.
        """
        properties = {"group.id": self.topics.group(stage), "enable.auto.commit": False}
        asked = [TopicPartition(self._full(name), number) for name, number in partitions]
        with Consumer(self.connection.confluent() | properties) as consumer:
            consumer.poll(0)  # It fetches an OAuth token, if one is needed.
            answers = consumer.committed(asked, timeout=seconds)
        return {(self.topics.bare(at.topic), at.partition): at.offset for at in answers}

    def recorded(self) -> Recorded | None:
        """What the `layout` topic holds at this moment."""
        name = self.topics.name(LAYOUT)
        group = self.topics.group(self._stage or "admin")
        properties = self.connection.confluent() | {"group.id": group, "log_level": 2}
        reading = read_to_end(
            properties, name, {0: OFFSET_BEGINNING}, {0: 0}, patience=TIMEOUT_SECONDS
        )
        values: list[bytes | None] = []
        with closing(reading) as batches:
            for batch in batches:
                for _, error in batch.errors:
                    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                        raise self.explain(error, f"read {name}")
                if batch.stalled:
                    raise self.explain(KafkaError(KafkaError._TIMED_OUT), f"read {name}")
                values += [message.value() for message in batch.records.get(0, [])]
        return read_layout(values, name)

    def recorded_partitions(self) -> int | None:
        """The partition count that `topics apply` first recorded, which every key relies on."""
        recorded = self.recorded()
        return recorded.partitions if recorded else None

    @cached_property
    def applied(self) -> Recorded:
        """The record when first asked for. This release's `topics apply` must have run."""
        recorded = self.recorded()
        if recorded is None:
            raise TidegateError("No partition count is on record: run `tidegate topics apply`.")
        if recorded.format < LAYOUT_FORMAT:
            raise TidegateError(
                "An earlier release of Tidegate made this deployment, and its workers cannot run "
                "beside this one's. Stop every worker, then run `tidegate topics apply`."
            )
        return recorded

    def refuse_earlier_workers(self, stages: Iterable[str]) -> None:
        """Raise if a worker of format 1 is in one of the groups that this user may describe."""
        stage_of = {self.topics.group(stage): stage for stage in stages}
        answers = self.admin.describe_consumer_groups(
            list(stage_of), request_timeout=TIMEOUT_SECONDS
        )
        found = set()
        for group, answer in answers.items():
            try:
                members = self.wait(answer).members
            except KafkaException as failure:
                if failure.args[0].code() in DENIED | {KafkaError.GROUP_ID_NOT_FOUND}:
                    continue
                raise self.explain(failure.args[0], f"describe the group {group}") from None
            stage = stage_of[group]
            # Today's workers have the format at the end of their client id.
            earlier = (member for member in members if member.client_id == f"tidegate-{stage}")
            found |= {f"{stage} on {member.host.lstrip('/')}" for member in earlier}
        if found:
            raise TidegateError(
                f"Workers of an earlier release are running ({', '.join(sorted(found))}), and "
                "cannot run beside this release's. Stop them and try again. Kafka lists one that "
                "was killed until its kafka.session_timeout has passed."
            )

    def try_transactions(self, transactional_id: str) -> KafkaError | None:
        """Why this user cannot take the id, which must be one that no worker has."""
        properties = {"transactional.id": transactional_id, "log_level": 0}
        try:
            Producer(self.connection.confluent() | properties).init_transactions(TIMEOUT_SECONDS)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            if error.code() not in DENIED:
                raise self.explain(error, "start transactions") from None
            return error
        return None

    def layout(self, stage: str, recorded: int | None = None) -> Layout:
        """Refuse to go on unless all the stage's topics exist, with the recorded count.

        A running worker asks again at each rebalance, with the count that it started under.
        """
        topics = self.topics
        changelog = topics.changelog(stage)
        names = [*topics.inputs(stage), *topics.outputs(stage), *filter(None, [changelog]), LAYOUT]
        found = self.describe(names)
        errors = {topics.name(n): got for n, got in found.items() if isinstance(got, KafkaError)}
        for name, error in errors.items():
            if error.code() in DENIED:
                raise self.explain(error, f"use {name}")
        # An earlier release's deployment lacks topics too, and `applied` has the fuller remedy.
        applied = None if topics.name(LAYOUT) in errors else self.applied
        if errors or applied is None:
            raise TidegateError(
                f"Kafka lacks {', '.join(errors)}. Workers never create topics: "
                "run `tidegate topics apply`."
            )
        # An earlier router, gateway or dispatcher that joins later refuses today's state by
        # itself. Intake has no state, so today's looks at who has joined.
        if applied.first_format < LAYOUT_FORMAT and (recorded is None or not changelog):
            self.refuse_earlier_workers([stage])
        recorded = recorded or applied.partitions
        for name, topic in found.items():
            if not topics[name].fits(len(topic.partitions), recorded):
                needed = topics[name].partitions(recorded)
                raise TidegateError(recounted(topics.name(name), len(topic.partitions), needed))
        return Layout(recorded, {name: str(topic.topic_id) for name, topic in found.items()})

    def _new_admin(self) -> AdminClient:
        self._admin_since = time.monotonic()
        # Failures reach the user as one message, so librdkafka's repeats are not logged.
        quiet: dict[str, Any] = {"error_cb": self._note, "log_level": 2}
        return AdminClient(self.connection.confluent() | quiet)

    def _replace_admin(self) -> None:
        """After brokers have left and come back, a client can wait in vain for the controller.

        The old client is kept until the next change, by when its other requests have ended.
        """
        if time.monotonic() - self._admin_since >= TIMEOUT_SECONDS:
            self._retired, self.admin = self.admin, self._new_admin()

    def _full(self, name: str) -> str:
        return self.topics.name(name) if name in self.topics else name

    def _or_error(self, future: Future[Any]) -> Any:
        try:
            return self.wait(future)
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() in DENIED | MISSING:
                return error
            raise self.explain(error, "describe a topic") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error


def recounted(topic: str, found: int, recorded: int) -> str:
    return (
        f"{topic} has {found} partitions, and is keyed for {recorded}. A changed "
        "partition count would send keys to tasks that do not hold their state. To change the "
        "count, start again under a new topic prefix."
    )
