"""Prints the seconds from opening a model to its first answer, and the peak memory in MiB.

`cpu.py --load` runs it, with `ours` or `peer`, the model, its inputs, the threads and a clock.
"""

import sys
import time
from pathlib import Path

import numpy as np


def main() -> None:
    side, model, arrays, threads, clock_name = sys.argv[1:]
    clock = getattr(time, clock_name)
    inputs = dict(np.load(arrays))
    if side == "ours":
        import registry_host as rh

        start = clock()
        for output in rh.Model(model, rh.open("cpu", threads=int(threads))).run(inputs).values():
            output.numpy()
    else:
        import onnxruntime

        start, options = clock(), onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = int(threads), 3
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, inputs)
    seconds = clock() - start
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(seconds, int(peak) / 1024)


if __name__ == "__main__":
    main()
