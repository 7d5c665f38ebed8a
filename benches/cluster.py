"""What `registry_host.ray` costs its driver, which is what limits a large cluster.

It starts the tests' cluster on loopback. docs/clusters.md says how to run it.
"""

import itertools
import pickle
import time
from dataclasses import replace
from typing import Any

import loopback_ray
import numpy as np
import ray
from registry_host.ray import FleetReport, fleet_report, map_batches


def per_batch(size: int, count: int) -> None:
    """Each batch comes back as it went, so the devices do nothing."""
    batches = itertools.repeat(np.ones(size, np.uint8))
    job = map_batches(lambda _: lambda batch: batch, batches, devices="cpu")
    start = time.perf_counter()
    next(job)
    print(f"first result after {time.perf_counter() - start:.1f} s")
    for _ in itertools.islice(job, count // 4):
        pass
    start = time.process_time()
    for _ in itertools.islice(job, count):
        pass
    cost = (time.process_time() - start) / count
    job.close()
    print(f"a batch of {size} bytes each way: {cost * 1e3:.2f} ms of the driver's CPU")


def per_wait(count: int) -> None:
    nothing: Any = ray.remote(lambda: None)
    # No node has this resource, so the first call never ends, and the rest depend on it.
    first = nothing.options(resources={"absent": 1}).remote()
    echo: Any = ray.remote(lambda value: value)
    calls = [echo.remote(first) for _ in range(count)]
    start = time.thread_time()
    for _ in range(10):
        ray.wait(calls, num_returns=count, timeout=0)
    print(f"one wait on {count} calls: {(time.thread_time() - start) * 100:.1f} ms")


def table(count: int) -> None:
    node = fleet_report().nodes[0]
    nodes = tuple(replace(node, name=f"node{at}") for at in range(count))
    start = time.thread_time()
    str(FleetReport(nodes=nodes))
    print(f"the table of {count} nodes: {time.thread_time() - start:.2f} s")
    print(f"one node's report: {len(pickle.dumps(node))} bytes")


if __name__ == "__main__":
    with loopback_ray.running() as cluster:
        for name in "a", "b":
            cluster.add(name, gpus=0, environment={})
        table(1000)
        per_batch(1 << 10, 1000)
        per_batch(1 << 20, 400)
        per_wait(16_000)
