"""The log confirms no guess at a request's content, except for someone who holds its salt."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.auditing import SECRET, evidence_of, exported, faults
from tests.support.hotel import GUEST, MANAGERS, OUTSIDER, RECORDS, Hotel, credit
from tests.support.intake import take
from tests.support.invariants import content_held
from tidegate.audit.evidence import SeenEffect
from tidegate.audit.exports import read_export
from tidegate.core.intake import Intake
from tidegate.events import keys, salts
from tidegate.events.codec import Codec

ONE, TWO, _ = MANAGERS


@pytest.fixture
def hotel():
    """Free text in every place: a request, a call, its amendment, a fact, a note and a denial."""
    hotel = Hotel()
    hotel.request("r", GUEST, text=SECRET, operation=credit(200, why=SECRET))
    hotel.decide("approve", ONE, arguments={"amount": 150}, note=SECRET)
    hotel.end_job()
    hotel.request("no", GUEST, operation=credit(200, why=SECRET))
    hotel.decide("reject", TWO, "no", reply=SECRET)
    hotel.request("outsider", OUTSIDER, operation=credit(1, why=SECRET))
    hotel.request("invalid", GUEST, operation=credit("much", why=SECRET))
    assert hotel.credited == [150]
    return hotel


def test_an_export_holds_nothing_that_a_correct_guess_would_give(hotel, tmp_path):
    export = exported(evidence_of(hotel), tmp_path / "audit.jsonl").read_text()
    calls = [call for result in hotel.events("results") for call in result.calls]
    submitted = [each for each in hotel.events("tool-calls") if hasattr(each, "request_id")]
    requests = [
        keys.request_key(None, r.principal_id, r.request_id) for r in hotel.events("results")
    ]
    in_the_export = {*re.findall(r"[\w-]+", export), *requests}
    texts = [SECRET, RECORDS["S1"]["remark"], *(call.arguments for call in calls)]
    guesses = {keys.text_digest(salt, text) for salt in in_the_export for text in texts}
    for call in [*calls, *submitted]:
        guesses |= {salts.audit_key(salt, call.dedup_key) for salt in (None, *in_the_export)}
    guesses |= {
        keys.approval_id(request, call.dedup_key, call.submission)
        for request in requests
        for call in submitted
    }
    assert export.count("sha256:") > 10
    assert [guess for guess in guesses if guess in export] == []


def test_whoever_keeps_a_results_salt_can_prove_the_text(hotel):
    result, verdict = hotel.result(), hotel.entries("settlement")[-1]
    dedup_key = result.calls[-1].dedup_key
    of_call = keys.digest("call salt", result.salt, dedup_key)[:32]
    assert verdict.dedup_key == keys.digest("audit key", of_call, dedup_key)
    *_, allow = (each for each in hotel.entries("verdict") if each.dedup_key == verdict.dedup_key)
    assert allow.facts.arguments["why"] == "sha256:" + keys.digest("text", of_call, SECRET)
    assert hotel.entries("route")[0].text_digest == keys.text_digest(result.salt, SECRET)
    assert hotel.entries("command")[0].note_digest == keys.text_digest(result.salt, SECRET)


def test_the_manuals_script_finds_a_targets_call_with_none_of_our_code(hotel, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/reference/audit-log.md").read_text()
    _, script = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert "tidegate" not in script
    export = exported(evidence_of(hotel), tmp_path / "audit.jsonl")
    (effect,) = (each for each in hotel.events("outbox") if each.tool == "credit")

    def found(arguments):
        given = [export, effect.dedup_key, "credit", json.dumps(arguments)]
        return subprocess.check_output([sys.executable, "-I", "-S", "-c", script, *given])

    assert found(effect.arguments).split() == [b"r", GUEST["id"].encode()]
    assert found(effect.arguments | {"why": "other words"}) == b""


def test_the_outbox_opens_only_its_own_arguments(hotel):
    log = "".join(record.entry for record in hotel.events("audit"))
    for effect in hotel.events("outbox"):
        assert keys.text_digest(effect.salt, RECORDS["S1"]["remark"]) not in log
        assert keys.text_digest(effect.salt, SECRET) != hotel.entries("route")[0].text_digest


def test_an_erasure_takes_the_salts_from_the_state(hotel):
    held = {hotel.result("r").salt, hotel.result("no").salt}
    assert all(salt.encode() in content_held(hotel) for salt in held)
    held |= {each.salt for topic in ("outbox", "admitted") for each in hotel.events(topic)}
    held.remove(hotel.result("outsider").salt)
    assert hotel.command("erase", ONE, requester_id=GUEST["id"]).accepted
    assert [salt for salt in held if salt.encode() in content_held(hotel)] == []
    assert faults(evidence_of(hotel)) == {}


@pytest.mark.parametrize("change", [{}, {"why": "other words"}, {"stay": "S2"}])
def test_an_export_still_shows_whether_an_effect_has_its_allows_arguments(hotel, change, tmp_path):
    evidence = evidence_of(hotel)
    (effect,) = (each for each in hotel.events("outbox") if each.tool == "credit")
    (real,) = (e for e in evidence if isinstance(e, SeenEffect) and e.tool == "credit")
    other = effect.model_copy(update={"arguments": effect.arguments | change})
    digests = SeenEffect.of(other, 0, 0).argument_digests
    evidence[evidence.index(real)] = real.model_copy(update={"argument_digests": digests})
    export = read_export(exported(evidence, tmp_path / "audit.jsonl"))
    assert faults(export) == ({"forged_effect": 1} if change else {})


def test_intake_draws_a_new_salt_each_time():
    intake = Intake(Hotel().desk, Codec())
    record = {"request_id": "r", "principal": GUEST, "text": "Hello"}
    first, second = (take(record, intake).event.salt for _ in range(2))
    assert first != second
    assert re.fullmatch("[0-9a-f]{32}", first)


@pytest.mark.parametrize("encoding", ["avro", "json"])
@pytest.mark.parametrize("topic", ["outbox", "results"])
def test_version_1_keeps_the_salt_in_a_header(hotel, encoding, topic):
    event = next(hotel.events(topic))
    value, headers = Codec(encoding, version=1).encode(event, topic)
    assert event.salt.encode() not in value
    assert Codec().decode(type(event), value, headers).salt == event.salt
