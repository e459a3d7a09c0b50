"""Everything that verdicts depend on, as one document that is kept by its hash."""

from typing import Self

from tidegate.core.desk import AttributeType, Desk
from tidegate.core.desk.base import Section
from tidegate.core.desk.tools import Signature


class Bundle(Section):
    """`files` holds the Cedar text by file name."""

    format: int = 1
    version: int
    files: dict[str, str]
    tools: dict[str, Signature]
    attributes: dict[str, AttributeType]
    model_roles: list[str]

    @classmethod
    def of(cls, desk: Desk, files: dict[str, str]) -> Self:
        tools = {
            name: Signature(**{field: getattr(tool, field) for field in Signature.model_fields})
            for name, tool in sorted(desk.tools.items())
        }
        return cls(
            version=desk.policy.version,
            files=dict(sorted(files.items())),
            tools=tools,
            attributes=dict(sorted(desk.policy.attributes.items())),
            model_roles=sorted(desk.policy.model_roles),
        )
