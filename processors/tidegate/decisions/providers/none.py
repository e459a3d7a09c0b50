"""The provider for a desk that runs with no decision model."""

from tidegate.decisions.answers import Failure
from tidegate.decisions.provider import Capabilities, Provider, Reply
from tidegate.decisions.request import Request
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import Question

_OFF = Failure(
    FailureKind.UNAVAILABLE,
    "Decision models are switched off.",
    "Replace `kind: none` with a provider to switch them on.",
)


class NoProvider(Provider):
    """Fails every question, and counts as no call."""

    name = api = "none"
    capabilities = Capabilities(probabilities=False, hosted=False, images=True)

    def unsupported(self, name: str, question: Question) -> Failure:
        return _OFF

    async def answer(self, request: Request) -> Reply:
        return Reply([(name, _OFF) for name in request.questions])
