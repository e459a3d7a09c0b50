"""Telling a damaged copy of the state from a disk that cannot hold one.

rocksdict raises a plain `Exception` for both, so only RocksDB's own words tell them apart.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tidegate.errors import TidegateError


def is_damage(error: Exception) -> bool:
    """A file fails its checksum, or is gone. A fresh copy would mend that."""
    is_gone = _is_io_error(error) and "No such file or directory" in str(error)
    return is_gone or (type(error) is Exception and str(error).startswith("Corruption:"))


def is_disk_fault(error: Exception) -> bool:
    """The disk is full, read-only or failing. A fresh copy would meet the same."""
    return _is_io_error(error) and not is_damage(error)


@contextmanager
def naming_disk_faults(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_disk_fault(error):
            raise
        # Closing the store fails too, and says only that an earlier write did.
        first = error
        while isinstance(first.__context__, Exception) and is_disk_fault(first.__context__):
            first = first.__context__
        cause = str(first).rpartition(": ")[2].rstrip(".")
        raise TidegateError(
            f"Cannot keep state in {state_dir}: {cause}. Make room there, or choose another "
            "state_dir, and start again. Kafka has all the state."
        ) from None


def _is_io_error(error: Exception) -> bool:
    return type(error) is Exception and str(error).startswith("IO error:")
