"""Running a web server until a signal stops it."""

import asyncio
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

import typer
import uvloop

_OPEN_FILES = 65_536


def serve_until_stopped(
    server: AbstractAsyncContextManager[str], announce: Callable[[str], str]
) -> None:
    """`announce` says, given the server's URL, what to print before `ready`."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # The server reports a lost broker once, where aiokafka would at every retry.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    # Each caller takes a file, and many systems start a process with room for only 1,024.
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if most == resource.RLIM_INFINITY else min(_OPEN_FILES, most)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, wanted), most))

    async def run() -> None:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        async with server as url:
            typer.echo(announce(url), err=True)
            typer.echo("ready")
            await asyncio.Event().wait()

    with suppress(asyncio.CancelledError):
        uvloop.run(run())
