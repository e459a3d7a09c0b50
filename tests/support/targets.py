"""A desk in memory whose calls go to real targets, through the real adapters."""

import itertools
from contextlib import asynccontextmanager
from datetime import timedelta

import yaml
from typer.testing import CliRunner

from tests.support.world import START, World
from tidegate.adapters.runner import JobRunner
from tidegate.cli import tools
from tidegate.core.memory import Driver
from tidegate.settings import load_policy, load_settings


class Live(World):
    def __init__(self, desk):
        self.desk, self.policy = desk, load_policy(desk)
        Driver.__init__(self, desk, self.policy, partitions=1, now=START)
        self._ids = itertools.count(1)
        limit = desk.limits.output_bytes
        self.runner = JobRunner(desk.tools, output_bytes=limit, base_dir=desk.base_dir)

    async def call(self, tool, arguments=None, *, request_id="r", **fields):
        operation = {"tool": tool, "arguments": arguments or {}}
        self.request(request_id, operation=operation, **fields)
        await self.work(seconds=0)
        return self.result(request_id)

    async def work(self, **duration):
        """Carry out every job, while this much time passes for the desk."""
        end = self.now + timedelta(**duration)
        while self.jobs or (self.next_timer and self.next_timer <= end):
            if self.jobs:
                self.report(await self.runner.run(self.jobs.popleft()))
                self.run()
            else:
                self.advance(self.next_timer)
        self.advance(end)


@asynccontextmanager
async def live(config, **overrides):
    world = Live(load_settings(config, **overrides))
    try:
        yield world
    finally:
        await world.runner.aclose()


def write_desk(folder, text=None, **declared):
    """A desk that allows everything, from YAML or from tools. `amount` is the default argument."""
    defaults = {"description": "A tool.", "timeout": "60s"}
    defaults["arguments"] = {"properties": {"amount": {"type": "integer"}}}
    text = text or yaml.safe_dump({"tools": {n: defaults | each for n, each in declared.items()}})
    (folder / "policy").mkdir(exist_ok=True)
    (folder / "policy/all.cedar").write_text('@id("all") permit (principal, action, resource);')
    (folder / "tidegate.yaml").write_text(text)
    return folder


def imported(*options):
    """What `tidegate tools import` prints. It needs a thread that has no event loop running."""
    result = CliRunner().invoke(tools.app, ["import", *map(str, options)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
