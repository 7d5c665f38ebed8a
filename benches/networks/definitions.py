"""The models and layers, with the speed that each should reach."""

from dataclasses import replace

from .library import Array, Arrays, Cache, Case, Library, Shape


def bert(batch: int, length: int, dtype: str = "float16") -> Case:
    layers, width, heads = 12, 768, 12
    shapes: dict[str, Shape] = {"tokens": (30522, width), "positions": (512, width)}
    sizes = {"qkv": (3, 1), "mix": (1, 1), "expand": (4, 1), "contract": (1, 4)}
    for layer in range(layers):
        for name, (outputs, inputs) in sizes.items():
            shapes[f"{layer}.{name}"] = (outputs * width, inputs * width)
            shapes[f"{layer}.{name}.bias"] = (outputs * width,)
    norms = ["norm", *(f"{layer}.norm{n}" for layer in range(layers) for n in (1, 2))]
    shapes |= {f"{norm}.{part}": (width,) for norm in norms for part in ("scale", "bias")}

    def run(lib: Library, w: Arrays, inputs: Arrays) -> Array:
        def linear(x: Array, name: str) -> Array:
            return lib.linear(x, w[name], w[f"{name}.bias"])

        def norm(x: Array, name: str) -> Array:
            return lib.layer_norm(x, w[f"{name}.scale"], w[f"{name}.bias"])

        x = norm(lib.embed(w["tokens"], inputs["ids"]) + w["positions"][:length], "norm")
        for layer in range(layers):
            qkv = linear(x, f"{layer}.qkv").reshape((batch, length, 3, heads, -1))
            qkv = lib.permute(qkv, (2, 0, 3, 1, 4))
            mixed = lib.permute(lib.attention(qkv[0], qkv[1], qkv[2], False), (0, 2, 1, 3))
            mixed = mixed.reshape((batch, length, width))
            x = norm(linear(mixed, f"{layer}.mix") + x, f"{layer}.norm1")
            hidden = lib.activate(linear(x, f"{layer}.expand"), "gelu")
            x = norm(linear(hidden, f"{layer}.contract") + x, f"{layer}.norm2")
        return x

    return Case(f"bert_{batch}x{length}", dtype, shapes, {"ids": (batch, length)}, run)


