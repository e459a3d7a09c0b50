"""Every setting, by section."""

from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import platformdirs
from pydantic import Field, PrivateAttr, TypeAdapter, model_validator

from tidegate.core.desk import Desk
from tidegate.core.desk.base import Duration
from tidegate.core.topology import topology
from tidegate.events.codec import Encoding
from tidegate.settings.console import ConsoleSettings
from tidegate.settings.decision import DecisionSettings
from tidegate.settings.draft import DraftSettings
from tidegate.settings.evaluation import EvaluationSettings
from tidegate.settings.identity import IdentitySettings
from tidegate.settings.kafka import KafkaSettings
from tidegate.settings.notify import NotifySettings
from tidegate.settings.registry import RegistrySettings
from tidegate.settings.serve import ServeSettings
from tidegate.settings.telemetry import TelemetrySettings

_DURATION: TypeAdapter[timedelta] = TypeAdapter(Duration)


@dataclass
class Source:
    """How to read the settings again. Links in `path` are not followed, as one may be swapped."""

    path: Path | None = field(default=None, compare=False)
    overrides: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)


class Settings(Desk):
    """`base_dir` is the settings file's folder, which relative paths start from."""

    base_dir: Path = Path()
    bootstrap_servers: str = "127.0.0.1:9092"
    topic_prefix: str = Field("tidegate.", pattern=r"^[A-Za-z0-9._-]{0,120}$")
    state_dir: Path = Field(default_factory=lambda: platformdirs.user_state_path("tidegate"))
    encoding: Encoding = "avro"

    kafka: KafkaSettings = KafkaSettings()
    registry: RegistrySettings | None = None
    identity: IdentitySettings = IdentitySettings()
    decision: DecisionSettings = DecisionSettings()
    draft: DraftSettings = DraftSettings()
    notify: list[NotifySettings] = Field(default_factory=list)
    telemetry: TelemetrySettings = TelemetrySettings()
    serve: ServeSettings = ServeSettings()
    console: ConsoleSettings = ConsoleSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    _source: Source = PrivateAttr(default_factory=Source)

    @property
    def source(self) -> Source:
        return self._source

    @model_validator(mode="after")
    def _confluent_needs_a_registry(self) -> Self:
        if self.encoding == "confluent" and self.registry is None:
            raise ValueError("encoding: confluent needs registry.url")
        return self

    @model_validator(mode="after")
    def _questions_outlast_their_wait(self) -> Self:
        """A person must get a question well before Kafka deletes it unanswered."""
        kept = min(
            self.kafka.retention.get(name) or _DURATION.validate_python(topic["retention"])
            for name, topic in topology().topics.items()
            if name.startswith("routed.")
        )
        if self.timing.queue_timeout > kept / 2:
            if "queue_timeout" in self.timing.model_fields_set:
                raise ValueError(
                    "timing.queue_timeout is more than half the retention of routed.decision or "
                    "routed.draft. Shorten it, or raise those under kafka.retention"
                )
            shorter = self.timing.model_copy(update={"queue_timeout": kept / 2})
            object.__setattr__(self, "timing", shorter)
        return self
