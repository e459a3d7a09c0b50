import json

import pytest

from tidegate.decisions import Choice, Decider, LocalSettings
from tidegate.decisions.local import LocalProvider
from tidegate.decisions.local.encoder import Encoder


@pytest.fixture(scope="session")
def encoder():
    return Encoder()


@pytest.fixture
def shared_encoder(encoder, monkeypatch):
    """Loading takes half a second, so tests that do not choose an encoder share the real one."""
    monkeypatch.setattr("tidegate.decisions.local.embedder.Encoder", lambda *_: encoder)
    monkeypatch.setattr("tidegate.decisions.local.encoder.Encoder", lambda *_: encoder)
    return encoder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def jsonl(tmp_path):
    def write(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture
def topics(jsonl):
    """A file with two labels, and no label for doubt."""
    weather = ["Will it rain today?", "Is it sunny outside?", "How cold is it?", "Is snow due?"]
    food = ["How do I bake bread?", "A recipe for soup", "What is for dinner?", "Boil the pasta"]
    rows = [{"text": text, "label": "weather"} for text in weather]
    return jsonl(rows + [{"text": text, "label": "food"} for text in food], "topics.jsonl")


@pytest.fixture
def ask_topic(shared_encoder):
    async def ask(source, text):
        question = Choice(instructions="Which?", options={"weather": None, "food": None})
        provider = LocalProvider(LocalSettings(questions={"topic": source}))
        async with Decider(provider, timeout=120) as decider:
            return (await decider.decide(text, {"topic": question}))["topic"]

    return ask
