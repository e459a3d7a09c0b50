"""The keyless provider: a trained model for each question, over one shared encoder."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tidegate.core.names import name_key, same_names
from tidegate.decisions.answers import Failure, Source, Usage
from tidegate.decisions.local.embedder import Embedder
from tidegate.decisions.local.encoder import Encoder, Vectors
from tidegate.decisions.local.encoder_files import located
from tidegate.decisions.local.judging import Message, Reading, read
from tidegate.decisions.local.model import Model
from tidegate.decisions.local.storage import open_model
from tidegate.decisions.local.text import MAX_CHARACTERS
from tidegate.decisions.provider import Capabilities, Provider, ProviderError, RawAnswer, Reply
from tidegate.decisions.request import Request
from tidegate.settings.decider import LocalSettings
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import Choice, Question

__all__ = ["LocalProvider"]

# For a choice without examples. A cosine ahead by 0.05 is worth about 3 to 1.
_DESCRIPTION_SHARPNESS = 20
_DESCRIPTION_FLOOR = 0.1
_NO_TOKENS = Usage(0, 0, 0, 0)


class LocalProvider(Provider):
    """Answers what it has examples for, and any other choice from its options' descriptions."""

    name = "local"
    api = "local"
    capabilities = Capabilities(hosted=False, max_input_characters=MAX_CHARACTERS, concurrency=64)

    def __init__(self, settings: LocalSettings | None = None, base_dir: Path = Path()) -> None:
        settings = settings or LocalSettings()
        self._sources = {
            name: base_dir / source.expanduser() for name, source in settings.questions.items()
        }
        self.embedder = Embedder(located(settings.encoder, base_dir), threads=settings.threads)
        # Judging is many small numpy calls, so further threads would only fight for the GIL.
        self._judges = ThreadPoolExecutor(1, thread_name_prefix="tidegate-judge")
        self._models: dict[str, Model] = {}
        self._by_description = ""
        self._starting = asyncio.Lock()

    async def start(self) -> None:
        async with self._starting:
            if self.model is None:
                encoder = await self.embedder.start()
                self._models = await asyncio.to_thread(self._open, encoder)
                self._by_description = f"cosine-{encoder.fingerprint[:12]}"
                self.model = self._version(list(self._models))

    def unsupported(self, name: str, question: Question) -> Failure | None:
        model = self._models.get(name)
        if name not in self._sources and not isinstance(question, Choice):
            return Failure(
                FailureKind.UNSUPPORTED,
                f"The local model has no examples for {name!r}.",
                f"Name a file of them under the local provider's `questions.{name}`.",
            )
        if model is not None and not same_names(model.manifest.labels, question.outcomes):
            return Failure(
                FailureKind.UNSUPPORTED,
                f"The examples for {name!r} are labelled {sorted(model.manifest.labels)}, "
                f"and the question offers {sorted(question.outcomes)}.",
                f"Give {self._sources[name]} examples of each of those, and of no other.",
            )
        return None

    async def answer(self, request: Request) -> Reply:
        if self.model is None:
            await self.start()
        version = self._version(list(request.questions))
        if request.model not in (None, self.model, version):
            raise ProviderError(
                FailureKind.UNSUPPORTED,
                f"The request names a model, and the local one is {version}.",
                "Leave the model out, or set the local provider's `questions` to the one wanted.",
            )
        message = Message.of(request)
        # Cleaning spells out ligatures, some of which are a whole phrase.
        if len(message.text) + sum(len(text) for _, text in message.history) > MAX_CHARACTERS:
            raise ProviderError(
                FailureKind.OVERLONG,
                f"The input is over the local model's limit of {MAX_CHARACTERS:,} characters.",
                "Shorten it, or ask about its parts one by one.",
            )
        answers: dict[str, RawAnswer | Failure] = {}
        readings = {}
        for name, question in request.questions.items():
            if failure := self.unsupported(name, question):
                answers[name] = failure
            elif name in self._models:
                readings[name] = read(self._models[name], question.kind, message)
            elif isinstance(question, Choice):
                answers[name] = await self._describe(message, question)
        if readings:
            pieces = list({piece for each in readings.values() for piece in each.pieces})
            vectors = dict(zip(pieces, await self.embedder._layers(pieces), strict=True))
            judged = self._judges.submit(_judge, readings, vectors, request.questions)
            answers |= await asyncio.wrap_future(judged)
        return Reply([(name, answers[name]) for name in request.questions], version, _NO_TOKENS)

    async def aclose(self) -> None:
        await self.embedder.aclose()
        self._judges.shutdown(wait=False)

    def _open(self, encoder: Encoder) -> dict[str, Model]:
        return {name: open_model(source, encoder) for name, source in self._sources.items()}

    def _version(self, names: list[str]) -> str:
        """One version to trace a call under: a router's, or else that of its first question.

        Each answer names its own.
        """
        routers = (name for name in names if name in self._models and self._models[name].routes)
        model = self._models.get(next(routers, names[0])) if names else None
        return model.manifest.version if model else self._by_description

    async def _describe(self, message: Message, question: Choice) -> RawAnswer | Failure:
        described = [
            f"{name.replace('_', ' ')}: {description or ''}".rstrip(": ")
            for name, description in question.options.items()
        ]
        cosines = np.array(await self.embedder.relevance(message.text, described))
        if cosines.max() < _DESCRIPTION_FLOOR:
            return Failure(
                FailureKind.NO_OPTION_FITS,
                "No option's description is near the input.",
                "Describe the options more fully, or give the local model examples.",
                Source(self.name, self._by_description),
            )
        odds = np.exp(_DESCRIPTION_SHARPNESS * (cosines - cosines.max()))
        return RawAnswer(
            "choice",
            probabilities=dict(zip(question.options, (odds / odds.sum()).tolist(), strict=True)),
            model=self._by_description,
        )


def _judge(
    readings: Mapping[str, Reading],
    vectors: Mapping[str, Vectors],
    questions: Mapping[str, Question],
) -> dict[str, RawAnswer]:
    answers = {}
    for name, reading in readings.items():
        verdict = reading.verdict(vectors)
        details: dict[str, str | float | None] = {
            "intent": verdict.intent,
            "similarity": round(verdict.similarity, 4),
            "doubt": verdict.doubt,
            # One to a line: an intent holds no line break.
            "other_intents": "\n".join(verdict.other_intents) or None,
        }
        outcomes = questions[name].outcomes
        spelt = {name_key(outcome): outcome for outcome in outcomes}
        answers[name] = RawAnswer(
            reading.kind,
            probabilities={
                label if label in outcomes else spelt[name_key(label)]: probability
                for label, probability in verdict.probabilities.items()
            },
            details={key: value for key, value in details.items() if value is not None},
            model=reading.model.manifest.version,
        )
    return answers
