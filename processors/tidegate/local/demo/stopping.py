"""Ending the demo at Ctrl-C, with its processes and folder gone and nothing more printed.

Kafka's clients and the web server complain in many ways when they are interrupted part-way. They
hold nothing worth saving here, so they run where no signal reaches them, and are never unwound.
"""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
_STOPS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def ending_on_stop(status: Callable[[], int]) -> Iterator[None]:
    """On Ctrl-C or SIGTERM, unwind the block and end the process with `status()`."""
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        # A second Ctrl-C must not cut the cleaning up short.
        if not stopped:
            stopped = True
            logging.disable()
            raise KeyboardInterrupt

    def unraisable(report: Any) -> None:
        """Python cannot raise out of a finalizer. It would print the interrupt, and go on."""
        nonlocal stopped
        if report.exc_type is KeyboardInterrupt:
            stopped = False
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        elif not stopped:
            sys.__unraisablehook__(report)

    previous = {number: signal.signal(number, stop) for number in _STOPS}
    hook, sys.unraisablehook = sys.unraisablehook, unraisable
    try:
        yield
    finally:
        if stopped:  # Whatever was raised: a library may have wrapped the interrupt in its own.
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(status())
        sys.unraisablehook = hook
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_beside(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, on a thread that is abandoned if this one is interrupted."""
    outcome = Future[T]()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(work))
        except BaseException as error:  # It is raised again below.
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.1)
    return outcome.result()
