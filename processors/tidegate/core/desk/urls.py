"""URL templates. A value can fill its own place in the URL, and can change nothing else."""

import re
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlsplit

import orjson
from pydantic import AfterValidator

CALL_FIELDS = frozenset({"principal_id", "tenant", "dedup_key"})

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_PARTS = re.compile(r"(https?://[^/?#]+)([^?#]*)(\?[^#]*)?")
_HOST_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)")
_LITERAL = "!$%&'()*+,/:;=?@[]~"


class UnfitValueError(ValueError):
    """The message names the placeholder, and never the value."""


class UrlTemplate:
    def __init__(self, template: str) -> None:
        parts = _PARTS.fullmatch(template)
        if parts is None:
            raise ValueError("must start with http:// or https:// and a host, and have no #")
        self._origin, path, query = parts[1], parts[2], parts[3] or ""
        if re.search("[{}]", _PLACEHOLDER.sub("", template)):
            raise ValueError("has a brace that is no part of a {placeholder}")
        _check_origin(self._origin.replace("{tenant}.", "tenant."))
        if _DOT_SEGMENT.search(unquote(path)):
            raise ValueError("has . or .. in its path")
        self._path, self._query = _pieces(path), _pieces(query)
        self.placeholders = frozenset(_PLACEHOLDER.findall(template))
        self.in_query = frozenset(_PLACEHOLDER.findall(query))

    def fill(self, values: Mapping[str, Any]) -> str:
        """The URL, quoted. It must be sent as it is."""
        for name in self.placeholders:
            if values.get(name) in (None, ""):
                raise UnfitValueError(f"the URL needs {name}, which is empty")
        origin, path = self._origin, _joined(self._path, values)
        if "{" in origin:
            if not _HOST_LABEL.fullmatch(values["tenant"]):
                raise UnfitValueError("the tenant cannot be part of a host name")
            origin = origin.replace("{tenant}", values["tenant"])
        # Quoting is no help here: servers and proxies decode a path, then resolve its dots.
        if _DOT_SEGMENT.search(unquote(path)):
            raise UnfitValueError("a value would put . or .. in the URL's path")
        return origin + path + _joined(self._query, values)


def _is_a_template(text: str) -> str:
    UrlTemplate(text)
    return text


Url = Annotated[str, AfterValidator(_is_a_template)]


def quoted(value: Any) -> str:
    """A string as it is and any other value as JSON, with every reserved character escaped."""
    return quote(value if isinstance(value, str) else orjson.dumps(value), safe="")


def _check_origin(origin: str) -> None:
    if "{" in origin:
        raise ValueError("may use only {tenant} in its host, as in {tenant}.example.com")
    if "@" in origin:
        raise ValueError("must hold no password: name a variable in secret_headers")
    try:
        address = urlsplit(origin)
        is_valid = bool(address.hostname) and address.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and re.fullmatch("[!-~]+", origin)):
        raise ValueError("needs a host in ASCII, with no spaces, and a valid port")


def _pieces(text: str) -> list[str]:
    """Literal text at even places, quoted, and the names of placeholders between."""
    pieces = _PLACEHOLDER.split(text)
    pieces[::2] = [quote(literal, safe=_LITERAL) for literal in pieces[::2]]
    return pieces


def _joined(pieces: list[str], values: Mapping[str, Any]) -> str:
    return "".join(quoted(values[piece]) if n % 2 else piece for n, piece in enumerate(pieces))
