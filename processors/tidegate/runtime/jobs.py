"""Jobs run on an asyncio loop beside the commit loop, and come back as reports."""

import asyncio
import threading
from collections import deque
from collections.abc import Collection
from typing import Protocol

import uvloop

from tidegate.core.dispatcher.delivery import NEVER_STARTED
from tidegate.events.calls import Job, Report

_CLOSE_SECONDS = 5


class Runner(Protocol):
    async def run(self, job: Job) -> Report: ...

    async def aclose(self) -> None: ...


class Jobs:
    """For the commit loop's thread. A report stays in `reports` until its step is committed."""

    def __init__(self, runner: Runner | None) -> None:
        self.running = 0
        self.reports: list[tuple[int, Report]] = []
        self._runner = runner
        self._ended: deque[tuple[int, asyncio.Task[Report]]] = deque()
        self._tasks: set[asyncio.Task[Report]] = set()
        self._all_ended = threading.Event()
        if runner is not None:
            self._loop = uvloop.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, name="jobs", daemon=True)
            self._thread.start()

    def start(self, jobs: list[tuple[int, Job]]) -> None:
        if jobs:
            self.running += len(jobs)
            self._all_ended.clear()
            self._loop.call_soon_threadsafe(self._spawn, jobs)

    def wait(self, seconds: float) -> None:
        """Until no job is running, or for this long."""
        self._all_ended.wait(seconds)

    def report_unstarted(self, jobs: list[tuple[int, Job]]) -> None:
        """With no report they would count as interrupted, and could end as unknown outcomes."""
        for number, job in jobs:
            report = Report(
                dedup_key=job.effect.dedup_key,
                action=job.action,
                attempt=job.attempt,
                status="unsent",
                error=NEVER_STARTED,
            )
            self.reports.append((number, report))

    def collect(self, held: Collection[int]) -> list[tuple[int, Report]]:
        """The reports for the tasks in `held`. A task's new owner sees its jobs as interrupted."""
        while self._ended:
            number, task = self._ended.popleft()
            self.running -= 1
            self.reports.append((number, task.result()))
        self.reports = [each for each in self.reports if each[0] in held]
        return self.reports

    @property
    def have_ended(self) -> bool:
        return bool(self._ended or self.reports)

    def close(self) -> None:
        if self._runner is not None:
            asyncio.run_coroutine_threadsafe(self._finish(self._runner), self._loop)
            self._thread.join(_CLOSE_SECONDS)
            if not self._thread.is_alive():
                self._loop.close()

    def _spawn(self, jobs: list[tuple[int, Job]]) -> None:
        for number, job in jobs:
            self._spawn_one(number, job)

    def _spawn_one(self, number: int, job: Job) -> None:
        def ended(task: asyncio.Task[Report]) -> None:
            self._tasks.discard(task)
            self._ended.append((number, task))
            if not self._tasks:
                self._all_ended.set()

        assert self._runner is not None
        task = self._loop.create_task(self._runner.run(job))
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def _finish(self, runner: Runner) -> None:
        try:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await runner.aclose()
        finally:
            self._loop.stop()
