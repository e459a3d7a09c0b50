"""Whether a provider can take a question, decided before any call."""

from tidegate.decisions.answers import Failure
from tidegate.decisions.provider import Provider
from tidegate.decisions.request import Request
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import Choice, Scale


def obstacle(provider: Provider, request: Request, name: str) -> Failure | None:
    """What stops this provider from taking the named question, with the remedy."""
    can, question = provider.capabilities, request.questions[name]
    if request.images and not can.images:
        cause, remedy = "takes no images", "Leave them out"
    elif len(request.text) > can.max_input_characters:
        cause = f"takes {can.max_input_characters:,} characters, not {len(request.text):,}"
        remedy = "Shorten the input"
    elif question.kind not in can.kinds:
        cause = f"takes no {question.kind} questions"
        remedy = f"Ask it as {' or '.join(sorted(can.kinds))}"
    elif isinstance(question, Choice) and len(question.options) > can.max_options:
        cause = f"takes {can.max_options} options, not {len(question.options)}"
        remedy = "Group the options and ask in two steps"
    elif isinstance(question, Scale) and len(question.levels) > can.max_levels:
        cause = f"takes {can.max_levels} levels, not {len(question.levels)}"
        remedy = "Merge some levels"
    else:
        return provider.unsupported(name, question)
    return Failure(
        FailureKind.UNSUPPORTED,
        f"Provider {provider.name} {cause}.",
        f"{remedy}, or add a provider that can take this.",
    )
