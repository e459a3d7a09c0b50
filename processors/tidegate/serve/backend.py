"""What every route stands on: it publishes for a caller, and waits for what comes back.

It has no authority. Intake verifies each record again, and the pipeline judges it.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from tidegate.client import BrokerError, matching, payloads
from tidegate.client.link import Link
from tidegate.core.policy import Policy
from tidegate.core.policy.sight import Sight, for_requester
from tidegate.core.stage import UnavailableError
from tidegate.errors import TidegateError
from tidegate.events import Approval, Command, CommandResult, Envelope, Identity, Result
from tidegate.identity import Delegates
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.layout import Recorded
from tidegate.serve.callers import Caller
from tidegate.serve.follower import Follower
from tidegate.serve.index import Index
from tidegate.serve.problems import Problem
from tidegate.settings import Settings, load_policy
from tidegate.settings.watching import PolicyWatch

log = logging.getLogger("tidegate.serve")

# Another server may have answered for a request a moment before this one reads of it.
_LAG_SECONDS = 0.5
_LOADING_SECONDS = 3
_LOOK_SECONDS = 0.2


class PolicyHolder:
    """Read `current` at each use. It follows the desk's folder while `watch` is running."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def watch(self) -> PolicyWatch:
        return PolicyWatch(self._settings, load_policy(self._settings))

    @property
    def current(self) -> Policy:
        return self.watch.current.policy


class Sent(NamedTuple):
    """`repeated`: the request was known already, so nothing ran for this copy."""

    result: Result
    repeated: bool


