"""TypeSafe's System One API: Jev, and the servers that speak it.

Requests keep to what all those servers accept: string descriptions, no nulls, no extra keys.
"""

import json
import logging
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from tidegate.decisions.answers import Failure, Usage
from tidegate.decisions.provider import Capabilities, RawAnswer, Reply
from tidegate.decisions.providers import wire
from tidegate.decisions.providers.http import SDK_TIMEOUT_SECONDS, HttpProvider
from tidegate.decisions.request import Request
from tidegate.settings.http_providers import SystemOneSettings
from tidegate.settings.questions import Choice, Question, Scale, YesNo

if TYPE_CHECKING:
    from typesafe_sdk import AsyncTypeSafeClient

_IMAGES_HEADER = {"TypeSafe-Danger-Zone-Images": "true"}
_calling = ContextVar("calling_system_one", default=False)


class _Unparsed(BaseModel):
    """A `response_model` that has the SDK hand over the reply's bytes."""

    body: bytes

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **_: Any) -> Self:
        return cls.model_validate({"body": json_data})


def _without_bodies(record: logging.LogRecord) -> bool:
    """The SDK logs whole bodies at DEBUG. Its other users in this process are left alone."""
    return record.levelno > logging.DEBUG or not _calling.get()


class SystemOneProvider(HttpProvider["AsyncTypeSafeClient"]):
    api = "systemone"

    def __init__(self, settings: SystemOneSettings) -> None:
        can = Capabilities(max_options=settings.max_options, images=settings.images)
        super().__init__(settings, can)

    def _connect(self) -> "AsyncTypeSafeClient":
        from typesafe_sdk import AsyncTypeSafeClient, RetryPolicy

        logging.getLogger("typesafe_sdk").addFilter(_without_bodies)
        return AsyncTypeSafeClient(
            api_key=self._api_key,
            base_url=self._settings.url,
            model=self.model,
            timeout=SDK_TIMEOUT_SECONDS,
            retry=RetryPolicy(max_retries=0),
            compression=False,  # Only TypeSafe's own server is known to decode it.
        )

    async def answer(self, request: Request) -> Reply:
        body, text = wire.read_body(await self._post(request))
        answers = body.get("answers")
        if not isinstance(answers, wire.JsonObject):
            raise wire.unparseable("The reply has no `answers` object.", text)
        return Reply(
            [
                (name, _answer(each, wire.at(body, "diagnostics", name)))
                for name, each in answers.pairs
            ],
            wire.model_of(body),
            Usage(
                wire.count(body, "usage", "input_tokens"),
                wire.count(body, "usage", "output_tokens"),
            ),
            text,
        )

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    async def _post(self, request: Request) -> bytes:
        client = await self._connected()
        import typesafe_sdk as sdk

        state: Any = request.input
        if request.images:
            images = [sdk.Image(image.data) for image in request.images]
            state = {"input": state, "images": images}
        token = _calling.set(True)
        try:
            reply = await client.system_one(
                state,
                {name: _question(question) for name, question in request.questions.items()},
                model=request.model,
                extra_headers=_IMAGES_HEADER if request.images else None,
                response_model=_Unparsed,
            )
        except sdk.TypeSafeAPIError as error:
            body = error.body if isinstance(error.body, str) else json.dumps(error.body)
            sent = {"model": request.model or self.model, "state": request.input}
            raise self._errors.rejected(error.status, body, error.headers, sent) from None
        except sdk.TypeSafeAPIConnectionError:
            raise self._errors.unreachable() from None
        finally:
            _calling.reset(token)
        return reply.body


def _question(question: Question) -> Any:
    asked = {"instructions": question.instructions}
    match question:
        case YesNo():
            sides = {"true": question.yes_when, "false": question.no_when}
            criteria = {side: when for side, when in sides.items() if when}
            return {"type": "noul", **asked, **({"criteria": criteria} if criteria else {})}
        case Choice():
            described = {name: text or name for name, text in question.options.items()}
            return {"type": "choice", **asked, "criteria": described}
        case Scale():
            return {"type": "score", **asked, "criteria": list(question.levels)}


def _answer(given: Any, diagnostics: Any) -> RawAnswer | Failure:
    # vLLM and SGLang decide with chat models, and say how much of the mass was on the labels.
    masses = (wire.at(diagnostics, "label_mass"), wire.at(given, "x_label_mass"))
    mass = next((each for each in masses if isinstance(each, int | float)), None)
    if mass is not None and not mass >= wire.MIN_LABEL_MASS:
        return wire.low_label_mass(mass)
    details = {} if mass is None else {"label_mass": mass}
    listed, confidence = wire.at(given, "probabilities"), wire.at(given, "confidence")
    measured = wire.distribution(listed.pairs) if isinstance(listed, wire.JsonObject) else listed
    match wire.at(given, "type"):
        case "noul":
            return RawAnswer("yes_no", None, wire.yes_no(given.get("noul")), confidence, details)
        case "choice":
            return RawAnswer("choice", given.get("choice"), measured, confidence, details)
        case "score":
            return RawAnswer("scale", None, measured, confidence, details, given.get("score"))
        case "refusal":
            return wire.refusal()
    return RawAnswer("unknown")
