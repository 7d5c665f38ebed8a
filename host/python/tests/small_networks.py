"""Whole networks as ONNX, written with `onnx.helper` as exporters write them.

Each takes its weights by the names of the published checkpoint, so the tests' small random weights
and a real checkpoint make the same graph.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

Weights = Callable[..., NDArray[Any]]
"""Gives the weight of a name, which has the shape that follows the name."""


def random_weights(seed: int) -> Weights:
    draw = np.random.default_rng(seed)

    def weight(name: str, *shape: int) -> NDArray[Any]:
        if len(shape) == 1 and not name.endswith(("bias", "mean")):
            return draw.uniform(0.5, 1.5, shape).astype(np.float32)
        return draw.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) + 4) ** 0.5

    return weight


class Builder:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(
        self, op: str, *inputs: Any, outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Adds a node, and names its first output. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        domain, _, op_type = op.replace("ms.", "com.microsoft.").rpartition(".")
        results = [name or f"{op_type}_{len(self.nodes)}" for name in outputs or [""]]
        self.nodes.append(helper.make_node(op_type, names, results, domain=domain, **attributes))
        return results[0]

    def constant(self, data: Any) -> str:
        name = f"constant_{len(self.constants)}"
        array = np.float32(data) if isinstance(data, float) else data
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def model(self, inputs: Mapping[str, tuple[int, list[Any]]], outputs: Sequence[str]) -> bytes:
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info(name, *declared) for name, declared in inputs.items()],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        imports = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return bytes(
            helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()
        )


def resnet18(weights: Weights, width: int = 64, classes: int = 1000) -> bytes:
    """As `timm/resnet18.a1_in1k`."""
    g = Builder(weights)

    def conv(x: str, name: str, norm: str, before: int, after: int, size: int, stride: int) -> str:
        kernel = weights(f"{name}.weight", after, before, size, size)
        y = g("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return g("BatchNormalization", y, *(weights(f"{norm}.{part}", after) for part in parts))

    x = g("Relu", conv("image", "conv1", "bn1", 3, width, 7, 2))
    x, before = g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), width
    for layer, block in np.ndindex(4, 2):
        at, after = f"layer{layer + 1}.{block}", width << layer
        stride = after // before
        y = g("Relu", conv(x, f"{at}.conv1", f"{at}.bn1", before, after, 3, stride))
        y = conv(y, f"{at}.conv2", f"{at}.bn2", after, after, 3, 1)
        if stride > 1:
            x = conv(x, f"{at}.downsample.0", f"{at}.downsample.1", before, after, 1, stride)
        x, before = g("Relu", g("Add", x, y)), after
    head = weights("fc.weight", classes, before), weights("fc.bias", classes)
    g("Gemm", g("Flatten", g("GlobalAveragePool", x)), *head, transB=1, outputs=["logits"])
    return g.model({"image": (TensorProto.FLOAT, ["batch", 3, "height", "width"])}, ["logits"])


def vit(
    weights: Weights,
    side: int = 224,
    width: int = 768,
    heads: int = 12,
    layers: int = 12,
    classes: int = 1000,
) -> bytes:
    """As `google/vit-base-patch16-224`, with attention and gelu in pieces."""
    g = Builder(weights)

    def linear(x: str, name: str, before: int, after: int) -> str:
        product = g("MatMul", x, weights(f"{name}.weight", after, before).T)
        return g("Add", weights(f"{name}.bias", after), product)

    def norm(x: str, name: str) -> str:
        scale, bias = weights(f"{name}.weight", width), weights(f"{name}.bias", width)
        return g("LayerNormalization", x, scale, bias, epsilon=1e-12)

    def by_heads(x: str, name: str, perm: list[int]) -> str:
        split = g("Reshape", linear(x, name, width, width), [0, 0, heads, -1])
        return g("Transpose", split, perm=perm)

    at = "vit.embeddings.patch_embeddings.projection"
    kernel, bias = weights(f"{at}.weight", width, 3, 16, 16), weights(f"{at}.bias", width)
    x = g("Reshape", g("Conv", "image", kernel, bias, strides=[16, 16]), [0, width, -1])
    spread = g("Concat", g("Shape", "image", end=1), [1, 1], axis=0)
    first = g("Expand", weights("vit.embeddings.cls_token", 1, 1, width), spread)
    places = weights("vit.embeddings.position_embeddings", 1, 1 + (side // 16) ** 2, width)
    x = g("Add", g("Concat", first, g("Transpose", x, perm=[0, 2, 1]), axis=1), places)
    for at in (f"vit.encoder.layer.{layer}" for layer in range(layers)):
        y, own = norm(x, f"{at}.layernorm_before"), f"{at}.attention.attention"
        q, v = (by_heads(y, f"{own}.{name}", [0, 2, 1, 3]) for name in ("query", "value"))
        scores = g("MatMul", q, by_heads(y, f"{own}.key", [0, 2, 3, 1]))
        y = g("MatMul", g("Softmax", g("Div", scores, (width / heads) ** 0.5)), v)
        y = g("Reshape", g("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, width])
        x = g("Add", linear(y, f"{at}.attention.output.dense", width, width), x)
        y = linear(norm(x, f"{at}.layernorm_after"), f"{at}.intermediate.dense", width, 4 * width)
        y = g("Mul", g("Mul", y, g("Add", g("Erf", g("Div", y, 2**0.5)), 1.0)), 0.5)
        x = g("Add", linear(y, f"{at}.output.dense", 4 * width, width), x)
    y = g("Gather", norm(x, "vit.layernorm"), 0, axis=1)
    g("Identity", linear(y, "classifier", width, classes), outputs=["logits"])
    return g.model({"image": (TensorProto.FLOAT, ["batch", 3, side, side])}, ["logits"])


def decoder(
    weights: Weights,
    words: int = 49152,
    width: int = 576,
    inner: int = 1536,
    heads: int = 9,
    groups: int = 3,
    layers: int = 30,
) -> bytes:
    """As `HuggingFaceTB/SmolLM2-135M-Instruct`, in 4 bits, with published decoders' operators.

    It takes `input_ids`, `attention_mask` and each `past.N.key` and `past.N.value`, and gives
    `logits` and then the `present` ones in the same order.
    """
    g, head = Builder(weights), width // heads

    def linear(x: str, name: str, before: int, after: int) -> str:
        blocks = weights(f"{name}.weight", after, before).reshape(after, -1, 32)
        scales = np.abs(blocks).max(-1) / np.float32(7)
        codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
        packed = codes[..., ::2] | codes[..., 1::2] << 4
        return g("ms.MatMulNBits", x, packed, scales, K=before, N=after, bits=4, block_size=32)

    def norm(x: str, name: str) -> str:
        return g("SimplifiedLayerNormalization", x, weights(f"{name}.weight", width), epsilon=1e-5)

    angles = np.arange(64)[:, None] * 1e5 ** -(np.arange(0, head, 2) / head)
    tables = [g.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]
    last = g("Cast", g("Sub", g("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=6)
    total = g("Cast", g("Gather", g("Shape", "attention_mask"), 1), to=6)
    embeddings = g.constant(weights("model.embed_tokens.weight", words, width))
    x = g("Gather", embeddings, "input_ids")
    caches = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    for layer in range(layers):
        at, own = f"model.layers.{layer}", caches[2 * layer : 2 * layer + 2]
        y = norm(x, f"{at}.input_layernorm")
        widths = {"q": width, "k": groups * head, "v": groups * head}
        y = g(
            "ms.GroupQueryAttention",
            *(linear(y, f"{at}.self_attn.{it}_proj", width, widths[it]) for it in widths),
            *(f"past.{name}" for name in own),
            last,
            total,
            *tables,
            outputs=["", *(f"present.{name}" for name in own)],
            num_heads=heads,
            kv_num_heads=groups,
            do_rotary=1,
        )
        x = g("Add", x, linear(y, f"{at}.self_attn.o_proj", width, width))
        y = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (linear(y, f"{at}.mlp.{it}_proj", width, inner) for it in ("gate", "up"))
        y = g("Mul", g("Mul", gate, g("Sigmoid", gate)), up)
        x = g("Add", x, linear(y, f"{at}.mlp.down_proj", inner, width))
    g("MatMul", norm(x, "model.norm"), g("Transpose", embeddings), outputs=["logits"])
    inputs: dict[str, tuple[int, list[Any]]] = {
        "input_ids": (TensorProto.INT64, ["batch", "steps"]),
        "attention_mask": (TensorProto.INT64, ["batch", "total"]),
    }
    for name in caches:
        inputs[f"past.{name}"] = TensorProto.FLOAT, ["batch", groups, "past", head]
    return g.model(inputs, ["logits", *(f"present.{name}" for name in caches)])
