import json
import shlex
import sys

import pytest
import yaml
from typer.testing import CliRunner

import tests.support.mcp_server
from tests.support.targets import imported, live, write_desk
from tidegate._support.processes import free_port
from tidegate.cli import check
from tidegate.errors import InputError
from tidegate.settings import load_policy, load_settings

DOCUMENT = """
openapi: 3.0.3
info: {title: Pet shop}
servers: [{url: 'https://me:s3cret@{region}.pets.example/v1/', variables: {region: {default: eu}}}]
security: [{key: []}]
paths:
  /{tenant}/pets/{pet-id}:
    parameters:
      - {in: path, name: pet-id, schema: {type: integer}}
      - $ref: '#/components/parameters/Tags'
    put:
      operationId: pets.update-one
      summary: Uses ${HOME} and no other.
      parameters:
        - {in: query, name: in, schema: {nullable: true, enum: [on, no, '1.0e3']}}
        - {in: header, name: X-Shop, schema: {type: string}}
        - {in: header, name: Idempotency-Key, required: true, schema: {type: string}}
        - {in: header, name: X-Api-Key, schema: {type: string, default: s3cret}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}
    get: {security: [{oauth: [read]}]}
  /photos:
    post:
      requestBody: {content: {multipart/form-data: {}}}
    put:
      requestBody: {content: {application/json: {schema: {$ref: 'other.yaml#/Photo'}}}}
    patch: {parameters: 7}
components:
  parameters:
    Tags: {in: query, name: 'tags[]', explode: false, schema: {type: array, items: {type: integer}}}
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Api-Key}
    oauth: {type: oauth2, flows: {clientCredentials: {tokenUrl: /token, scopes: {}}}}
  schemas:
    Pet:
      allOf:
        - {required: [id], properties: {id: {type: integer, readOnly: true}}}
        - required: [pet-id]
          properties:
            pet-id: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.7e+308}
            mother: {$ref: '#/components/schemas/Pet'}
            password: {type: string, default: s3cret, example: s3cret}
"""
SERVER = [sys.executable, "-P", tests.support.mcp_server.__file__]


@pytest.fixture
def document(tmp_path):
    (path := tmp_path / "api.yaml").write_text(DOCUMENT)
    return path


def test_a_document_gives_tools_that_load_with_the_safest_promise_and_no_secret(document, tmp_path):
    printed = imported("--openapi", document)
    assert "s3cret" not in printed
    desk = load_settings(write_desk(tmp_path, printed))
    load_policy(desk)
    assert {name: tool.promise for name, tool in desk.tools.items()} == {
        "get_tenant_pets_pet_id": "none",
        "pets_update_one": "none",
    }
    update = desk.tools["pets_update_one"]
    assert update.description == "Uses ${HOME} and no other."
    assert update.adapter.url == "https://eu.pets.example/v1/{tenant_}/pets/{pet_id}"
    assert update.arguments["required"] == ["pet_id", "tenant_", "pet_id_2"]
    properties = update.arguments["properties"]
    assert properties["pet_id_2"] == {"type": "number", "exclusiveMinimum": 0}
    assert properties["in_"]["anyOf"][0]["enum"] == ["on", "no", "1.0e3"]
    oauth2 = desk.tools["get_tenant_pets_pet_id"].adapter.auth.oauth2
    assert (oauth2.token_url, oauth2.scopes) == ("https://eu.pets.example/token", ["read"])
    assert [line for line in printed.splitlines() if line.startswith("# Left out")] == [
        "# Left out post_photos: its body is multipart/form-data, and neither JSON nor a form.",
        "# Left out put_photos: a $ref leads to another file: bundle the document into one.",
        "# Left out patch_photos: its description does not have the shape that the standard gives.",
    ]
    trusting = yaml.safe_load(imported("--openapi", document, "--trust-reads"))["tools"]
    assert [tool["promise"] for tool in trusting.values()] == ["read_only", "none"]


