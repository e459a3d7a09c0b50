import asyncio
import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tidegate.decisions.local import storage, training
from tidegate.decisions.local.judging import Message, read
from tidegate.errors import InputError

pytestmark = pytest.mark.model

# Written by release 0.1.0. Never regenerate it: a new format gets a folder of its own.
GOLDEN = Path(__file__).parent / "golden" / "format-1"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(GOLDEN, tmp_path / "model")


@pytest.fixture
def trainings(monkeypatch):
    seen, real = [], training.train
    monkeypatch.setattr(training, "train", lambda *given: seen.append(1) or real(*given))
    return seen


def edit(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_model_from_the_first_release_gives_the_same_answers(encoder):
    model = storage.open_model(GOLDEN, encoder)
    for text, expected in json.loads((GOLDEN.parent / "format-1-answers.json").read_text()).items():
        reading = read(model, "choice", Message(text))
        vectors = dict(zip(reading.pieces, encoder.embed(reading.pieces), strict=True))
        assert reading.verdict(vectors).probabilities == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2, "novelty": 1}, "Upgrade Tidegate"),
        ({"encoder": "another"}, "another encoder"),
        ({"labels": ["a", "b"]}, "not hold a whole"),
        ({"sharpness": "high"}, "not hold a whole"),
        ({"weights_sha256": "0" * 64}, "Cannot read"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(copy, encoder, changes, message):
    edit(copy, **changes)
    with pytest.raises(InputError, match=message):
        storage.open_model(copy, encoder)


def test_truncated_weights_are_refused(copy):
    (weights,) = copy.glob("*.npz")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputError, match="checksum"):
        storage.load(copy)


def test_a_pickle_is_never_opened(copy, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    buffer = io.BytesIO()
    np.savez(buffer, hashes=np.array([Touches()]))
    checksum = hashlib.sha256(buffer.getvalue()).hexdigest()
    (copy / f"weights-{checksum[:12]}.npz").write_bytes(buffer.getvalue())
    edit(copy, weights_sha256=checksum)
    with pytest.raises(InputError, match="not hold a whole"):
        storage.load(copy)
    assert not (tmp_path / "ran").exists()


async def test_examples_are_trained_once_until_they_change(topics, ask_topic, cache, trainings):
    first, second = await asyncio.gather(*(ask_topic(topics, "Is a storm due?") for _ in "12"))
    assert (first.value, first, len(trainings)) == ("weather", second, 1)

    lines = topics.read_text().splitlines()
    topics.write_text("\n".join(lines[::-1] + lines))
    assert (await ask_topic(topics, "Is a storm due?"), len(trainings)) == (first, 1)

    topics.write_text("\n".join(lines[1:]))
    assert (await ask_topic(topics, "Is a storm due?")).source.model != first.source.model


async def test_a_damaged_or_unwritable_cache_only_costs_time(topics, ask_topic, cache):
    first = await ask_topic(topics, "Roast the onions")
    next(cache.rglob("*.npz")).write_text("damaged")
    assert await ask_topic(topics, "Roast the onions") == first
    shutil.rmtree(cache)
    cache.write_text("a file, where a folder should be")
    assert await ask_topic(topics, "Roast the onions") == first


def test_a_multilingual_model_that_the_first_release_cached_is_trained_anew(
    topics, encoder, cache, monkeypatch
):
    # That release gave every encoder the weights and the version that an English one gets today.
    earlier = storage.open_model(topics, encoder)
    monkeypatch.setattr(encoder, "is_multilingual", True)
    model = storage.open_model(topics, encoder)
    assert (earlier.foreign_weights, model.foreign_weights.shape) == (None, (8, 2))
    assert model.manifest.version != earlier.manifest.version
