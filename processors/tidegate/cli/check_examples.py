"""Whether the local model's examples are there, and fit what the desk will ask of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tidegate.core.desk.lookups import lookup_for
from tidegate.core.names import name_key, same_names
from tidegate.decisions import LocalSettings, Question
from tidegate.errors import InputError
from tidegate.models import routing_question
from tidegate.settings import Settings
from tidegate.settings.decision import ROUTE, URGENCY

Note = tuple[Literal["ok", "warning", "failed"], str]
Intents = tuple[tuple[str, str | None], ...]


def check_examples(settings: Settings) -> Iterator[Note]:
    """It loads no encoder and trains nothing."""
    providers, questions = settings.decision.providers, _questions(settings)
    local = [each for each in providers if isinstance(each, LocalSettings)]
    for provider in local:
        for name, source in provider.questions.items():
            path = settings.base_dir / source.expanduser()
            yield from _check(settings, name, path, questions.get(name))
    taught = {name for each in local for name in each.questions}
    if len(local) == len(providers):
        for name in sorted(questions.keys() - taught):
            # Only a choice can be made from its options' descriptions, and poorly.
            yield (
                "warning" if name == ROUTE else "failed",
                f"The local model has no examples for {name!r}. "
                f"Name a file of them under its `questions.{name}`.",
            )
    gives_intents = isinstance(providers[0], LocalSettings) and ROUTE in providers[0].questions
    if not gives_intents and len(settings.lookups) > 1 and lookup_for(settings.lookups, None):
        yield (
            "warning",
            "The routing provider names no intents, so only the lookup without `intents` will "
            "answer. Give every lookup `intents`, and the provider is asked to choose.",
        )


def _questions(settings: Settings) -> dict[str, Question]:
    screening = settings.draft.screening
    guards = {**(screening.guards if screening else {}), **settings.draft.guards}
    guards |= settings.decision.guards
    questions: dict[str, Question] = {ROUTE: routing_question(settings.routing)}
    questions |= {name: guard.question for name, guard in guards.items() if guard.question}
    if settings.decision.urgency:
        questions[URGENCY] = settings.decision.urgency.question
    return questions


def _check(settings: Settings, name: str, path: Path, question: Question | None) -> Iterator[Note]:
    try:
        intents = _intents_in(path)
    except InputError as error:
        yield "failed", f"questions.{name}: {error}"
        return
    labels = sorted({label for label, _ in intents})
    if question and not same_names(labels, question.outcomes):
        offered = sorted(question.outcomes)
        problems = [f"its labels are {labels}, and the question {name!r} offers {offered}."]
    else:
        problems = list(_unfit_lookups(settings, intents)) if name == ROUTE else []
    for problem in problems:
        yield "failed", f"{path}: {problem}"
    if not problems:
        yield "ok", f"{name}: {len(labels)} labels in {path.name}"


def _intents_in(path: Path) -> Intents:
    from tidegate.decisions.local.examples import read_examples
    from tidegate.decisions.local.storage import load

    return load(path).manifest.intents if path.is_dir() else read_examples(path).intents


def _unfit_lookups(settings: Settings, intents: Intents) -> Iterator[str]:
    taught = [intent for label, intent in intents if label == "lookup" and intent]
    for intent in taught:
        if lookup_for(settings.lookups, intent) is None:
            yield f"the intent {intent!r} is labelled lookup, and no lookup lists it."
    # Examples with no intents at all leave the choice to a second question, unless a lookup
    # without `intents` takes everything.
    if taught or lookup_for(settings.lookups, None):
        for intent in (each for lookup in settings.lookups for each in lookup.intents):
            if name_key(intent) not in map(name_key, taught):
                yield f"a lookup lists the intent {intent!r}, and no lookup example has it."
