import subprocess
import sys

import pytest
import yaml
from pydantic import ValidationError

from tests.support.decision_cases import QUESTIONS, SPAM, configured, kinds
from tidegate.decisions import DeciderSettings, gives_probabilities, is_moving_alias
from tidegate.errors import InputError

SCRIPT = yaml.safe_load("""
kind: scripted
answers:
  route: {billing: 0.75, shipping: 0.25}
  urgency: {0: 0.5, 2: 0.5}
  spam: {yes: 0.25, no: 0.75}
  "passage_*": 0
rules:
  - {pattern: "(?i)winner", answers: {spam: 0.99, route: {failure: no_option_fits}}}
  - {pattern: "winner|plain", answers: {spam: false, urgency: 1}}
  - {pattern: slow, delay_seconds: 600}
""")


async def test_a_script_in_yaml_answers_by_first_matching_rule():
    async with configured(SCRIPT) as decider:
        usual = await decider.decide("hello", QUESTIONS | {"passage_3": SPAM, "other": SPAM})
        ruled = await decider.decide({"text": "a winner"}, QUESTIONS)
        slow = await decider.decide("slow", {"spam": SPAM}, timeout=0.05)
    assert usual["route"].probabilities == {"billing": 0.75, "account": 0, "shipping": 0.25}
    assert (usual["urgency"].mean, usual["spam"].p_yes, usual["passage_3"].p_yes) == (1, 0.25, 0)
    assert kinds(usual) == {"other": "unsupported"}
    assert (ruled["spam"].p_yes, ruled["urgency"].value, ruled["urgency"].mean) == (0.99, 1, None)
    assert (kinds(ruled), kinds(slow)) == ({"route": "no_option_fits"}, {"spam": "timeout"})


def test_settings_survive_json():
    others = [{"kind": kind} for kind in ("local", "systemone", "openai", "none")]
    redact = ["card", {"name": "member", "pattern": r"M-\d+"}]
    settings = DeciderSettings(providers=[SCRIPT, *others], redact=redact)
    assert DeciderSettings.model_validate_json(settings.model_dump_json()) == settings
    assert settings.timeout_seconds == 5


@pytest.mark.parametrize(
    ("providers", "message"),
    [
        ([], "at least one provider"),
        ([{"model": "x"}], "needs a `kind`"),
        ([{"kind": "jev"}], "no provider 'jev'; use one of local, systemone"),
        ([{"kind": "chat"}], "model\n  Field required"),
        ([{"kind": "openai", "api_key": "sk-secret"}], "api_key\n  Extra inputs"),
        ([{"kind": "openai", "api_key_env": "sk-secret"}], "api_key_env"),
        ([{"kind": "openai", "base_url": "http://me:sk-secret@127.0.0.1"}], "no credentials"),
        ([{"kind": "openai", "base_url": "localhost:8000"}], "starts with http"),
        ([{"kind": "scripted", "rules": [{"pattern": "("}]}], "regular expression"),
        ([{"kind": "scripted", "answers": {"q": {"failure": "late"}}}], "'timeout', 'capacity'"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_echoed(providers, message):
    with pytest.raises(ValidationError, match=message) as raised:
        DeciderSettings(providers=providers)
    assert "sk-secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("kind", "variable", "name"),
    [("openai", "OPENAI_API_KEY", "openai"), ("systemone", "TYPESAFE_API_KEY", "typesafe")],
)
def test_a_vendor_needs_its_key(monkeypatch, kind, variable, name):
    monkeypatch.delenv(variable, raising=False)
    with pytest.raises(InputError, match=variable):
        configured({"kind": kind})
    monkeypatch.setenv(variable, "a-key")
    assert configured({"kind": kind}).providers[0].name == name


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    (tmp_path / "acme_decisions.py").write_text(
        "from tidegate.decisions import ScriptedProvider\n"
        "def make(options, base_dir):\n"
        "    return ScriptedProvider({'spam': float((base_dir / options['file']).read_text())})\n"
        "def wrong(options, base_dir):\n"
        "    return options\n"
    )
    (installed := tmp_path / "acme-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[tidegate.decision_providers]\n"
        "acme = acme_decisions:make\nwrong = acme_decisions:wrong\ngone = acme_decisions:gone\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


async def test_an_installed_package_adds_a_provider(plugins, tmp_path):
    (tmp_path / "p.txt").write_text("0.75")
    acme = {"kind": "acme", "options": {"file": "p.txt"}}
    async with configured(acme, base_dir=tmp_path) as decider:
        assert (await decider.decide("x", {"spam": SPAM}))["spam"].p_yes == 0.75
    assert gives_probabilities(DeciderSettings(providers=[acme]), base_dir=tmp_path)


@pytest.mark.parametrize(("kind", "message"), [("wrong", "not a dict"), ("gone", "be loaded")])
def test_a_broken_plugin_is_named(plugins, kind, message):
    with pytest.raises(InputError, match=f"'{kind}'.*{message}"):
        configured({"kind": kind})


JSON_CHAT = {"kind": "chat", "model": "m", "mode": "json"}


@pytest.mark.parametrize(
    ("providers", "expected"),
    [
        ([{"kind": "systemone"}], True),
        ([{"kind": "chat", "model": "m"}], True),
        ([JSON_CHAT, {"kind": "openai"}], False),
        ([{"kind": "none"}], False),
        ([{"kind": "local", "questions": {"route": "model"}}, JSON_CHAT], True),
        ([{"kind": "scripted", "answers": {"spam": 0.5}}, JSON_CHAT], False),
        ([SCRIPT], True),
        ([{"kind": "scripted", "answers": {"route": "billing"}}], False),
    ],
)
def test_whether_the_routing_provider_gives_probabilities(providers, expected):
    assert gives_probabilities(DeciderSettings(providers=providers), "route") is expected


def test_moving_aliases():
    moving = ["jev-latest", "jev-preview", "typesafe/jev-1.14", "gpt-6-luna", "nimble:latest"]
    pinned = [
        "jev-1.14.0",
        "typesafe/jev-1.14-20261014",
        "gpt-4o-2024-08-06",
        "gpt-oss-20b",
        "smol",
    ]
    assert [name for name in moving + pinned if is_moving_alias(name)] == moving


def test_importing_the_package_loads_no_sdk_model_or_kafka_client():
    script = "import sys, tidegate.decisions; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"openai", "typesafe_sdk", "httpx2", "numpy", "onnxruntime", "opentelemetry.sdk"}
    assert "tidegate.decisions.decider" in loaded
    assert (heavy | {"aiokafka", "confluent_kafka", "faust"}).isdisjoint(loaded)
