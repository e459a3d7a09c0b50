"""A draft's turns. Each is a reply, or calls that are made one at a time."""

import orjson

from tidegate.core.desk.drafts import turn_problem
from tidegate.core.desk.tools import BUILT_IN_KEYS
from tidegate.core.router import calls, questions, spending, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.states import (
    AtGateway,
    AwaitingModel,
    AwaitingReview,
    Final,
    ReadingFacts,
)
from tidegate.events import keys
from tidegate.events.base import Reason
from tidegate.events.models import DraftAnswer, Proposal
from tidegate.events.requests import Call

_TOO_LARGE = Reason(code="draft_too_large", message="The chat model's calls are too large in all.")
_NOT_RUN = Reason(
    code="not_run", message="It was not run, because an earlier call of its turn did not succeed."
)

Drafting = AwaitingModel | AwaitingReview | ReadingFacts | AtGateway | Final


def on_turn(case: Case, answer: DraftAnswer, problem: Reason | None) -> Drafting:
    request = case.request
    problem = problem or _unusable(case, answer)
    case.step.audit(spending.draft_entry(case.about, answer, problem.code if problem else None))
    if problem:
        return waits.to_review(case, problem)
    if answer.proposals:
        request.proposals = [_plain(proposal) for proposal in answer.proposals]
        request.carried += _size(answer)
        request.rounds.append([])
        request.memos.append(answer.memo)
        return _go_on(case)
    # A reply sends nothing, so one that was ready in time stands however late the router reads it.
    if case.is_past_deadline(answer.at or case.step.now):
        return case.finish("expired", DEADLINE_PASSED)
    if undone := _writes_not_done(case):
        # The reply may claim what did not happen.
        message = f"The reply waits for a person, because {', '.join(undone)} did not succeed."
        return waits.to_review(case, Reason(code="write_not_done", message=message), answer.reply)
    return case.finish("completed", reply=answer.reply)


def after_call(case: Case) -> Drafting:
    _stop_turn_after(case, case.request.calls[-1])
    return _go_on(case)


def _stop_turn_after(case: Case, call: Call) -> None:
    """A turn's later calls count on its earlier writes: an e-mail tells of the refund before it."""
    request = case.request
    if call.outcome == "succeeded" or not case.is_write(call.tool):
        return
    for proposal in request.proposals:
        skipped = calls.identify(case, proposal.tool, proposal.arguments)
        request.rounds[-1].append(len(request.calls))
        request.calls.append(skipped.model_copy(update={"reason": _NOT_RUN}))
    request.proposals = []


def _writes_not_done(case: Case) -> list[str]:
    """The tools of the draft's writes that did not succeed, and that no later call made good.

    A later success makes good a call of its tool that is about the same thing.
    """
    request = case.request
    undone: dict[tuple[str, str], str] = {}
    drafted = {index for indexes in request.rounds for index in indexes}
    for index, call in enumerate(request.calls):
        about = call.tool, _subject(case, call)
        if call.outcome == "succeeded":
            undone.pop(about, None)
        elif index in drafted and case.is_write(call.tool):
            # A model can write anything in the place of a tool's name.
            undone[about] = call.tool if call.tool in case.desk.tools else "a call of no known tool"
    return list(dict.fromkeys(undone.values()))


def _subject(case: Case, call: Call) -> str:
    """Only an argument under `partition_by` says that two different calls are about one thing."""
    tool = case.desk.tools.get(call.tool)
    if tool is None or tool.partition_by in BUILT_IN_KEYS:
        return call.dedup_key
    return case.policy.partition_key(call.tool, case.request.requester, call.arguments)


def _go_on(case: Case) -> Drafting:
    """Make the turn's next call or, once all are made, ask for the next turn."""
    request = case.request
    while request.proposals and not case.is_late:
        proposal = request.proposals.pop(0)
        call = calls.identify(case, proposal.tool, proposal.arguments)
        earlier = calls.earlier_run(case, call)
        request.rounds[-1].append(len(request.calls) if earlier is None else earlier)
        if earlier is None:
            return calls.start(case, call, "model", then="continue_draft")
        _stop_turn_after(case, request.calls[earlier])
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
    fits = case.request.carried + _size(answer) <= calls.PROPOSED_BYTES
    return _TOO_LARGE if answer.proposals and not fits else None


def _size(answer: DraftAnswer) -> int:
    arguments = sum(keys.json_size(proposal.arguments) for proposal in answer.proposals)
    return arguments + (keys.json_size(answer.memo) if answer.memo else 0)
