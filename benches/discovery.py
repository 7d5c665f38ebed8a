#!/usr/bin/env python3
"""Times `registry-host list` against its slowest driver, and against the number of plugin files.

    benches/discovery.py BINARY [--plugin-dir DIR] [--runs N] [--files N]

The first table comes from the host's own log: a driver's time is that of its backend's `discover`
call, measured inside the worker with only that backend asked for. The second fills a directory
with copies of a plugin, each under a kind of its own.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

STARTED = re.compile(r"(the driver .*) started and answered in ([\d.]+) ms")
METADATA = b"registry-host plugin\nabi="


def run(command: list[str], log: str = "off") -> tuple[float, str, str]:
    """The milliseconds that a command takes, and what it prints."""
    env = {**os.environ, "REGISTRY_HOST_LOG": log}
    start = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    return (time.perf_counter() - start) * 1e3, done.stdout, done.stderr


def median_time(command: list[str], runs: int) -> float:
    return statistics.median(run(command)[0] for _ in range(runs))


def driver_times(host: list[str], kind: str, runs: int) -> dict[str, float]:
    """The median start-up of each driver that asking about `kind` starts."""
    samples: dict[str, list[float]] = {}
    for _ in range(runs):
        _, _, log = run([*host, "health", "--device", kind], "registry_host=debug")
        for name, milliseconds in STARTED.findall(log):
            samples.setdefault(name, []).append(float(milliseconds))
    return {name: statistics.median(times) for name, times in samples.items()}


def against_the_slowest_driver(host: list[str], kinds: list[str], runs: int) -> None:
    slowest = 0.0
    print(f"{'asked for':<10} {'ms':>8}  what started")
    for kind in kinds:
        for name, milliseconds in driver_times(host, kind, runs).items():
            print(f"{kind:<10} {milliseconds:8.1f}  {name}")
            slowest = max(slowest, milliseconds)
    listing, budget = median_time([*host, "list"], runs), 1.2 * slowest + 20
    verdict = "within" if listing <= budget else "OVER"
    print(f"{'list':<10} {listing:8.1f}  {verdict} 1.2 x the slowest + 20 = {budget:.1f} ms")


def renamed(plugin: bytes, kind: str) -> bytes:
    """The plugin with another kind in its metadata section."""
    start = plugin.rindex(METADATA)
    end = plugin.index(b"\0", start)
    edited = re.sub(rb"\nkind=.*", b"\nkind=" + kind.encode(), plugin[start:end])
    edited = edited.ljust(end - start, b"\0")
    return plugin[:start] + edited + plugin[start + len(edited) :]


def against_the_number_of_files(binary: str, plugin: Path, most: int, runs: int) -> None:
    print(f"\n{'files':>6} {'ms':>8} {'ms a file':>10}  (copies of {plugin.name})")
    original = plugin.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        command = [binary, "list", "--json", "--no-default-plugins", "--plugin-dir", folder]
        for count in range(1, most + 1):
            Path(folder, f"{count}{plugin.suffix}").write_bytes(renamed(original, f"k{count}"))
            if count in (most // 8, most // 4, most // 2, most):
                milliseconds = median_time(command, runs)
                print(f"{count:6} {milliseconds:8.1f} {milliseconds / count:10.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--plugin-dir", action="append", default=[])
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--files", type=int, default=200, help="0 leaves out the second table")
    args = parser.parse_args()

    host = [args.binary, *(f"--plugin-dir={folder}" for folder in args.plugin_dir)]
    entries = json.loads(run([*host, "list", "--json"])[1])["entries"]
    probed = [entry for entry in entries if entry["isolation"]]
    against_the_slowest_driver(host, sorted({entry["kind"] for entry in probed}), args.runs)
    files = [Path(entry["plugin"]) for entry in probed if entry["plugin"]]
    if files and args.files:
        smallest = min(files, key=lambda file: file.stat().st_size)
        against_the_number_of_files(args.binary, smallest, args.files, min(args.runs, 3))


if __name__ == "__main__":
    main()
