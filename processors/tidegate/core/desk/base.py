"""What every section of the settings shares."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_DURATION = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _duration(value: Any) -> Any:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value)):
        return float(match[1]) * _SECONDS[match[2]]
    if isinstance(value, timedelta) or (isinstance(value, str) and value.startswith("P")):
        return value
    # A bare 500 could be seconds or milliseconds.
    raise ValueError("write a duration with its unit, such as 500ms, 2s, 5m, 24h or 7d")


Duration = Annotated[
    timedelta, Field(gt=timedelta(0), le=timedelta(days=3650)), BeforeValidator(_duration)
]
IDENTIFIER = r"^[A-Za-z][A-Za-z0-9_]{0,63}$"
Identifier = Annotated[str, Field(pattern=IDENTIFIER)]
# The types of a principal's attributes and of facts.
ValueType = Literal["string", "integer", "boolean", "strings"]


class Section(BaseModel):
    """A misspelt key is an error, and errors never echo a value, which may be a secret."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)
