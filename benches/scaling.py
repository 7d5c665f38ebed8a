"""Checks that ten times the data costs about ten times the time and memory.

    python3 benches/scaling.py [--device SELECTOR] [--size N] [--upload BYTES]

It needs `registry_host` and NumPy. Each case runs on `f32` inputs of N and of 10 N elements. A time
is the least of several calls, with the wait included. A peak is that of the device's pool over the
first call, inputs included, in a process of its own. Attention grows in its sequence length, so its
time must grow a hundredfold, and its memory only tenfold.

Last, it uploads an array, and shows how far the process's peak resident memory grew.
"""

import argparse
import math
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import registry_host as rh

T = TypeVar("T")
Shapes = list[tuple[int, ...]]

ROW = 1024
HEADS, HEAD_SIZE = 8, 64
SECONDS_PER_CASE = 0.2


def flat(size: int) -> tuple[int, ...]:
    return (size,)


def rows(size: int) -> tuple[int, ...]:
    return size // ROW, ROW


# Each has the shapes of its inputs, given the elements of the largest, and its function.
CASES: dict[str, tuple[Callable[[int], Shapes], Callable[..., rh.Tensor]]] = {
    "relu": (lambda n: [flat(n)], lambda x: x.relu()),
    "sum": (lambda n: [flat(n)], lambda x: x.sum()),
    "softmax": (lambda n: [rows(n)], lambda x: x.softmax(-1)),
    "silu(a)*b+a": (lambda n: [flat(n)] * 2, rh.Graph(lambda a, b: a.silu() * b + a)),
    "matvec": (lambda n: [rows(n), (ROW, 1)], lambda a, x: a @ x),
    "transpose": (lambda n: [rows(n)], lambda x: x.T.contiguous()),
    "attention": (
        lambda n: [(HEADS, n // (HEADS * HEAD_SIZE), HEAD_SIZE)] * 3,
        lambda q, k, v: q.attention(k, v),
    ),
}


def attention_size(size: int) -> int:
    """Its sequence is √N / 2 long, 4,096 on a GPU, which keeps ten times that affordable."""
    return max(1, math.isqrt(size) // 2) * HEADS * HEAD_SIZE


def measure(selector: str, case: str, size: int) -> tuple[float, int | None]:
    device = rh.open(selector)
    shapes, function = CASES[case]
    inputs = [
        device.full(shape, 0.25 * (at + 1)).contiguous() for at, shape in enumerate(shapes(size))
    ]

    def seconds() -> float:
        start = time.perf_counter()
        result = function(*inputs)
        device.wait()
        elapsed = time.perf_counter() - start
        del result
        return elapsed

    device.wait()
    seconds()
    peak = device.metrics().pool_peak
    times = [seconds()]
    while len(times) < 3 or (sum(times) < SECONDS_PER_CASE and len(times) < 200):
        times.append(seconds())
    return min(times), peak


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def upload_growth(selector: str, size: int) -> int:
    device = rh.open(selector)
    # The driver's own start is no part of it, and the array is resident before.
    device.upload(np.ones(ROW, np.float32)).numpy()
    array = np.ones(size // 4, np.float32)
    before = resident("VmRSS")
    tensor = device.upload(array)
    device.wait()
    growth = resident("VmHWM") - before
    assert tensor[-1].item() == 1
    return growth


def afresh(function: Callable[..., T], *arguments: Any) -> T:
    """Calls it in a new process, since neither kind of peak can be reset."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--device", default="auto", metavar="SELECTOR")
    parser.add_argument("--size", type=int, metavar="N", help="2^26 on a GPU, and else 2^20")
    parser.add_argument("--upload", type=int, default=1 << 30, metavar="BYTES", help="1 GiB")
    options = parser.parse_args()
    try:
        entry = rh.Registry().select(options.device).entry
    except rh.Error as error:
        parser.exit(2, f"{error}\n")
    on_host = entry.device_type in ("cpu", "software")
    size = options.size if options.size is not None else 1 << (20 if on_host else 26)
    if size < ROW or size % ROW or options.upload < 4:
        parser.error(f"--size must be a multiple of {ROW}, and --upload at least 4")

    length = attention_size(size) // (HEADS * HEAD_SIZE)
    print(f"{entry.id} ({entry.device_name}), N = {size}")
    print(f"attention: {HEADS} heads of {HEAD_SIZE}, a sequence of {length} and of {10 * length}\n")
    print(f"{'':12}{'time, ms':>22}{'':8}{'peak, MiB':>22}")
    print(f"{'case':12}" + f"{'N':>11}{'10 N':>11}{'ratio':>8}" * 2)
    failed = False
    for case in CASES:
        small = attention_size(size) if case == "attention" else size
        try:
            times, peaks = zip(
                *(afresh(measure, entry.id, case, n) for n in (small, 10 * small)), strict=True
            )
        except rh.Error as error:
            print(f"{case:12}{error}")
            failed = True
            continue
        line = f"{case:12}{times[0] * 1e3:11.3f}{times[1] * 1e3:11.3f}{times[1] / times[0]:8.1f}"
        if all(peaks):
            line += f"{peaks[0] / 2**20:11.1f}{peaks[1] / 2**20:11.1f}{peaks[1] / peaks[0]:8.1f}"
        print(line, flush=True)

    growth = afresh(upload_growth, entry.id, options.upload)
    print(
        f"\nuploading {options.upload / 2**20:.0f} MiB grew the peak resident memory by "
        f"{growth / 2**20:.0f} MiB, {growth / options.upload:.2f} of the tensor"
        + (", which itself lives in host memory" if on_host else "")
    )
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
