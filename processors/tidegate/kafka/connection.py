"""One set of settings for every Kafka client that Tidegate opens.

    Producer(Connection(settings, "router").confluent() | {...})
    AIOKafkaConsumer(**Connection(settings).aiokafka(), isolation_level="read_committed")

Faust's credentials are made of `ssl_context`, `sasl`, `password` and `token_provider()`.
"""

import logging
import os
import ssl
from functools import cached_property
from pathlib import Path
from typing import Any

from tidegate.errors import InputError
from tidegate.kafka.layout import LAYOUT_FORMAT
from tidegate.settings import Settings
from tidegate.settings.kafka import Credentials, Secret, Tls

__all__ = ["Connection"]

log = logging.getLogger("tidegate.kafka")


class Connection:
    """How `stage` reaches the cluster. With no stage, the shared credentials are used."""

    def __init__(self, settings: Settings, stage: str | None = None) -> None:
        shared = settings.kafka
        own = next((c for name, c in shared.stages.items() if name == stage), Credentials())
        self.bootstrap_servers = settings.bootstrap_servers
        # The suffix tells these workers from those of an earlier format, in a group's members.
        self.client_id = f"tidegate-{stage}.{LAYOUT_FORMAT}" if stage else "tidegate"
        self.compression = shared.compression
        self.sasl = own.sasl or shared.sasl
        self.tls = _overlaid(shared.tls, own.tls)
        if self.sasl and self.sasl.aws_region:
            # MSK takes IAM logins only over TLS, and the token is as good as a password.
            self.tls = self.tls or Tls()
        self._base_dir = settings.base_dir

    @property
    def security_protocol(self) -> str:
        transport = "SSL" if self.tls else "PLAINTEXT"
        return f"SASL_{transport}" if self.sasl else transport

    @property
    def password(self) -> str | None:
        return self._reveal(self.sasl.password) if self.sasl else None

    @cached_property
    def ssl_context(self) -> ssl.SSLContext | None:
        if self.tls is None:
            return None
        try:
            context = ssl.create_default_context(cafile=self._file(self.tls.ca_file))
            if certificate := self._file(self.tls.certificate_file):
                # With no password at all, OpenSSL would prompt for one on the terminal.
                password = self._reveal(self.tls.key_password) or ""
                context.load_cert_chain(certificate, self._file(self.tls.key_file), password)
        except ssl.SSLError as error:
            raise InputError(
                f"kafka.tls: a file is not PEM, or the key's password is wrong: {error}"
            ) from None
        return context

    def confluent(self) -> dict[str, Any]:
        """Properties that confluent-kafka's producer, consumer and admin client all take."""
        properties: dict[str, Any] = {
            "bootstrap.servers": self.bootstrap_servers,
            "client.id": self.client_id,
            "security.protocol": self.security_protocol,
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "socket.keepalive.enable": True,
            "reconnect.backoff.max.ms": 2000,
            "enable.metrics.push": False,
            "logger": log,
        }
        # Making the context first reports a bad file in the same words for every client.
        if self.tls and self.ssl_context:
            properties |= {
                "ssl.ca.location": self._file(self.tls.ca_file) or "probe",
                "ssl.certificate.location": self._file(self.tls.certificate_file),
                "ssl.key.location": self._file(self.tls.key_file),
                "ssl.key.password": self._reveal(self.tls.key_password),
            }
        if self.sasl:
            properties["sasl.mechanism"] = self.sasl.mechanism
            if self.sasl.mechanism == "OAUTHBEARER":
                self._tokens.current()  # librdkafka would report a failure only as a timeout.
                properties["oauth_cb"] = self._tokens.for_librdkafka
            else:
                properties |= {"sasl.username": self.sasl.username, "sasl.password": self.password}
        return {name: value for name, value in properties.items() if value is not None}

    def aiokafka(self) -> dict[str, Any]:
        """Arguments that aiokafka's producer, consumer and admin client all take."""
        arguments: dict[str, Any] = {
            "bootstrap_servers": [host.strip() for host in self.bootstrap_servers.split(",")],
            "client_id": self.client_id,
            "security_protocol": self.security_protocol,
            "ssl_context": self.ssl_context,
        }
        if self.sasl:
            arguments["sasl_mechanism"] = self.sasl.mechanism
            if self.sasl.mechanism == "OAUTHBEARER":
                arguments["sasl_oauth_token_provider"] = self.token_provider()
            else:
                arguments["sasl_plain_username"] = self.sasl.username
                arguments["sasl_plain_password"] = self.password
        return arguments

    def token_provider(self) -> Any:
        """The OAUTHBEARER token provider of aiokafka and Faust."""
        return self._tokens

    @cached_property
    def _tokens(self) -> Any:
        # It imports aiokafka, which an authority stage has no other use for.
        from tidegate.kafka.oauth import Tokens

        assert self.sasl is not None
        return Tokens(self.sasl, self._reveal)

    def _file(self, path: Path | None) -> str | None:
        if path is None:
            return None
        path = self._base_dir / path.expanduser()
        if not (path.is_file() and os.access(path, os.R_OK)):
            raise InputError(f"The kafka settings name {path}, which is not a readable file.")
        return str(path)

    def _reveal(self, secret: Secret | None) -> str | None:
        return secret.reveal(self._base_dir) if secret else None


def _overlaid(shared: Tls | None, own: Tls | None) -> Tls | None:
    if shared is None or own is None:
        return own or shared
    identity = own if own.certificate_file else shared
    return identity.model_copy(update={"ca_file": own.ca_file or shared.ca_file})
