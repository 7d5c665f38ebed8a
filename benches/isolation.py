#!/usr/bin/env python3
"""Prints the share of its in-process rate that a device keeps when it is isolated."""

import argparse
import statistics
from pathlib import Path

from comparison import ours

CASES = ["relu", "sum", "softmax_4096", "matmul", "matmul_f16", "upload", "download", "launch"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=3, help="of each, in turn")
    parser.add_argument("--build", type=Path, default=Path("target/release"))
    args = parser.parse_args()
    programs = ours.Programs(args.build)
    runs = [
        [ours.bench(programs, args.device, CASES, None, *flags) for flags in ([], ["--isolate"])]
        for _ in range(args.runs)
    ]
    print(f"{runs[0][0].hardware}: median µs in process and isolated, and the share")
    for case in CASES:
        inside, isolated = (
            statistics.median(run[side].cases[case].seconds or float("nan") for run in runs)
            for side in (0, 1)
        )
        print(f"{case:14}{inside * 1e6:10.1f}{isolated * 1e6:10.1f}{inside / isolated:7.2f}")


if __name__ == "__main__":
    main()
