"""Times a peer as `registry-host bench` times us."""

import statistics
import time
from collections.abc import Callable

SAMPLES = 7
SAMPLE_SECONDS = 0.02
MOST_STEPS = 4096


def median_seconds(
    step: Callable[[], object],
    wait: Callable[[], object] = lambda: None,
    least: float = SAMPLE_SECONDS,
) -> float:
    """The median time of `step` on the host's clock, when it is queued for `least` seconds."""

    def sample(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        wait()
        return (time.perf_counter() - start) / steps

    sample(1)
    steps, each = 1, sample(1)
    while each * steps < least and steps < MOST_STEPS:
        steps = min(max(int(1.2 * least / each), steps + 1), MOST_STEPS)
        each = sample(steps)
    return statistics.median(sample(steps) for _ in range(3 if each > 0.25 else SAMPLES))
