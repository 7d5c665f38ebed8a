"""Seeded random kernels, whose results are defined to the bit.

They have nested branches, loops and switches with early exits, calls with pointers, arrays with
run-time indices, barriers, atomics and subgroup sums. No two invocations race, every float is
exact, and nothing depends on a subgroup's size. They assume one thing beyond WGSL: that lanes which
call one subgroup function together in divergent code also call the next together.
"""

import math
from random import Random
from typing import Any

import numpy as np
import registry_host as rh
from cases import Array

SHAPES = [
    (1, 1, 1),
    (3, 1, 1),
    (7, 5, 1),
    (32, 1, 1),
    (8, 8, 1),
    (96, 1, 1),
    (4, 4, 4),
    (256, 1, 1),
]
GRID = (3, 2, 2)
SCALARS = ["a", "b", "c", "d"]
HEAD = """
struct Params { seed: u32, trips: u32, table: vec4u }
@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> data: array<u32>;
@group(1) @binding(0) var<storage, read_write> results: array<array<u32, 8>>;
@group(1) @binding(1) var<storage, read_write> totals: array<atomic<u32>, 12>;
var<workgroup> staged: array<u32, SIZE>;
var<workgroup> tally: atomic<u32>;
var<private> kept: u32;
var<private> own: u32;
"""


