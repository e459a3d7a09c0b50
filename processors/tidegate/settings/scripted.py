"""The script of the provider that tests use in place of a model."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, StrictInt

from tidegate.settings.failures import FailureKind


class _Script(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Fails(_Script):
    failure: FailureKind


def _outcome(key: object) -> str:
    """YAML reads the keys `yes` and `no` as booleans, and a scale's levels as numbers."""
    return ("yes" if key else "no") if isinstance(key, bool) else str(key)


_Probabilities = dict[Annotated[str, BeforeValidator(_outcome)], float]
Line = StrictBool | StrictInt | float | str | Fails | _Probabilities


class _Rule(_Script):
    pattern: re.Pattern[str]
    answers: dict[str, Line] = Field(default_factory=dict)
    delay_seconds: float | None = Field(default=None, ge=0)


class ScriptedSettings(_Script):
    """Each question takes its line from the first matching rule that has one, else `answers`."""

    kind: Literal["scripted"] = "scripted"
    answers: dict[str, Line] = Field(default_factory=dict)
    rules: tuple[_Rule, ...] = ()
    delay_seconds: float = Field(default=0, ge=0)
    model: str = "scripted-1"

    def lines_for(self, name: str) -> list[Line]:
        """Every line that the named question could get."""
        tables = [*(rule.answers for rule in self.rules), self.answers]
        return [line for table in tables if (line := look_up(table, name)) is not None]


def look_up(table: Mapping[str, Line], name: str) -> Line | None:
    if name in table:
        return table[name]
    return next((line for wildcard, line in table.items() if fnmatchcase(name, wildcard)), None)
