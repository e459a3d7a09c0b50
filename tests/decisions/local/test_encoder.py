import asyncio
import socket
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

from tidegate.decisions.local import Embedder
from tidegate.decisions.local import encoder as encoding
from tidegate.decisions.local.encoder import Encoder
from tidegate.decisions.local.encoder_files import REPOSITORY, REVISION
from tidegate.errors import InputError, TidegateError

pytestmark = pytest.mark.model


@pytest.fixture
def batches(shared_encoder, monkeypatch):
    """The texts of each batch that reaches the real encoder."""
    seen, real = [], shared_encoder.embed_windows
    monkeypatch.setattr(shared_encoder, "embed_windows", lambda t: seen.append(t) or real(t))
    return seen


@pytest.fixture
async def embedder(shared_encoder):
    running = Embedder()
    await running.start()
    yield running
    await running.aclose()


def test_settings_do_not_load_the_runtime():
    code = "import sys, tidegate.settings.decider; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_cached_encoder_needs_no_network(encoder, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("opened a socket"))
    assert Encoder().fingerprint == encoder.fingerprint


def test_phrasing_comes_from_its_own_layer(encoder):
    ((meaning, phrasing),) = encoder.embed(["Why has it not come yet?"])
    assert meaning @ phrasing < 0.9
    assert np.linalg.norm(phrasing) == pytest.approx(1, abs=1e-5)


def test_a_changed_download_is_refused(encoder, monkeypatch):
    monkeypatch.setitem(encoding.CHECKSUMS, "tokenizer.json", "0" * 64)
    with pytest.raises(TidegateError, match="checksum"):
        Encoder()


def test_a_chosen_folder_is_used_or_refused(encoder, tmp_path):
    with pytest.raises(InputError, match=r"needs tokenizer\.json"):
        Encoder(tmp_path)
    for name, link in (("onnx/model.onnx", "model.onnx"), ("tokenizer.json", "tokenizer.json")):
        (tmp_path / link).symlink_to(try_to_load_from_cache(REPOSITORY, name, revision=REVISION))
    assert np.array_equal(Encoder(tmp_path).embed(["hello"]), encoder.embed(["hello"]))
    (tmp_path / "model.onnx").unlink()
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(InputError, match="not a usable encoder"):
        Encoder(tmp_path)


@pytest.mark.parametrize("start", ["word " * 200, "!" * 300], ids=["characters", "tokens"])
def test_the_end_of_a_long_text_counts(encoder, start):
    storm, cake, query = encoder.embed([f"{start} heavy storm", f"{start} lemon cake", "baking"])[
        :, 0
    ]
    assert query @ cake > query @ storm


async def test_concurrent_calls_share_a_batch_and_get_their_own_rows(embedder, encoder, batches):
    texts = [f"parcel {'very ' * n}late" for n in range(8)]
    found = await asyncio.gather(*(embedder.embed([text]) for text in texts))
    assert len(batches) == 1
    assert np.array_equal(np.vstack(found), [encoder.embed([text])[0, 0] for text in texts])


async def test_a_long_text_takes_turns_and_stops_when_cancelled(embedder, batches):
    long = asyncio.create_task(embedder.embed([" ".join(f"item {n}" for n in range(3000))]))
    await asyncio.sleep(0)
    await embedder.embed(["short"])
    assert not long.done()
    long.cancel()
    await embedder.aclose()
    assert sum(map(len, batches)) <= 4


async def test_a_failed_batch_fails_its_callers_and_no_others(embedder, encoder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "embed_windows", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await embedder.embed(["first"])
    assert (await embedder.embed(["second"])).shape == (1, 384)


async def test_relevance_ranks_and_embeds_each_candidate_once(embedder, batches):
    passages = ["We accept Visa and PayPal.", "Items can be sent back within 45 days."]
    pay, returns = await embedder.relevance("What is your returns policy?", passages)
    assert returns > pay
    pay, returns = await embedder.relevance("Can I pay by card?", passages)
    assert pay > returns
    assert batches[-1] == ["Can I pay by card?"]
    assert await embedder.relevance("anything", []) == []
