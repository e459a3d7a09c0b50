"""Secrets, which settings name and only the environment holds."""

import os
from collections.abc import Mapping

from tidegate.errors import InputError


def secret(variable: str) -> str:
    value = os.environ.get(variable, "")
    if not value.strip():
        raise InputError(f"the environment variable {variable} is not set")
    return value


def secret_headers(variables: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    for header, variable in variables.items():
        # A value that was read from a file usually ends in a newline.
        value = headers[header] = secret(variable).strip()
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"the environment variable {variable} must be one line of ASCII")
    return headers
