"""Finding an encoder's files: the default's, a folder's, or those of a model on the hub."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tidegate.errors import InputError, TidegateError

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
CHECKSUMS = {
    "onnx/model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
}
_WEIGHTS = ("model.onnx", "onnx/model.onnx", "model.safetensors")
_POOLING = "1_Pooling/config.json"
_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[\w.-]+))?")


class Files(NamedTuple):
    """Only weights in safetensors need `config`."""

    weights: Path
    tokenizer: Path
    config: Path | None = None


def located(encoder: Path | None, base_dir: Path) -> Path | None:
    """A setting's value as `Encoder` takes it. A folder of that name comes before the hub."""
    if encoder is None:
        return None
    folder = base_dir / encoder.expanduser()
    return encoder if _HUB_NAME.fullmatch(encoder.as_posix()) and not folder.exists() else folder


def files_of(encoder: Path | None) -> Files:
    if encoder is None:
        weights, tokenizer = (_download(REPOSITORY, REVISION, name) for name in CHECKSUMS)
        return Files(weights, tokenizer)
    on_hub = _HUB_NAME.fullmatch(encoder.as_posix())
    if on_hub and not encoder.exists():
        return _on_hub(on_hub["name"], on_hub["revision"])
    return _chosen(
        f"The encoder folder {encoder}", lambda name: (encoder / name).is_file(), encoder.joinpath
    )


def _chosen(subject: str, has: Callable[[str], bool], get: Callable[[str], Path]) -> Files:
    weights = next(filter(has, _WEIGHTS), "")
    needed = [weights, "tokenizer.json", *["config.json"] * weights.endswith(".safetensors")]
    if not weights or not all(map(has, needed)):
        raise InputError(
            f"{subject} needs tokenizer.json and model.onnx (or onnx/model.onnx, or "
            "model.safetensors with config.json)."
        )
    return Files(*map(get, needed))


def _on_hub(repository: str, revision: str | None) -> Files:
    """What is in the cache is used as it is, so a desk's encoder does not change under it."""
    from huggingface_hub import list_repo_files, try_to_load_from_cache

    def is_cached(name: str) -> bool:
        return isinstance(try_to_load_from_cache(repository, name, revision=revision), str)

    def get(name: str) -> Path:
        return _download(repository, revision, name)

    subject = f"The encoder {repository}"
    try:
        files, has_pooling = _chosen(subject, is_cached, get), is_cached(_POOLING)
    except InputError:
        try:
            listed = list_repo_files(repository, revision=revision)
        except Exception as error:  # The hub's own errors, and its HTTP client's.
            raise InputError(
                f"{subject} is no folder, and could not be had from huggingface.co: "
                f"{type(error).__name__}. Check its name and the network."
            ) from error
        files, has_pooling = _chosen(subject, listed.__contains__, get), _POOLING in listed
    if has_pooling and json.loads(get(_POOLING).read_bytes()).get("pooling_mode_cls_token"):
        raise InputError(f"{subject} is not mean-pooled, so its vectors would be wrong here.")
    return files


def _download(repository: str, revision: str | None, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, name, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The hub's own errors, its HTTP client's and the disk's.
        raise TidegateError(
            f"Could not download {repository} from huggingface.co: {type(error).__name__}. "
            f"Check the network, or copy its files, {name} among them, to a folder and name that "
            "as the local provider's `encoder` (or with --encoder)."
        ) from error
