"""From a decision model's answer to a route. Doubt goes to review."""

from tidegate.core.desk import Desk, ModelRoute, Routing
from tidegate.events.audit import RecordedAnswer
from tidegate.events.base import Reason
from tidegate.events.models import RouteAnswer


def recorded(answer: RouteAnswer, desk: Desk) -> RecordedAnswer:
    """Keep what the rule reads. A model stage has no authority, so nothing of it is unbounded."""
    offered, given = desk.routing.options, answer.probabilities
    return RecordedAnswer(
        model=answer.model and answer.model[:256],
        rubric=answer.rubric and answer.rubric[:256],
        choice=answer.choice if answer.choice in offered else None,
        probabilities=given
        and {name: p for name, p in given.items() if name in offered and p >= 0},
        margin=answer.margin if answer.margin is not None and 0 <= answer.margin <= 1 else None,
        failure=answer.failure and answer.failure.code[:64],
        intent=answer.intent and answer.intent[:256],
        held=answer.held and answer.held.code[:64],
    )


def choose_route(answer: RecordedAnswer, routing: Routing) -> tuple[ModelRoute, Reason | None]:
    """The route, and for a review, why."""

    def review(code: str, message: str) -> tuple[ModelRoute, Reason]:
        return "review", Reason(code=code, message=message)

    if answer.held:
        return review(answer.held, "A guard held the request.")
    route = next((option for option in routing.options if option == answer.choice), None)
    if answer.failure or route is None:
        return review(answer.failure or "no_decision", "The decision model gave no usable answer.")
    if not answer.probabilities or answer.margin is None:
        return review("no_probabilities", "The decision model did not measure its answer.")
    fit = routing.calibrated_for
    if fit and (fit.model, fit.rubric) != (answer.model, answer.rubric):
        return review("not_calibrated", "The margin was calibrated for another model or rubric.")
    if route == "review":
        return review("needs_a_person", "The decision model sent this to a person.")
    if answer.margin < routing.margin:
        return review("narrow_margin", "The decision model was not sure enough.")
    return route, None