async def test_each_argument_goes_where_the_document_says(document, tmp_path, target, monkeypatch):
    monkeypatch.setenv("PET_SHOP_KEY", "k")
    printed = imported("--openapi", document, "--base-url", target.url, "--only", "pets.update-one")
    arguments = {"tenant_": "a b", "pet_id": 7, "tags": [1, 2], "in_": None, "X_Shop": "eu"}
    arguments |= {"pet_id_2": 0.5, "mother": {"pet-id": 1}}
    async with live(write_desk(tmp_path, printed)) as world:
        assert (await world.call("pets_update_one", arguments)).status == "completed"
    [seen] = target.seen
    assert (seen.request.method, seen.request.path) == ("PUT", "/a b/pets/7")
    assert dict(seen.request.query) == {"tags[]": "1,2"}
    assert (seen.request.headers["X-Shop"], seen.request.headers["X-Api-Key"]) == ("eu", "k")
    assert json.loads(seen.body) == {"pet-id": 0.5, "mother": {"pet-id": 1}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_document_saved_on_windows_gives_the_same_tools(document, encoding):
    clean = imported("--openapi", document)
    document.write_text(DOCUMENT, encoding=encoding, newline="\r\n")
    assert imported("--openapi", document) == clean


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("swagger: '2.0'", [], "Swagger 2"),
        ("<html>", [], "no OpenAPI 3 document"),
        ("a: [", [], "neither JSON nor YAML"),
        ("{openapi: 3.1.0, paths: {}}", [], "nothing here that can be a tool"),
        (DOCUMENT, ["--only", "pets_update"], "Did you mean pets_update_one"),
        (DOCUMENT, ["--mcp", "server"], "Give either"),
    ],
    ids=range(6),
)
def test_bad_input_is_named(document, text, options, message):
    document.write_text(text)
    with pytest.raises(InputError, match=message):
        imported("--openapi", document, *options)


def test_a_commands_secrets_are_not_printed(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-of-the-shop")
    words = ["--api-key", "s3cret", "--token=s3cret", "postgres://me:s3cret@db/x?password=s3cret"]
    words += ["https://mcp.example/s/s3cretZmI0NDk4LTQ3YjUtOT==/mcp?k=s3cret0a1b2c3d4e5f6071"]
    words += ["Authorization: Bearer s3cret", "--x=s3cret-of-the-shop", "--port", "1"]
    printed = imported("--mcp", shlex.join([*SERVER, *words]), "--secret-env", "SHOP_TOKEN")
    assert "s3cret" not in printed
    tools = load_settings(write_desk(tmp_path, printed)).tools
    assert {(name, tool.promise) for name, tool in tools.items()} == {
        (name, "none") for name in ("probe", "document", "say", "wrap")
    }
    assert tools["say"].adapter.command[-3:] == ["--x=s3cret-of-the-shop", "--port", "1"]


def drift(folder, tools):
    write_desk(folder, yaml.safe_dump({"tools": tools}))
    result = CliRunner().invoke(check.app, ["--config", str(folder), "--json"])
    findings = map(json.loads, result.stdout.splitlines())
    return result.exit_code, [(f["level"], f["message"]) for f in findings if f["area"] == "tools"]


def test_check_reports_a_tool_that_has_drifted(shop, tmp_path):
    tools = yaml.safe_load(imported("--mcp", shop.url + "/mcp", "--only", "add_note"))["tools"]
    note = tools["add_note"]
    note["arguments"]["properties"]["note"]["maxLength"] = 10
    assert drift(tmp_path, tools) == (0, [("ok", "The MCP server still takes add_note.")])
    note["arguments"] = {"properties": {"order_id": {"type": "integer"}, "text": {}}}
    note["arguments"]["required"] = ["order_id"]
    problems = [
        "add_note has drifted: the server requires 'note', and the desk does not.",
        "add_note has drifted: the server takes 'order_id' as 'string', not 'integer'.",
        "add_note has drifted: the server has no argument 'text'.",
        "gone has drifted: the server lists no tool named 'gone'.",
    ]
    assert drift(tmp_path, tools | {"gone": note}) == (1, [("failed", each) for each in problems])
    assert shop.ledger() == []
    note["adapter"]["url"] = f"http://127.0.0.1:{free_port()}/mcp"
    code, [(level, message)] = drift(tmp_path, tools)
    assert (code, level, message.split(",")[0]) == (0, "warning", "Not checked: add_note")
