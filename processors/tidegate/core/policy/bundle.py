"""Everything that verdicts depend on, as one document that is kept by its hash."""

from typing import Literal, Self

from tidegate.core.desk import Desk
from tidegate.core.desk.base import Section, ValueType
from tidegate.core.desk.tools import Signature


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
        )
