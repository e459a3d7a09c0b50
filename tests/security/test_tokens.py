import base64
import hashlib
import hmac
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st

from tests.support.intake import command, envelope, take
from tests.support.services import Issuer, new_key
from tidegate.core.intake import Intake
from tidegate.core.stage import UnavailableError
from tidegate.events import Identity
from tidegate.events.codec import Codec
from tidegate.identity import build_authenticator, build_verifier
from tidegate.settings import Settings

BOT = {"id": "bot", "roles": ["support", "supervisor"]}


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


def intake_for(issuer, **identity):
    settings = Settings(identity=issuer.settings(**identity))
    return Intake(settings, Codec(), build_authenticator(settings))


def admit(intake, token, principal=None, **options):
    headers = {"authorization": f"Bearer {token}".encode()}
    return take(envelope(principal=principal), intake, headers=headers, **options).event


def forged(header, claims, sign=lambda signed: b""):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(part(json.dumps(each).encode()) for each in (header, claims))
    return (signed + b"." + part(sign(signed))).decode()


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
def test_the_token_says_who_asks_and_is_copied_nowhere(issuer, algorithm):
    issuer.add_key("k", algorithm)
    token = issuer.token("cust-17", ["customer"], key_id="k")
    claim = {"id": "cust-17", "roles": ["supervisor"], "attributes": {"orders": ["1"]}}
    record = take(
        envelope(principal=claim), intake_for(issuer), headers={"Authorization": token.encode()}
    )
    assert record.event.requester == Identity(id="cust-17", roles=["customer"])
    assert not any(part in repr(record) for part in token.split("."))


def test_approvers_need_a_token_too(issuer):
    intake, approve = intake_for(issuer), command("approve", approval_id="a")
    bare = take(approve, intake).event
    assert (bare.sender, bare.refusal.code) == (None, "no_principal")
    headers = {"authorization": b"bearer " + issuer.token("agent-4").encode()}
    assert take(approve, intake, headers=headers).event.sender == Identity(id="agent-4")


@pytest.mark.parametrize(
    ("claims", "identity"),
    [
        pytest.param(
            {"aud": None, "client_id": "desk", "cognito:groups": ["support"]},
            {"claims": {"roles": "cognito:groups"}},
            id="Cognito names a client and no audience",
        ),
        pytest.param(
            {"resource_access": {"desk": {}, "desk.example.com": {"roles": ["support"]}}},
            {"claims": {"roles": "resource_access.desk.example.com.roles"}},
            id="a Keycloak client's id has dots",
        ),
        pytest.param({"sub": 17, "jti": 5, "roles": ["support"]}, {}, id="the subject is a number"),
        pytest.param(
            {"aud": ["account", "https://desk.example/mcp"], "roles": ["support"]},
            {"audience": ["desk", "https://desk.example/mcp"]},
            id="an MCP client asked for the server's URL",
        ),
    ],
)
def test_tokens_as_real_issuers_write_them_are_taken(issuer, claims, identity):
    admitted = admit(intake_for(issuer, **identity), issuer.token(**{"sub": "17"} | claims))
    assert admitted.requester == Identity(id="17", roles=["support"])


def test_claims_are_mapped(issuer):
    claims = {"id": "uid", "tenant": "https://app.example/org", "roles": "realm.scope"}
    intake = intake_for(
        issuer, claims=claims | {"attributes": {"orders": "shop.ids", "vip": "vip"}}
    )
    more = {"uid": 17, "realm": {"scope": "a b"}, "shop": {"ids": ["1842"]}}
    token = issuer.token("x", **more, **{"https://app.example/org": "acme"})
    expected = Identity(id="17", tenant="acme", roles=["a", "b"], attributes={"orders": ["1842"]})
    assert admit(intake, token).requester == expected
    assert "org claim" in admit(intake, issuer.token("x", **more)).refusal.message


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"aud": "another"}, "another audience"),
        ({"aud": None}, "no aud claim"),
        ({"aud": ["de", ["desk"]]}, "another audience"),
        ({"aud": "another", "client_id": "desk"}, "another audience"),
        ({"aud": None, "client_id": "another"}, "another audience"),
        ({"sub": True}, "no usable sub"),
        ({"iss": Issuer.NAME[:-1]}, "another issuer"),
        ({"iss": None}, "no iss claim"),
        ({"exp": None}, "needs a time"),
        ({"exp": float("inf")}, "needs a time"),
        ({"exp": "never"}, "needs a time"),
        ({"nbf": 2**40}, "not yet valid"),
        ({"sub": " "}, "no usable sub"),
        ({"sub": "\ud83d"}, "not sound JSON"),
        ({"roles": [{"a": 1}]}, "roles that are not strings"),
        ({"signer": ("ES256", new_key())}, "not signed by a key"),
        ({"signer": ("EdDSA", new_key("EdDSA"))}, "not signed by a key"),
    ],
)
def test_a_bad_token_establishes_nobody(issuer, claims, cause):
    admitted = admit(intake_for(issuer), issuer.token(**{"sub": "a"} | claims), {"id": "a"})
    assert (admitted.requester, admitted.refusal.code) == (None, "invalid_token")
    assert cause in admitted.refusal.message


