"""What a target's reply means, and what it says for itself. REST and MCP share these rules."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, cast

import orjson

from tidegate.adapters.protocol import Call, Status
from tidegate.core.desk.outcome import Conditions

_HTML = re.compile(
    r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype\s+html|html|head|body)\b", re.I | re.S
)
_LONGEST_WAIT = timedelta(days=3650)
_WORDS = ("error", "errors", "error_description", "message", "detail", "details", "failure_reason")
_ABOUT_AN_ERROR = {*_WORDS, "ok", "success", "code", "extensions"}
_SHORT_BYTES = 400
_JSON_OBJECT = re.compile(r'\s*\{\s*"')
# Not "cancelled" or "rejected", which is what some tools are called to bring about.
_NOT_DONE = re.compile(
    r"pending|queued|running|processing|in[ _-]?progress|failed|failure|error|declined", re.I
)


class Meaning(NamedTuple):
    """`doubt` says why a reply is not taken at its word, and never quotes it."""

    status: Status
    doubt: str | None = None


def variables(call: Call, key: str) -> dict[str, Any]:
    """What expressions see of a call."""
    principal = {"id": call.principal_id, "tenant": call.tenant}
    return {"args": call.arguments, "principal": principal, "key": key}


def by_outcome(outcome: Conditions, values: Mapping[str, Any], *, is_ok: bool) -> Meaning | None:
    """None leaves an error to the other settings. A success must meet a condition."""
    met = outcome.met_by(values)
    if len(met) > 1:
        return Meaning("unknown", f"meets both {met[0]} and {met[1]} of outcome")
    if met:
        return Meaning("unsent" if met == ["retry"] else cast(Status, met[0]))
    return Meaning("unknown", "meets no condition of outcome") if is_ok else None


def of_a_success(body: Any, call: Call, *, is_read: bool, is_page: bool = False) -> Meaning:
    """With no `outcome`. A read may be of a page, or of a record that has an `error` field.

    So it fails only if it holds nothing but an error, unless rules would take it for a fact.
    """
    if isinstance(body, str) and _JSON_OBJECT.match(body) and (call.for_facts or not is_read):
        # NaN, half an emoji or text after the object must not hide an error in it.
        try:
            body, _ = json.JSONDecoder(strict=False).raw_decode(body.lstrip())
        except (ValueError, RecursionError):
            return Meaning("failed" if is_read else "unknown", "is broken JSON")
    fields = body if isinstance(body, dict) else {}
    has_error = bool(fields.get("error") or fields.get("errors"))
    says_no = fields.get("ok") is False or fields.get("success") is False
    doubt = "is an HTML page" if is_page else "reports an error" if has_error or says_no else None
    if doubt and not is_read:
        return Meaning("unknown", doubt)
    is_bare = has_error and all(name in _ABOUT_AN_ERROR or v is None for name, v in fields.items())
    return (
        Meaning("failed", doubt) if doubt and (call.for_facts or is_bare) else Meaning("succeeded")
    )


def of_an_answer(body: Any) -> Meaning:
    """With no `outcome`. A question's 200 may only mean that it was understood."""
    fields = body if isinstance(body, dict) else {}
    if fields.get("data", body) == []:
        return Meaning("unknown", "is an empty list")
    if any(_NOT_DONE.fullmatch(str(fields.get(name))) for name in ("status", "state")):
        return Meaning("unknown", "has a status that is no success")
    return Meaning("succeeded")


def parsed(content: bytes | bytearray) -> Any:
    text = content.decode("utf-8-sig", errors="replace")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text or None


def is_html(body: Any, content_type: str) -> bool:
    """Many servers label JSON, or a plain "OK", as HTML. So the body has to look like it too."""
    if not isinstance(body, str):
        return False
    return bool(_HTML.match(body[:4096])) or ("html" in content_type and "<" in body)


def explanation(body: Any) -> str | None:
    """The target's words. Of a long object, only `words_in` it."""
    if not body or isinstance(body, str):
        return body or None
    try:
        text = orjson.dumps(body)
    except orjson.JSONEncodeError:
        return None
    words = words_in(body)
    if words and len(body) == 1:
        return explanation(*words.values())
    return (orjson.dumps(words) if words and len(text) > _SHORT_BYTES else text).decode()


def words_in(body: Any) -> dict[str, Any]:
    """The fields that APIs explain themselves in."""
    return {name: body[name] for name in _WORDS if isinstance(body, dict) and body.get(name)}


def retry_after(headers: Mapping[str, str]) -> timedelta | None:
    """Seconds or a date, as in RFC 9110, section 10.2.3."""
    said = headers.get("Retry-After", "").strip()
    if not said:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", said):
        return timedelta(seconds=min(float(said), _LONGEST_WAIT.total_seconds()))
    try:
        moment = parsedate_to_datetime(said)
    except (ValueError, OverflowError):
        return None
    wait = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)
    return min(max(wait, timedelta(0)), _LONGEST_WAIT)
