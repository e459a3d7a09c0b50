"""The hosted providers, through their real SDKs, against a stand-in that misbehaves."""

import json
import logging
import math

import pytest

from tests.support.decision_cases import PRIVATE, QUESTIONS, SPAM, configured, kinds
from tests.support.decision_server import SERVED_MODEL, drip, hang_up, respond
from tidegate.decisions import Image, Usage
from tidegate.decisions.providers.http import retry_after_of

ONE = {"spam": SPAM}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
every_api = pytest.mark.parametrize("kind", ["systemone", "openai", "chat"])


async def decide(settings, questions=QUESTIONS, input="Where is my parcel?", **options):
    async with configured(settings) as decider:
        return await decider.decide(input, questions, **options)


@every_api
async def test_each_error_has_its_kind_and_none_reaches_a_log(server, kind, caplog):
    caplog.set_level(logging.DEBUG)
    cases = [
        (200, f"<html>{PRIVATE}", "unparseable"),
        (200, "[]", "unparseable"),
        (200, "[" * 100_000, "unparseable"),
        (200, json.dumps({"error": PRIVATE}), "unparseable"),
        (200, " " * 5_000_000, "overlong"),
    ] + [
        (status, json.dumps({"error": {"code": code, "message": PRIVATE}}), expected)
        for status, code, expected in [
            (400, "max_tokens_exceeded", "overlong"),
            (400, "context_length_exceeded", "overlong"),
            (400, "content_filter", "refused"),
            (400, "", "invalid"),
            (401, "", "unavailable"),
            (402, "", "unavailable"),
            (404, "", "unavailable"),
            (413, "", "overlong"),
            (422, "", "invalid"),
            (429, "", "capacity"),
            (429, "insufficient_quota", "unavailable"),
            (503, "", "unavailable"),
            (504, "", "timeout"),
            (529, "", "capacity"),
        ]
    ]
    server.next = [respond(status, text) for status, text, _ in cases]
    async with configured(server.settings(kind)) as decider:
        responses = [await decider.decide(PRIVATE, ONE) for _ in cases]
    assert [response["spam"].kind for response in responses] == [case[2] for case in cases]
    assert all(response["spam"].remedy for response in responses)
    assert len(server.seen) == len(cases), "an SDK retried by itself"
    assert PRIVATE not in caplog.text + repr(responses)


@every_api
async def test_a_rejection_gives_the_servers_cause_without_the_input(server, kind):
    server.always = respond(400, json.dumps({"detail": "Unknown field seed near Quillfeather"}))
    response = await decide(server.settings(kind), ONE, {"Quillfeather": "hello"})
    assert response["spam"].cause.endswith("(HTTP 400): Unknown field seed near …")


@every_api
async def test_transient_errors_are_retried_and_listed(server, kind):
    server.next = [hang_up, respond(429, retry_after_ms="1")]
    response = await decide(server.settings(kind, retries=2), ONE)
    assert [(call.failure, call.model) for call in response.calls] == [
        ("unavailable", "asked-1"),
        ("capacity", "asked-1"),
        (None, SERVED_MODEL),
    ]


@pytest.mark.parametrize(
    "reply", [respond(401), respond(429, "insufficient_quota"), respond(429, retry_after="900")]
)
async def test_a_retry_that_cannot_help_is_not_made(server, reply):
    server.always = reply
    assert len((await decide(server.settings("openai", retries=2))).calls) == 1


def test_retry_after_may_be_a_date_or_nonsense():
    assert retry_after_of({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}) > 86_400
    assert retry_after_of({"retry-after": "soon"}) is None


@every_api
async def test_a_dripped_reply_does_not_outlast_the_deadline(server, kind):
    server.always = drip
    assert kinds(await decide(server.settings(kind), ONE, timeout=0.3)) == {"spam": "timeout"}


@every_api
async def test_another_server_gets_only_the_key_named_for_it(server, kind, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "TYPESAFE_API_KEY"):
        monkeypatch.setenv(variable, "vendor-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-A: vendor-secret\nAuthorization: vendor-secret")
    monkeypatch.setenv("MY_KEY", "mine\n")
    response = await decide(server.settings(kind), ONE)
    await decide(server.settings(kind, api_key_env="MY_KEY"), ONE)
    assert "vendor-secret" not in repr([dict(seen.headers) for seen in server.seen])
    assert server.seen[1].headers["Authorization"] == "Bearer mine"
    assert response.calls[0].provider == "127.0.0.1"


