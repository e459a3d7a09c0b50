"""`--arg` takes its type from the tool's schema, however a generator wrote that."""

import pytest

from tidegate.cli.sender import operation
from tidegate.errors import InputError
from tidegate.settings import Settings

PROPERTIES = {
    "count": {"$ref": "#/$defs/Count"},
    "code": {"$ref": "#/$defs/Code"},
    "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "either": {"type": ["integer", "string"]},
}
DEFINED = {"Count": {"type": "integer"}, "Code": {"type": "string"}}
TOOL = {
    "description": "A tool.",
    "arguments": {"properties": PROPERTIES, "$defs": DEFINED},
    "adapter": {"kind": "event"},
}


def typed(*pairs):
    return operation(Settings(tools={"t": TOOL}), "t", list(pairs))["arguments"]


def test_references_and_alternatives_are_followed():
    given = typed("count=5", "code=5", "limit=5", "either=five", "undeclared=5")
    assert given == {"count": 5, "code": "5", "limit": 5, "either": "five", "undeclared": "5"}
    assert typed("limit=null") == {"limit": None}


@pytest.mark.parametrize("pair", ["count=25.000", "limit=25.000", "count=null"])
def test_an_integer_takes_only_a_whole_number(pair):
    with pytest.raises(InputError, match="must be a JSON integer"):
        typed(pair)