class Backend:
    """It reads `topics`, and of `results` only the request ids that start with `prefix`."""

    def __init__(self, settings: Settings, topics: Collection[str], prefix: bytes = b"") -> None:
        self.settings = settings
        self.policy = PolicyHolder(settings)
        self.delegates = Delegates(settings.identity.delegates)
        self.link = Link(settings)
        self.index = Index()
        self.follower = Follower(self.link, self.index, topics, prefix)
        self.closing = False
        self._layout: Recorded | None = None
        self._waits: set[asyncio.Timeout] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with self.follower.running():
                yield
        finally:
            self.index.close()
            await self.link.close()

    async def id_salt(self) -> str | None:
        """The deployment's salt for request ids that are made from content."""
        if self._layout is None:
            try:
                self._layout = await asyncio.to_thread(lambda: Cluster(self.settings).applied)
            except TidegateError as error:
                log.warning("%s", error)
                raise Problem(
                    503, "kafka_unavailable", "The server cannot read from Kafka."
                ) from None
        return self._layout.id_salt

    def sight(self, who: Identity) -> Sight:
        return Sight(self.policy.current, who)

    @asynccontextmanager
    async def patience(self, seconds: float) -> AsyncIterator[None]:
        """Leave the block quietly after this long, or as soon as the server begins to stop."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self.closing else seconds) as timeout:
                self._waits.add(timeout)
                try:
                    yield
                finally:
                    self._waits.discard(timeout)

    def end_waits(self) -> None:
        self.closing = True
        for timeout in self._waits:
            if not timeout.expired():
                timeout.reschedule(0)

    def require_current(self, *, history: bool = False) -> None:
        """Refuse, rather than give an answer that may be out of date as the latest."""
        if problem := self.follower.problem:
            raise Problem(503, "kafka_unavailable", f"{problem} Ask again.")
        if history and not self.follower.loaded.is_set():
            raise Problem(503, "loading", "The server is still reading older results. Ask again.")

    async def publish(self, topic: str, key: str, event: Command | Envelope, by: Caller) -> None:
        event = event.model_copy(update={"principal": by.claim})
        try:
            await self.link.publish(topic, key, event, payloads.headers(by.token))
        except (BrokerError, UnavailableError) as error:
            log.warning("%s", error)
            # The server may have chosen a command's id, and then the caller has no other copy.
            name = f"command_id ({key})" if isinstance(event, Command) else "request_id"
            raise Problem(
                503,
                "not_confirmed",
                "Kafka did not confirm the send, so it may or may not have arrived. "
                f"Sending the same {name} again is safe.",
            ) from None

    async def send(self, envelope: Envelope, by: Caller, wait: float) -> Sent:
        """Publish, and wait until the request is final, conflicts or waits for a person."""
        envelope = envelope.model_copy(update={"principal": by.claim})
        submission, request_id = (
            matching.Submission(envelope, payloads.new_id()),
            envelope.request_id,
        )
        settled, repeated, give_up = asyncio.Event(), False, time.monotonic() + wait

        def hear(result: Result) -> None:
            nonlocal repeated
            if not settled.is_set() and submission.take(result) and submission.latest:
                repeated |= result.status == "duplicate"
                if matching.ends_wait(submission.latest, until_pending=True):
                    settled.set()

        with self.follower.listening("results", request_id, hear):
            await self.publish("requests", request_id, submission.envelope, by)
            now = datetime.now(UTC)
            self.index.take_receipt(by.identity, request_id, now)
            async with self.patience(give_up - time.monotonic()):
                await settled.wait()
        result = submission.latest or _accepted(by.identity, request_id, now)
        return Sent(for_requester(result), repeated)

    async def status(self, who: Identity, request_id: str, wait: float) -> Result | None:
        """This person's own request, once it is final or `wait` is over. None if there is none."""
        changed, give_up = asyncio.Event(), time.monotonic() + wait
        with self.follower.listening("results", request_id, lambda _: changed.set()):
            async with self.patience(max(wait, self._grace)):
                while not (self._known(who, request_id) and self._has_all(who, request_id)):
                    await self._next_change(changed)
            async with self.patience(give_up - time.monotonic()):
                while not ((known := self._known(who, request_id)) and known.final):
                    await self._next_change(changed)
        known = self._known(who, request_id)
        if not (known and known.final):
            self.require_current(history=not self._has_all(who, request_id))
        return known and for_requester(known)

    @property
    def _grace(self) -> float:
        """How long to look for a request before saying that there is none."""
        return _LAG_SECONDS if self.follower.loaded.is_set() else _LOADING_SECONDS

    async def _next_change(self, changed: asyncio.Event) -> None:
        """The backlog wakes nobody, so while it loads, look again now and then."""
        changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if self.follower.loaded.is_set() else _LOOK_SECONDS):
                await changed.wait()

    def _has_all(self, who: Identity, request_id: str) -> bool:
        """Whether the unread part of the backlog cannot hold a later result of this request."""
        if self.follower.loaded.is_set():
            return True
        latest = self.index.latest(who, request_id)
        return latest is not None and (latest.live or latest.result.final)

    def _known(self, who: Identity, request_id: str) -> Result | None:
        if latest := self.index.latest(who, request_id):
            return latest.result
        at = self.index.received(who, request_id)
        return None if at is None else _accepted(who, request_id, datetime.fromtimestamp(at, UTC))

    async def command(self, command: Command, by: Caller, wait: float) -> CommandResult | None:
        """Publish, and give the answer if it comes in time."""
        # An answer names no sender if intake refused their token.
        senders = ((by.identity.tenant, by.identity.id), (None, None))
        answers: asyncio.Queue[CommandResult] = asyncio.Queue()

        def hear(answer: CommandResult) -> None:
            if (answer.tenant, answer.principal_id) in senders and matching.answers(
                command, answer
            ):
                answers.put_nowait(answer)

        with self.follower.listening("command-results", command.command_id, hear):
            await self.publish("commands", command.command_id, command, by)
            async with self.patience(wait):
                return await answers.get()
        return None

    async def approval(self, who: Identity, approval_id: str) -> Approval | None:
        """As this person may see it. A result can name an approval just before it is read."""
        self.require_current()
        changed = asyncio.Event()
        with self.follower.listening("approvals", who.tenant, lambda _: changed.set()):
            async with self.patience(_LAG_SECONDS):
                while True:
                    item = self.index.approval(approval_id)
                    if shown := item and self.sight(who).shown(item):
                        return shown
                    changed.clear()
                    await changed.wait()
        return None

    async def answer(self, who: Identity, command_id: str, wait: float) -> CommandResult | None:
        """The latest answer to this person's own command."""
        changed = asyncio.Event()
        with self.follower.listening("command-results", command_id, lambda _: changed.set()):
            async with self.patience(wait):
                while not (answer := self.index.answer(who, command_id)):
                    changed.clear()
                    await changed.wait()
                return answer
        self.require_current()
        return None


def _accepted(who: Identity, request_id: str, at: datetime) -> Result:
    return Result(
        request_id=request_id,
        principal_id=who.id,
        tenant=who.tenant,
        status="accepted",
        final=False,
        at=at,
    )
