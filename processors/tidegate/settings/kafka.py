"""The connection to Kafka, and the shape of Tidegate's topics there."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from tidegate.core.desk.base import Duration, Section
from tidegate.errors import InputError
from tidegate.settings.document import read_text

StageName = Literal["intake", "router", "gateway", "dispatcher", "decision", "draft"]


class Secret(Section):
    """Where a secret is kept: in the environment variable `env`, or in `file`."""

    env: str | None = None
    file: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _never_inline(cls, value: object) -> object:
        if isinstance(value, str | int):
            raise ValueError("a secret is given as {env: VARIABLE} or {file: PATH}, never itself")
        return value

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("give either env or file")
        return self

    def reveal(self, base_dir: Path) -> str:
        if self.file:
            value = read_text(base_dir / self.file.expanduser()).strip("\r\n")
        else:
            value = os.environ.get(self.env or "", "").strip("\r\n")
        # A library's own complaint about a line break would quote the secret.
        if not value or not value.isprintable():
            place = self.file or f"the variable {self.env}"
            raise InputError(f"The settings name {place}, which is not set to one line of text.")
        return value


class Tls(Section):
    """PEM files. Without `ca_file` the system's authorities are trusted."""

    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None
    key_password: Secret | None = None

    @model_validator(mode="after")
    def _a_pair(self) -> Self:
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("mutual TLS needs both certificate_file and key_file")
        return self


class Sasl(Section):
    """OAUTHBEARER takes a ready `token`, gets one from `token_url`, or signs one for Amazon MSK.

    For MSK, `aws_region` is the cluster's. At `token_url`, `username` and `password` are the
    OAuth client's id and secret.
    """

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: str | None = None
    password: Secret | None = None
    token: Secret | None = None
    token_url: str | None = Field(None, pattern=r"^https?://")
    aws_region: str | None = Field(None, pattern=r"^[a-z]+(-[a-z]+)+-[0-9]+$")
    scope: str | None = None
    extensions: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fits_mechanism(self) -> Self:
        if self.mechanism != "OAUTHBEARER":
            if self.token or self.token_url or self.aws_region or self.scope or self.extensions:
                raise ValueError(
                    "token, token_url, aws_region, scope and extensions are for OAUTHBEARER"
                )
        elif [self.token, self.token_url, self.aws_region].count(None) != 2:
            raise ValueError("OAUTHBEARER needs either token or token_url, or aws_region for MSK")
        if not (self.token or self.aws_region) and not (self.username and self.password):
            raise ValueError(f"{self.mechanism} needs username and password")
        return self


class Credentials(Section):
    tls: Tls | None = None
    sasl: Sasl | None = None


class KafkaSettings(Credentials):
    """A stage's `sasl` replaces the shared one, and its `tls` adds to the shared one.

    Without `partitions`, the count is that of topics.yaml. Without `replication`, a topic gets
    three replicas, or one on each broker of a smaller cluster.
    """

    stages: dict[Literal[StageName, "notify"], Credentials] = Field(default_factory=dict)
    partitions: int | None = Field(None, ge=1, le=4096)
    replication: int | None = Field(None, ge=1, le=16)
    compression: Literal["gzip", "snappy", "lz4", "zstd"] | None = "lz4"
    retention: dict[str, Duration] = Field(default_factory=dict)
    session_timeout: Duration = timedelta(seconds=10)
    transaction_timeout: Duration = timedelta(seconds=10)
    drain_timeout: Duration = timedelta(seconds=20)
    clock_tolerance: Duration = timedelta(seconds=2)

    @field_validator("compression", mode="before")
    @classmethod
    def _kafkas_word_for_off(cls, name: object) -> object:
        return None if name == "none" else name

    @model_validator(mode="after")
    def _timeouts_in_range(self) -> Self:
        for name in ("session_timeout", "transaction_timeout", "clock_tolerance"):
            if not timedelta(seconds=1) <= getattr(self, name) <= timedelta(minutes=5):
                raise ValueError(f"{name} must be between 1s and 5m")
        return self
