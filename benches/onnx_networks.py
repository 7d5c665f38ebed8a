"""ONNX models with seeded weights, written as exporters write them, for `cpu.py`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Arrays = dict[str, "np.ndarray[Any, Any]"]
Network = tuple[bytes, Arrays]


class Builder:
    """Adds nodes to a graph. A value is its name."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.inputs: Arrays = {}

    def input(self, name: str, array: "np.ndarray[Any, Any]") -> str:
        self.inputs[name] = array
        return name

    def image(self, *shape: int) -> str:
        return self.input("x", self.random.standard_normal(shape, np.float32))

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def normal(self, *shape: int, scale: float = 0.02, mean: float = 0) -> str:
        return self.constant(mean + scale * self.random.standard_normal(shape, np.float32))

    def several(self, count: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"v{len(self.nodes)}.{at}" for at in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def reshape(self, x: str, *shape: int) -> str:
        return self("Reshape", x, self.constant(shape, np.int64))

    def conv(self, x: str, old: int, new: int, size: int, stride: int = 1, groups: int = 1) -> str:
        """With its batch norm folded in, as an exporter leaves it."""
        terms = old // groups * size * size
        weight = self.normal(new, old // groups, size, size, scale=terms**-0.5)
        geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4, "kernel_shape": [size] * 2}
        return self("Conv", x, weight, self.normal(new), group=groups, **geometry)

    def classifier(self, x: str, channels: int) -> Network:
        pooled = self("Flatten", self("GlobalAveragePool", x))
        return self.done(
            self("Gemm", pooled, self.normal(1000, channels), self.normal(1000), transB=1)
        )

    def done(self, output: str) -> Network:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
            for name, it in self.inputs.items()
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "main", inputs, outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        return model.SerializeToString(), self.inputs


def encoder(
    batch: int, length: int, weights: str = "plain", size: Sequence[int] = (6, 384)
) -> Network:
    """BERT with this many layers of this width, which by default are MiniLM's.

    `weights` is `plain` for `[inputs, outputs]`, `checkpoint` for the transpose, or `int8` for what
    ONNX Runtime's dynamic quantisation writes.
    """
    g, (layers, width), heads = Builder(), size, 12
    quantised: dict[str, list[str]] = {}

    def linear(x: str, old: int, new: int) -> str:
        if weights == "int8":
            if x not in quantised:
                quantised[x] = g.several(3, "DynamicQuantizeLinear", x)
            codes, scale, zero = quantised[x]
            scale = g("Mul", scale, g.normal(new, scale=1e-5, mean=6e-4))
            # Seven bits, with which ONNX Runtime's AVX2 kernels don't saturate.
            matrix = g.constant(g.random.integers(-63, 64, (old, new)), np.int8)
            sums = g("MatMulInteger", codes, matrix, zero, g.constant(np.zeros(new), np.int8))
            product = g("Mul", g("Cast", sums, to=TensorProto.FLOAT), scale)
        elif weights == "checkpoint":
            product = g("MatMul", x, g("Transpose", g.normal(new, old), perm=[1, 0]))
        else:
            product = g("MatMul", x, g.normal(old, new))
        return g("Add", product, g.normal(new))

    def norm(x: str) -> str:
        return g("LayerNormalization", x, g.normal(width, mean=1), g.normal(width), epsilon=1e-12)

    def split(x: str, *perm: int) -> str:
        return g(
            "Transpose", g.reshape(linear(x, width, width), batch, length, heads, -1), perm=perm
        )

    ids = g.input("ids", g.random.integers(0, 30522, (batch, length)))
    seen = g(
        "Cast", g.input("mask", np.ones((batch, 1, 1, length), np.int64)), to=TensorProto.FLOAT
    )
    mask = g("Mul", g("Sub", g.constant(1), seen), g.constant(np.finfo(np.float32).min))
    x = norm(g("Add", g("Gather", g.normal(30522, width), ids), g.normal(length, width)))
    for _ in range(layers):
        q, k, v = split(x, 0, 2, 1, 3), split(x, 0, 2, 3, 1), split(x, 0, 2, 1, 3)
        scores = g("Add", g("Div", g("MatMul", q, k), g.constant((width / heads) ** 0.5)), mask)
        mixed = g("Transpose", g("MatMul", g("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
        x = norm(g("Add", linear(g.reshape(mixed, batch, length, width), width, width), x))
        wide = linear(x, width, 4 * width)
        curve = g("Add", g("Erf", g("Div", wide, g.constant(2**0.5))), g.constant(1))
        wide = g("Mul", g("Mul", wide, curve), g.constant(0.5))
        x = norm(g("Add", linear(wide, 4 * width, width), x))
    return g.done(x)


def resnet(depths: Sequence[int], has_bottlenecks: bool, batch: int = 1) -> Network:
    g, old = Builder(), 64
    x = g("Relu", g.conv(g.image(batch, 3, 224, 224), 3, 64, 7, 2))
    x = g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        inner = 64 << stage
        new = 4 * inner if has_bottlenecks else inner
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if has_bottlenecks:
                y = g("Relu", g.conv(x, old, inner, 1))
                y = g.conv(g("Relu", g.conv(y, inner, inner, 3, stride)), inner, new, 1)
            else:
                y = g.conv(g("Relu", g.conv(x, old, inner, 3, stride)), inner, new, 3)
            x, old = (
                g("Relu", g("Add", y, x if old == new else g.conv(x, old, new, 1, stride))),
                new,
            )
    return g.classifier(x, old)


def mobilenet_v2() -> Network:
    g, old = Builder(), 32

    def relu6(x: str) -> str:
        return g("Clip", x, g.constant(0), g.constant(6))

    x = relu6(g.conv(g.image(1, 3, 224, 224), 3, 32, 3, 2))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for new, depth, stride in stages:
        for block in range(depth):
            inner = old if new == 16 else 6 * old
            y = x if inner == old else relu6(g.conv(x, old, inner, 1))
            y = g.conv(
                relu6(g.conv(y, inner, inner, 3, 1 if block else stride, inner)), inner, new, 1
            )
            x, old = g("Add", x, y) if block else y, new
    return g.classifier(relu6(g.conv(x, old, 1280, 1)), 1280)


def one_op(shape: Sequence[int], op: Callable[[Builder, str], str]) -> Network:
    g = Builder()
    return g.done(op(g, g.image(*shape)))


def doubled(mode: str) -> Network:
    return one_op(
        (1, 64, 80, 80), lambda g, x: g("Resize", x, "", g.constant([1, 1, 2, 2]), mode=mode)
    )


NETWORKS: dict[str, Callable[[], Network]] = {
    "minilm_1x16": lambda: encoder(1, 16),
    "minilm_8x128": lambda: encoder(8, 128),
    "minilm_checkpoint_1x16": lambda: encoder(1, 16, "checkpoint"),
    "minilm_checkpoint_8x128": lambda: encoder(8, 128, "checkpoint"),
    "minilm_int8_1x16": lambda: encoder(1, 16, "int8"),
    "minilm_int8_8x128": lambda: encoder(8, 128, "int8"),
    "bert_base_1x128": lambda: encoder(1, 128, size=(12, 768)),
    "resnet18": lambda: resnet([2, 2, 2, 2], False),
    "resnet18_batch_8": lambda: resnet([2, 2, 2, 2], False, 8),
    "resnet50": lambda: resnet([3, 4, 6, 3], True),
    "mobilenet_v2": mobilenet_v2,
    "depthwise": lambda: one_op((1, 128, 56, 56), lambda g, x: g.conv(x, 128, 128, 3, groups=128)),
    "max_pool": lambda: one_op(
        (1, 64, 112, 112),
        lambda g, x: g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    ),
    "resize_nearest": lambda: doubled("nearest"),
    "resize_linear": lambda: doubled("linear"),
}
