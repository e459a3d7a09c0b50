"""The decision stage: route, guards and urgency in one ask. It reports, and the router decides."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tidegate.core.desk import Routing
from tidegate.core.desk.lookups import lookup_for
from tidegate.decisions import (
    Choice,
    ChoiceAnswer,
    Decider,
    Failure,
    Provider,
    Question,
    ScaleAnswer,
    rubric_hash,
)
from tidegate.decisions.request import Input
from tidegate.events.base import Reason
from tidegate.events.models import RouteAnswer, RouteQuestion
from tidegate.events.requests import Turn
from tidegate.models.asking import Answers
from tidegate.models.base import Clock, Worker
from tidegate.models.guards import Checks, Finding
from tidegate.models.question_context import QuestionContext, reason_for
from tidegate.settings import Settings
from tidegate.settings.decision import ROUTE, URGENCY

INTENT = "intent"
_NONE_OF_THESE = "none of these"
# The parts of a long turn overlap, so that a sentence is whole in one of them.
_OVERLAP = 400
_TWO_LOOKUPS = Reason(code="two_lookups", message="The request asks for more than one lookup.")
_UNCLEAR_LOOKUP = Reason(code="unclear_lookup", message="It is not clear which lookup is wanted.")


def fitted_input(text: str, history: Sequence[Turn], decider: Decider) -> Input:
    """The text and its history, or only the latest turns of a history that is too long."""
    limit = decider.providers[0].capabilities.max_input_characters
    turns = [turn.model_dump() for turn in history]

    def size(value: object) -> int:
        return len(json.dumps(value, ensure_ascii=False))

    if size({"text": text, "history": turns}) > limit:
        # Far fewer than would fit, since an input near the limit takes seconds to read.
        room = min(limit // 4, limit - size({"text": text, "history": []}))
        kept: list[dict[str, Any]] = []
        while turns and (room := room - size([turns[-1]])) >= 0:
            kept.insert(0, turns.pop())
        turns = kept
    return {"text": text, "history": turns} if turns else text


def _pieces(turns: Sequence[Turn], size: int) -> Iterator[Input]:
    """The turns, as inputs of about `size` characters. Each stays a turn, to be judged alone."""
    overlap = min(_OVERLAP, size // 4)
    taken: list[dict[str, str]] = []
    room = size
    for turn in turns:
        for start in range(0, max(1, len(turn.text) - overlap), size - overlap):
            part = {"role": turn.role, "text": turn.text[start : start + size]}
            needed = len(json.dumps(part, ensure_ascii=False))
            if taken and needed > room:
                yield {"text": taken[-1]["text"], "history": taken[:-1]}
                taken, room = [], size
            taken.append(part)
            room -= needed
    if taken:
        yield {"text": taken[-1]["text"], "history": taken[:-1]}


def routing_question(routing: Routing) -> Choice:
    """The question named `route`."""
    options = {str(route): description for route, description in routing.options.items()}
    return Choice(instructions=routing.instructions, options=options)


class DecisionWorker(Worker[RouteQuestion, RouteAnswer]):
    stage = "decision"
    question_type = RouteQuestion
    _answer_type = RouteAnswer

    def __init__(
        self, settings: Settings, decider: Decider | Provider | None, clock: Clock | None
    ) -> None:
        super().__init__(settings, settings.decision.outage, clock)
        asker = self._asker(settings, decider)
        self._ask, self._decider = asker.ask, asker.decider
        self._lookups, self._margin = settings.lookups, settings.routing.margin
        calls = sum(slots.most for slots in asker.decider.slots)
        self.capacity = min(settings.decision.in_flight, calls)
        self._checks = Checks(settings.decision.guards)
        self._urgency = settings.decision.urgency
        route = routing_question(settings.routing)
        self._rubric = rubric_hash(route)
        self._questions: dict[str, Question] = {ROUTE: route, **self._checks.questions}
        if self._urgency:
            self._questions[URGENCY] = self._urgency.question

    async def _work(self, question: RouteQuestion, context: QuestionContext) -> dict[str, Any]:
        needed = [ROUTE, *self._checks.needed]
        # Asked even when a pattern matches: the reviewer's queue is still ordered by urgency.
        given = fitted_input(question.text, question.history, self._decider)
        answers = await self._ask(context, given, self._questions, needed)
        texts = [question.text, *(turn.text for turn in question.history)]
        finding = self._checks.floor(texts) or self._checks.judge(answers)
        fields: dict[str, Any] = {"rubric": self._rubric, "urgency": self._urgency_of(answers)}
        kept = 0 if isinstance(given, str) else len(given["history"])
        dropped = question.history[: len(question.history) - kept]
        if dropped and self._checks.questions:
            fields["unchecked_turns"] = len(dropped)
        route = answers[ROUTE]
        context.model = route.source.model if route.source else None
        if isinstance(route, ChoiceAnswer):
            measured = dict(route.probabilities) if route.probabilities else None
            fields |= {"choice": route.value, "probabilities": measured, "margin": route.margin}
            is_lookup = route.value == "lookup"
            # A reviewer may ask for a draft too, but seldom of a sure lookup, which need not wait.
            if not finding and not (is_lookup and (route.margin or 0) >= self._margin):
                finding = await self._check_turns(dropped, context)
                if not finding:
                    fields["unchecked_turns"] = None
            if is_lookup and not finding:
                return fields | await self._which_lookup(route, given, context)
            fields["intent"] = route.details.get("intent")
        elif isinstance(route, Failure):
            fields["failure"] = reason_for(route, "The decision model chose no route")
            if finding and finding.kind == "failed":
                # It goes to a person either way, and the route's failure names the cause.
                finding = None
        return fields | {"held": finding.reason("The request") if finding else None}

    async def _check_turns(self, turns: Sequence[Turn], context: QuestionContext) -> Finding | None:
        """The chat model gets only what the guards have read, so they read it a piece at a time."""
        size = self._decider.providers[0].capabilities.max_input_characters // 4
        for piece in _pieces(turns, size):
            answers = await self._ask(context, piece, self._checks.questions, self._checks.needed)
            if finding := self._checks.judge(answers):
                return finding
        return None

    async def _which_lookup(
        self, route: ChoiceAnswer, given: Input, context: QuestionContext
    ) -> dict[str, Any]:
        """The intent, which the local model gives with the route and others have to be asked."""
        if intent := route.details.get("intent"):
            wanted = [str(intent), *str(route.details.get("other_intents", "")).splitlines()]
            chosen = {id(found) for each in wanted if (found := lookup_for(self._lookups, each))}
            return {"intent": str(intent), "held": _TWO_LOOKUPS if len(chosen) > 1 else None}
        if lookup_for(self._lookups, None):
            return {}
        intents = [intent for lookup in self._lookups for intent in lookup.intents]
        which = Choice(
            instructions="What does the message ask for?",
            options=dict.fromkeys([*intents, _NONE_OF_THESE]),
        )
        answer = (await self._ask(context, given, {INTENT: which}, [INTENT]))[INTENT]
        if isinstance(answer, Failure):
            return {"failure": reason_for(answer, "The decision model chose no lookup")}
        # Intents of one lookup are no rivals, so their probabilities add up.
        chosen_lookup = lookup_for(self._lookups, str(answer.value))
        share = sum(
            probability
            for name, probability in (answer.probabilities or {}).items()
            if chosen_lookup and name in chosen_lookup.intents
        )
        is_clear = share - (1 - share) >= self._margin
        return {"intent": str(answer.value), "held": None if is_clear else _UNCLEAR_LOOKUP}

    def _urgency_of(self, answers: Answers) -> float | None:
        if self._urgency is None:
            return None
        answer = answers[URGENCY]
        if not isinstance(answer, ScaleAnswer):
            return self._urgency.on_failure
        level = answer.value if answer.mean is None else answer.mean
        return min(1.0, level / (len(self._urgency.question.levels) - 1))


def build_decision_worker(
    settings: Settings, *, decider: Decider | Provider | None = None, clock: Clock | None = None
) -> DecisionWorker:
    """`decider` stands in for `decision.providers`, so it is asked the guards and urgency too.

    A `Decider` that is passed in stays the caller's to start and close. `clock` gives the time
    that `answer_by` is compared with.
    """
    return DecisionWorker(settings, decider, clock)
