"""A seeded sample of the products, attention and convolutions in well-known models."""

import random

from .definitions import attention, conv, matmul
from .library import Case

# Width, hidden width, heads, groups of heads, head size and vocabulary.
ENCODERS = {
    "MiniLM": (384, 1536, 12, 12, 32, 30_522),
    "BERT-base, ViT-B": (768, 3072, 12, 12, 64, 30_522),
    "BERT-large, ViT-L": (1024, 4096, 16, 16, 64, 30_522),
    "Whisper-tiny": (384, 1536, 6, 6, 64, 51_865),
    "Whisper-large": (1280, 5120, 20, 20, 64, 51_866),
    "T5-small": (512, 2048, 8, 8, 64, 32_128),
    "Stable Diffusion": (320, 1280, 8, 8, 40, 0),
}
DECODERS = {
    "GPT-2": (768, 3072, 12, 12, 64, 50_257),
    "SmolLM2": (576, 1536, 9, 3, 64, 49_152),
    "Qwen2.5 0.5B": (896, 4864, 14, 2, 64, 151_936),
    "Llama 3.2 1B": (2048, 8192, 32, 8, 64, 128_256),
    "Llama 3.2 3B": (3072, 8192, 24, 8, 128, 128_256),
    "Llama 3.1 8B": (4096, 14_336, 32, 8, 128, 128_256),
    "Phi-2": (2560, 10_240, 32, 32, 80, 51_200),
    "Phi-3": (3072, 8192, 32, 32, 96, 32_064),
    "Gemma 2B": (2048, 16_384, 8, 1, 256, 256_000),
}
ENCODER_ROWS = [16, 77, 128, 197, 512, 1500, 1576, 4096]
DECODER_ROWS = [1, 2, 4, 8, 16, 32, 64, 128, 512, 2048]

# Channels, side, filters, channels of a group, taps and stride.
CONVOLUTIONS = {
    "ResNet": [
        (3, 224, 64, 3, 7, 2),
        *((c, side, c, c, 3, 1) for c, side in [(64, 56), (128, 28), (256, 14), (512, 7)]),
        *((c, side, 4 * c, c, 1, 1) for c, side in [(64, 56), (128, 28), (256, 14), (512, 7)]),
        *((4 * c, side, c, 4 * c, 1, 1) for c, side in [(64, 56), (256, 14), (512, 7)]),
        (128, 56, 128, 128, 3, 2),
        (512, 28, 1024, 512, 1, 2),
    ],
    "ResNeXt": [(256, 28, 256, 8, 3, 1), (512, 14, 512, 16, 3, 1)],
    "VGG": [(64, 112, 128, 64, 3, 1), (256, 56, 256, 256, 3, 1), (512, 28, 512, 512, 3, 1)],
    "MobileNet, EfficientNet": [
        (3, 224, 32, 3, 3, 2),
        (96, 112, 96, 1, 3, 2),
        (144, 56, 144, 1, 3, 1),
        (672, 14, 672, 1, 5, 1),
        (24, 56, 144, 24, 1, 1),
        (576, 14, 96, 576, 1, 1),
    ],
    "ConvNeXt, ViT": [(96, 56, 96, 1, 7, 1), (384, 14, 384, 1, 7, 1), (3, 224, 768, 3, 16, 16)],
    "YOLO": [(32, 160, 64, 32, 3, 2), (64, 80, 64, 64, 3, 1), (384, 40, 128, 384, 1, 1)],
    "Stable Diffusion": [(320, 64, 320, 320, 3, 1), (1280, 16, 1280, 1280, 3, 1)],
}
DTYPES = ["float16", "float16", "float16", "bfloat16", "bfloat16", "float32"]


def _product(draw: random.Random) -> Case:
    family, rows = draw.choice([(ENCODERS, ENCODER_ROWS), (DECODERS, DECODER_ROWS)])
    width, hidden, heads, groups, size, vocabulary = draw.choice(list(family.values()))
    layers = [((heads + 2 * groups) * size, width), (width, heads * size)]
    layers += [(hidden, width), (width, hidden)]
    m = draw.choice(rows)
    n, k = draw.choice(layers + ([(vocabulary, width)] if vocabulary and m <= 512 else []))
    return matmul(m, n, k, draw.choice(DTYPES), linear=draw.random() < 0.7)


def _attention(draw: random.Random) -> Case:
    decodes, dtype = draw.random() < 0.6, draw.choice(DTYPES)
    _, _, heads, groups, size, _ = draw.choice(list((DECODERS if decodes else ENCODERS).values()))
    if decodes and draw.random() < 0.5:
        batch, keys = draw.choice([1, 8]), draw.choice([512, 2048, 8192])
        return attention((batch, heads, 1, size), groups, keys, dtype, causal=False)
    batch, length = draw.choice([(1, 128), (32, 128), (8, 197), (1, 512), (8, 512), (1, 2048)])
    return attention((batch, heads, length, size), groups, length, dtype, causal=decodes)


def _convolution(draw: random.Random) -> Case:
    layers = [layer for family in CONVOLUTIONS.values() for layer in family]
    channels, side, filters, grouped, taps, stride = draw.choice(layers)
    x = (draw.choice([1, 8, 32]), channels, side, side)
    return conv(x, (filters, grouped, taps, taps), stride, draw.choice(DTYPES))


def sample(seed: int) -> list[Case]:
    """100 products, 50 attentions and 60 convolutions, all different."""
    draw, cases = random.Random(seed), dict[tuple[str, str], Case]()
    for make, total in [(_product, 100), (_attention, 150), (_convolution, 210)]:
        while len(cases) < total:
            case = make(draw)
            cases[case.name, case.dtype] = case
    return list(cases.values())