class Writer:
    """Writes one kernel. Every expression is a `u32` that isn't constant, unless its name says."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.shape = SHAPES[seed % len(SHAPES)]
        self.names = 0
        self.functions = 0
        self.counters: list[str] = []

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def constant(self) -> str:
        return f"{self.pick(1, 2, 3, 7, 8, 31, 255, 1 << 31, self.random.getrandbits(32))}u"

    def expression(self, depth: int = 2) -> str:
        if depth == 0:
            return self.pick(*SCALARS * 2, *self.counters * 2, "kept", "params.seed", "v.x", "v.z")
        x, y = self.expression(depth - 1), self.expression(self.random.randrange(depth))
        operator, z = self.pick(*"+-*/%&|^"), self.expression(0)
        counts = ["countOneBits", "countLeadingZeros", "countTrailingZeros", "firstTrailingBit"]
        # A compiler treats a word differently if it knows that some of its bytes are zero.
        word = self.pick(x, f"({x} & 1u)", f"({x} % 3u)", f"({x} >> 24u)", f"({x} << 16u)")
        packed = [
            f"dot4U8Packed({word}, {y})",
            f"u32(dot4I8Packed({word}, {y}))",
            f"pack4xU8(unpack4xU8({word}).wzyx + vec4u({y}))",
            f"pack4xI8Clamp(unpack4xI8({word}) * (i32({y}) % 5))",
            f"unpack4xU8({word})[{y} % 4u]",
            f"pack4x8unorm(unpack4x8unorm({word}).yzwx)",
            f"pack2x16snorm(unpack2x16snorm({word}).yx)",
        ]
        fields = [
            f"extractBits({x}, {y} % 16u, 9u)",
            f"u32(extractBits(i32({x}), {self.pick('5u', f'{z} % 36u')}, {y} % 36u))",
            f"insertBits({x}, {z}, {y} % 36u, {self.pick('7u', f'{z} % 36u')})",
        ]
        forms = [
            f"({x} {operator} {y})",
            f"({x} {self.pick(*'+-*^')} {y})",
            f"({x} {operator} {self.constant()})",
            f"({x} {self.pick('<<', '>>')} ({y} & 31u))",
            f"u32(i32({x}) {self.pick(*'/%*')} i32({y}))",
            f"u32({self.pick('min', 'max')}(i32({x}), i32({y})) >> 3u)",
            f"{self.pick(*counts, 'reverseBits', 'firstLeadingBit', '~')}({x})",
            self.pick(*fields),
            self.pick(*packed),
            f"dot(clamp(vec2u({x}, {y}), v.xy >> vec2u(9u), v.xy), vec2u({z}, 3u))",
            f"data[{x} % arrayLength(&data)]",
            f"data[own + ({x} & {self.pick(0, 1)}u)]",
            f"{self.pick('many', 'few')}[{x} % 3u * {self.pick(0, 1)}u]",
            f"(many[{x} % 20u] + params.table[{y} % 4u])",
            f"u32(abs(floor(f32({x} & 255u) * 0.25 - f32({y} & 63u) * f32(a & 7u))))",
        ]
        kind = self.random.randrange(len(forms) + 1)
        return forms[kind] if kind < len(forms) else f"select({x}, {y}, {self.condition()})"

    def condition(self) -> str:
        x, y = self.expression(1), self.expression(0)
        uniform = f"{self.pick('params.seed', *self.counters)} % 3u == 1u"
        simple = self.pick(f"{x} % 3u == 0u", f"({x} & 4u) != 0u", f"({x}) < ({y})", uniform)
        if self.random.random() < 0.2:
            return f"({simple}) {self.pick('&&', '||')} ({self.condition()})"
        return simple

    def block(self, depth: int, exits: list[str]) -> str:
        lines = [self.statement(depth, exits) for _ in range(self.random.randint(1, 3))]
        return "{\n" + "\n".join(lines) + "\n}"

    def loop(self, depth: int, exits: list[str]) -> str:
        self.names += 1
        i = f"i{self.names}"
        trips = self.pick("3u", "params.trips", f"{self.pick(*SCALARS)} % 5u")
        self.counters.append(i)
        body = self.block(depth - 1, [*exits, "break;", "continue;"])
        self.counters.pop()
        if self.random.random() < 0.6:
            return f"for (var {i} = 0u; {i} < {trips}; {i}++) {body}"
        ending = f"continuing {{ {i}++; break if {i} >= {trips}; }}"
        return f"var {i} = 0u;\nloop {{ {body} {ending} }}\n{self.pick(*SCALARS)} += {i};"

    def statement(self, depth: int, exits: list[str]) -> str:
        target, x = self.pick(*SCALARS), self.expression()
        kind = self.random.randrange(16 if depth else 10)
        if kind == 7 and exits:
            change = self.pick("", f"{target} ^= {x};")
            return f"if {self.condition()} {{ {change} {self.pick(*exits)} }}"
        if kind == 8 and self.functions:
            function = f"f{self.random.randrange(self.functions)}"
            return f"{{ let r = {function}({x}, &few[{target} % 3u]); {target} += r; }}"
        if kind in (10, 11):
            otherwise = self.pick("", f"else {self.block(depth - 1, exits)}")
            return f"if {self.condition()} {self.block(depth - 1, exits)} {otherwise}"
        if kind == 12:
            first, second = (self.block(depth - 1, [*exits, "break;"]) for _ in range(2))
            return f"switch {x} % 5u {{ case 0u, 3u {first} case 1u {{}} default {second} }}"
        if kind > 12:
            return self.loop(depth, exits)
        publish = f"if subgroupElect() {{ atomicAdd(&totals[{self.random.randrange(9, 12)}], s); }}"
        change, group = self.pick(("Add", 0), ("Xor", 3), ("Max", 6))
        return self.pick(
            f"{target} = {x};",
            f"{target} += {x};",
            f"{target} ^= {x};",
            f"{{ let t = {target}; {target} = d; d = t + 1u; }}",
            f"kept = kept * 3u + {x};",
            f"{self.pick('few[', 'many[')}{target} % 3u] = {x};",
            f"many[{target} % 20u] += {x};",
            f"v = v.yzx + vec3u({x}, {target}, 5u);",
            f"results[own][7] += {x};",
            f"atomic{change}(&totals[{group}u + {target} % 3u], {x});",
            f"{{ let s = subgroupAdd({x}); {publish} }}",
        )

    def locals(self, start: str) -> str:
        return (
            f"var a = {start}; var b = data[own]; var c = params.seed; var d = {self.constant()};\n"
            "var v = vec3u(a, b, 1u); var few = array(b, 2u, a); var many: array<u32, 20>;"
        )

    def function(self) -> str:
        body = self.block(2, ["return a;", "return kept;"])
        self.functions += 1
        return (
            f"fn f{self.functions - 1}(x: u32, p: ptr<function, u32>) -> u32 {{\n"
            f"{self.locals('x + *p')}\n{body}\n*p += b;\nreturn a + c + d;\n}}"
        )

    def exchange(self) -> str:
        """Passes values through workgroup memory, in control flow that is uniform."""
        passing = (
            f"staged[i] += {self.expression()}; atomicAdd(&tally, a); workgroupBarrier();\n"
            f"{self.pick(*SCALARS)} += staged[{self.expression(1)} % SIZE] + atomicLoad(&tally);\n"
            f"workgroupBarrier();\n{self.block(1, [])}"
        )
        around = self.pick("", "for (var k = 0u; k < params.trips; k++)", "if group.x != 1u")
        return f"{around} {{\n{passing}\n}}"

    def kernel(self) -> str:
        functions = [self.function() for _ in range(self.random.randrange(3))]
        save = "save(array(a, b, c, d, v.x ^ v.y ^ v.z, few[0] + few[1] + few[2], many[a % 20u]));"
        parts = [self.block(3, []), self.exchange(), self.block(2, []), self.exchange()]
        parts.append(self.block(3, [f"{save} return;"]))
        return "\n".join(
            [
                f"enable subgroups;\nconst SIZE = {math.prod(self.shape)}u;{HEAD}",
                "fn save(values: array<u32, 7>) {",
                "for (var k = 0; k < 7; k++) { results[own][k] = values[k] + kept; }\n}",
                *functions,
                f"@compute @workgroup_size{self.shape}",
                "fn main(@builtin(workgroup_id) group: vec3u,",
                "@builtin(num_workgroups) grid: vec3u, @builtin(local_invocation_index) i: u32,",
                "@builtin(global_invocation_id) id: vec3u) {",
                "own = ((group.z * grid.y + group.y) * grid.x + group.x) * SIZE + i;",
                self.locals("id.x + 100u * id.y + 10000u * id.z"),
                *parts,
                save + "\n}",
            ]
        )


def source(seed: int) -> str:
    return Writer(seed).kernel()


def run(device: rh.Device, seed: int) -> Array:
    """All that the kernel of this seed writes."""
    writer, numbers = Writer(seed), np.random.default_rng(seed)
    count = math.prod(writer.shape) * math.prod(GRID)
    data = numbers.integers(0, 1 << 32, count + 1, dtype=np.uint32)
    data >>= numbers.integers(0, 32, count + 1, dtype=np.uint32)
    params = {"seed": seed * 2654435761 % (1 << 32), "trips": 2 + seed % 3, "table": [5, 0, 9, 77]}
    given = {"params": params, "data": data, "results": ((count, 8), "u32"), "totals": (12, "u32")}
    written = rh.CustomKernel.wgsl(writer.kernel()).run(given, workgroups=GRID, device=device)
    return np.append(written["results"].numpy(), written["totals"].numpy())
