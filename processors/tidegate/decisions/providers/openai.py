"""OpenAI's Decisions API, and the SDK client that the chat providers share with it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from tidegate.decisions.answers import Failure, Usage
from tidegate.decisions.provider import Capabilities, RawAnswer, Reply
from tidegate.decisions.providers import wire
from tidegate.decisions.providers.http import SDK_TIMEOUT_SECONDS, HttpProvider
from tidegate.decisions.providers.settings import OpenAISettings
from tidegate.decisions.questions import Choice, Question, Scale, YesNo
from tidegate.decisions.request import Request

if TYPE_CHECKING:
    from openai import AsyncOpenAI

Endpoint = Callable[..., Awaitable[Any]]


class OpenAICompatible(HttpProvider["AsyncOpenAI"]):
    def _connect(self) -> "AsyncOpenAI":
        from openai import AsyncOpenAI

        client = AsyncOpenAI(
            api_key=self._api_key,
            base_url=self._settings.url,
            timeout=SDK_TIMEOUT_SECONDS,
            max_retries=0,
        )
        if self._settings.url != self._settings.vendor_url:
            # The SDK fills these from the environment, and they are no other server's business.
            client.organization = client.project = None
        self._endpoint(client)  # The SDK imports each endpoint at its first use.
        return client

    def _endpoint(self, client: "AsyncOpenAI") -> Endpoint:
        return client.decisions.with_raw_response.create

    async def _post(self, request: Request, **fields: Any) -> tuple[wire.JsonObject, str]:
        create = self._endpoint(await self._connected())
        from openai import APIConnectionError, APIStatusError

        try:
            raw = await create(model=request.model or self.model, **fields)
        except APIStatusError as error:
            response = error.response
            raise self._rejected(response.status_code, response.text, response.headers) from None
        except APIConnectionError:
            raise self._unreachable() from None
        return wire.read_body(raw.http_response.content)

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.close()


class OpenAIProvider(OpenAICompatible):
    api = "decisions"

    def __init__(self, settings: OpenAISettings) -> None:
        super().__init__(settings, Capabilities(images=True))

    async def answer(self, request: Request) -> Reply:
        questions = [_question(name, question) for name, question in request.questions.items()]
        body, text = await self._post(request, input=_input(request), questions=questions)
        answers = body.get("answers")
        if not isinstance(answers, list):
            raise wire.unparseable("The reply has no `answers` list.", text)
        usage = Usage(
            wire.count(body, "usage", "input_tokens"),
            wire.count(body, "usage", "output_tokens"),
            wire.count(body, "usage", "input_tokens_details", "cached_tokens"),
            wire.count(body, "usage", "input_tokens_details", "cache_write_tokens"),
        )
        named = [(_name(each, position), _answer(each)) for position, each in enumerate(answers)]
        return Reply(named, wire.model_of(body), usage, text)


def with_criteria(question: Question) -> str:
    """The instructions, followed by any yes/no criteria, for an API with no place for them."""
    if not isinstance(question, YesNo):
        return question.instructions
    sides = {"Yes": question.yes_when, "No": question.no_when}
    criteria = (f"{side} when: {when}" for side, when in sides.items() if when)
    return "\n".join([question.instructions, *criteria])


def _input(request: Request) -> Any:
    # A mapping goes as JSON text: the API's own JSON part has tighter limits than a request.
    if not request.images:
        return request.text
    text = [{"type": "input_text", "text": request.text}] if request.text else []
    images = [{"type": "input_image", "image_url": image.data_url} for image in request.images]
    return [{"role": "user", "content": text + images}]


def _question(name: str, question: Question) -> dict[str, Any]:
    asked = {"name": name, "instructions": with_criteria(question)}
    match question:
        case YesNo():
            return {"type": "predicate", **asked}
        case Choice():
            choices = [
                {"value": option, **({"description": text} if text else {})}
                for option, text in question.options.items()
            ]
            return {"type": "choice", **asked, "choices": choices}
        case Scale():
            return {"type": "score", **asked, "levels": [{"label": x} for x in question.levels]}


def _name(given: Any, position: int) -> str:
    """Matching a nameless answer by position would be a guess, so it gets a name nobody asked."""
    name = wire.at(given, "name")
    return name if isinstance(name, str) else " " * (position + 1)


def _answer(given: Any) -> RawAnswer | Failure:
    measured, confidence = wire.at(given, "probabilities"), wire.at(given, "confidence")
    if isinstance(measured, list):
        pairs = ((wire.at(each, "value"), wire.at(each, "probability")) for each in measured)
        measured = wire.distribution(pairs)
    match wire.at(given, "type"):
        case "predicate":
            return RawAnswer("yes_no", None, wire.yes_no(given.get("probability")))
        case "choice":
            return RawAnswer("choice", given.get("choice"), measured, confidence)
        case "score":
            return RawAnswer("scale", None, measured, confidence, reported_mean=given.get("score"))
        case "refusal":
            return wire.refusal()
    return RawAnswer("unknown")
