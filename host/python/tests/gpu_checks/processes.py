"""Interrupts, forks and exits."""

import os
import signal
import subprocess
import sys
import threading

from .rig import CYCLES, check, device, same, slow_one


@check
def ctrl_c_interrupts_a_wait() -> None:
    late = slow_one(5 * CYCLES)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        late.numpy()
    except KeyboardInterrupt:
        assert not device.wait(0), "the interrupt came only after the work"
    else:
        raise AssertionError("the wait went on")
    same(late, 1)


FORK = """
import os, signal, registry_host as rh
assert rh.list().entry("cuda:0").is_ready
if (child := os.fork()) == 0:
    signal.alarm(20)
    assert rh.open("cuda").upload([1.0, -2.0]).relu().tolist() == [1, 0]
    import cupy
    assert cupy.asarray([1, 2]).get().tolist() == [1, 2]
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
EXIT = """
import cupy, numpy, registry_host as rh
device = rh.open("cuda")
kept = device.from_dlpack(cupy.asarray(numpy.ones(9, "float32")))
lent = cupy.from_dlpack(kept.relu())
for _ in range(1000):
    device.from_dlpack(lent).relu()
"""
# They run beside the other checks.
children = {
    script: subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    for script in (FORK, EXIT)
}


def child_succeeds(script: str) -> None:
    output = children[script].communicate(timeout=25)[0]
    assert children[script].returncode == 0, f"exit {children[script].returncode}: {output}"


@check
def listing_then_forking_leaves_cuda_usable() -> None:
    child_succeeds(FORK)


@check
def a_program_exits_cleanly_with_memory_shared() -> None:
    child_succeeds(EXIT)
