"""Measures what a graph costs to keep and to compile.

    python3 benches/graphs.py [--device SELECTOR] [--nodes N]

It needs `registry_host` and NumPy, and prints three tables:

- The memory that a model of MiniLM's size holds after sixteen shapes, in three orders, beside the
  scratch that the largest of them needs.
- The time until a new shape of a graph of 1,000 ops is ready, once its kernels are compiled. This
  includes running the Python function to record it.
- The time to compile graphs of up to N ops, and of up to N state tensors, for each op or tensor.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import encoder
import numpy as np
import registry_host as rh

MIB = 1 << 20
SHAPES = [(batch, length) for batch in (1, 2, 4, 8) for length in (32, 64, 96, 128)]
ORDERS = {
    "growing": sorted(SHAPES, key=np.prod),
    "shrinking": sorted(SHAPES, key=np.prod, reverse=True),
    "mixed": [SHAPES[7 * step % len(SHAPES)] for step in range(len(SHAPES))],
}


def held(device: rh.Device) -> int:
    """The bytes that the backend has from its driver: those in use, and those kept for reuse."""
    metrics = device.metrics()
    return (metrics.pool_used or 0) + (metrics.pool_cached or 0)


def memory(device: rh.Device) -> None:
    weights = {name: device.upload(it) for name, it in encoder.weights(encoder.MINILM).items()}
    print("MiB beyond the weights: largest scratch, shared scratch, ratio, all held, after trim")
    for order, shapes in ORDERS.items():
        device.trim()
        graph, before, largest, shared = encoder.graph(encoder.MINILM, weights), held(device), 0, 0
        for shape in shapes:
            ids = device.upload(np.ones(shape, np.int32))
            graph(ids).numpy()
            explanation = graph.explain(ids)
            largest = max(largest, explanation.scratch_bytes)
            shared = max(shared, explanation.shared_scratch_bytes)
        grown = held(device) - before
        device.trim()
        figures = (largest / MIB, shared / MIB, shared / largest, grown / MIB)
        left = (held(device) - before) / MIB
        print(f"  {order:10}", *(f"{figure:8.2f}" for figure in (*figures, left)))


def layers(device: rh.Device, ops: int) -> rh.Graph:
    """A residual network of small layers, of five ops each."""
    weight, bias = device.upload(np.eye(32, dtype=np.float32)), device.zeros((32,))

    def network(x: rh.Tensor) -> rh.Tensor:
        for _ in range(ops // 5):
            x = ((x @ weight + bias).gelu() + x).softmax(-1)
        return x

    return rh.Graph(network)


def chain(_: rh.Device, ops: int) -> rh.Graph:
    """Elementwise ops alone, which all fuse."""

    def network(x: rh.Tensor) -> rh.Tensor:
        for _ in range(ops // 2):
            x = x.tanh() + x
        return x

    return rh.Graph(network)


def seconds(work: Callable[..., object], *inputs: rh.Tensor, **state: rh.State) -> float:
    start = time.perf_counter()
    work(*inputs, **state)
    return time.perf_counter() - start


def new_shapes(device: rh.Device) -> None:
    print("ms for a new shape of 1,000 ops: median, worst")
    for make in (layers, chain):
        graph = make(device, 1000)
        inputs = [device.zeros((rows, 32)) for rows in range(60, 40, -1)]
        # Another graph compiles the kernels that these sizes need.
        for x in inputs:
            make(device, 200).compile(x)
        times = [1e3 * seconds(graph.compile, x) for x in inputs][1:]
        print(f"  {make.__name__:10} {statistics.median(times):8.2f} {max(times):8.2f}")


def accumulate(x: rh.Tensor, state: rh.State) -> None:
    for position, total in enumerate(state):
        state[position] = total + x


def growth(device: rh.Device, most: int) -> None:
    sizes, x = [most // 100, most // 10, most], device.zeros((8, 32))
    print(f"µs to compile, for each of {', '.join(f'{size:,}' for size in sizes)}")
    for make in (layers, chain):
        make(device, sizes[0]).compile(x)
        each = [seconds(make(device, size).compile, x) / size for size in sizes]
        print(f"  {make.__name__:10}", *(f"{1e6 * figure:8.2f}" for figure in each))
    states = [rh.State(*[x] * size) for size in (2, *sizes)]
    each = [seconds(rh.Graph(accumulate).compile, x, state=it) / len(it) for it in states][1:]
    print(f"  {'states':10}", *(f"{1e6 * figure:8.2f}" for figure in each))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto", metavar="SELECTOR")
    parser.add_argument("--nodes", type=int, default=100_000, metavar="N")
    args = parser.parse_args()
    device = rh.Registry().open(args.device)
    print(device)
    memory(device)
    new_shapes(device)
    growth(device, args.nodes)


if __name__ == "__main__":
    main()
