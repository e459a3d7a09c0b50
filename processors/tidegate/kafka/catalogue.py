"""The topics that topics.yaml declares, under a deployment's prefix."""

from collections.abc import Iterator
from datetime import timedelta
from typing import get_args

from pydantic import field_validator

from tidegate.core.desk.base import Duration, Section
from tidegate.core.topology import topology
from tidegate.errors import InputError
from tidegate.events.audit import chain_partition
from tidegate.events.base import Event
from tidegate.events.codec import PUBLIC_EVENTS
from tidegate.settings import Settings
from tidegate.settings.kafka import StageName

STAGES: tuple[str, ...] = get_args(StageName)
AUTHORITY_STAGES = ("intake", "router", "gateway", "dispatcher")
# By default Kafka closes a segment after a week, and it deletes only whole segments.
KAFKAS_SEGMENT = timedelta(days=7)
LAYOUT = "layout"
_EACH_EVENT_TOOL = "{tool}"


class Topic(Section):
    """`name` has no prefix, and `full_name` has it."""

    name: str
    full_name: str
    doc: str
    event: str | None = None
    writers: tuple[str, ...] = ()
    readers: tuple[str, ...] = ()
    changelog_of: str | None = None
    retention: Duration | None = None
    append_time: bool = False
    compact: bool = False
    compaction_lag: Duration | None = None
    tombstone_retention: timedelta | None = None

    @field_validator("tombstone_retention", mode="before")
    @classmethod
    def _in_days(cls, days: str) -> timedelta:
        """Decades are beyond what a duration in the settings may be."""
        return timedelta(days=int(days.removesuffix("d")))

    @property
    def event_type(self) -> type[Event] | None:
        """What a users' topic carries. Records between stages name their own event."""
        return next((kind for kind in PUBLIC_EVENTS if kind.__name__ == self.event), None)

    def partitions(self, tasks: int) -> int:
        """How many it has in a deployment that is keyed for this many tasks."""
        return {LAYOUT: 1, "audit": chain_partition(tasks - 1) + 1}.get(self.name, tasks)

    def fits(self, count: int, tasks: int) -> bool:
        """Spare partitions do harm only where keys are hashed to them."""
        needed = self.partitions(tasks)
        return count >= needed if self.name in (LAYOUT, "audit") else count == needed

    @property
    def config(self) -> dict[str, str]:
        config = {"cleanup.policy": "compact" if self.compact else "delete"}
        if self.retention:
            config["retention.ms"] = str(milliseconds(self.retention))
            # A cluster's default cap on size would delete records early, and audit would pass that
            # as retention.
            config["retention.bytes"] = "-1"
        if self.tombstone_retention:
            config["delete.retention.ms"] = str(milliseconds(self.tombstone_retention))
        if self.compaction_lag:
            # Without it, a value that was erased or replaced may stay on a quiet topic for ever.
            config["max.compaction.lag.ms"] = str(milliseconds(self.compaction_lag))
        if self.append_time:
            config["message.timestamp.type"] = "LogAppendTime"
        if self.changelog_of:
            # Only closed segments are compacted, and the default closes one a week or a gigabyte.
            config["segment.bytes"] = str(128 * 1024 * 1024)
        return config


class Topics:
    """Every topic of a desk. Methods take and give names without the prefix, bar `name`."""

    def __init__(self, settings: Settings) -> None:
        self.prefix = settings.topic_prefix
        self.partitions: int = settings.kafka.partitions or topology().partitions
        tools = [name for name, tool in settings.tools.items() if tool.adapter.kind == "event"]
        self._topics: dict[str, Topic] = {}
        for pattern, fields in topology().topics.items():
            each = tools if _EACH_EVENT_TOOL in pattern else [""]
            for name in (pattern.replace(_EACH_EVENT_TOOL, tool) for tool in each):
                names = {"name": name, "full_name": self.name(name)}
                self._topics[name] = Topic.model_validate({**fields, **names})
        for name, retention in settings.kafka.retention.items():
            if name not in self._topics or self._topics[name].compact:
                choices = ", ".join(topic.name for topic in self if not topic.compact)
                raise InputError(f"kafka.retention names {name!r}. It takes: {choices}.")
            self._topics[name] = self._topics[name].model_copy(update={"retention": retention})
        self._keep_erasures_longest(is_chosen="erasures" in settings.kafka.retention)

    def _keep_erasures_longest(self, *, is_chosen: bool) -> None:
        """If a mark went before the records that it hides, readers would show them again."""
        hidden = max(self[name].retention or timedelta() for name in ("results", "admitted"))
        marks, needed = self["erasures"], hidden + KAFKAS_SEGMENT
        if marks.retention and marks.retention < needed:
            if is_chosen:
                raise InputError(
                    "kafka.retention must keep erasures a week longer than results and admitted, "
                    "or erased content would show again."
                )
            self._topics["erasures"] = marks.model_copy(update={"retention": needed})

    def __iter__(self) -> Iterator[Topic]:
        return iter(self._topics.values())

    def __contains__(self, topic: str) -> bool:
        return topic in self._topics

    def __getitem__(self, topic: str) -> Topic:
        if topic not in self._topics:
            raise InputError(f"There is no topic {topic!r}. There are: {', '.join(self._topics)}.")
        return self._topics[topic]

    def name(self, topic: str) -> str:
        """The name in Kafka."""
        return self.prefix + topic

    def bare(self, full_name: str) -> str:
        return full_name.removeprefix(self.prefix)

    def inputs(self, stage: str) -> list[str]:
        # A worker looks these two up when it needs them.
        looked_up = (LAYOUT, "policies")
        return [each.name for each in self if stage in each.readers and each.name not in looked_up]

    def outputs(self, stage: str) -> list[str]:
        return [topic.name for topic in self if stage in topic.writers]

    def changelog(self, stage: str) -> str | None:
        return next((topic.name for topic in self if topic.changelog_of == stage), None)

    def group(self, stage: str) -> str:
        """The stage's consumer group."""
        return self.prefix + stage

    def transactional_prefix(self, stage: str) -> str:
        """How the transactional id of each of the stage's workers starts."""
        return f"{self.prefix}{stage}-"


def milliseconds(duration: timedelta) -> int:
    return duration // timedelta(milliseconds=1)
