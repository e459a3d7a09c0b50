"""The frozen sentence encoder.

A text has two unit vectors, from one pass: its meaning, from the last layer, and its phrasing,
from an early layer that still holds the small words ("not", "yet", "why") that the last one blurs.

A text's vectors do not depend on its batch, to the last bit: only texts with the same number of
tokens run together, so nothing is padded, and the weights are fp32, so nothing is quantized
against its neighbours.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tidegate.core.messages import clean
from tidegate.decisions.local.encoder_files import CHECKSUMS, REPOSITORY, files_of
from tidegate.decisions.local.text import windows
from tidegate.errors import InputError, TidegateError

Vectors = NDArray[np.float32]

_EARLY_LAYER = b"/encoder/layer.1/output/LayerNorm/Add_1_output_0"
_MAX_TOKENS = 256
# An encoder of one language numbers its tokens up to 50,000 or so. One of many goes far higher.
_ONE_LANGUAGES_TOKENS = 60_000
_MANY_LANGUAGES = "Bestellung remboursement devolución посылка przesyłka 返品 teslimat παραγγελία"
# Past this, a run is no faster a token and holds more memory.
_TOKENS_A_RUN = 512


class Encoder:
    """Turns text of any length into its two vectors. It blocks, and threads may share it.

    `source` is a folder, or a model's name on the hub.
    """

    def __init__(self, source: Path | None = None, threads: int = 1) -> None:
        files = files_of(source)
        digests = [_sha256(file) for file in files if file]
        if source is None and digests != list(CHECKSUMS.values()):
            raise TidegateError(
                f"The cached copy of {REPOSITORY} does not match its checksum. "
                f"Delete {files.tokenizer.parents[2]} and it will be downloaded again."
            )
        self.fingerprint = hashlib.sha256("".join(digests).encode()).hexdigest()[:16]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            tokenizer = Tokenizer.from_file(str(files.tokenizer))
            tokenizer.padding = tokenizer.truncation = None
            self._tokenizer = tokenizer.compile()
            self.is_multilingual = max(self._tokens(_MANY_LANGUAGES)[0]) > _ONE_LANGUAGES_TOKENS
            if files.config:
                self._session = _from_safetensors(files.config, files.weights, options)
            else:
                self._session = _session(_with_early_output(files.weights), options)
            # The session keeps the 90 MB that it was built from, only to try other providers.
            self._session.disable_fallback()
            self._session._model_bytes = None
            names = [each.name for each in self._session.get_outputs()]
            has_early = files.config or names[-1] == _EARLY_LAYER.decode()
            self._outputs = [names[0], names[-1 if has_early else 0]]
            self._inputs = [each.name for each in self._session.get_inputs()]
            self.dimensions: int = self._run([self._tokens("ready")[0]]).shape[-1]
        except Exception as error:  # Neither library has a base class for its errors.
            folder = files.tokenizer.parent
            raise InputError(f"{folder} is not a usable encoder: {error}") from error

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Texts by 2 by dimensions. A long text is the mean of its windows, so all of it counts."""
        cut = [windows(clean(text)) for text in texts]
        distinct = list(dict.fromkeys(window for each in cut for window in each))
        vector = dict(zip(distinct, self.embed_windows(distinct), strict=True))
        return self.stack([pool(each, [vector[window] for window in each]) for each in cut])

    def embed_windows(self, texts: Sequence[str]) -> Vectors:
        spans = [self._tokens(text) for text in texts]
        by_length = defaultdict(list)
        for span in dict.fromkeys(span for each in spans for span in each):
            by_length[len(span)].append(span)
        sums: dict[tuple[int, ...], Vectors] = {}
        for length, group in by_length.items():
            size = _TOKENS_A_RUN // length
            for start in range(0, len(group), size):
                batch = group[start : start + size]
                sums.update(zip(batch, self._run(batch), strict=True))
        return self.stack([_unit(np.sum([sums[span] for span in each], axis=0)) for each in spans])

    def stack(self, vectors: Sequence[Vectors]) -> Vectors:
        return np.array(vectors, dtype=np.float32).reshape(len(vectors), 2, self.dimensions)

    def _tokens(self, text: str) -> list[tuple[int, ...]]:
        # "[SEP]" in a customer's text is text, and not the marker.
        first, *body, last = self._tokenizer.encode(text, encode_special_tokens=True).ids
        size = _MAX_TOKENS - 2
        return [(first, *body[at : at + size], last) for at in range(0, len(body) or 1, size)]

    def _run(self, spans: Sequence[tuple[int, ...]]) -> Vectors:
        ids = np.array(spans, dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        layers = self._session.run(self._outputs, {name: feed[name] for name in self._inputs})
        return np.stack([np.einsum("btd->bd", states) for states in layers], axis=1)


def pool(texts: Sequence[str], vectors: Sequence[Vectors]) -> Vectors:
    """The vectors of a text, from those of its windows."""
    if len(texts) == 1:
        return vectors[0]
    return _unit(np.average(vectors, axis=0, weights=[len(text) for text in texts]))


def _unit(vector: Vectors) -> Vectors:
    return np.asarray(vector / np.linalg.norm(vector, axis=-1, keepdims=True), np.float32)


def _session(model: bytes | Path, options: Any) -> Any:
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _from_safetensors(config: Path, weights_file: Path, options: Any) -> Any:
    from tidegate.decisions.local import bert

    graph, weights = bert.build(config, weights_file)
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in weights.values()]
    # The session copies them as it starts.
    options.add_external_initializers(list(weights), values)
    return _session(graph, options)


def _with_early_output(path: Path) -> bytes | Path:
    """The model, with the early layer as one more output if it has a layer of that name.

    Joined protobuf messages merge, so appending {graph: {output: {name}}} declares the output.
    """
    model = path.read_bytes()
    if _EARLY_LAYER not in model:
        return path
    message = _EARLY_LAYER
    for number in (1, 12, 7):  # ValueInfoProto.name, GraphProto.output, ModelProto.graph
        message = bytes([number << 3 | 2, len(message)]) + message
    return model + message


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
