"""Tools behind HTTP. One attempt is one request: nothing here redirects or resends."""

from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from tidegate.adapters import replies, secrets
from tidegate.adapters.credentials import Credentials, NoCredentialsError, Presented
from tidegate.adapters.protocol import Call, Reply, Status
from tidegate.adapters.proxies import Proxies
from tidegate.adapters.replies import Meaning
from tidegate.adapters.requests import Request, Requests
from tidegate.core.desk.adapters import Rest
from tidegate.core.desk.outcome import Conditions
from tidegate.core.desk.urls import UnfitValueError
from tidegate.core.dispatcher.moves import UNWRITABLE

# Under the 5 s after which many servers close an idle connection.
_KEEP_ALIVE_SECONDS = 4
# A reply may be indented, and is judged even if it is too large to keep. So more is read.
_READ_FACTOR = 16
_TOO_LARGE = "the output was too large, and was dropped"
_current_call: ContextVar[Call] = ContextVar("current_call")


class _Connector(aiohttp.TCPConnector):
    """Marks the last moment before a request leaves: when it has been given its connection."""

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        call = _current_call.get()
        if call.may_have_left:
            # aiohttp is back to resend a GET, PUT or DELETE whose connection dropped.
            raise aiohttp.ServerDisconnectedError
        connection = await super().connect(*arguments, **options)
        try:
            call.sending()
        except BaseException:
            connection.close()
            raise
        return connection


class _Response(NamedTuple):
    """`body` is None unless the reply was read `whole`."""

    status: int
    body: Any
    whole: bool
    is_page: bool
    retry_after: timedelta | None


class _Rules(NamedTuple):
    """How to read the replies to a send, or to a question."""

    outcome: Conditions | None
    statuses: dict[int, Status]
    is_read: bool = False
    is_question: bool = False


