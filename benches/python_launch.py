"""Times queued small ops from Python beside PyTorch's, on 1,024 `f32` elements.

    python3 benches/python_launch.py [cuda|cpu]

It needs `registry_host` and `torch`. The two take turns, and each figure is the median time of a
call on the host's clock, with the wait for the last one included. The target is that `x.relu()`
costs no more than PyTorch's, and the exit code says whether it does.
"""

import statistics
import sys
import time
from collections.abc import Callable
from timeit import Timer
from typing import Any

import registry_host as rh
import torch

CALLS = 5000
ROUNDS = 11
TARGET = "x.relu()"
# Each is Python that both libraries run.
CASES = (TARGET, "x + y", "x * 2.0", "x.softmax(-1)", "x.sum()", "chain(x, y)")


def chain(x: Any, y: Any) -> Any:
    return ((x + y).relu() * y).tanh()


def microseconds(timer: Timer, wait: Callable[[], object]) -> float:
    wait()
    start = time.perf_counter()
    timer.timeit(CALLS)
    wait()
    return (time.perf_counter() - start) / CALLS * 1e6


def main(kind: str = "cuda") -> int:
    device = rh.open(kind)
    x, y = torch.randn(1024), torch.randn(1024)
    ours = {"x": device.upload(x.numpy()), "y": device.upload(y.numpy()), "chain": rh.Graph(chain)}
    theirs = {"x": x.to(kind), "y": y.to(kind), "chain": chain}
    waits = device.wait, torch.cuda.synchronize if kind == "cuda" else lambda: None
    print(f"{device}, torch {torch.__version__}, Python {sys.version.split()[0]}")
    print("`chain` is four elementwise ops: a Graph here, and eager in PyTorch.\n")
    print(f"{'call':16}{'ours, µs':>10}{'PyTorch, µs':>13}{'ratio':>7}")
    ratios = {}
    for case in CASES:
        try:
            torch.testing.assert_close(
                torch.from_numpy(eval(case, ours).numpy()),
                eval(case, theirs).cpu(),
                atol=1e-3,
                rtol=1e-4,
            )
            timers = Timer(case, globals=ours), Timer(case, globals=theirs)
            rounds = [[*map(microseconds, timers, waits)] for _ in range(1 + ROUNDS)][1:]
        except Exception as error:
            print(f"{case:16}failed: {error}")
            continue
        own, peer = map(statistics.median, zip(*rounds, strict=True))
        ratios[case] = own / peer
        print(f"{case:16}{own:10.2f}{peer:13.2f}{own / peer:7.2f}", flush=True)
    met = TARGET in ratios and ratios[TARGET] <= 1
    print(f"\n{TARGET} {'meets' if met else 'MISSES'} its target of 1.00")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
