"""The decision stage: route, guards and urgency in one ask. It reports, and the router decides."""

from typing import Any

from tidegate.core.desk import Routing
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
from tidegate.events.models import RouteAnswer, RouteQuestion
from tidegate.models.asking import Answers
from tidegate.models.base import Clock, Worker, input_of
from tidegate.models.guards import Checks
from tidegate.models.question_context import QuestionContext, reason_for
from tidegate.settings import Settings
from tidegate.settings.decision import ROUTE, URGENCY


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
        self._ask = asker.ask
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
        answers = await self._ask(context, input_of(question), self._questions, needed)
        texts = [question.text, *(turn.text for turn in question.history)]
        finding = self._checks.floor(texts) or self._checks.judge(answers)
        fields: dict[str, Any] = {"rubric": self._rubric, "urgency": self._urgency_of(answers)}
        route = answers[ROUTE]
        context.model = route.source.model if route.source else None
        if isinstance(route, ChoiceAnswer):
            measured = dict(route.probabilities) if route.probabilities else None
            fields |= {"choice": route.value, "probabilities": measured, "margin": route.margin}
        elif isinstance(route, Failure):
            fields["failure"] = reason_for(route, "The decision model chose no route")
            if finding and finding.kind == "failed":
                # It goes to a person either way, and the route's failure names the cause.
                finding = None
        return fields | {"held": finding.reason("The request") if finding else None}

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
