"""What goes out: bodies, queries, credentials and proxies."""

import asyncio
import json
from base64 import b64encode
from urllib.parse import parse_qsl

import jwt
import pytest
from aiohttp import web
from yarl import URL

from tests.support.jobs import job, rest, run_once, running
from tests.support.keycloak import AGENT, PASSWORD
from tests.support.targets import live, write_desk
from tidegate.adapters.proxies import Proxies
from tidegate.errors import InputError
from tidegate.settings import load_settings

KEY = "0123456789abcdef" * 4


async def test_a_body_has_constants_nesting_arrays_and_a_shortened_key(target):
    body = """{"idempotency_key": key.substring(0, 45), "by": principal, "tags": ["a", args.n],
        "amount_money": {"amount": args.n, "currency": "USD"}}"""
    await run_once(rest(target.url, "n", body=body), {"n": 5}, dedup_key=KEY, tenant="acme")
    assert json.loads(target.seen[0].body) == {
        "idempotency_key": KEY[:45],
        "by": {"id": "agent-4", "tenant": "acme"},
        "tags": ["a", 5],
        "amount_money": {"amount": 5, "currency": "USD"},
    }
    assert target.seen[0].request.content_type == "application/json"


async def test_graphql_variables_stay_text(target):
    query = "mutation($t: String!) { note(text: $t) { id } }"
    body = f'{{"query": "{query}", "variables": {{"t": args.t}}}}'
    await run_once(rest(target.url, "t", body=body), {"t": '") { drop } #'})
    assert json.loads(target.seen[0].body) == {"query": query, "variables": {"t": '") { drop } #'}}


@pytest.mark.parametrize(("lists", "names"), [(None, ["l[0]", "l[1]"]), ("repeated", ["l", "l"])])
async def test_a_form_nests_with_brackets_and_its_values_stay_text(target, lists, names):
    arguments = {"l": [1, 2], "m": {"note": "a&b=c+ é"}, "o": [{"p": True}], "none": None}
    await run_once(rest(target.url, encoding="form", lists=lists), arguments)
    assert target.seen[0].request.content_type == "application/x-www-form-urlencoded"
    assert parse_qsl(target.seen[0].body.decode()) == [
        *zip(names, "12", strict=True),
        ("m[note]", "a&b=c+ é"),
        ("o[0][p]", "true"),
    ]


async def test_arguments_go_to_the_query_and_headers_and_the_rest_to_the_body(target):
    places = {"query": '{"made": {"gte": args.since}}', "argument_headers": {"X-Shop": "shop"}}
    declared = rest(target.url + "?v=1", "since", "shop", **places)
    await run_once(declared, {"since": 7, "shop": "eu", "n": 1})
    [seen] = target.seen
    assert dict(seen.request.query) == {"v": "1", "made[gte]": "7"}
    assert (seen.request.headers["X-Shop"], seen.body) == ("eu", b'{"n":1}')
    report = await run_once(declared, {"since": 7, "shop": "two\nlines"})
    assert (report.status, len(target.seen)) == ("failed", 1)


async def test_key_length_shortens_the_key_everywhere(target):
    ask = {"url": target.url + "/{dedup_key}"}
    options = {"key_header": "PayPal-Request-Id", "key_length": 38, "body": "key", "ask": ask}
    async with running(rest(target.url, promise="can_be_asked", **options)) as runner:
        await runner.run(job(dedup_key=KEY))
        await runner.run(job(dedup_key=KEY, action="ask"))
    sent, asked = target.seen
    keys = {sent.request.headers["PayPal-Request-Id"], json.loads(sent.body)}
    assert keys | {asked.request.path[1:]} == {KEY[:38]}


async def test_a_body_that_cannot_be_computed_fails_unsent(target):
    report = await run_once(rest(target.url, "n", body='{"n": args.n + 1}'), {"n": "Ada"})
    assert (report.status, target.seen) == ("failed", [])
    assert "never saw it: adapter.body cannot be computed" in report.error


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("body: '{\"a\": args.n +}'", "body: the expression has a mistake at column"),
        ("body: args.m", "body: it uses args.m, and args has: n"),
        ("body: principal.roles", "body: it uses principal.roles, and principal has: id, tenant"),
        ("body: principal['roles']", "body: it uses principal.roles, and principal has: id"),
        ("query: '[1]'", "query: must give a map"),
        ("outcome: {failed: reply.code == 1}", "outcome.failed: it uses reply.code"),
        ("outcome: {failed: '\"no\"'}", "outcome.failed: must be a condition"),
        ("ask: {url: 'https://a.example/?k={dedup_key}'}", "ask: a search answers 200"),
        ("ask: {url: 'https://a.example', query: '{\"k\": key}'}", "ask: a search answers 200"),
    ],
)
def test_a_mistake_names_its_file_line_and_tool(tmp_path, line, message):
    text = f"""tools:
  pay:
    description: Pay.
    arguments: {{properties: {{n: {{type: integer}}}}}}
    adapter:
      kind: rest
      url: https://a.example
      {line}
"""
    with pytest.raises(InputError) as refusal:
        load_settings(write_desk(tmp_path, text))
    assert f"tidegate.yaml:8: tools.pay.adapter.{message}" in str(refusal.value)


