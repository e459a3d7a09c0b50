"""Secrets, which settings name and only the environment or a file holds."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tidegate.core.desk.secrets import Secret
from tidegate.errors import InputError

_MOST_BYTES = 64 * 1024
# A value's last word, and any other that is too long to be a scheme such as "Bearer".
_SECRET_WORD = re.compile(r"\S{8,}|\S{4,}$")


def variable(name: str) -> str:
    value = os.environ.get(name, "")
    if not value.strip():
        raise InputError(f"the environment variable {name} is not set")
    return value


def read(secret: Secret, base_dir: Path) -> str:
    """Its value at this moment, with its prefix."""
    if secret.file:
        source, value = f"the file {secret.file}", _text(base_dir / Path(secret.file).expanduser())
    else:
        source, value = f"the environment variable {secret.env}", variable(secret.env or "")
    # A value that came from a file usually ends in a newline.
    value = value.strip()
    if not (value and value.isascii() and value.isprintable() and len(value) < _MOST_BYTES):
        raise InputError(f"{source} must be one line of ASCII")
    # YAML drops the space of `prefix: Bearer `, and no scheme runs into its token.
    gap = " " if secret.prefix.isalpha() else ""
    return secret.prefix + gap + value


def hidden_in(text: str, values: Iterable[str]) -> str:
    """Some targets quote the credentials that they refuse."""
    for value in values:
        # A cookie's value may be quoted without its name.
        for word in _SECRET_WORD.findall(value) + _SECRET_WORD.findall(value.partition("=")[2]):
            text = text.replace(word, "[secret]").replace(word.replace("/", "\\/"), "[secret]")
    return text


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(2 * _MOST_BYTES).decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"the file {path} cannot be read: {error.strerror}") from None
