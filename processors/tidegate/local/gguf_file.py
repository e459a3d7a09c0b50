"""Convert a SmolLM2 checkpoint to GGUF, the format that llama.cpp loads, without PyTorch."""

import json
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from tidegate.errors import TidegateError

__all__ = ["CHECKPOINT_FILES", "convert"]

CHECKPOINT_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_Q8 = gguf.GGMLQuantizationType.Q8_0


def convert(checkpoint: Path, target: Path, advance: Callable[[int], None]) -> None:
    """Write `target` with 8-bit matrices. `advance` is told of each run of weight bytes read."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, config, json.loads((checkpoint / "tokenizer.json").read_bytes()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(checkpoint / "model.safetensors"):
        if name.endswith("q_proj.weight"):
            weights = _interleave(weights, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            weights = _interleave(weights, config["num_key_value_heads"])
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if renamed is None:
            raise TidegateError(f"{checkpoint} is not a SmolLM2 checkpoint: it has {name}.")
        if weights.ndim == 1:
            writer.add_tensor(renamed, weights)
        else:
            writer.add_tensor(renamed, gguf.quants.quantize(weights, _Q8), raw_dtype=_Q8)
        advance(weights.size * 2)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Read bfloat16 safetensors, which the safetensors library cannot hand to numpy."""
    with path.open("rb") as file:
        (index_size,) = struct.unpack("<Q", file.read(8))
        index = json.loads(file.read(index_size))
        index.pop("__metadata__", None)
        for name, entry in index.items():
            if entry["dtype"] != "BF16":
                raise TidegateError(f"{path} holds {entry['dtype']} weights, and not BF16.")
            start, end = entry["data_offsets"]
            file.seek(8 + index_size + start)
            halves = np.frombuffer(file.read(end - start), dtype="<u2")
            # A bfloat16 is the upper half of a float32.
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The checkpoint rotates each head's two halves together; llama.cpp rotates adjacent rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
