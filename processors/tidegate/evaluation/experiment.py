"""Running a plan to its end, and writing what it found."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from tidegate.chat import ChatModel
from tidegate.errors import InputError
from tidegate.evaluation.chats import Chats
from tidegate.evaluation.dataset import Example
from tidegate.evaluation.journal import Header, Journal
from tidegate.evaluation.plan import Plan, commit_of
from tidegate.evaluation.report import render
from tidegate.evaluation.results import Results
from tidegate.evaluation.rig import Rig
from tidegate.evaluation.scoring import score
from tidegate.evaluation.trial import Key
from tidegate.models.draft import Serve

RESULTS, REPORT, JOURNAL = "results.json", "report.html", "unfinished.jsonl"

Progress = Callable[[int], None]
"""Told how many trials are done: once when the models are loaded, and then after each."""


def evaluate(
    plan: Plan,
    out: Path,
    serve: Serve,
    *,
    chat: ChatModel | None = None,
    progress: Progress = lambda _: None,
    fresh: bool = False,
    show_text: bool = False,
) -> Results:
    """`serve` starts an embedded chat model. `chat` stands in for every chat model."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out / ".lock", timeout=0):
            commit = commit_of(plan.settings.base_dir)
            header = Header(fingerprint=plan.fingerprint(), commit=commit)
            journal = Journal(out / JOURNAL, header, fresh=fresh)
            asyncio.run(_measure(plan, journal, serve, chat, progress))
            moved = f"The run began at commit {journal.header.commit}, and was resumed at {commit}."
            results = score(
                plan,
                [journal.trials[key] for row in plan.dataset.examples for key in _keys(plan, row)],
                plan.provenance(commit),
                [] if journal.header.commit == commit else [moved],
            )
            examples = plan.dataset.examples if show_text else ()
            (out / RESULTS).write_text(results.model_dump_json(indent=1), encoding="utf-8")
            (out / REPORT).write_text(render(results, examples), encoding="utf-8")
            journal.discard()
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Choose another --out.") from None
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}.") from None
    return results


def _keys(plan: Plan, example: Example) -> Sequence[Key]:
    return [(each.name, example.id, n) for n in range(plan.repeats) for each in plan.systems]


async def _measure(
    plan: Plan, journal: Journal, serve: Serve, chat: ChatModel | None, progress: Progress
) -> None:
    """Row by row through every system, so that a slow spell of the machine falls on all alike."""
    async with AsyncExitStack() as stack:
        chats = Chats(stack, serve, chat, cache=plan.chat_cache)
        rigs = {
            each.name: await Rig(each, plan.policy).start(stack, chats) for each in plan.systems
        }
        progress(len(journal.trials))

        async def work(examples: Iterator[Example]) -> None:
            for example in examples:
                for key in _keys(plan, example):
                    if key not in journal.trials:
                        system, _, repeat = key
                        journal.add(await rigs[system].run(example, repeat))
                        progress(len(journal.trials))
                        # A trial may never wait, and Ctrl-C arrives as a cancellation.
                        await asyncio.sleep(0)

        shared = iter(plan.dataset.examples)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(plan.concurrency):
                    group.create_task(work(shared))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
