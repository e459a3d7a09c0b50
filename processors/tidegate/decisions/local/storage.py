"""The saved form of a model, and the cache of those trained on first use.

A model is a folder: `model.json`, and the NumPy arrays that it names by checksum. Nothing in it is
unpickled or run. The manifest is replaced last and at once, so a save that is cut short leaves the
earlier model whole.
"""

import hashlib
import io
import json
import logging
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from tidegate._support.cache import cache_dir
from tidegate.decisions.local.encoder import Encoder
from tidegate.decisions.local.examples import Examples, read_examples
from tidegate.decisions.local.model import Manifest, Model
from tidegate.decisions.local.ngrams import Vocabulary
from tidegate.errors import InputError

log = logging.getLogger(__name__)

MANIFEST = "model.json"
_RETRAIN = "Copy the folder again, or make it anew with `tidegate train`."


def save(model: Model, folder: Path) -> None:
    buffer = io.BytesIO()
    foreign = {} if model.foreign_weights is None else {"foreign_weights": model.foreign_weights}
    np.savez(
        buffer,
        allow_pickle=False,
        hashes=model.vocabulary.hashes,
        idf=model.vocabulary.idf,
        meanings=model.meanings,
        phrasings=model.phrasings,
        centre=model.centre,
        vector_weights=model.vector_weights,
        ngram_weights=model.ngram_weights,
        **foreign,
    )
    checksum = hashlib.sha256(buffer.getbuffer()).hexdigest()
    manifest = model.manifest.model_dump() | {"weights_sha256": checksum}
    weights = _weights(folder, checksum)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace(weights, buffer.getvalue())
        _replace(folder / MANIFEST, json.dumps(manifest, indent=1).encode() + b"\n")
        for earlier in set(folder.glob(_weights(folder, "?" * 12).name)) - {weights}:
            earlier.unlink()
    except OSError as error:
        raise InputError(f"Cannot write the model to {folder}: {error.strerror}.") from None


def holds_model(folder: Path) -> bool:
    """Whether the folder's manifest is one of ours, in any format, and so may be replaced."""
    try:
        return b'"weights_sha256"' in (folder / MANIFEST).read_bytes()
    except OSError:
        return False


def load(folder: Path) -> Model:
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["format"] != 1:
            raise InputError(
                f"{folder} holds a model in format {stored['format']!r}, and this release reads "
                "format 1. Upgrade Tidegate, or train the model again."
            )
        checksum = stored.pop("weights_sha256")
        manifest = Manifest.model_validate(stored)
        data = _weights(folder, checksum).read_bytes()
        if hashlib.sha256(data).hexdigest() != checksum:
            raise InputError(f"The weights in {folder} do not match their checksum. {_RETRAIN}")
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            model = Model(
                manifest,
                Vocabulary(arrays["hashes"], arrays["idf"]),
                arrays["meanings"],
                arrays["phrasings"],
                arrays["centre"],
                arrays["vector_weights"],
                arrays["ngram_weights"],
                arrays.get("foreign_weights"),
            )
        _check_shapes(model)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. {_RETRAIN}") from None
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile):
        raise InputError(f"{folder} does not hold a whole Tidegate model. {_RETRAIN}") from None
    return model


def open_model(source: Path, encoder: Encoder) -> Model:
    """The model in a folder, or the one for a file of examples, which is trained only once."""
    if not source.is_dir():
        return _cached(read_examples(source), encoder)
    model = load(source)
    if model.manifest.encoder != encoder.fingerprint:
        raise InputError(
            f"The model in {source} was trained with another encoder. "
            "Use the same `encoder` (or --encoder) as then, or train it again."
        )
    return model


def _cached(examples: Examples, encoder: Encoder) -> Model:
    version = examples.version(encoder.fingerprint, multilingual=encoder.is_multilingual)
    folder = cache_dir() / "models" / version
    # Without the lock first, since a cache that is built into an image may be read-only.
    with suppress(InputError):
        return load(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Workers that start together wait for the first, and do not all train.
        with FileLock(folder / "lock"):
            try:
                return load(folder)
            except InputError:  # Not there yet, or damaged.
                model = _train(examples, encoder)
            try:
                save(model, folder)
            except InputError as error:
                log.warning("%s It will be trained again at the next start.", error)
            return model
    except OSError as error:
        log.warning("Cannot use %s (%s), so each start will train.", folder, error.strerror)
        return _train(examples, encoder)


def _train(examples: Examples, encoder: Encoder) -> Model:
    # SciPy takes a second to import, and answering does not need it.
    from tidegate.decisions.local.training import train

    log.info("Training a local model on %d examples.", len(examples.rows))
    for warning in examples.warnings():
        log.warning("%s", warning)
    return train(examples, encoder)


def _weights(folder: Path, checksum: str) -> Path:
    return folder / f"weights-{checksum[:12]}.npz"


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def _check_shapes(model: Model) -> None:
    manifest, ngrams = model.manifest, len(model.vocabulary.hashes)
    if not (
        model.vector_weights.shape == (len(model.meanings), len(manifest.intents))
        and model.meanings.shape
        == model.phrasings.shape
        == (manifest.examples, *model.centre.shape)
        and model.ngram_weights.shape == (ngrams, len(manifest.intents))
        and (
            model.foreign_weights is None
            or model.foreign_weights.shape == model.vector_weights.shape
        )
        and model.vocabulary.idf.shape == (ngrams,)
        and {label for label, _ in manifest.intents} == set(manifest.labels)
        and manifest.fallback in (None, *manifest.labels)
    ):
        raise ValueError("the manifest and the arrays disagree")
