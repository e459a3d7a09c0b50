"""Tools from an OpenAPI 3.0 or 3.1 document: one for each operation."""

import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import orjson
import yaml

from tidegate.adapters.importing.operation import Operation
from tidegate.adapters.importing.printing import Imported, UnfitError, identifier, variable
from tidegate.adapters.importing.schemas import followed
from tidegate.errors import InputError
from tidegate.settings.document import Loader

_MOST_BYTES = 64 * 1024 * 1024
_METHODS = ("get", "post", "put", "patch", "delete")
# Where uvicorn and Django listen. Such services' documents seldom name a server.
_LOCAL = "http://127.0.0.1:8000"


def from_openapi(
    path: Path, imported: Imported, *, base_url: str | None, trust_reads: bool
) -> None:
    document = _read(path)
    api = _Api(document, imported, base_url, trust_reads)
    for route, item in document["paths"].items():
        try:
            item = followed(item, document)
        except UnfitError as error:
            imported.left_out.append(f"Left out {route!r}: {error}.")
            continue
        for method in _METHODS:
            if isinstance(item, dict) and isinstance(item.get(method), dict):
                name = item[method].get("operationId") or f"{method} {route}"
                imported.add(str(name), partial(api.tool, route, item, method))


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: the file is larger than {_MOST_BYTES:,} bytes.")
        content = path.read_bytes()
    except OSError as error:
        advice = " Download the document first." if str(path).startswith("http") else ""
        raise InputError(f"{path}: {error.strerror}.{advice}") from None
    try:
        # Windows PowerShell saves what it downloads as UTF-16.
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
        try:
            document = orjson.loads(text)
        except orjson.JSONDecodeError:
            document = yaml.load(text, Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: this is neither JSON nor YAML in UTF-8.") from None
    if isinstance(document, dict) and "swagger" in document:
        raise InputError(f"{path}: this is Swagger 2. Convert it to OpenAPI 3 first.")
    if not (isinstance(document, dict) and str(document.get("openapi")).startswith("3.")):
        raise InputError(f"{path}: this is no OpenAPI 3 document, which has `openapi: 3.x`.")
    if not isinstance(document.get("paths"), dict):
        raise InputError(f"{path}: the document has no paths.")
    return document


class _Api:
    def __init__(
        self, document: dict[str, Any], imported: Imported, base_url: str | None, trust_reads: bool
    ) -> None:
        self._document = document
        self._notes = imported.notes
        self._base_url = base_url
        self._trust_reads = trust_reads
        info = document.get("info")
        title = info.get("title") if isinstance(info, dict) else None
        self._prefix = identifier(str(title or "api"), "api").upper()

    def tool(self, route: str, item: dict[str, Any], method: str, _: str) -> dict[str, Any]:
        declared = item[method]
        base = self._base(declared.get("servers") or item.get("servers"))
        security = self._security(declared.get("security", self._document.get("security")), base)
        operation = Operation(self._document, route, item, method, self._prefix, security)
        if header := operation.adapter.get("key_header"):
            self._notes.append(f"If the target acts once for each {header}, promise honours_keys.")
        words = (declared.get(key) for key in ("summary", "description"))
        description = "\n".join(str(each).strip() for each in words if each)
        adapter = {"kind": "rest", "method": method.upper(), "url": base + operation.path}
        return {
            "description": description or f"{method.upper()} {route}",
            "arguments": operation.arguments,
            "promise": "read_only" if method == "get" and self._trust_reads else "none",
            "adapter": adapter | operation.adapter,
        }

    def _base(self, servers: Any) -> str:
        server = (servers or self._document.get("servers") or [{"url": ""}])[0]
        values = server.get("variables") or {}
        url = self._base_url or re.sub(
            r"\{([^{}]+)\}", lambda found: str(values[found[1]]["default"]), server["url"]
        )
        if self._base_url or urlsplit(url).netloc:
            return _without_secrets(urljoin("https:", url)).rstrip("/")
        name = f"{self._prefix}_URL"
        self._notes.append(f"The document names no host: set {name}, or import with --base-url.")
        return variable(name, _LOCAL) + urlsplit(urljoin("/", url)).path.rstrip("/")

    def _security(self, options: Any, base: str) -> dict[str, Any]:
        """The adapter's settings for the first way to authenticate that it has."""
        known = (self._document.get("components") or {}).get("securitySchemes") or {}
        # A token can be pasted as it is, while Basic wants it encoded first.
        for option in sorted(options or [{}], key=lambda each: "basic" in str(each).lower()):
            settings: dict[str, Any] = {}
            for name, scopes in option.items():
                scheme = followed(known[name], self._document)
                env = f"{self._prefix}_{identifier(name, 'secret').upper()}"
                flow = (scheme.get("flows") or {}).get("clientCredentials")
                if flow and urlsplit(url := urljoin(base + "/", flow["tokenUrl"])).netloc:
                    settings["auth"] = {"oauth2": self._oauth2(url, env, scopes)}
                elif header := _secret_header(scheme, env):
                    settings["secret_headers"] = settings.get("secret_headers", {}) | header
                else:
                    break
            else:
                return settings
        raise UnfitError("it takes its secret in the URL or as a certificate, and not in a header")

    def _oauth2(self, url: str, env: str, scopes: list[str]) -> dict[str, Any]:
        self._notes.append(f"Set {env}_CLIENT_ID and {env}_CLIENT_SECRET.")
        return {
            "token_url": _without_secrets(url),
            "client_id": variable(f"{env}_CLIENT_ID", "unset"),
            "client_secret": f"{env}_CLIENT_SECRET",
        } | ({"scopes": scopes} if scopes else {})


def _secret_header(scheme: dict[str, Any], env: str) -> dict[str, Any] | None:
    match scheme:
        case {"type": "apiKey", "in": "header", "name": name}:
            return {name: env}
        case {"type": "apiKey", "in": "cookie", "name": name}:
            return {"Cookie": {"env": env, "prefix": f"{name}="}}
        case {"type": "http" | "oauth2" | "openIdConnect"}:
            prefix = scheme.get("scheme", "bearer").capitalize()
            return {"Authorization": {"env": env, "prefix": f"{prefix} "}}
    return None


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
