"""The records of the `layout` topic: what a deployment is keyed for, and what it writes."""

from typing import NamedTuple

import orjson

from tidegate.errors import TidegateError
from tidegate.events.versions import NEWEST, OLDEST

# It rises with the format of the stages' state, when workers of two releases must not mix.
LAYOUT_FORMAT = 2


class Recorded(NamedTuple):
    """What the records say together. `version` is that of the users' events.

    A worker of format 1 heeds only the topic's first record. While that has `first_format` 1,
    such a worker can still start.
    """

    partitions: int
    version: int
    format: int
    first_format: int


def layout_record(partitions: int, version: int) -> tuple[bytes, bytes]:
    """A key and a value. Each version has its own key, so compaction never undoes a move."""
    key = "layout" if version == OLDEST else f"layout/{version}"
    value = {"format": LAYOUT_FORMAT, "partitions": partitions, "version": version}
    return key.encode(), orjson.dumps(value)


def read_layout(values: list[bytes | None], topic: str) -> Recorded | None:
    """The partition count is the first on record. Formats and versions only rise."""
    if not values:
        return None
    try:
        records = [orjson.loads(value or b"") for value in values]
        formats = [int(record["format"]) for record in records]
        version = max(int(record.get("version", OLDEST)) for record in records)
        if max(formats) <= LAYOUT_FORMAT and version <= NEWEST:
            return Recorded(int(records[0]["partitions"]), version, max(formats), formats[0])
    except (ValueError, KeyError, TypeError):
        raise TidegateError(f"{topic} holds a record that `topics apply` did not write.") from None
    raise TidegateError(f"{topic} was written by a later release of Tidegate. Upgrade this one.")
