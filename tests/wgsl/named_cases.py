"""Runs each kernel of `named/`, and compares what it writes with NumPy's answer."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import registry_host as rh
from cases import random, words
from numpy.testing import assert_array_equal


def load(name: str, entry: str | None = None) -> rh.CustomKernel:
    source = Path(__file__).with_name("named") / f"{name}.wgsl"
    return rh.CustomKernel.wgsl(source.read_text(), entry=entry)


def small(*shape: int) -> np.typing.NDArray[np.float32]:
    """Whole numbers, whose sums and products are exact in any order."""
    return random().integers(0, 20, shape).astype(np.float32)


def any_order(device: rh.Device) -> None:
    x, params = small(100), {"count": 90, "scale": 3}
    given = {"source": device.upload(x), "scaled": (100, "f32"), "params": params}
    written = load("any_order").run(given)
    assert list(written) == ["scaled"]
    assert_array_equal(written["scaled"].numpy(), 3 * x * (np.arange(100) < 90))


def in_place(device: rh.Device) -> None:
    start, params = small(1000, 8), {"dt": 0.5, "gravity": (0, -8, 2)}
    particles = device.upload(start)
    given = {"particles": particles, "params": params, "cells": ((16,), "u32")}
    written = load("in_place").run(given, invocations=1000)
    expected = start.copy()
    expected[:, 4:7] += [0, -4, 1]
    expected[:, :3] += expected[:, 4:7] / 2
    assert_array_equal(written["particles"].numpy()[:, :7], expected[:, :7])
    assert_array_equal(written["cells"].numpy(), np.bincount(start[:, 3].astype(int) % 16))
    assert_array_equal(particles.numpy(), start)


def in_a_graph(device: rh.Device) -> None:
    kernel, start = load("in_place"), small(64, 8)

    def two_steps(particles: rh.Tensor, dt: rh.Tensor) -> tuple[rh.Tensor, ...]:
        state = {"particles": particles * 1, "cells": ((4,), "u32")}
        for _ in range(2):
            state = kernel.run({**state, "params": {"dt": dt, "gravity": [4, 0, 0]}}, workgroups=2)
        return state["particles"], state["cells"]

    graph, particles = rh.Graph(two_steps), device.upload(start)
    for dt in 0.5, 2.0:
        moved, cells = graph(particles, dt)
        assert_array_equal(moved.numpy()[:, 0], start[:, 0] + 2 * dt * start[:, 4] + 12 * dt * dt)
        assert_array_equal(cells.numpy(), 2 * np.bincount(start[:, 3].astype(int) % 4))
    assert graph.compiled_signatures == 1
    assert_array_equal(particles.numpy(), start)


def writable_input(device: rh.Device) -> None:
    x = np.arange(-150, 150, dtype=np.int32)
    both = device.upload(x)
    written = load("writable_input").run({"left": both, "right": both, "bias": -7, "sums": both})
    assert_array_equal(written["sums"].numpy(), 2 * x - 7)
    assert_array_equal(written["left"].numpy(), x)
    assert written["bias"].numpy() == [-7]


def overrides(device: rh.Device) -> None:
    x = small(96)
    for given, gain, sign in ({"width": 48}, 2, 1), ({"width": 3, "gain": 0.5, 7: True}, 0.5, -1):
        width = given["width"]
        following = np.roll(x, -1) * (np.arange(96) % width < width - 1)
        written = load("overrides").run({"values": x}, overrides=given, device=device)
        assert_array_equal(written["values"].numpy(), sign * (following + width) * gain)


def uniforms(device: rh.Device) -> None:
    turn, table, directions = small(3, 3), small(1500, 4), [[1, 2, 3], [0, -1, 4]]
    lights = [{"direction": direction, "power": 2 + i} for i, direction in enumerate(directions)]
    given = {
        "count": 40,
        "scene": {"turn": turn, "squash": [1, 2, 3, 4], "lights": lights, "tint": 0.25},
        "table": table,
        "origin": (5, -6),
        "settings.shift": -100,
        "settings.rows": [0, 1, 29],
        "shaded": ((40, 4), np.float32),
    }
    i = np.arange(40)
    lit = (np.array(directions) @ turn * [[2], [3]])[i % 2]
    expected = np.column_stack([lit, np.full(40, 2 * 5 - 4 * 6 + 0.25 - 100)])
    expected += table[30 * i + np.array([0, 1, 29])[i % 3]]
    assert_array_equal(load("uniforms").run(given, device=device)["shaded"].numpy(), expected)


def entry_points(device: rh.Device) -> None:
    kernel, x = load("entry_points"), words(640)
    state = {"values": device.upload(x), "totals": (10, "u32"), "blocks": 10}
    for entry, workgroups in ("scan_blocks", 10), ("scan_totals", 1), ("add_totals", 10):
        state |= kernel.run(state, entry=entry, workgroups=workgroups)
    assert_array_equal(state["values"].numpy(), x.cumsum())


def immediates(device: rh.Device) -> None:
    given = {"window": {"start": 4, "ramp": [1, 0.5]}, "signal": device.zeros(24)}
    signal = load("immediates", "alone").run(given, invocations=16)["signal"]
    given = {"window": [12, 0, 0], "level": -2, "signal": signal}
    signal = load("immediates", "with_uniform").run(given, invocations=8)["signal"]
    ramp = (1 + np.arange(16) / 2) * np.repeat([1, -2], 8)
    assert_array_equal(signal.numpy(), np.pad(ramp, 4))


def subgroups(device: rh.Device) -> None:
    x = words(512)
    given = {"values": device.upload(x), "totals": (2, "u32")}
    totals = load("subgroups").run(given, invocations=512)["totals"]
    assert_array_equal(totals.numpy(), [x.sum(), x.max()])


def subgroups_in_rows(device: rh.Device) -> None:
    z, y, x = np.indices((4, 6, 10))
    for entry, rows in ("overridden", 3), ("overridden", 1), ("fixed", 6):
        kernel = load("subgroups_in_rows", entry)
        given = {"cells": device.zeros((4, 6, 10, 4), "u32")}
        cells = kernel.run(given, overrides={"rows": rows}, invocations=(10, 6, 4))["cells"]
        local = x % 5 + 10 * (y % rows) + 100 * (z % 2)
        group = x // 5 + 10 * (y // rows) + 100 * (z // 2)
        place = x % 5 + 5 * (y % rows) + 5 * rows * (z % 2)
        assert_array_equal(cells.numpy(), np.stack([local, group, place, place], -1))


def pointers(device: rh.Device) -> None:
    first, second, i = words(32), words(5), np.arange(32)
    given = {"first": first, "second": second, "results": ((32, 2), "u32")}
    given["weights"] = {"pairs": [[2, 3, 0, 0], [5, 7, 0, 0]]}
    results = load("pointers").run(given, workgroups=1, device=device)["results"].numpy()
    sums = first * np.where(i % 2, 5, 2) + np.roll(first, -1) * np.where(i % 2, 7, 3)
    sums += 2 * second[i % 5] + 3 * second[(i + 1) % 5]
    assert_array_equal(results, np.column_stack([sums, np.where(i % 2, 160, 16)]))


def unguarded(device: rh.Device) -> None:
    given = {"roots": (5, "u32"), "counts": (3, "u32")}
    written = load("unguarded").run(given, invocations=5, device=device)
    assert_array_equal(written["roots"].numpy(), [0, 1, 2, 2, 2])
    assert_array_equal(written["counts"].numpy(), [1, 1, 1])


CASES: dict[str, Callable[[rh.Device], None]] = {
    case.__name__: case
    for case in (
        *(any_order, in_place, in_a_graph, writable_input, overrides, uniforms),
        *(entry_points, immediates, subgroups, subgroups_in_rows, pointers, unguarded),
    )
}
