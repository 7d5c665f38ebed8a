"""Runs our programs."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Shapes = list[list[int]]


class Failed(Exception):
    """A program could not give a figure."""


def json_from(command: Sequence[str | Path]) -> Any:
    """What a command prints. `bench` reports its other cases even when it fails one."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        answer = None
    if answer is None or (done.returncode and "devices" not in answer):
        raise Failed(f"{Path(command[0]).name}: {(done.stderr or done.stdout).strip()[-400:]}")
    return answer


@dataclass(frozen=True)
class Programs:
    folder: Path

    def find(self, name: str) -> str:
        for folder in (self.folder, self.folder / "examples"):
            if path := shutil.which(name, path=folder):
                return path
        raise Failed(f"{self.folder} has no {name}: build it, or pass --build")

    def host(self, command: str, device: str) -> list[str]:
        return [self.find("registry-host"), command, "--json", "--device", device]


@dataclass(frozen=True)
class Timed:
    """One of our cases."""

    shapes: Shapes
    seconds: float | None = None
    gb_per_second: float | None = None
    tflop_per_second: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Bench:
    hardware: str
    size: int
    cases: dict[str, Timed]


def bench(programs: Programs, device: str, rows: list[str], size: int | None, *flags: str) -> Bench:
    command = [*programs.host("bench", device), *flags]
    command += [f"--case={row}" for row in ["copy", *rows]]
    report = json_from(command + ([f"--size={size}"] if size else []))["devices"][0]
    cases = {
        case["name"]: Timed(
            [[int(extent) for extent in shape.split("x")] for shape in case["shape"].split()],
            case["seconds"],
            case["gb_per_second"],
            case["tflop_per_second"],
            case["error"] or case["skipped"],
        )
        for case in report["cases"]
    }
    return Bench(report["device_name"] or report["device"], report["size"], cases)
