"""An ONNX graph for a BERT encoder that is published only as safetensors, so no torch is needed."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

Weights = dict[str, NDArray[np.float32]]

_OPSET, _IR_VERSION = 20, 9
_EARLY_LAYER = 1
_SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}


class _Graph:
    """Nodes, and the weights that they name. Those stay outside the graph, to be copied less."""

    def __init__(self, stored: dict[str, NDArray[Any]], epsilon: float) -> None:
        self._stored = {name.removeprefix("bert."): value for name, value in stored.items()}
        self._epsilon = epsilon
        self.nodes: list[Any] = []
        self.weights: Weights = {}

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: NDArray[Any]) -> str:
        return self.add("Constant", value=numpy_helper.from_array(value))

    def weight(self, name: str, *, transposed: bool = False) -> str:
        value = self._stored[name]
        self.weights[name] = np.ascontiguousarray(value.T if transposed else value, np.float32)
        return name

    def dense(self, x: str, name: str) -> str:
        product = self.add("MatMul", x, self.weight(f"{name}.weight", transposed=True))
        return self.add("Add", product, self.weight(f"{name}.bias"))

    def normalized_sum(self, x: str, y: str, name: str) -> str:
        scale, bias = (self.weight(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        total = self.add("Add", x, y)
        return self.add("LayerNormalization", total, scale, bias, epsilon=self._epsilon)


def build(config_file: Path, weights_file: Path) -> tuple[bytes, Weights]:
    """The graph and its weights. Its outputs are the last layer and an early one.

    It takes no attention mask, because the encoder never pads a batch.
    """
    config = json.loads(config_file.read_bytes())
    for setting, supported in _SUPPORTED.items():
        if config.get(setting, supported) != supported:
            raise ValueError(
                f"its {setting} is {config[setting]!r}, and only {supported!r} is read from "
                "safetensors. Export it to ONNX"
            )
    graph = _Graph(load_file(weights_file), config["layer_norm_eps"])
    layers = [_embeddings(graph)]
    for number in range(config["num_hidden_layers"]):
        layers.append(_layer(graph, layers[-1], f"encoder.layer.{number}", config))
    outputs = [graph.add("Identity", each) for each in (layers[-1], layers[: _EARLY_LAYER + 2][-1])]
    outside = [
        TensorProto(
            name=name,
            data_type=TensorProto.FLOAT,
            dims=value.shape,
            data_location=TensorProto.EXTERNAL,
            external_data=[{"key": "location", "value": "memory"}],
        )
        for name, value in graph.weights.items()
    ]
    whole = helper.make_graph(
        graph.nodes,
        "encoder",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["texts", "tokens"])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        outside,
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION)
    return model.SerializeToString(), graph.weights


def _embeddings(graph: _Graph) -> str:
    words, positions, types = (
        graph.weight(f"embeddings.{kind}_embeddings.weight")
        for kind in ("word", "position", "token_type")
    )
    length = graph.add("Shape", "input_ids", start=1)
    used = graph.add("Slice", positions, graph.constant(np.array([0], np.int64)), length)
    first_type = graph.add("Gather", types, graph.constant(np.array(0, np.int64)))
    tokens = graph.add("Gather", words, "input_ids")
    return graph.normalized_sum(tokens, graph.add("Add", used, first_type), "embeddings")


def _layer(graph: _Graph, x: str, name: str, config: dict[str, Any]) -> str:
    heads = config["num_attention_heads"]
    by_head = graph.constant(np.array([0, 0, heads, -1], np.int64))

    def projected(part: str, order: list[int]) -> str:
        whole = graph.dense(x, f"{name}.attention.self.{part}")
        return graph.add("Transpose", graph.add("Reshape", whole, by_head), perm=order)

    scores = graph.add("MatMul", projected("query", [0, 2, 1, 3]), projected("key", [0, 2, 3, 1]))
    scale = graph.constant(np.array((config["hidden_size"] / heads) ** -0.5, np.float32))
    attention = graph.add("Softmax", graph.add("Mul", scores, scale), axis=-1)
    mixed = graph.add("MatMul", attention, projected("value", [0, 2, 1, 3]))
    by_token = graph.add("Transpose", mixed, perm=[0, 2, 1, 3])
    joined = graph.add("Reshape", by_token, graph.constant(np.array([0, 0, -1], np.int64)))
    attended = graph.dense(joined, f"{name}.attention.output.dense")
    x = graph.normalized_sum(attended, x, f"{name}.attention.output")
    wide = graph.add("Gelu", graph.dense(x, f"{name}.intermediate.dense"))
    return graph.normalized_sum(graph.dense(wide, f"{name}.output.dense"), x, f"{name}.output")
