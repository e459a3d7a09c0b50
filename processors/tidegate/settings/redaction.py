"""What is taken out of an input before it goes to a hosted model."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints


class Redaction(BaseModel):
    """Each match of `pattern` is replaced by `[name]`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Annotated[str, StringConstraints(pattern=r"^[\w -]+$")]
    pattern: re.Pattern[str]


Redact = Literal["email", "card", "phone", "iban"] | Redaction
DEFAULT_REDACTIONS: tuple[Redact, ...] = ("email", "card", "phone", "iban")
