"""The Schema Registry."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from tidegate.core.desk.base import Section
from tidegate.settings.identity import HttpUrl
from tidegate.settings.kafka import Secret


class RegistrySettings(Section):
    """`schema_id` is where Tidegate puts the id when it writes. It reads both."""

    url: HttpUrl
    username: str | None = None
    password: Secret | None = None
    token: Secret | None = None
    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None
    schema_id: Literal["prefix", "header"] = "prefix"
    auto_register: bool = True

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if self.username and self.token:
            raise ValueError("give a username and password, or a token, but not both")
        if self.key_file and not self.certificate_file:
            raise ValueError("key_file needs certificate_file")
        return self
