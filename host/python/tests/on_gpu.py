"""Checks on a real NVIDIA GPU what no stand-in can: shared memory and stream order with PyTorch and
CuPy, their graph captures, WGSL that only a GPU runs, and forking. It needs those two, the package
and the Vulkan loader, and goes on after a failure.

    python3 host/python/backend/wheel_backend.py target/release FOLDER
    PYTHONPATH=FOLDER python3 host/python/tests/on_gpu.py

The first line makes FOLDER/registry_host from host/python/registry_host and these files:

    libregistry_host_python.so       _native.abi3.so
    registry-host                    bin/registry-host
    libregistry_{cuda,wgpu,pjrt}.so  lib/registry-host/plugins/
"""

import faulthandler
import importlib
import signal
import sys
import time
import traceback

import cupy
import torch

SUBJECTS = ("kernels", "sharing", "streams", "lifetimes", "captures", "processes")


def main() -> int:
    faulthandler.enable()
    faulthandler.dump_traceback_later(90, exit=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Importing these opens the device, and adds each subject's checks to the list.
    for subject in SUBJECTS:
        importlib.import_module(f"gpu_checks.{subject}")
    from gpu_checks.rig import checks, device

    print(f"{device}, torch {torch.__version__}, cupy {cupy.__version__}", flush=True)
    failed = 0
    for function in checks:
        start, verdict = time.monotonic(), "ok"
        try:
            function()
            torch.cuda.synchronize()
        except (Exception, KeyboardInterrupt):
            failed, verdict = failed + 1, "FAILED"
            print(traceback.format_exc(limit=3)[-900:])
        print(f"{verdict:6} {time.monotonic() - start:4.1f} s  {function.__name__}", flush=True)
    print(f"{len(checks) - failed} of {len(checks)} passed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