def test_unsigned_tokens_and_a_public_key_used_as_a_secret_are_refused(issuer):
    claims = {"iss": issuer.NAME, "aud": "desk", "sub": "a", "exp": time.time() + 60}
    public = issuer.keys["first"][1].public_key()
    secret = public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    for token in (
        forged({"alg": "none"}, claims),
        forged(
            {"alg": "HS256", "kid": "first"},
            claims,
            lambda s: hmac.digest(secret, s, hashlib.sha256),
        ),
    ):
        assert "algorithm" in admit(intake_for(issuer), token).refusal.message


def test_no_token_crashes_intake(issuer):
    intake, long_ago = intake_for(issuer), datetime(2020, 1, 1, tzinfo=UTC)
    odd = st.sampled_from(
        ["ES256", "RS256", "EdDSA", "first", None, False, 1, [], ["b64"], {}, "\ud83d"]
    )
    names = st.sampled_from(["alg", "kid", "crit", "b64", "typ"])
    headers = st.dictionaries(names, odd).map(lambda header: {"alg": "ES256"} | header)

    @given(st.text() | st.builds(forged, headers | odd, odd))
    def refused(token):
        assert admit(intake, token, at=long_ago).requester is None

    refused()


def test_expiry_is_judged_when_the_broker_took_the_record(issuer):
    intake, expiry = intake_for(issuer), datetime(2026, 1, 1, tzinfo=UTC)
    token = issuer.token("a", exp=expiry.timestamp())
    assert admit(intake, token, at=expiry + timedelta(seconds=29)).requester.id == "a"
    assert admit(intake, token, at=expiry + timedelta(seconds=30)).refusal.code == "token_expired"


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(issuer):
    intake, old = intake_for(issuer), issuer.token("a")
    assert admit(intake, old).requester
    issuer.keys.clear()
    issuer.add_key("second")
    assert admit(intake, issuer.token("a", key_id="second")).requester
    assert admit(intake, old).refusal.code == "invalid_token"


def test_known_keys_are_fetched_again_after_the_refresh_time(issuer):
    intake, token = intake_for(issuer, refresh="1ms"), issuer.token("a")
    assert admit(intake, token).requester
    issuer.add_key("first")
    time.sleep(0.002)
    assert admit(intake, token).requester is None


def test_a_known_key_does_not_wait_for_the_fetch_of_an_unknown_one(issuer, monkeypatch):
    intake, answer = intake_for(issuer), issuer.answer
    admit(intake, issuer.token("ann"))
    fetching, let_go = threading.Event(), threading.Event()

    def slowly(*call):
        fetching.set()
        let_go.wait()
        return answer(*call)

    monkeypatch.setattr(issuer, "answer", slowly)
    issuer.add_key("second")
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(admit, intake, issuer.token("bob", key_id="second"))
            assert fetching.wait(30)
            known = pool.submit(admit, intake, issuer.token("ann"))
            assert known.result(30).requester.id == "ann"
        finally:
            let_go.set()


def test_a_backlog_of_made_up_key_ids_costs_one_fetch(issuer):
    intake, at, signer = intake_for(issuer), datetime.now(UTC), ("ES256", new_key())
    for number in range(50):
        token = issuer.token("a", key_id=str(number), signer=signer)
        assert admit(intake, token, at=at).requester is None
    assert len(issuer.calls) == 1


@pytest.mark.parametrize(
    "outage", ["hang up", (503, b""), (302, b""), (200, b"<html>"), (200, {"keys": []})]
)
def test_an_outage_pauses_work_and_refuses_nobody(issuer, outage):
    verifier, token = build_verifier(Settings(identity=issuer.settings())), issuer.token("a")
    issuer.outage = outage
    with pytest.raises(UnavailableError, match="JWKS"):
        verifier.verify(token, datetime.now(UTC))
    assert issuer.calls == ["/jwks"]
    issuer.outage = None
    assert verifier.verify(token, datetime.now(UTC)) == Identity(id="a")


def test_a_delegate_speaks_for_a_person_and_both_are_named(issuer):
    intake, person = intake_for(issuer, delegates=[BOT]), {"id": "sup-1", "roles": ["supervisor"]}
    assert admit(intake, issuer.token("bot"), person).requester == Identity(
        **person, delegate="bot"
    )
    assert admit(intake, issuer.token("bot")).requester == Identity(id="bot")


@pytest.mark.parametrize(
    ("holder", "tenant", "person", "expected"),
    [
        ("bot", "a", {"id": "p"}, "a"),
        ("bot", "a", {"id": "p", "tenant": "b"}, "b"),
        ("bot", "a", {"id": "p", "tenant": "c"}, None),
        ("bot", "a", {"id": "p", "roles": ["admin"]}, None),
        ("bot", "b", {"id": "p"}, None),
        ("cust-17", "a", {"id": "p"}, None),
        ("cust-17", "a", {"id": "cust-17", "tenant": "b"}, None),
    ],
)
def test_only_a_listed_delegate_does_and_only_as_listed(issuer, holder, tenant, person, expected):
    delegates = [BOT | {"tenant": "a", "tenants": ["b"]}]
    intake = intake_for(issuer, delegates=delegates, claims={"tenant": "org"})
    admitted = admit(intake, issuer.token(holder, org=tenant), person)
    if expected:
        assert admitted.requester == Identity(id="p", tenant=expected, delegate="bot")
    else:
        assert (admitted.requester, admitted.refusal.code) == (None, "delegation_refused")
