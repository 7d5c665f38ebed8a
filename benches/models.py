"""Times whole models beside PyTorch, which is replayed as a CUDA graph with TF32 off.

    python3 benches/models.py --device cuda --device wgpu --out results
    python3 benches/models.py --device cuda --case 'llama*' --profile

It needs `registry_host`, PyTorch and an NVIDIA card. The error is ours against PyTorch in `f32`.
It exits with 1 if an answer is wrong or a case fails. A missed target is only reported.
"""

import argparse
import fnmatch
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import registry_host as rh
import torch
from comparison import chart
from comparison.timing import median_seconds
from comparison.torch_ops import as_cuda_graph, forbid_tf32
from networks import compiled, exported
from networks.definitions import CASES
from networks.pytorch import Data, error

PEERS = ["compile", "channels-last", "onnx", "webgpu", "jax"]
# The relative error allowed in a whole model.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 2e-2}
PYTORCH = "PyTorch"


@dataclass
class Row:
    """One case. Each column has its seconds, or why it has none."""

    name: str
    targets: dict[str, float]
    seconds: dict[str, float | str] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    first_calls: dict[str, float] = field(default_factory=dict)

    def measure(self, column: str, seconds: Callable[[], float]) -> None:
        try:
            self.seconds[column] = seconds()
        except Exception as failure:
            self.seconds[column] = " ".join(f"{type(failure).__name__}: {failure}".split())[:300]

    def speed(self, column: str) -> float | None:
        theirs, ours = self.seconds[PYTORCH], self.seconds.get(column)
        return theirs / ours if isinstance(theirs, float) and isinstance(ours, float) else None

    def line(self, column: str) -> str:
        seconds, notes = self.seconds[column], []
        if isinstance(seconds, str):
            return f"{self.name:16} {column:14} failed: {seconds}"
        if target := self.targets.get(column):
            notes.append(
                f"target {target} {'met' if (self.speed(column) or 0) >= target else 'MISSED'}"
            )
        if column in self.errors:
            notes.append(
                f"error {self.errors[column]:.0e}, first call {self.first_calls[column]:.2f} s"
            )
        speed = self.speed(column) or 0
        return (
            f"{self.name:16} {column:14} {1e3 * seconds:8.3f} ms {speed:5.2f}  {', '.join(notes)}"
        )


def replayed(data: Data) -> float:
    return median_seconds(as_cuda_graph(data.function()), torch.cuda.synchronize)


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def measure(data: Data, devices: dict[str, rh.Device], args: argparse.Namespace) -> Row:
    case, exact = data.case, data.exact()
    row = Row(case.name, case.targets)

    def timed(column: str, device: rh.Device, step: Callable[[], rh.Tensor]) -> float:
        device.wait()
        start = time.perf_counter()
        result = step()
        device.wait()
        row.first_calls[column], row.errors[column] = (
            time.perf_counter() - start,
            error(result, exact),
        )
        if not row.errors[column] <= TOLERANCES[case.dtype]:
            raise ArithmeticError(f"the relative error is {row.errors[column]:.1e}")
        return median_seconds(step, device.wait)

    def as_graph(route: str) -> float:
        replay = data.on(devices[route])
        seconds = timed(route, replay.device, lambda: replay.step()[0])
        if args.profile:
            print(replay.graph.profile(*replay.arguments, state=replay.state))
        return seconds

    def as_file(route: str) -> float:
        run = exported.ours(file, data, devices[route])
        return timed(f"{route} onnx", devices[route], lambda: next(iter(run().values())))

    def in_jax() -> float:
        from networks import jitted

        return median_seconds(*jitted.step_and_wait(data))

    row.measure(PYTORCH, partial(replayed, data))
    for route in (it for it in devices if it != "pjrt"):
        row.measure(route, partial(as_graph, route))
    if "channels-last" in args.peer and "x" in case.inputs and len(case.inputs["x"]) == 4:
        row.measure("channels-last", partial(replayed, data.changed(channels_last)))
    if case.name.startswith(("bert", "resnet")) and {"onnx", "webgpu", "jax"} & set(args.peer):
        file = exported.export(data)
        for route in devices:
            row.measure(f"{route} onnx", partial(as_file, route))
        if "webgpu" in args.peer:
            row.measure("ORT WebGPU", lambda: median_seconds(exported.webgpu(file, data)))
        if "jax" in args.peer:
            row.measure("jax.jit", in_jax)
    for device in devices.values():
        device.trim()
    return row


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--device", action="append", choices=["cuda", "wgpu", "pjrt"], required=True)
    add("--case", action="append", metavar="PATTERN", help="only these cases, as in 'bert*'")
    add("--peer", action="append", choices=PEERS, default=[], help="also time this")
    add("--profile", action="store_true", help="print the time of each of our steps")
    add("--out", type=Path, metavar="DIR", help="write models.{json,svg} there")
    args = parser.parse_args()
    patterns = args.case or ["*"]
    cases = [case for case in CASES if any(fnmatch.fnmatch(case.name, it) for it in patterns)]
    if not cases:
        parser.error(f"no case matches; there are {', '.join(case.name for case in CASES)}")
    forbid_tf32()
    devices = {route: rh.Registry().open(route) for route in args.device}
    print(f"{torch.cuda.get_device_name()}: case, what ran it, its time, PyTorch's time over that")
    ahead = compiled.seconds([case.name for case in cases]) if "compile" in args.peer else {}
    rows = []
    for case in cases:
        rows.append(row := measure(Data.seeded(case), devices, args))
        if case.name in ahead:
            row.seconds["torch.compile"] = ahead[case.name]
        print(*map(row.line, row.seconds), sep="\n", flush=True)
        torch.cuda.empty_cache()
    if args.out:
        bars = {
            f"{route} on {torch.cuda.get_device_name()}": [
                chart.Bar(row.name, row.speed(route) or 0, row.targets[route])
                for row in rows
                if route in row.targets
            ]
            for route in devices
            if route != "pjrt"
        }
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "models.svg").write_text(chart.svg(bars), encoding="utf-8")
        text = json.dumps(list(map(asdict, rows)), indent=1)
        (args.out / "models.json").write_text(text, encoding="utf-8")
    return int(any(isinstance(it, str) for row in rows for it in row.seconds.values()))


if __name__ == "__main__":
    sys.exit(main())
