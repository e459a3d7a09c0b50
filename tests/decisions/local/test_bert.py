import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tidegate.decisions.local.encoder import Encoder
from tidegate.decisions.local.encoder_files import files_of
from tidegate.errors import InputError

pytestmark = pytest.mark.model


@pytest.mark.heavy
def test_safetensors_give_the_vectors_of_the_published_onnx(encoder):
    texts = ["Where is my order?", "Why has the parcel that you sent last week not come yet?"]
    built = Encoder(Path("sentence-transformers/all-MiniLM-L6-v2"))
    assert np.allclose(built.embed(texts), encoder.embed(texts), atol=1e-4)
    assert not built.is_multilingual


def test_another_architecture_is_refused_by_name(tmp_path):
    (tmp_path / "tokenizer.json").symlink_to(files_of(None).tokenizer)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mpnet"}))
    save_file({"unused": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"'mpnet'.*Export it to ONNX"):
        Encoder(tmp_path)
