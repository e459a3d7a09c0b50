"""Which tools, folders or passages fit a request, by embeddings or by a decision model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tidegate.decisions import Failure, FailureKind, YesNo, YesNoAnswer
from tidegate.decisions.request import MAX_QUESTIONS
from tidegate.errors import TidegateError
from tidegate.models.asking import Asker
from tidegate.models.base import fault, log
from tidegate.models.question_context import Input, QuestionContext
from tidegate.settings.draft import Relevance

if TYPE_CHECKING:
    from tidegate.decisions.local.embedder import Embedder

# For each kind of candidate, the default question and the default cosine. A short description
# of a whole folder lies further from a request than the passage that answers it.
_DEFAULTS = {
    "tool": ("Could this tool help to answer the message?", 0.25),
    "folder": ("Could documents of this kind help to answer the message?", 0.1),
    "passage": ("Does this passage help to answer the message?", 0.35),
}
_DEFAULT_PROBABILITY = 0.5


class Ranker:
    """A decision model gets one question for each candidate, named `KIND_NAME`."""

    def __init__(
        self, kind: str, settings: Relevance, asker: Asker, embedder: "Embedder | None"
    ) -> None:
        question, cosine = _DEFAULTS[kind]
        self._kind = kind
        self._question = settings.question or question
        self._asker = asker
        self._embedder = embedder if settings.by == "embeddings" else None
        default = cosine if self._embedder else _DEFAULT_PROBABILITY
        self._threshold = default if settings.threshold is None else settings.threshold

    async def prepare(self, candidates: Mapping[str, str]) -> None:
        """Embed the candidates ahead of the first request."""
        if self._embedder:
            await self._embedder.relevance("", list(candidates.values()))

    async def rank(
        self, context: QuestionContext, input: Input, candidates: Mapping[str, str]
    ) -> list[str] | Failure:
        """The names of those that reach the threshold, best first."""
        if not candidates:
            return []
        if self._embedder:
            scores = await _cosines(self._embedder, input, candidates)
        else:
            scores = await self._probabilities(context, input, candidates)
        if isinstance(scores, Failure):
            return scores
        fitting = [name for name in candidates if scores[name] >= self._threshold]
        return sorted(fitting, key=scores.__getitem__, reverse=True)

    async def _probabilities(
        self, context: QuestionContext, input: Input, candidates: Mapping[str, str]
    ) -> dict[str, float] | Failure:
        scores, pairs = {}, list(candidates.items())
        for first in range(0, len(pairs), MAX_QUESTIONS):
            questions = {
                f"{self._kind}_{name}": YesNo(instructions=f"{self._question}\n\n{text}")
                for name, text in pairs[first : first + MAX_QUESTIONS]
            }
            for name, answer in (await self._asker.ask(context, input, questions)).items():
                if isinstance(answer, Failure):
                    return answer
                p_yes = answer.p_yes if isinstance(answer, YesNoAnswer) else None
                score = float(bool(answer.value)) if p_yes is None else p_yes
                scores[name.removeprefix(f"{self._kind}_")] = score
        return scores


async def _cosines(
    embedder: "Embedder", input: Input, candidates: Mapping[str, str]
) -> dict[str, float] | Failure:
    try:
        found = [
            await embedder.relevance(query, list(candidates.values())) for query in _queries(input)
        ]
    except Exception as error:  # ONNX Runtime's errors have no base class.
        cause = str(error) if isinstance(error, TidegateError) else f"It raised {fault(error)}."
        log.warning("No embeddings from the local encoder: %s", cause)
        return Failure(FailureKind.UNAVAILABLE, cause)
    return dict(zip(candidates, map(max, zip(*found, strict=True)), strict=True))


def _queries(input: Input) -> list[str]:
    """A follow-up may name its subject only in the turn before, or may change the subject."""
    if isinstance(input, str):
        return [input]
    earlier = [turn["text"] for turn in input["history"] if turn["role"] == "user"]
    return [input["text"], " ".join([*earlier[-1:], input["text"]])]