def resnet(batch: int, dtype: str = "float16") -> Case:
    """The sixteen bottleneck blocks of ResNet-50, with batch norm folded into the convolutions."""
    blocks, shapes, channels = [], dict[str, Shape](), 64
    for stage, count in enumerate((3, 4, 6, 3)):
        for block in range(count):
            name, inner = f"{stage}.{block}", 64 << stage
            blocks.append((name, 2 if stage and not block else 1))
            sizes = {"in": (inner, channels, 1), "mid": (inner, inner, 3)}
            sizes["out"] = (4 * inner, inner, 1)
            if not block:
                sizes["skip"] = (4 * inner, channels, 1)
            for part, (outputs, inputs, taps) in sizes.items():
                shapes[f"{name}.{part}"] = (outputs, inputs, taps, taps)
                shapes[f"{name}.{part}.bias"] = (outputs,)
            channels = 4 * inner

    def run(lib: Library, w: Arrays, inputs: Arrays) -> Array:
        def conv(x: Array, name: str, stride: int = 1) -> Array:
            return lib.conv(x, w[name], w[f"{name}.bias"], stride, shapes[name][-1] // 2)

        x = inputs["x"]
        for name, stride in blocks:
            y = lib.activate(conv(x, f"{name}.in"), "relu")
            y = conv(lib.activate(conv(y, f"{name}.mid", stride), "relu"), f"{name}.out")
            skip = conv(x, f"{name}.skip", stride) if f"{name}.skip" in w else x
            x = lib.activate(y + skip, "relu")
        return x

    return Case(f"resnet_{batch}", dtype, shapes, {"x": (batch, 64, 56, 56)}, run)


def llama(name: str, tokens: int, used: int) -> Case:
    """Llama 3.2 1B on so many tokens after `used` others. A prompt gives only its last logits."""
    layers, width, hidden, heads, groups = 16, 2048, 8192, 32, 8
    shared = width // heads * groups
    sizes = {"q": (width, width), "k": (shared, width), "v": (shared, width), "o": (width, width)}
    sizes |= {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    shapes: dict[str, Shape] = {"tokens": (128_256, width), "norm.scale": (width,)}
    for layer in range(layers):
        shapes |= {f"{layer}.{part}": shape for part, shape in sizes.items()}
        shapes |= {f"{layer}.norm{n}.scale": (width,) for n in (1, 2)}

    def run(lib: Library, w: Arrays, inputs: Arrays) -> Array:
        x = lib.embed(w["tokens"], inputs["ids"])
        for layer in range(layers):
            y = lib.rms_norm(x, w[f"{layer}.norm1.scale"])
            parts = (lib.linear(y, w[f"{layer}.{part}"]) for part in "qkv")
            q, k, v = (lib.permute(it.reshape((1, tokens, -1, 64)), (0, 2, 1, 3)) for it in parts)
            mixed = lib.permute(lib.cached_attention(q, k, v, layer), (0, 2, 1, 3))
            x = x + lib.linear(mixed.reshape((1, tokens, width)), w[f"{layer}.o"])
            y = lib.rms_norm(x, w[f"{layer}.norm2.scale"])
            gate = lib.activate(lib.linear(y, w[f"{layer}.gate"]), "silu")
            x = x + lib.linear(gate * lib.linear(y, w[f"{layer}.up"]), w[f"{layer}.down"])
        return lib.linear(lib.rms_norm(x if used else x[:, -1:], w["norm.scale"]), w["tokens"])

    cache = Cache(layers, (1, groups, 2304, 64), used)
    return Case(name, "float16", shapes, {"ids": (1, tokens)}, run, cache=cache)


def matmul(m: int, n: int, k: int, dtype: str, *, linear: bool) -> Case:
    """The weights are `[n, k]` as in a linear layer, or else `[k, n]` as exporters store them."""

    def run(lib: Library, w: Arrays, inputs: Arrays) -> Array:
        return lib.linear(inputs["x"], w["w"]) if linear else inputs["x"] @ w["w"]

    name = f"{'linear' if linear else 'matmul'}_{m}x{n}x{k}"
    return Case(name, dtype, {"w": (n, k) if linear else (k, n)}, {"x": (m, k)}, run)


def attention(q: Shape, groups: int, keys: int, dtype: str, *, causal: bool) -> Case:
    def run(lib: Library, _: Arrays, inputs: Arrays) -> Array:
        return lib.attention(inputs["q"], inputs["k"], inputs["v"], causal)

    name = f"{'causal' if causal else 'attention'}_{'x'.join(map(str, q))}_on_{groups}x{keys}"
    cache = (q[0], groups, keys, q[3])
    return Case(name, dtype, {}, {"q": q, "k": cache, "v": cache}, run)


def conv(x: Shape, weight: Shape, stride: int, dtype: str) -> Case:
    padding = 0 if stride == weight[-1] else weight[-1] // 2

    def run(lib: Library, w: Arrays, inputs: Arrays) -> Array:
        return lib.conv(inputs["x"], w["w"], None, stride, padding)

    name = f"conv_{'x'.join(map(str, x))}_by_{'x'.join(map(str, weight))}_stride_{stride}"
    return Case(name, dtype, {"w": weight}, {"x": x}, run)


def _aimed(case: Case, name: str | None = None, **targets: float) -> Case:
    return replace(case, name=name or case.name, targets=targets)


_HEADS = ((1, 32, 4096, 128), 32, 4096)
CASES = [
    _aimed(bert(32, 128), cuda=1.1, wgpu=0.45),
    _aimed(bert(8, 512), cuda=1.0, wgpu=0.4),
    _aimed(bert(1, 16), cuda=1.2, wgpu=0.55),
    _aimed(resnet(32), cuda=1.1, wgpu=0.55),
    _aimed(llama("llama_prompt", 2048, 0), cuda=1.0, wgpu=0.4),
    _aimed(llama("llama_1_token", 1, 2048), cuda=1.25, wgpu=0.8),
    _aimed(llama("llama_8_tokens", 8, 2048), cuda=1.2, wgpu=0.6),
    _aimed(attention(*_HEADS, "bfloat16", causal=True), "attention_bf16", cuda=0.8),
    _aimed(attention(*_HEADS, "float16", causal=True), "attention_f16", wgpu=0.2),
    _aimed(conv((32, 256, 28, 28), (256, 256, 3, 3), 1, "float16"), "conv", cuda=0.8, wgpu=0.35),
    _aimed(conv((32, 144, 56, 56), (144, 1, 3, 3), 1, "float32"), "depthwise", cuda=1.0, wgpu=0.9),
    _aimed(matmul(4096, 50_257, 768, "float16", linear=False), "logits", cuda=1.5, wgpu=0.8),
    _aimed(bert(32, 128, "float32"), "bert_32x128_f32"),
    _aimed(resnet(32, "float32"), "resnet_32_f32"),
]
