"""What the OpenAPI document must say, and FastAPI cannot tell from the routes and their models."""

from typing import Any

from fastapi import FastAPI

from tidegate.serve.entrance import NUMBER_LIMIT

_INPUTS = ("NewRequest", "NewCommand", "Operation", "Principal")
_VALUE = {"$ref": "#/components/schemas/Value"}
_VALUE_SCHEMA = {
    "description": "Any JSON value whose numbers fit 64 bits.",
    "anyOf": [
        {"type": ["string", "boolean", "null"]},
        {"type": "number", "minimum": -NUMBER_LIMIT, "exclusiveMaximum": NUMBER_LIMIT},
        {"type": "array", "items": _VALUE},
        {"type": "object", "additionalProperties": _VALUE},
    ],
}


def complete_document(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()  # It gives the same object each time.
        if "security" not in document:
            _require_tokens(document)
            _describe_inputs(document["components"]["schemas"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]  # It is FastAPI's documented way.


def _require_tokens(document: dict[str, Any]) -> None:
    """The entrance checks tokens before any dependency runs."""
    scheme = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
    document["components"]["securitySchemes"] = {"token": scheme}
    document["security"] = [{"token": []}]


def _describe_inputs(schemas: dict[str, Any]) -> None:
    schemas["Value"] = _VALUE_SCHEMA
    for name in schemas.keys() & _INPUTS:
        for field in schemas[name]["properties"].values():
            if field.get("type") in ("array", "object"):
                field["type"] = [field["type"], "null"]  # Null is read as empty.
            for choice in field.get("anyOf", [field]):
                if choice.get("additionalProperties") is True:
                    choice["additionalProperties"] = _VALUE
