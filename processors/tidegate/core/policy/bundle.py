"""Everything that verdicts depend on, as one document that is kept by its hash."""

import hashlib
import json
import re
from typing import Literal, Self

from tidegate.core.desk import Desk
from tidegate.core.desk.base import Section, ValueType
from tidegate.core.desk.tools import Signature

# A string, a comment, a word or a sign of Cedar.
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|//[^\r\n]*|\w+|\S')


def tokens(cedar: str) -> list[str]:
    """The text less its comments and layout."""
    return [token for token in _TOKEN.findall(cedar) if not token.startswith("//")]


class Bundle(Section):
    """`files` holds the Cedar text by file name.

    `format` says how the tools' schemas are read, so that a verdict in history is derived again
    as it was made. Format 1 follows no `$ref` and reads no union, not even one with null.
    """

    format: Literal[1, 2] = 1
    version: int
    files: dict[str, str]
    tools: dict[str, Signature]
    attributes: dict[str, ValueType]
    model_roles: list[str]
    forget_totals: dict[str, int] = {}

    @classmethod
    def of(cls, desk: Desk, files: dict[str, str]) -> Self:
        tools = {
            name: Signature(**{field: getattr(tool, field) for field in Signature.model_fields})
            for name, tool in sorted(desk.tools.items())
        }
        return cls(
            format=2,
            version=desk.policy.version,
            files=dict(sorted(files.items())),
            tools=tools,
            attributes=dict(sorted(desk.policy.attributes.items())),
            model_roles=sorted(desk.policy.model_roles),
            forget_totals=dict(sorted(desk.policy.forget_totals.items())),
        )

    def rules_digest(self) -> str:
        """Equal for two bundles that say the same, whichever release made them.

        Kafka holds these digests, so the recipe must not change. A field at its default is left
        out, which lets a release add one.
        """
        content = self.model_dump(
            mode="json", exclude={"format", "version", "files"}, exclude_defaults=True
        )
        files = {name: found for name, text in self.files.items() if (found := tokens(text))}
        return hashlib.sha256(json.dumps([content, files], sort_keys=True).encode()).hexdigest()


def missing_rules(old: Bundle, new: Bundle) -> str | None:
    """A copy that lacks a file is valid, and looser. A file whose rules have moved may go."""
    for name, text in old.files.items():
        if new.files.get(name, "").strip():
            continue
        if gone := _rule_ids(text).difference(*map(_rule_ids, new.files.values())):
            return (
                f"{name} is missing or empty, and with it the rule {min(gone)}, so this may be "
                "half a copy. To drop its rules, leave the file with a comment in it."
            )
    return None


def _rule_ids(cedar: str) -> set[str]:
    words = tokens(cedar)
    return {words[n + 3][1:-1] for n in range(len(words)) if words[n : n + 2] == ["@", "id"]}
