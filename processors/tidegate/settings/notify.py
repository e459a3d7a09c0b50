"""Where staff are told of what waits for them."""

from typing import Annotated

from pydantic import Field

from tidegate.core.desk.base import Duration, Section
from tidegate.events.approvals import WaitKind
from tidegate.settings.kafka import Secret

NOTIFY = "notify"
"""The notifier's name: in `tidegate run`, under `kafka.stages`, and as a role in topics.yaml."""


class NotifySettings(Section):
    """One Apprise URL. By default it is told of all but spot checks, for every role."""

    url: Secret
    kinds: list[WaitKind] | None = Field(None, min_length=1)
    roles: list[Annotated[str, Field(min_length=1)]] | None = Field(None, min_length=1)
    after: Duration | None = None