async def test_a_secrets_file_is_read_again_for_each_attempt(target, tmp_path):
    secret = {"Authorization": {"file": "token", "prefix": "Bearer "}}
    write_desk(
        tmp_path, pay={"adapter": {"kind": "rest", "url": target.url, "secret_headers": secret}}
    )
    with pytest.raises(InputError, match=r"tools\.pay\.adapter: the file .*token cannot be read"):
        async with live(tmp_path):
            pass
    (token := tmp_path / "token").write_text("first\n")
    async with live(tmp_path) as world:
        await world.call("pay", request_id="a")
        token.unlink()
        assert await world.call("pay") is None
        token.write_text("\ufeffsecond\r\n")
        await world.work(seconds=1)
    assert world.result().status == "completed"
    sent = [seen.request.headers["Authorization"] for seen in target.seen]
    assert sent == ["Bearer first", "Bearer second"]


@pytest.fixture
def oauth(target, monkeypatch):
    """The target also issues tokens, and takes only those in `valid`."""
    monkeypatch.setenv("CLIENT_SECRET", "s3cret")
    target.issued, target.valid, target.life, target.token_status = [], set(), 3600, 200

    def answer(request):
        if request.path != "/token":
            token = request.headers["Authorization"].removeprefix("Bearer ")
            return web.json_response({}, status=200 if token in target.valid else 401)
        if target.token_status != 200:
            return web.json_response({"error": "invalid_client"}, status=target.token_status)
        target.issued.append(token := f"token-{len(target.issued)}")
        target.valid.add(token)
        return web.json_response({"access_token": token, "expires_in": target.life})

    target.answer = answer
    client = {"client_id": "desk", "client_secret": "CLIENT_SECRET", "scopes": ["a", "b"]}
    auth = {"oauth2": {"token_url": target.url + "/token"} | client}
    ask = {"url": target.url + "/{dedup_key}"}
    return rest(target.url, auth=auth, ask=ask, promise="can_be_asked")


async def test_calls_and_tools_share_one_token(target, oauth):
    async with running(oauth, other=oauth) as runner:
        reports = await asyncio.gather(*(runner.run(job(tool=n)) for n in ["it", "other"] * 3))
    assert ({report.status for report in reports}, target.issued) == ({"succeeded"}, ["token-0"])
    asked = target.seen[0]
    assert asked.request.headers["Authorization"] == f"Basic {b64encode(b'desk:s3cret').decode()}"
    assert asked.body == b"grant_type=client_credentials&scope=a+b"


async def test_a_token_is_renewed_when_it_runs_out_and_when_it_is_refused(target, oauth):
    async with running(oauth) as runner:
        target.life = "0"
        statuses = [(await runner.run(job())).status]
        target.life = 3600
        statuses += [(await runner.run(job())).status]
        target.valid.clear()
        statuses += [(await runner.run(job())).status for _ in range(2)]
    assert (statuses, len(target.issued)) == (["succeeded", "succeeded", "unsent", "succeeded"], 3)


async def test_a_new_token_that_is_refused_fails_the_call(target, oauth):
    issue = target.answer
    target.answer = lambda r: issue(r) if r.path == "/token" else web.Response(status=401)
    assert (await run_once(oauth)).status == "failed"


@pytest.mark.parametrize(
    ("http", "action", "status"),
    [(401, "send", "failed"), (503, "send", "unsent"), (401, "ask", "unsent")],
)
async def test_with_no_token_nothing_is_sent(target, oauth, http, action, status):
    target.token_status = http
    assert (await run_once(oauth, action=action)).status == status
    assert [seen.request.path for seen in target.seen] == ["/token"]


async def test_a_token_servers_refusal_is_not_told_as_the_targets(target, oauth, tmp_path):
    target.token_status = 401
    adapter = {"kind": "rest", "url": target.url, "auth": oauth.adapter.auth.model_dump()}
    async with live(write_desk(tmp_path, pay={"adapter": adapter})) as world:
        result = await world.call("pay")
    assert result.calls[0].reason.message == (
        "The call was not sent: token_url gave no token (HTTP 401, invalid_client)."
    )


async def test_proxy_variables_are_followed_but_not_for_this_machine(target, monkeypatch):
    monkeypatch.setenv("http_proxy", target.url.replace("//", "//me:pw@"))
    monkeypatch.setenv("no_proxy", "inner.example")
    assert (await run_once(rest("http://shop.invalid/refunds"))).status == "succeeded"
    await run_once(rest(target.url))
    proxied, direct = (seen.request.headers for seen in target.seen)
    assert (proxied["Host"], proxied["Proxy-Authorization"]) == ("shop.invalid", "Basic bWU6cHc=")
    assert "Proxy-Authorization" not in direct


@pytest.mark.parametrize(
    ("host", "proxy"),
    [("a.example", "http://p:1"), ("x.inner.example", None), ("10.1.2.3", None), ("[::1]", None)],
)
def test_no_proxy_takes_domains_and_networks(monkeypatch, host, proxy):
    monkeypatch.setenv("https_proxy", "p:1")
    monkeypatch.setenv("no_proxy", ".inner.example, 10.0.0.0/8")
    assert Proxies().for_url(URL(f"https://{host}/")) == proxy


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.parametrize("place", ["header", "body"])
async def test_keycloak_issues_a_token_for_the_right_secret(keycloak, target, monkeypatch, place):
    client = {"client_id": AGENT, "client_secret": "CLIENT_SECRET", "credentials_in": place}
    client["token_url"] = f"{keycloak.issuer}/protocol/openid-connect/token"
    declared = rest(target.url, auth={"oauth2": client})
    monkeypatch.setenv("CLIENT_SECRET", "an old one")
    assert ((await run_once(declared)).status, target.seen) == ("failed", [])
    monkeypatch.setenv("CLIENT_SECRET", PASSWORD)
    assert (await run_once(declared)).status == "succeeded"
    token = target.seen[0].request.headers["Authorization"].removeprefix("Bearer ")
    assert jwt.decode(token, options={"verify_signature": False})["azp"] == AGENT
