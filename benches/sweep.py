"""Times 210 layers of real models beside PyTorch, and checks our answers.

    python3 benches/sweep.py [--device SELECTOR] [--seed N]

Both sides replay a graph of the layer on several inputs, with TF32 off. It needs `registry_host`,
PyTorch and an NVIDIA card, and exits with 1 if an answer is wrong.
"""

import argparse
import statistics
import sys

import registry_host as rh
import torch
from comparison.timing import median_seconds
from comparison.torch_ops import as_cuda_graph, forbid_tf32
from networks import shapes
from networks.pytorch import Data, error

# Enough for the launch of a graph to cost little beside its kernels.
SETS = 8
SAMPLE_SECONDS = 0.002
TOLERANCES = {"float32": 2e-5, "float16": 1e-3, "bfloat16": 8e-3}
KINDS = {"products": ("linear", "matmul"), "attention": ("attention", "causal"), "conv": ("conv",)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda", metavar="SELECTOR")
    parser.add_argument("--seed", type=int, default=0, help="which layers are drawn")
    args = parser.parse_args()
    device, speeds, wrong = rh.Registry().open(args.device), [], 0
    forbid_tf32()
    print("layer, dtype, our time, PyTorch's, its time over ours, error")
    for case in shapes.sample(args.seed):
        data = Data.seeded(case, SETS)
        replay = data.on(device)
        found = error(replay.step()[0], data.exact())
        ours = median_seconds(replay.step, device.wait, SAMPLE_SECONDS) / SETS
        peer = as_cuda_graph(data.function())
        theirs = median_seconds(peer, torch.cuda.synchronize, SAMPLE_SECONDS) / SETS
        speeds.append((case.name, theirs / ours))
        is_right = found <= TOLERANCES[case.dtype]
        wrong += not is_right
        times = f"{1e6 * ours:8.1f} us {1e6 * theirs:8.1f} us {theirs / ours:5.2f}"
        print(f"{case.name:48} {case.dtype:8} {times} {found:.0e}{'' if is_right else ' WRONG'}")
        del replay
        device.trim()
    for kind, prefixes in {**KINDS, "all": ("",)}.items():
        some = [speed for name, speed in speeds if name.startswith(prefixes)]
        mean, slow = statistics.geometric_mean(some), sum(speed < 0.5 for speed in some)
        summary = f"geometric mean {mean:.2f}, least {min(some):.2f}, {slow} under 0.5"
        print(f"{kind}: {len(some)}, {summary}")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
