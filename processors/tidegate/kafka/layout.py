"""The records of the `layout` topic: what a deployment is keyed for, and what it writes."""

import secrets
from typing import NamedTuple

import orjson

from tidegate.errors import TidegateError
from tidegate.events.salts import new_salt
from tidegate.events.versions import NEWEST, OLDEST

# It rises with the format of the stages' state, when workers of two releases must not mix.
LAYOUT_FORMAT = 2


class Recorded(NamedTuple):
    """What the records say together. `version` is that of the users' events.

    A worker of format 1 heeds only the topic's first record. While that has `first_format` 1,
    such a worker can still start.

    `id_salt` goes into the request ids that MCP servers derive from a call's arguments, which audit
    holds in clear. A deployment gets it when it is made or never: a retry must find its first id.
    """

    partitions: int
    version: int
    format: int
    first_format: int
    id_salt: str | None = None


def layout_record(partitions: int, version: int, *, is_new: bool = False) -> tuple[bytes, bytes]:
    """A key and a value. Each version has its own key, so compaction never undoes a move."""
    key = "layout" if version == OLDEST else f"layout/{version}"
    value: dict[str, object] = {
        "format": LAYOUT_FORMAT,
        "partitions": partitions,
        "version": version,
    }
    if is_new:
        # Several hosts may apply at once. The first salt counts, so no later one may replace it.
        key, value["id_salt"] = f"{key}/{secrets.token_hex(8)}", new_salt()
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
            partitions, id_salt = int(records[0]["partitions"]), records[0].get("id_salt")
            return Recorded(partitions, version, max(formats), formats[0], id_salt)
    except (ValueError, KeyError, TypeError):
        raise TidegateError(f"{topic} holds a record that `topics apply` did not write.") from None
    raise TidegateError(f"{topic} was written by a later release of Tidegate. Upgrade this one.")
