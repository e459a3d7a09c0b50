"""What an adapter is given, and what it answers."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol, runtime_checkable

Status = Literal["succeeded", "pending", "failed", "unsent", "unknown", "not_found"]


class TooLateError(Exception):
    """The attempt's `send_by` has passed, so another worker or a person may now own the call."""


@dataclass(slots=True, kw_only=True)
class Call:
    """One attempt at a call that the gateway has allowed. Every attempt has the same `dedup_key`.

    If the adapter raises or runs out of time, the outcome is unknown, except between
    `preparing()` and `sending()`, when the attempt counts as unsent. Both are optional.

    `first_reply`, in a question, is the output of the reply that said `pending`. `for_facts` marks
    a read whose output rules will see, and no person.
    """

    tool: str
    arguments: dict[str, Any] = field(repr=False)
    dedup_key: str
    request_id: str
    principal_id: str
    tenant: str | None = None
    attempt: int = 1
    deadline: datetime | None = None
    send_by: datetime
    traceparent: str
    first_reply: Any = field(default=None, repr=False)
    for_facts: bool = False
    _may_have_left: bool = field(default=True, init=False)
    _is_over: bool = field(default=False, init=False)
    _has_sent: bool = field(default=False, init=False, repr=False)

    @property
    def may_have_left(self) -> bool:
        return self._may_have_left

    def preparing(self) -> None:
        """Promise that nothing can take effect before `sending()`: call it before connecting."""
        self._may_have_left = self._has_sent

    def sending(self) -> None:
        """Call it last thing before the request leaves. It raises if it is too late to send."""
        if self._is_over or time.time() > self.send_by.timestamp():
            raise TooLateError
        self._may_have_left = self._has_sent = True

    def _end(self) -> None:
        """The runner has given up, and an adapter that carries on must not send."""
        self._is_over = True


@dataclass(frozen=True, slots=True)
class Reply:
    """How an attempt ended.

    | status    | from `send`                            | from `ask`                |
    | succeeded | the target did it                      | the target had done it    |
    | pending   | the target took it, and is not done    | it is still not done      |
    | failed    | the target refused, and did nothing    | it failed, under this key |
    | unsent    | nothing was done; it may be sent again | no answer                 |
    | unknown   | it may have been done                  | no answer                 |
    | not_found | of a read: there is no such thing      | the target lacks this key |

    `output` is any JSON value. `error` may be logged, so keep customer text and secrets out of it.
    The target's own words go in `explanation`, which only the requester, the model and the inbox
    get. `retry_after` is how long the target said to wait.
    """

    status: Status
    output: Any = field(default=None, repr=False)
    error: str | None = None
    explanation: str | None = field(default=None, repr=False)
    retry_after: timedelta | None = None


@runtime_checkable
class Adapter(Protocol):
    """One serves each tool. Calls run concurrently on one event loop, which must not be blocked."""

    async def send(self, call: Call) -> Reply:
        """Make the call once. The dispatcher alone decides whether it is safe to try again."""

    async def aclose(self) -> None: ...


@runtime_checkable
class AskingAdapter(Adapter, Protocol):
    """For a tool whose promise is `can_be_asked`."""

    async def ask(self, call: Call) -> Reply:
        """Find out what became of `call.dedup_key`, and change nothing."""
