"""The inputs of each kernel in this folder, and what NumPy or plain Python says it must give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
COUNT = 256


@dataclass
class Case:
    """Binding 1 is the output. It starts as `start`, or else as zeros.

    `edits` replace text in the kernel's source.
    """

    inputs: dict[str, Array]
    expected: Array
    grid: tuple[int, int, int] = (COUNT // 64, 1, 1)
    rtol: Any = 0.0
    atol: Any = 0.0
    start: Array | None = None
    modes: Sequence[str] = field(default=("checked", "trusted"))
    edits: dict[str, str] = field(default_factory=dict)
    # Columns of integers that hold the bits of an f32, and that are compared as such.
    float_bits: slice | None = None


def mistakes(actual: Array, case: Case) -> str:
    expected = case.expected
    right = actual == expected
    if expected.dtype.kind == "f":
        right |= abs(actual - expected) <= case.atol + case.rtol * abs(expected)
        right |= np.isnan(actual) & np.isnan(expected)
    if case.float_bits:
        got, wanted = (it.view(np.float32)[:, case.float_bits] for it in (actual, expected))
        right[:, case.float_bits] |= np.isclose(got, wanted, rtol=3e-7, atol=0)
    first_in_column = {place[-1]: tuple(place) for place in np.argwhere(~right)[::-1].tolist()}
    places = list(first_in_column.values())[:8]
    return "; ".join(f"{at}: {actual[at]}, not {expected[at]}" for at in places)


def random() -> np.random.Generator:
    return np.random.default_rng(7)


def words(count: int = COUNT) -> Array:
    return random().integers(0, 1000, count, dtype=np.uint32)


def table(columns: Sequence[Any], dtype: Any) -> Array:
    return np.column_stack([np.asarray(column).astype(dtype) for column in columns])


def integers(dtype: Any) -> Case:
    info = np.iinfo(dtype)
    bits, low, high = info.bits, int(info.min), int(info.max)

    def wrap(value: int) -> int:
        return (value - low) % (1 << bits) + low

    def divide(a: int, b: int) -> tuple[int, int]:
        if b == 0 or (a, b) == (low, -1):
            return a, 0
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return quotient, a - quotient * b

    folded = 0
    for i in range(9):
        j = wrap(i - 4)
        folded = folded * 31 + sum(divide(100, j)) + (j >> 1) + (j << i * 9 % bits) + min(j, 2)

    def row(index: int, a: int, b: int) -> list[int]:
        digits = format(a % (1 << bits), f"0{bits}b")
        offset = min(b & 63, bits)
        count = min(index % 40, bits - offset)
        ones = (1 << count) - 1
        part = a >> offset & ones
        if low and count and part >> (count - 1):
            part -= 1 << count
        largest = high - (high >> 24)
        values = [a + b, a - b, a * b, *divide(a, b), divide(a, 7)[0], divide(a, 8)[1]]
        values += [a & b, a | b, a ^ b, ~a, a << b % bits, a >> b % bits, min(a, b), max(a, b)]
        values += [min(max(a, 3), 1000), abs(a), max(a, b)]
        values += [(a >= b) + 2 * (a == b) + 4 * (a != 0 and b > 5)]
        values += [((a + 5) * 3 - 9 + b + 1) << 2, a * b + b * 3, digits.count("1")]
        values += [bits - len(digits.lstrip("0")), bits - len(digits.rstrip("0"))]
        values += [int(digits[::-1], 2), max(a, ~a).bit_length() - 1, (a & -a).bit_length() - 1]
        values += [part, a & ~(ones << offset) | (b & ones) << offset]
        values += [min(int(np.float32(dtype(a))), largest), bool(a) != bool(b), folded]
        return [wrap(value) for value in values]

    edges = [wrap(value) for value in (0, 1, -1, 2, -7, 31, 33, 64, low, high)]
    pairs = random().integers(low, high, (COUNT, 2), dtype=dtype)
    pairs[:100] = np.array([(a, b) for a in edges for b in edges], dtype)
    pairs[100:180, 1] >>= dtype(bits - 10)
    rows = [row(index, a, b) for index, (a, b) in enumerate(pairs.tolist())]
    return Case({"buffer0": pairs}, np.array(rows, dtype))


def widths() -> Case:
    wide = random().integers(0, 1 << 64, COUNT, dtype=np.uint64)
    unsigned, signed = wide.astype(np.uint32), wide.astype(np.int32)
    columns = [unsigned, signed, unsigned, signed, signed, unsigned, unsigned, signed]
    columns += [np.where(signed < 0, 3e10, 1.5e10), np.zeros(COUNT)]
    return Case({"buffer0": wide}, table(columns, np.uint64))


def fields() -> Case:
    x, y, z, w = 0x9E3779B9, 0x7F4A7C15, 0xF39CC06A, 0x5CEDC834
    lookup = [5, 0, 9, 77]

    # These work on strings of binary digits, lowest first.
    def digits(word: int) -> str:
        return f"{word:032b}"[::-1]

    def extract(word: int, offset: int, count: int, signed: bool = False) -> int:
        part = digits(word)[offset : offset + count] or "0"
        return int(part.ljust(32, part[-1] if signed else "0")[::-1], 2)

    def insert(word: int, new: int, offset: int, count: int) -> int:
        whole = digits(word)[:offset] + digits(new)[:count] + digits(word)[offset + count :]
        return int(whole[:32][::-1], 2)

    def row(offset: int, count: int) -> list[int]:
        at = [extract(x, offset % 16, 9), extract(y, 3, count % 16)]
        at += [insert(x, y, offset % 16, 1), insert(x, z, 0, count % 16)]
        values = [lookup[index % 4] for index in at]
        values += [extract(word, offset, count) for word in (z, w)]
        values += [extract(word, offset, count, signed=True) for word in (x, y)]
        values += [insert(*pair, offset, count) for pair in ((x, z), (y, w), (w, x))]
        return [*values, extract(x, offset, count)]

    edges = [0, 1, 2, 3, 5, 8, 13, 16, 19, 24, 30, 31, 32, 33, 64, (1 << 32) - 1]
    places = [(offset, count) for offset in edges for count in edges]
    inputs = {"buffer0": places, "uniform2": [x, y, z, w, *lookup]}
    arrays = {name: np.array(values, np.uint32) for name, values in inputs.items()}
    return Case(arrays, np.array([row(*place) for place in places], np.uint32))


def floats(dtype: Any, extremes: bool = True) -> Case:
    info = np.finfo(dtype)
    data = random().uniform(-4, 4, (COUNT, 4)).astype(dtype)
    edges = [0, 0.5, -2.5, 1.5, info.smallest_subnormal * 5, -info.tiny, info.max, np.inf]
    pairs = [(a, b) for a in edges for b in edges]
    if not extremes:
        pairs = [(a, b) for a in edges[:4] for b in edges[1:4]]
    data[: len(pairs), :2] = pairs
    a, b, c, d = data.astype(np.float64).T
    exact = [a + b, a - b, a * b, a / b, np.sqrt(abs(a)), -a, np.floor(a), np.ceil(a), np.rint(a)]
    exact += [np.trunc(a), a - np.floor(a), np.sign(a), np.minimum(a, b), np.maximum(a, b)]
    # C leaves the exponent of an infinity open, and Windows gives -1.
    fraction, exponent = np.frexp(a)
    exact += [a.clip(0, 1), a <= b, np.trunc(a), fraction, np.where(np.isinf(a), 0, exponent)]
    exact += [np.ldexp(a, np.arange(COUNT) % 16 - 8), (a < b) + 2 * (a != b), np.trunc(c)]
    t = ((c + 1) / 3).clip(0, 1)
    near = [c * c + c, np.fmod(c, 0.75), c * (1 - d) + 2 * d, t * t * (3 - 2 * t)]
    near += [abs(c) ** -0.5, np.radians(c) + np.degrees(c)]
    slack = np.array([0] * len(exact) + [float(info.eps)] * len(near))
    return Case({"buffer0": data}, table(exact + near, dtype), rtol=4 * slack, atol=16 * slack)


def transcendentals() -> Case:
    data = (random().uniform(-1, 1, (COUNT, 2)) * [6, 0.99]).astype(np.float32)
    data[:40] *= np.logspace(-6, 0, 40, dtype=np.float32)[:, None]
    x, unit = data.astype(np.float64).T
    lowered = (data[:, 0] - np.float32(135)).astype(np.float64)
    columns = [np.exp(x), np.exp2(x), np.log(abs(x)), np.log2(abs(x)), abs(x) ** unit, np.sin(x)]
    columns += [np.cos(x), np.tan(unit), np.sinh(x), np.cosh(x), np.tanh(x), np.arcsin(unit)]
    columns += [np.arccos(unit), np.arctan(x), np.arctan2(unit, x), np.arcsinh(x)]
    columns += [np.arccosh(abs(x) + 1.5), np.arctanh(unit), np.exp2(lowered + 120), np.exp(unit)]
    rtol, atol = np.full(20, 3e-6), np.zeros(20)
    atol[[2, 3, 5, 6, 7]] = 2e-6
    atol[18], rtol[19] = 2.0**-28, 2e-3
    return Case({"buffer0": data}, table(columns, np.float32), rtol=rtol, atol=atol)


def conversions() -> Case:
    data = random().uniform(-1.3, 1.3, (COUNT, 4)).astype(np.float32)
    v = data.astype(np.float64)
    large, word = v[:, 0] * 2.0**32, data[:, 1:2].copy().view(np.uint32)
    small = (data * np.float32(200)).astype(np.int32)

    def packed(parts: Array, dtype: Any) -> Array:
        return np.ascontiguousarray(parts.astype(dtype)).view(np.uint32)

    def normalized(parts: Array, dtype: Any) -> Array:
        info = np.iinfo(dtype)
        return packed(np.floor(0.5 + info.max * parts.clip(max(info.min, -1), 1)), dtype)

    def whole(low: float, high: float) -> Array:
        return large.clip(low, high).astype(np.int64)

    def restored(dtype: Any) -> Array:
        return packed((word.view(dtype) / np.iinfo(dtype).max).clip(-1), np.float32)

    factors = np.array([0x80FF0103], np.uint32)
    columns = [whole(0, 4294967040), whole(-(2**31), 2147483520), whole(-(2**31), 2**31 - 1)]
    columns += [large.astype(np.int64) >> 8, whole(-65504, 65504)]
    columns += [packed(v[:, :1].astype(np.float16), np.float32)]
    columns += [normalized(v, np.int8), normalized(v, np.uint8)]
    columns += [normalized(v[:, :2], np.int16), normalized(v[:, :2], np.uint16)]
    columns += [packed(v[:, 2:], np.float16), packed(v[:, [3, 2]], np.float16)]
    columns += [packed(small, np.int8), packed(small.clip(-128, 127), np.int8)]
    columns += [packed(small, np.uint8), packed(small.view(np.uint32).clip(0, 255), np.uint8)]
    columns += [word.view(t).astype(np.int64) @ factors.view(t) for t in (np.int8, np.uint8)]
    columns += [packed(v[:, :1], np.float64)[:, 1], word >> 4 | 5 << 28]
    columns += [restored(t) for t in (np.int8, np.uint8, np.int16, np.uint16)]
    halves = (word & 0xBFFFBFFF).view(np.float16)
    kept = (v > 1).any(1, keepdims=True) | (v < 0.5).all(1, keepdims=True)
    rest = [halves, np.tile([-2, 1], (COUNT, 1)), word.view(np.int8), word.view(np.uint8)]
    rest += [np.where(v > 0, v, v[:, ::-1]) * kept]
    columns += [packed(parts, np.float32) for parts in rest]
    return Case({"buffer0": data}, table(columns, np.uint32))


def matrices() -> Case:
    def row(i: int, columns: Array) -> Array:
        m, (a, b, c, _) = columns.T, columns
        wide, square = np.array([a[:2], a[2:], b[:2]]).T, m[:3, :3]
        ray, normal = a / np.linalg.norm(a), b / np.linalg.norm(b)
        depth = 0.5 * ray @ normal + np.sqrt(1 - 0.25 * (1 - (ray @ normal) ** 2))
        changed = columns.copy()
        changed[i % 4, i // 4 % 4] = 9
        parts = [m @ a, a @ m, (m @ m)[:, 2], (m.T * 2 + m / 2)[:, i % 4], wide @ b[:3]]
        parts += [(wide @ square)[:, 1], b[2:] @ wide, np.linalg.det(square), np.linalg.det(m)]
        parts += [a @ b, np.linalg.norm(a), np.linalg.norm(a - b), np.cross(a[:3], b[:3]), b[1]]
        parts += [a - 2 * (a @ b) * b, a if b @ c < 0 else -a, 0.5 * ray - depth * normal]
        return np.hstack([*parts, changed[1] + changed[2]])

    data = random().uniform(-1, 1, (COUNT, 4, 4)).astype(np.float32)
    rows = [row(i, columns) for i, columns in enumerate(data.astype(np.float64))]
    return Case({"buffer0": data}, np.array(rows, np.float32), atol=2e-6)


def control() -> Case:
    def row(x: int) -> list[int]:
        n, steps = x, 0
        while n > 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        total = 0
        for case in ((x + i) % 6 for i in range(5)):
            other = total + (0 if x > 500 else 100)
            if case != 1:
                total = {0: total + 1, 3: total + 1, 2: total * 2}.get(case, other) + 1000
        low, high = sorted([x % 5, x % 3])
        sums = sum(j * i for i in range(x % 11) for j in range(i))
        values = [steps, 21 if x % 7 % 2 else 12, total, x % 9 * 2]
        values += [next((i for i in range(8) if x >> i & 1), 99), (low * 10 + high) * (low != high)]
        values += [11 * (x % 2 == 0 or x % 3 == 0), sums * 2 + x % 11 % 2]
        return [*values, *((k + 1) * (k < x % 4) for k in range(3)), 7 * (x % 2 == 0)]

    return Case({"buffer0": words()}, np.array([row(x) for x in words().tolist()], np.uint32))


def exits() -> Case:
    def row(x: int) -> list[int]:
        path = [(x << 30) + 1]
        while path[-1] > 1 and len(path) <= (150 if x % 2 else 200):
            path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
        digits = [int(digit) for digit in reversed(str(x))]
        sums = sum(digit * (place + 101) for place, digit in enumerate(digits))
        keys = "".join(sorted(str((x >> 2 * at) % 8) for at in range(4)))
        squares = np.cumsum(np.arange(12) ** 2).tolist()
        past = next((trip for trip, total in enumerate(squares) if total > x), squares[-1])
        past = x - 990 if x >= 990 else past
        return [path[-1], max(path), len(path) - 1, len(digits), sums, int(keys), past, 0]

    data = words()
    data[:4] = 0, 7, 993, 999
    return Case({"buffer0": data}, np.array([row(x) for x in data.tolist()], np.uint64))


def variables() -> Case:
    primes = [n for n in range(2, 62) if all(n % d for d in range(2, n))]

    def histogram(x: int) -> int:
        return sum(i for i in range(x % 50) if i * 7 % 40 == x % 40)

    def row(x: int) -> list[int]:
        few = [i + 1 + 100 * (i == x % 4) for i in range(4)]
        v = [x * (i != x % 4) for i in range(4)]
        values = [histogram(x) + histogram(x + 1), primes[x % 18] + 4 + x % 3]
        values += [few[0] + 2 * few[1] + 3 * few[x // 4 % 4]]
        values += [(x + 3) * (x % 3 == 1) + 5 * (x % 20 == x // 2 % 20), x]
        return [*values, sum((x + i) ** 2 for i in range(0, 100, 3)), v[0] + 2 * v[1] + 3 * x, x]

    return Case({"buffer0": words()}, np.array([row(x) for x in words().tolist()], np.uint32))


def layout() -> Case:
    items = words(288 * 16).reshape(288, 16)
    rows = words(1200).reshape(300, 4)
    i = np.arange(288)
    local = np.column_stack([i % 4, i // 4 % 3, i // 12 % 2])
    group = np.column_stack([i // 24 % 2, i // 48 % 3, i // 144])
    expected = items.copy()
    expected.view(np.float32)[:, :3] = (group * [4, 3, 2] + local) * 0.5 + local
    expected[:, 3] = items[:, 3] + rows[i, i % 4] + 10 * (i % 4) + 3 + 77
    expected.view(np.float32)[:, [5, 14]] = [576, 8]
    expected[:, [6, 7, 11, 15]] = 0
    inputs = {
        "buffer0": np.append(np.array([77, 0, 0, 0], np.uint32), items),
        "uniform2": np.append(np.array([0.5, 0, 0, 0], np.float32).view(np.uint32), rows),
        "immediates": np.array([3, 0, 0, 0, 0, 10, 20, 30], np.uint32),
    }
    return Case(inputs, expected, (2, 3, 2))


def workgroup() -> Case:
    x = words(288).reshape(3, 96)
    sums = x.cumsum(1)
    second = sums[:, -1:] + sums[:, ::-1] + x[:, ::-1] % 2
    return Case({"buffer0": x}, table([sums.ravel(), second.ravel()], np.uint32), (3, 1, 1))


def booleans() -> Case:
    x, i = words(192).reshape(3, 64), np.arange(64)
    other = x[:, ::-1]
    columns = [other % 3 != 0, other + other % 2, other >> 3 & 1, other >> (i % 3 + 1) & 1]
    columns += [(x[:, 5:6] > 500) ^ (i % 2 == 1), x * 0]
    return Case({"buffer0": x}, table([it.ravel() for it in columns], np.uint32), (3, 1, 1))


def atomics() -> Case:
    x = words().astype(np.int64)
    total, wide = x.sum(), np.array([x.sum() << 30, x.max() << 30])
    values = [total + 4, -total, ((x - 500) % 2**32).max(), np.bitwise_or.reduce(x)]
    values += [np.bitwise_xor.reduce(x), np.bitwise_and.reduce(x | 0xFF00), x.min() + 7]
    values += [3 * (COUNT - 1), 3, total, x.min() - 500, x.max() - 500]
    values += [*wide.view(np.uint32), np.float32(total).view(np.uint32), 0]
    start = np.zeros(18, np.uint32)
    start[5:7] = 0xFFFFFFFF
    return Case({"buffer0": words()}, np.array(values).astype(np.uint32), start=start)


def warps(x: Array, size: int, width: int) -> list[Array]:
    return [group[i : i + width] for group in x.reshape(-1, size) for i in range(0, size, width)]


def subgroups(width: int = 32) -> Case:
    count = -(-76 // width)

    def rows(index: int, x: Array) -> Array:
        lane, factor = np.arange(len(x)), x % 2 + 1
        columns = [lane + 100 * (index % count) + 1000 * width, x.sum(), x.sum(), factor.prod()]
        columns += [x.min() - 500, x.max(), np.bitwise_and.reduce(x | 0xF0)]
        columns += [np.bitwise_or.reduce(x & 0x111), np.bitwise_xor.reduce(x), x.cumsum()]
        columns += [x.cumsum() - x, factor.cumprod(), factor.cumprod() // factor, (x > 30).all()]
        columns += [(x < 30).any(), (x % 2 << lane).sum() >> 10, x[0], x[3], x[x % 4], x[lane ^ 3]]
        columns += [
            np.roll(x, 2) * (lane >= 2),
            np.roll(x, -2) * (lane < min(len(x) - 2, 10)),
            x[lane & ~3 | 2],
        ]
        columns += [x[lane ^ 1], x[lane ^ 2], x[lane ^ 3], x.sum(), x.max(), count]
        return table(np.broadcast_arrays(*columns), np.float32)

    x = words(228)
    groups = warps(x.astype(np.int64), 76, width)
    expected = np.vstack([rows(i, warp) for i, warp in enumerate(groups)])
    return Case({"buffer0": x}, expected, (3, 1, 1))


def divergence(width: int = 32) -> Case:
    def rows(x: Array) -> Array:
        def ballot(active: Array) -> Array:
            return np.where(active, (1 << np.flatnonzero(active)).sum(), 0)

        even, low, stayed = x % 2 == 0, x % 4 < 2, x % 5 != 0
        trips = [(i < x % 8) & ((x % 3 != 0) | (i == 1)) for i in range(8)]
        small = ~np.any([(i < x % 5) & ((x + i) % 7 == 0) for i in range(5)], axis=0)
        last = stayed & ~((x > 300) & even)
        columns = [np.where(even, x @ even, (x * ~even).cumsum() - x), x * 0 + x.sum()]
        columns += [sum(active * (x @ active) for active in trips), small * (x @ small)]
        columns += [np.where(low, ballot(low), x[low.argmin()]), ballot(stayed)]
        return table([*columns, last * (x * last).max(), ballot(last)], np.uint32)

    x = words(4800)
    expected = np.vstack([rows(warp) for warp in warps(x.astype(np.int64), 48, width)])
    return Case({"buffer0": x}, expected, (100, 1, 1))


def bounds() -> Case:
    wild = random().integers(1001, 2**32 - 3, 64, dtype=np.uint32)
    wild[:3] = [1001, 1024, 2**31]
    inputs = {
        "buffer0": wild,
        "uniform2": np.arange(16, dtype=np.uint32),
        "buffer3": np.zeros(0, np.uint32),
    }
    return Case(inputs, np.full(64, 1 + 4 + 12, np.uint32), (1, 1, 1), modes=["checked"])


def matmul() -> Case:
    m, n, k = 256, 384, 72
    a, b = np.hsplit(random().uniform(-1, 1, (k, m + n)).astype(np.float32), [m])
    inputs = {"buffer0": a, "buffer2": b, "immediates": np.array([m, n, k], np.uint32)}
    expected = a.T.astype(np.float64) @ b
    return Case(inputs, expected.astype(np.float32), (n // 128, m // 128, 1), atol=2e-5)


CASES: dict[str, Callable[[], Case]] = {
    "integers_i32": partial(integers, np.int32),
    "integers_u32": partial(integers, np.uint32),
    "integers_i64": partial(integers, np.int64),
    "integers_u64": partial(integers, np.uint64),
    "widths": widths,
    "fields": fields,
    "floats_f16": partial(floats, np.float16),
    "floats_f32": partial(floats, np.float32),
    "floats_f64": partial(floats, np.float64),
    "transcendentals": transcendentals,
    "conversions": conversions,
    "matrices": matrices,
    "control": control,
    "exits": exits,
    "variables": variables,
    "layout": layout,
    "workgroup": workgroup,
    "booleans": booleans,
    "atomics": atomics,
    "matmul": matmul,
    "bounds": bounds,
    "subgroups": subgroups,
    "divergence": divergence,
}


def for_wgpu(name: str, subgroup_size: int) -> Case:
    """A case that asks only what WGSL promises. On cuda and cpu, the docs promise more."""
    sized = {"subgroups": subgroups, "divergence": divergence}
    case = sized[name](subgroup_size) if name in sized else CASES[name]()
    if name.startswith("floats"):
        # Subnormals may be flushed, and infinities give anything.
        case = floats(case.expected.dtype.type, extremes=False)
        # Division and square roots need not be correctly rounded.
        case.rtol[[3, 4]] = 3 * np.finfo(case.expected.dtype).eps
    elif name == "transcendentals":
        case.rtol, case.atol = np.maximum(case.rtol, 5e-4), np.full(20, 5e-4)
        # Column 18 passes through the subnormals.
        case.atol[[11, 12, 18]] = 7e-3
    elif name == "conversions":
        # Unpacking divides, which need not be correctly rounded, and a zero may have either sign.
        case.float_bits = slice(20, None)
    elif name == "divergence":
        # Lanes that reach one case of a `switch` by different values need not run together.
        case.edits = {"switch x % 4u": "switch x % 4u / 2u * 2u"}
    elif name == "bounds":
        # An index out of range may give zero in place of the last element, and a huge one may wrap.
        case.inputs["buffer0"] = case.inputs["buffer0"] % (1 << 20) + 1001
        case.inputs["uniform2"][12] = 0
        case.expected -= 12
    elif name == "subgroups":
        # Mesa 22.3 leaves a partial subgroup out of `num_subgroups`.
        case.atol = np.arange(29) // 28
    elif name == "variables":
        # It takes over five minutes to compile so long an array.
        case.edits = {"LARGE = 2000u": "LARGE = 50u"}
    return case
