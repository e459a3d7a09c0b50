"""A file of envelopes: JSON Lines, an array, or objects one after another."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tidegate.client.payloads import checked
from tidegate.core.intake.limits import RECORD_BYTES, size_of
from tidegate.errors import InputError
from tidegate.events import Envelope

FILE_BYTES = 64 * 1024 * 1024
# Files that were joined keep a byte order mark each.
_GAP = re.compile(r"[\s\ufeff]*")


def read_envelopes(path: Path) -> list[Envelope]:
    """Check them all, so that a fault late in the file does not leave half of it sent."""
    name = "standard input" if str(path) == "-" else str(path)
    envelopes = []
    for place, value in _values(name, _text(name, path)):
        try:
            envelopes.append(checked(Envelope, value))
            if size_of(envelopes[-1]) > RECORD_BYTES:
                raise InputError(f"The envelope is larger than {RECORD_BYTES:,} bytes.")
        except InputError as error:
            raise InputError(f"{place}: {str(error).rstrip('.')}. Nothing was sent.") from None
    if not envelopes:
        raise InputError(f"{name}: there is no envelope here.")
    return envelopes


def _text(name: str, path: Path) -> str:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(FILE_BYTES + 1)
        if len(data) > FILE_BYTES:
            raise InputError(f"{name}: it is larger than {FILE_BYTES:,} bytes. Send it in parts.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{name}: the text is not UTF-8. Save it as UTF-8.") from None


def _values(name: str, text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, counted, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"{name}, line {error.lineno}, column {error.colno}"
            raise InputError(f"{place}: this is not JSON ({error.msg}).") from None
        except (InputError, RecursionError, ValueError) as error:
            why = error if isinstance(error, InputError) else "a value is too long or too deep."
            raise InputError(f"{name}, line {line}: {why}") from None
        if isinstance(value, list):
            yield from ((f"{name}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield f"{name}, line {line}", value


def _without_repeats(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in fields:
        if name in found:
            raise InputError(f"an object has the field {name[:80]!r} twice.")
        found[name] = value
    return found
