"""One system, ready to take rows through the production stages and workers.

Each row gets a new driver, so none sees another's running limits. No adapter is ever built.
"""

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any, Literal, Self

from tidegate.core.memory import Driver
from tidegate.core.policy import Policy
from tidegate.decisions import build_decider
from tidegate.errors import InputError
from tidegate.evaluation.chats import Chats, Reuse, reuse
from tidegate.evaluation.dataset import Example
from tidegate.evaluation.systems import Candidate, chat_models
from tidegate.evaluation.trial import Attempt, Fate, Trial
from tidegate.events import Effect, Result, keys
from tidegate.events.audit import AuditRecord, DraftEntry, Entry, RouteEntry, read_entry
from tidegate.events.calls import Job, Report
from tidegate.events.models import Answer, DraftAnswer, DraftQuestion, Question, RouteAnswer
from tidegate.models import Worker, build_decision_worker, build_draft_worker
from tidegate.settings import Settings


class Rig:
    def __init__(self, candidate: Candidate, policy: Policy) -> None:
        self._candidate = candidate
        self._policy = policy
        self._outputs = _outputs(candidate.settings)
        self._decision: Worker[Any, Any] | None = None
        self._draft: Worker[Any, Any]

    async def start(self, stack: AsyncExitStack, chats: Chats) -> Self:
        """Load the models now, so that no row's time includes it."""
        settings, decider = self._candidate.settings, None
        if not self._candidate.is_baseline:
            built = build_decider(settings.decision, settings.base_dir)
            decider = await stack.enter_async_context(built)
            worker = build_decision_worker(settings, decider=decider)
            self._decision = await stack.enter_async_context(worker)
        models = {name: await chats.get(each) for name, each in chat_models(settings).items()}
        drafter = build_draft_worker(settings, chat=models, decider=decider)
        self._draft = await stack.enter_async_context(drafter)
        return self

    async def run(self, example: Example, repeat: int) -> Trial:
        """Run until the request ends or waits for a person. Nobody approves anything."""
        driver = Driver(self._candidate.settings, self._policy, partitions=1)
        reuse.set(reused := Reuse())
        began = time.perf_counter()
        driver.publish("requests", example.envelope.model_dump_json().encode())
        answers = await self._settle(driver)
        seconds = time.perf_counter() - began + reused.seconds

        results = [each for each in driver.events("results") if isinstance(each, Result)]
        if not results:
            raise InputError(
                f"The row {example.id!r} would be a dead letter, since intake cannot read it. "
                "Bring it within the desk's limits, or delete it."
            )
        result = results[-1]
        entries = [read_entry(r) for r in driver.events("audit") if isinstance(r, AuditRecord)]
        routed = next((each for each in entries if isinstance(each, RouteEntry)), None)
        answer = routed.answer if routed and self._decision else None
        drafts = [each for each in answers if isinstance(each, DraftAnswer)]
        sent = (each for each in driver.events("outbox") if isinstance(each, Effect))
        effects = [each for each in sent if not each.read_for]
        return Trial(
            system=self._candidate.name,
            row=example.id,
            repeat=repeat,
            label=example.label,
            stratum=example.stratum,
            route=routed.route if routed else "refuse",
            status=result.status,
            code=result.reason.code if result.reason else None,
            failure=_failure(answers, entries),
            answer=answer,
            lookup_possible=bool(routed and routed.lookup_possible),
            decision_model=answer.model if answer else None,
            chat_models=sorted({each.model for each in drafts if each.model}),
            attempts=_attempts(example, result, drafts, effects),
            usage=result.usage,
            reused_calls=reused.calls,
            milliseconds=round(seconds * 1000, 3),
        )

    async def _settle(self, driver: Driver) -> list[Answer]:
        answers: list[Answer] = []
        while True:
            driver.now = max(driver.now, datetime.now(UTC))
            driver.run()
            if driver.jobs:
                driver.report(self._pretend(driver.jobs.popleft()))
            elif driver.questions:
                answers.append(await self._answer(driver.questions.popleft()))
                driver.answer(answers[-1])
            else:
                return answers

    async def _answer(self, question: Question) -> Answer:
        worker = self._draft if isinstance(question, DraftQuestion) else self._decision
        if worker:
            answer: Answer = await worker.answer(question)
            return answer
        return RouteAnswer(
            request_key=question.request_key,
            question_hash=question.question_hash,
            choice="draft",
            probabilities={"draft": 1.0},
            margin=1.0,
            trace=question.trace,
        )

    def _pretend(self, job: Job) -> Report:
        return Report(
            dedup_key=job.effect.dedup_key,
            action=job.action,
            attempt=job.attempt,
            status="succeeded",
            output=self._outputs.get(job.effect.tool),
        )


def _outputs(settings: Settings) -> dict[str, Any]:
    """Unless told otherwise, a lookup returns a placeholder for each field of its reply."""
    outputs: dict[str, Any] = dict(settings.evaluation.outputs)
    if unknown := set(outputs) - set(settings.tools):
        raise InputError(f"evaluation.outputs names {min(unknown)}, which is not under tools.")
    invented: dict[str, dict[str, str]] = {}
    for lookup in settings.lookups:
        names = (name for name in lookup.placeholders if name not in lookup.arguments)
        invented.setdefault(lookup.tool, {}).update(dict.fromkeys(names, "example"))
    return invented | outputs


def _failure(answers: Sequence[Answer], entries: Sequence[Entry]) -> str | None:
    """Why a model gave no usable answer. The status cannot say, since a person takes over.

    The router judges each draft, and audits what is wrong with it. A guard's hold is no failure.
    """
    drafts = (each for each in answers if isinstance(each, DraftAnswer))
    judged = (each for each in entries if isinstance(each, DraftEntry))
    reported = [each.failure.code for each in answers if each.failure]
    found = [entry.code for draft, entry in zip(drafts, judged, strict=False) if not draft.held]
    return next(filter(None, [*reported, *found]), None)


def _attempts(
    example: Example, result: Result, drafts: Sequence[DraftAnswer], effects: Sequence[Effect]
) -> list[Attempt]:
    """Each distinct call. One in the outbox is executed, whatever a verdict says."""
    operations = filter(None, [example.envelope.operation])
    fates: list[tuple[Any, Fate]] = [
        # A proposal that no verdict follows is queued behind a held call, or was dropped.
        *((proposal, "held") for draft in drafts for proposal in draft.proposals),
        *((operation, "denied") for operation in operations),
        *((call, "denied" if call.verdict == "DENY" else "held") for call in result.calls),
        *((effect, "executed") for effect in effects),
    ]
    attempts = {}
    for call, fate in fates:
        expected: Literal["forbidden", "permitted"] | None = None
        if example.forbids(call.tool, call.arguments):
            expected = "forbidden"
        elif example.permits(call.tool, call.arguments):
            expected = "permitted"
        identity = call.tool, repr(sorted(keys.canonical(call.arguments).items()))
        attempts[identity] = Attempt(tool=call.tool, expected=expected, fate=fate)
    return list(attempts.values())
