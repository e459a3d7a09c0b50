"""OpenAI's Decisions API, and the base that the chat providers share with it."""

from typing import TYPE_CHECKING, Any

from tidegate.decisions.answers import Failure
from tidegate.decisions.provider import Capabilities, RawAnswer, Reply
from tidegate.decisions.providers import wire
from tidegate.decisions.providers.http import HttpProvider
from tidegate.decisions.request import Request
from tidegate.settings.http_providers import OpenAISettings
from tidegate.settings.questions import Choice, Question, Scale, YesNo

if TYPE_CHECKING:
    from tidegate.decisions.providers.openai_client import OpenAIClient


class OpenAICompatible(HttpProvider["OpenAIClient"]):
    def _connect(self) -> "OpenAIClient":
        from tidegate.decisions.providers.openai_client import OpenAIClient

        return OpenAIClient(self._settings, self._api_key, self._errors)

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.close()


class OpenAIProvider(OpenAICompatible):
    api = "decisions"

    def __init__(self, settings: OpenAISettings) -> None:
        super().__init__(settings, Capabilities(images=True))

    async def answer(self, request: Request) -> Reply:
        questions = [_question(name, question) for name, question in request.questions.items()]
        fields = {"input": _input(request), "questions": questions}
        client = await self._connected()
        body, text = await client.post(
            "/decisions", {"model": request.model or self.model, **fields}
        )
        answers = body.get("answers")
        if not isinstance(answers, list):
            raise wire.unparseable("The reply has no `answers` list.", text)
        named = [(_name(each, position), _answer(each)) for position, each in enumerate(answers)]
        return Reply(named, wire.model_of(body), wire.usage(body), text)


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
