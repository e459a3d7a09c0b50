"""One OpenAPI operation's parameters and body: as arguments, and where each one is sent."""

import re
from typing import Any

import orjson

from tidegate.adapters.importing.printing import SECRET_NAME, UnfitError, identifier, unused
from tidegate.adapters.importing.schemas import Copier, followed
from tidegate.core.desk.urls import CALL_FIELDS

_FORM = "application/x-www-form-urlencoded"
_KEY_HEADER = re.compile(r"idempoten|^paypal-request-id$", re.I)
_SET_ELSEWHERE = {"accept", "content-type", "content-length", "traceparent", "user-agent"}
_SEPARATORS = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
# CEL or Cedar cannot select a field with one of these names.
_RESERVED = {
    *("true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function"),
    *("if", "import", "let", "loop", "package", "namespace", "return", "var", "void", "while"),
    *("then", "is", "like", "has"),
}


class Operation:
    """`security` holds the adapter's settings for credentials, and `prefix` starts a variable."""

    def __init__(
        self,
        document: dict[str, Any],
        route: str,
        item: dict[str, Any],
        method: str,
        prefix: str,
        security: dict[str, Any],
    ) -> None:
        self._document = document
        self._prefix = prefix
        self._copier = Copier(document)
        self._properties: dict[str, Any] = {}
        self._required: list[str] = []
        self._query: list[str] = []
        self._in_path: dict[str, str] = {}
        self.adapter = dict(security)
        listed = [*item.get("parameters", ()), *item[method].get("parameters", ())]
        resolved = [followed(each, document) for each in listed]
        for parameter in {(each["in"], each["name"]): each for each in resolved}.values():
            self._add_parameter(parameter)
        # Some documents tell operations on one path apart by a fragment.
        self.path = re.sub(r"\{([^{}]+)\}", self._placeholder, route.partition("#")[0])
        if self._query:
            self.adapter["query"] = _map(self._query)
        if method != "get" and (body := item[method].get("requestBody")):
            self._add_body(followed(body, document), is_implied=method != "delete")
        elif method not in ("get", "delete"):
            self.adapter["body"] = "null"
        self.arguments = self._copier.arguments(self._properties, self._required)

    def _argument(self, name: str, schema: Any, required: bool, about: Any = None) -> str:
        own = identifier(name, "argument")
        own = unused(own + "_" * (own in _RESERVED | CALL_FIELDS), self._properties)
        copy = self._properties[own] = self._copier.copy(schema, name)
        if about and isinstance(copy, dict):
            copy["description"] = str(about)
        self._required += [own] * required
        return own

    def _placeholder(self, found: re.Match[str]) -> str:
        if (name := found[1]) not in self._in_path:
            self._in_path[name] = self._argument(name, {"type": "string"}, True)
        return f"{{{self._in_path[name]}}}"

    def _add_parameter(self, parameter: dict[str, Any]) -> None:
        name, place = str(parameter["name"]), parameter["in"]
        required = place == "path" or parameter.get("required") is True
        if place == "header" and self._is_own_header(name, required):
            return
        schema = followed(parameter.get("schema", {}), self._document)
        kind = schema.get("type") if isinstance(schema, dict) else None
        style = parameter.get("style", "form" if place == "query" else "simple")
        can_be_sent = (
            place != "cookie"
            and "content" not in parameter
            and style not in ("matrix", "label")
            and (kind != "object" or style == "deepObject")
            and (kind != "array" or place == "query")
        )
        if not can_be_sent:
            if required:
                raise UnfitError(f"the {place} parameter {name} has a style that cannot be sent")
            return
        own = self._argument(name, schema, required, parameter.get("description"))
        if place == "path":
            self._in_path[name] = own
        elif place == "header":
            self.adapter.setdefault("argument_headers", {})[name] = own
        elif style == "deepObject":
            self.adapter["lists"] = "indexed"
            self._query.append(_entry(name, own, required))
        elif kind == "array" and not parameter.get("explode", style == "form"):
            joined = f'.map(each, string(each)).join("{_SEPARATORS[style]}")'
            entry = _entry(name, own, required)
            self._query.append(entry + (joined if required else f".optMap(all, all{joined})"))
        else:
            self._query.append(_entry(name, own, required))

    def _is_own_header(self, name: str, required: bool) -> bool:
        """A caller must not choose the key or the credentials."""
        taken = {each.lower() for each in self.adapter.get("secret_headers", ())}
        if name.lower() in _SET_ELSEWHERE | taken | (
            {"authorization"} if "auth" in self.adapter else set()
        ):
            return True
        if _KEY_HEADER.search(name):
            self.adapter["key_header"] = name
            return True
        if not SECRET_NAME.search(name):
            return False
        if required:
            env = f"{self._prefix}_{identifier(name, 'secret').upper()}"
            self.adapter["secret_headers"] = self.adapter.get("secret_headers", {}) | {name: env}
        return True

    def _add_body(self, body: dict[str, Any], *, is_implied: bool) -> None:
        """`is_implied`: with no `body`, the adapter sends the remaining arguments as the body."""
        media = self._choose_media(body["content"])
        schema, required = media.get("schema", {}), body.get("required") is True
        properties, needed = self._copier.fields(schema) or ({}, [])
        is_empty = followed(schema, self._document).get("additionalProperties") is False
        if not (properties or is_empty) or (needed and not required):
            own = self._argument("body", schema, required, body.get("description"))
            self.adapter["body"] = f"args.{own}" if required else f"args.?{own}.orValue(null)"
            return
        properties = properties | {name: {} for name in needed if name not in properties}
        owns = {
            name: self._argument(name, each, name in needed) for name, each in properties.items()
        }
        if not is_implied or any(name != own for name, own in owns.items()):
            self.adapter["body"] = _map([_entry(n, own, n in needed) for n, own in owns.items()])

    def _choose_media(self, content: dict[str, Any]) -> dict[str, Any]:
        kinds = {
            name.partition(";")[0].strip().lower(): media or {} for name, media in content.items()
        }
        if plain := next((kind for kind in ("application/json", "*/*") if kind in kinds), None):
            return kinds[plain]
        if own := next((kind for kind in kinds if kind.endswith("+json")), None):
            self.adapter["headers"] = {"Content-Type": own}
            return kinds[own]
        if _FORM not in kinds:
            raise UnfitError(f"its body is {', '.join(kinds)}, and neither JSON nor a form")
        self.adapter["encoding"] = "form"
        styles = [each.get("style") for each in (kinds[_FORM].get("encoding") or {}).values()]
        self.adapter.setdefault("lists", "indexed" if "deepObject" in styles else "repeated")
        return kinds[_FORM]


def _entry(name: str, argument: str, required: bool) -> str:
    text = orjson.dumps(name).decode()
    return f"{text}: args.{argument}" if required else f"?{text}: args.?{argument}"


def _map(entries: list[str]) -> str:
    return "{" + ", ".join(entries) + "}"
