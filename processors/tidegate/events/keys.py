"""Keys and digests. All are part of the stored format, and none uses a clock or chance."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import orjson

_REQUESTER_DIGITS = 16
_CONTAINERS = (dict, list, tuple, Mapping)
_APPROVAL_ID = re.compile(r"([0-9a-f]{48})-[0-9a-f]{16}")


def canonical(value: Any) -> Any:
    """Give a JSON value its one form: 2500.0 is 2500."""
    if isinstance(value, dict):
        return {name: canonical(item) for name, item in value.items()}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return value


def digest(*parts: Any) -> str:
    """SHA-256 of the parts as a compact JSON array with sorted keys, in UTF-8."""
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()


def json_size(value: Any) -> int:
    return len(orjson.dumps(value))


def requester_key(tenant: str | None, principal_id: str) -> str:
    """The start of the key of each of a principal's requests."""
    return digest("requester", tenant, principal_id)[:_REQUESTER_DIGITS]


def request_key(tenant: str | None, principal_id: str, request_id: str) -> str:
    requester = requester_key(tenant, principal_id)
    return requester + digest("request", tenant, principal_id, request_id)[:32]


def router_key(request_key: str) -> str:
    """The Kafka key of all that goes to the router.

    One task holds all of a principal's requests, which makes their rate limit exact.
    """
    return request_key[:_REQUESTER_DIGITS]


def dedup_key(
    tenant: str | None,
    principal_id: str,
    request_id: str,
    tool: str,
    arguments: dict[str, Any],
    step: int | None,
) -> str:
    """`step` is None for a write, so identical writes in one request run once."""
    return digest("call", tenant, principal_id, request_id, tool, canonical(arguments), step)


def approval_id(request_key: str, *occasion: Any) -> str:
    return f"{request_key}-{digest('approval', *occasion)[:16]}"


def request_key_of(approval_id: str) -> str | None:
    match = _APPROVAL_ID.fullmatch(approval_id)
    return match[1] if match else None


def text_digest(salt: str, value: Any) -> str:
    """Free text as the audit log holds it. `salts.py` says where the salt comes from."""
    return "sha256:" + digest("text", salt, value)


def trace_id(traceparent: str) -> str:
    return traceparent[3:35]


def nests_within(value: Any, levels: int) -> bool:
    """Whether containers go at most `levels` deep. Ask before anything else recurses into a value.

    It looks no deeper than that itself, so it also ends on a value that contains itself.
    """
    if not isinstance(value, _CONTAINERS):
        return True
    items = value if isinstance(value, list | tuple) else value.values()
    return levels > 0 and all(nests_within(item, levels - 1) for item in items)