@every_api
async def test_the_wire_has_the_model_the_criteria_and_the_redacted_input(server, kind):
    await decide(server.settings(kind), ONE, {"from": "ann@x.example"}, model="other-2")
    [seen] = server.seen
    sent = json.dumps(seen.body)
    assert seen.body["model"] == "other-2"
    assert SPAM.yes_when in sent and SPAM.no_when in sent
    assert "[email]" in sent and "ann@" not in sent


@every_api
async def test_images_are_sent(server, kind):
    settings = server.settings(kind, **({} if kind == "openai" else {"images": True}))
    assert not (await decide(settings, ONE, images=[Image(PNG)])).failures
    [seen] = server.seen
    if kind == "systemone":
        assert (seen.files, seen.headers["TypeSafe-Danger-Zone-Images"]) == ([PNG], "true")
        assert seen.body["state"]["images"] == list(seen.body["assets"])
    else:
        assert Image(PNG).data_url in json.dumps(seen.body)


@pytest.mark.parametrize(
    ("kind", "usage"), [("systemone", Usage(120, 7)), ("openai", Usage(120, 7, 20, 0))]
)
async def test_measures_and_usage_are_read(server, kind, usage):
    response = await decide(server.settings(kind))
    route = response["route"]
    assert route.probabilities == {"billing": 0.1, "account": 0.1, "shipping": 0.8}
    assert (route.reported_confidence, response["spam"].p_yes) == (0.7, 0.2)
    assert (response["urgency"].mean, response.usage) == (pytest.approx(1.7), usage)


@every_api
async def test_missing_usage_and_model_do_not_cost_the_answers(server, kind):
    server.edit = lambda reply: (reply.pop("usage"), reply.pop("model"))
    response = await decide(server.settings(kind), ONE)
    assert (kinds(response), response.usage, response.model) == ({}, Usage(), "asked-1")


@pytest.mark.parametrize("kind", ["systemone", "openai"])
async def test_one_bad_answer_fails_alone(server, kind):
    p_yes = "noul" if kind == "systemone" else "probability"
    cases = [
        ("spam", {p_yes: -3}, "invalid"),
        ("spam", {p_yes: math.nan}, "invalid"),
        ("spam", {p_yes: None}, "invalid"),
        ("spam", {"type": "essay"}, "invalid"),
        ("spam", {"type": "refusal"}, "refused"),
        ("route", {"choice": "sales"}, "invalid"),
        ("route", {"confidence": 7}, "invalid"),
        ("route", {"probabilities": [{"value": "shipping", "probability": 0.5}] * 2}, "invalid"),
        ("route", {"type": "score"}, "invalid"),
        ("urgency", {"score": 9}, "invalid"),
    ]
    async with configured(server.settings(kind)) as decider:
        for name, change, expected in cases:
            key = name if kind == "systemone" else list(QUESTIONS).index(name)
            server.edit = lambda reply, key=key, change=change: reply["answers"][key].update(change)
            assert kinds(await decider.decide("text", QUESTIONS)) == {name: expected}, change


async def test_a_name_repeated_on_the_wire_fails_the_request(server):
    twice = '{"spam": {"type": "noul", "noul": 0.9}, "spam": {"type": "noul", "noul": 0.1}}'
    server.next = [respond(200, f'{{"answers": {twice}}}')]
    server.edit = lambda reply: reply["answers"].append(reply["answers"][0])
    for kind in ("systemone", "openai"):
        assert "repeats a name" in (await decide(server.settings(kind)))["spam"].cause


async def test_nameless_answers_are_not_matched_by_position(server):
    server.edit = lambda reply: [answer.pop("name") for answer in reply["answers"][:2]]
    response = await decide(server.settings("openai"))
    assert (list(response.failures), response.unknown_answers) == (["urgency", "spam"], 2)


async def test_label_mass_from_vllm_and_sglang_is_heeded(server):
    def edit(reply):
        reply["diagnostics"] = {"spam": {"label_mass": 0.2}, "urgency": {"label_mass": 0.9}}
        reply["answers"]["route"]["x_label_mass"] = 0.4

    server.edit = edit
    response = await decide(server.settings("systemone"))
    assert kinds(response) == {"spam": "inconclusive", "route": "inconclusive"}
    assert response["urgency"].details == {"label_mass": 0.9}
