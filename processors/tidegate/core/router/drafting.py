"""A draft's turns. Each is a reply, or calls that are made one at a time."""

import orjson

from tidegate.core.desk.drafts import turn_problem
from tidegate.core.router import calls, questions, spending, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.states import AtGateway, AwaitingModel, AwaitingReview, Final
from tidegate.events import keys
from tidegate.events.base import Reason
from tidegate.events.models import DraftAnswer, Proposal

# With the limits on envelopes, replies and output, this keeps a request's records under 1 MB.
_PROPOSED_BYTES = 262_144
_TOO_LARGE = Reason(code="draft_too_large", message="The chat model's calls are too large in all.")


def on_turn(
    case: Case, answer: DraftAnswer, problem: Reason | None
) -> AwaitingModel | AwaitingReview | AtGateway | Final:
    request = case.request
    problem = problem or _unusable(case, answer)
    case.step.audit(spending.draft_entry(case.about, answer, problem.code if problem else None))
    if problem:
        return waits.to_review(case, problem)
    if answer.proposals:
        request.proposals = [_plain(proposal) for proposal in answer.proposals]
        request.carried += sum(keys.json_size(p.arguments) for p in request.proposals)
        request.rounds.append([])
        return go_on(case)
    # A reply sends nothing, so one that was ready in time stands however late the router reads it.
    if case.is_past_deadline(answer.at or case.step.now):
        return case.finish("expired", DEADLINE_PASSED)
    return case.finish("completed", reply=answer.reply)


def go_on(case: Case) -> AwaitingModel | AwaitingReview | AtGateway | Final:
    """Make the turn's next call or, once all are made, ask for the next turn."""
    request = case.request
    while request.proposals and not case.is_late:
        proposal = request.proposals.pop(0)
        call = calls.identify(case, proposal.tool, proposal.arguments)
        earlier = calls.earlier_run(case, call)
        request.rounds[-1].append(len(request.calls) if earlier is None else earlier)
        if earlier is None:
            return calls.start(case, call, "model", then="continue_draft")
    return questions.ask_draft(case)


def _plain(proposal: Proposal) -> Proposal:
    """The arguments exactly as every later stage will read them."""
    arguments = keys.canonical(orjson.loads(orjson.dumps(proposal.arguments)))
    return Proposal(tool=proposal.tool[:256], arguments=arguments)


def _unusable(case: Case, answer: DraftAnswer) -> Reason | None:
    limits = case.desk.limits
    if answer.proposals and questions.is_last_turn(case):
        message = f"The chat model had no reply after {limits.draft_turns} turns."
        return Reason(code="step_limit", message=message)
    if problem := turn_problem(limits, answer.reply, answer.proposals):
        return problem
    size = sum(keys.json_size(proposal.arguments) for proposal in answer.proposals)
    return _TOO_LARGE if size and case.request.carried + size > _PROPOSED_BYTES else None