class RestAdapter:
    """Each has a pool of its own, so a slow target takes no other tool's connections."""

    def __init__(
        self,
        settings: Rest,
        credentials: Credentials,
        *,
        keep_alive: bool,
        read_only: bool,
        output_bytes: int,
    ) -> None:
        self._settings = settings
        self._credentials = credentials
        self._keep_alive = keep_alive
        self._most_bytes = output_bytes * _READ_FACTOR
        self._requests = Requests(settings)
        self._proxies = Proxies()
        self._send_rules = _send_rules(settings, read_only)
        self._ask_rules = _ask_rules(settings)
        self._session: aiohttp.ClientSession | None = None

    async def send(self, call: Call) -> Reply:
        call.preparing()
        try:
            return await self._exchange(call, self._requests.to_send(call), self._send_rules)
        except UnfitValueError as error:
            return Reply("failed", error=f"{UNWRITABLE}: {error}")
        except NoCredentialsError as error:
            return error.reply

    async def ask(self, call: Call) -> Reply:
        if self._settings.ask is None or self._ask_rules is None:
            return Reply("unknown", error="the tool declares no way to ask")
        call.preparing()
        # A question that could not be put says nothing about the call, so it is never `failed`.
        try:
            request = self._requests.to_ask(self._settings.ask, call)
            return await self._exchange(call, request, self._ask_rules)
        except UnfitValueError as error:
            return Reply("unsent", error=f"the target cannot be asked: {error}")
        except NoCredentialsError as error:
            return replace(error.reply, status="unsent")

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def _exchange(self, call: Call, request: Request, rules: _Rules) -> Reply:
        presented = await self._credentials.present()
        response = await self._fetch(call, request, presented)
        status, doubt = self._meaning(call, response, rules)
        if status == "succeeded":
            return Reply(status, response.body, None if response.whole else _TOO_LARGE)
        # A crashed server's plain text is often a stack trace, which is not for the requester.
        is_trace = response.status >= 500 and isinstance(response.body, str)
        is_mute = status == "pending" or response.is_page or is_trace
        # A question may be a search, whose reply holds other people's calls.
        said = replies.words_in(response.body) if rules.is_question else response.body
        words = None if is_mute else replies.explanation(said)
        words = words and secrets.hidden_in(words, presented.headers.values())
        error = f"HTTP {response.status}"
        if doubt:
            error += f", but the reply {doubt}"
        elif status == "pending":
            error += ", and the target is not done"
        reply = Reply(status, response.body, error, words, response.retry_after)
        return self._credentials.after_401(presented, reply) if response.status == 401 else reply

    def _meaning(self, call: Call, response: _Response, rules: _Rules) -> Meaning:
        if rules.outcome:
            body = {"body": response.body} if response.whole else {}
            values = replies.variables(call, self._requests.key(call))
            values["reply"] = {"status": response.status} | body
            if meaning := replies.by_outcome(rules.outcome, values, is_ok=response.status < 300):
                return meaning
        status = rules.statuses.get(response.status, "unknown")
        if status not in ("succeeded", "pending") or response.status >= 300:
            return Meaning(status)
        meaning = replies.of_a_success(
            response.body, call, is_read=rules.is_read, is_page=response.is_page
        )
        if rules.is_question and status == "succeeded" and not meaning.doubt:
            return replies.of_an_answer(response.body)
        return meaning if meaning.doubt else Meaning(status)

    async def _fetch(self, call: Call, request: Request, presented: Presented) -> _Response:
        self._session = self._session or self._open()
        url = URL(request.url, encoded=True)
        token = _current_call.set(call)
        try:
            async with self._session.request(
                request.method,
                url,
                headers=request.headers | presented.headers,
                data=request.body,
                allow_redirects=False,
                proxy=self._proxies.for_url(url),
            ) as response:
                content, whole = await _read(response, self._most_bytes)
        finally:
            _current_call.reset(token)
        body = replies.parsed(content)
        is_page = replies.is_html(body, response.headers.get("Content-Type", "").lower())
        wait = replies.retry_after(response.headers)
        return _Response(response.status, body if whole else None, whole, is_page, wait)

    def _open(self) -> aiohttp.ClientSession:
        if self._keep_alive:
            connector = _Connector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        else:
            connector = _Connector(limit=0, force_close=True)
        return aiohttp.ClientSession(
            connector=connector,
            # A cookie that was set for one principal's call must not ride on another's.
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # The runner keeps the time.
        )


async def _read(response: aiohttp.ClientResponse, most_bytes: int) -> tuple[bytearray, bool]:
    content = bytearray()
    try:
        while chunk := await response.content.readany():
            content += chunk
            if len(content) > most_bytes:
                return content, False
    except aiohttp.ClientError:
        # An error's status says enough. A success could have been taken back by its body.
        if response.status < 300:
            raise
        return content, False
    return content, True


def _send_rules(settings: Rest, read_only: bool) -> _Rules:
    listed = settings.statuses
    statuses = _statuses(("failed", listed.failed), ("succeeded", listed.succeeded))
    statuses |= _statuses(("unsent", listed.retry))
    if read_only:
        absent = [code for code in (404, 410) if statuses.get(code, "failed") == "failed"]
        statuses |= _statuses(("not_found", absent))
    return _Rules(settings.outcome, _statuses(("pending", [202])) | statuses, read_only)


def _ask_rules(settings: Rest) -> _Rules | None:
    if (ask := settings.ask) is None:
        return None
    statuses = _statuses(
        ("pending", [202]),
        ("succeeded", ask.succeeded),
        ("failed", ask.failed),
        ("not_found", ask.not_found),
    )
    outcome = ask.outcome
    if outcome is None and settings.outcome:
        # If a 200 can mean "pending" for the send, it can for the question. But a refused
        # question is no refused call, so `failed` does not carry over.
        outcome = settings.outcome.model_copy(update={"failed": None})
    return _Rules(outcome, statuses, is_question=True)


def _statuses(*meanings: tuple[Status, list[int]]) -> dict[int, Status]:
    return {code: meaning for meaning, codes in meanings for code in codes}
