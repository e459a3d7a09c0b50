"""Locked folders in the cache, and the progress shown while a download fills one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeElapsedColumn

from tidegate._support.cache import cache_dir
from tidegate.errors import InputError

__all__ = ["cache_entry", "progress_bar"]


@contextmanager
def cache_entry(name: str) -> Iterator[Path]:
    """A folder in the cache, locked against other processes that would fill it too."""
    folder = cache_dir() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set TIDEGATE_CACHE_DIR to another folder."
        ) from None
    with lock:
        yield folder


def progress_bar() -> Progress:
    """Counts bytes, on stderr, so that a command's own output stays clean."""
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        DownloadColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
