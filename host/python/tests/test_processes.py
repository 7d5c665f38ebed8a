"""Ctrl-C, the GIL, forking and exiting, each in a Python of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import registry_host as rh
from stand_ins import CudaDriver

PRELUDE = """
import os, signal, sys, threading, time
import registry_host as rh

signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupted(call, once=lambda: True):
    # Only if the call releases the GIL can this thread press Ctrl-C.
    def press():
        time.sleep(0.3)
        while not once():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    try:
        threading.Thread(target=press, daemon=True).start()
        call()
    except KeyboardInterrupt:
        return
    sys.exit("the call returned")

def in_child(call):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        call()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def script(pairs):
    with open(os.environ["LD_LIBRARY_PATH"] + "/script", "a") as file:
        file.write(pairs + "\\n")
"""
ENDLESS = """
    @group(0) @binding(0) var<storage, read_write> x: array<u32>;
    @group(0) @binding(1) var<uniform> stuck: u32;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        loop { x[id.x] += 1; if id.x != stuck { break; } }
    }"""


def run(program: str, before_import: str = "") -> None:
    """A hang is a failure too."""
    command = [sys.executable, "-c", before_import + PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("call", ["registry.list", "registry.open"])
def test_ctrl_c_interrupts_discovery(hung_driver: Path, call: str) -> None:
    run(f"""
        registry = rh.Registry(timeout=3600)
        interrupted({call}, once=lambda: os.path.exists({str(hung_driver)!r}))
        assert registry.open("cpu").upload(2).item() == 2

        def probe_afresh():
            del os.environ["LD_LIBRARY_PATH"]
            assert registry.select().entry.is_ready

        in_child(probe_afresh)
    """)


@pytest.mark.parametrize("isolate", [False, True])
def test_ctrl_c_interrupts_a_wait_and_loses_nothing(driver: CudaDriver, isolate: bool) -> None:
    run(f"""
        device = rh.open("cuda", isolate={isolate})
        device.upload([0, 0]).numpy()
        script("busy 1")
        x = device.upload([1, 2])
        assert device.wait(0.06) is False
        for call in device.wait, lambda: device.wait(3600), x.numpy:
            interrupted(call)
        script("busy 0")
        assert device.wait() and x.tolist() == [1, 2]

        # Nor does the exit wait for a stuck device.
        script("busy 1")
        interrupted(device.upload([3]).item)
    """)


def test_ctrl_c_ends_a_pools_job() -> None:
    run("""
        pool, seen, resume = rh.DevicePool.open(["cpu"]), [], threading.Event()

        def work(member, shard):
            seen.append(threading.get_native_id())
            resume.wait()
            return shard

        interrupted(lambda: pool.map(work, pool[0].zeros(9), shard_len=1), once=lambda: seen)
        resume.set()
        while os.path.exists(f"/proc/self/task/{seen[0]}"):
            time.sleep(0.01)
        assert len(seen) == 1
    """)


@pytest.mark.parametrize("stuck", [0, 4095])
def test_ctrl_c_stops_a_kernel_that_never_ends_on_whichever_thread_it_is(stuck: int) -> None:
    run(f"""
        device, kernel = rh.open("cpu", threads=3), rh.CustomKernel.wgsl({ENDLESS!r})
        x = device.zeros(4096, "u32")
        launch = lambda x: kernel.run({{"x": x, "stuck": {stuck}}})["x"]
        interrupted(lambda: launch(x))
        interrupted(lambda: rh.Graph(launch)(x))
        assert kernel.run({{"x": x, "stuck": 5000}})["x"].numpy().sum() == 4096

        # A handler that doesn't raise lets it run on.
        calls = []
        def patient(*_):
            calls.append(1)
            if len(calls) == 3:
                raise TimeoutError
        signal.signal(signal.SIGALRM, patient)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        try:
            launch(x)
        except TimeoutError:
            signal.setitimer(signal.ITIMER_REAL, 0)
    """)


def test_the_deadline_stops_a_kernel_that_never_ends_on_an_isolated_device() -> None:
    device = rh.open("cpu", isolate=True, deadline=2)
    with pytest.raises(rh.DeviceLostError, match="deadline"):
        rh.CustomKernel.wgsl(ENDLESS).run({"x": (64, "u32"), "stuck": 3}, device=device)
        device.wait()


def test_an_exit_waits_for_the_shard_that_an_interrupted_pool_has_begun(tmp_path: Path) -> None:
    run(f"""
        pool, begun = rh.DevicePool.open(["cpu"]), threading.Event()

        def work(member, shard):
            begun.set()
            while threading.main_thread().is_alive():
                pass
            time.sleep(0.2)
            os.mkdir({str(tmp_path / "finished")!r})
            return shard

        interrupted(lambda: pool.map(work, pool[0].zeros(9)), once=begun.is_set)
    """)
    assert (tmp_path / "finished").exists()


def test_listing_loads_no_driver_so_a_forked_child_can_use_cuda(driver: CudaDriver) -> None:
    run("""
        assert rh.list().entry("cuda:0").is_ready
        loaded = open("/proc/self/maps").read()
        assert not any(name in loaded for name in ("libcuda", "libregistry_", "vulkan", "numpy"))

        def use_cuda():
            assert rh.open("cuda").upload([1, 2]).tolist() == [1, 2]

        in_child(use_cuda)
    """)


def test_a_child_keeps_the_cpu_and_is_refused_other_open_devices() -> None:
    run("""
        devices = [*map(rh.open, ["cpu", "wgpu", "pjrt.cpu"]), rh.open("cpu", isolate=True)]
        tensors = [device.full(1 << 20, 1) for device in devices]
        sampler = rh.Monitor("cpu").start(0.001)

        def use_them():
            assert tensors.pop(0).sum().item() == 1 << 20
            for call in [sampler.latest, devices[1].wait, *(tensor.relu for tensor in tensors)]:
                try:
                    call()
                except rh.DeviceLostError as error:
                    assert "forked" in str(error)
                else:
                    sys.exit(f"{call} worked")
            tensors.clear()
            devices.clear()

        in_child(use_them)
        assert [tensor.sum().item() for tensor in tensors] == [1 << 20] * 4
    """)


@pytest.mark.parametrize("selector", ["wgpu", "pjrt.cpu", "cuda"])
def test_a_child_opens_what_its_parent_has_used(driver: CudaDriver, selector: str) -> None:
    run(f"""
        def use():
            assert rh.list().select({selector!r}).entry.is_ready
            x = rh.open({selector!r}).upload([-1.0, 2.0])
            assert x.tolist() == [-1, 2]
            # The stand-in for CUDA runs no kernels.
            assert x.relu().tolist() == [0, 2] or {selector == "cuda"}
            return x

        kept = use()
        in_child(use)
        assert kept.tolist() == use().tolist()
    """)


def test_threads_share_a_device_and_may_outlive_the_program() -> None:
    run("""
        from concurrent.futures import ThreadPoolExecutor

        device = rh.open("cpu")
        graph = rh.Graph(lambda x: (x * 2).sum())
        with ThreadPoolExecutor(4) as threads:
            sums = threads.map(lambda n: graph(device.full(n % 5 + 1, n)).item(), range(200))
        assert [*sums] == [2 * n * (n % 5 + 1) for n in range(200)]

        def for_ever(call):
            while True:
                call()

        # At the exit, one is in the host and one is in Python code that we have called.
        for call in device.zeros(8).relu, lambda: device.upload([[1.0] * 50] * 2000):
            threading.Thread(target=for_ever, args=[call], daemon=True).start()
        pool, batch = rh.DevicePool([device]), device.zeros((64, 2))
        sharded = lambda: pool.map(lambda member, shard: shard.relu(), batch, shard_len=1)
        threading.Thread(target=for_ever, args=[sharded], daemon=True).start()
        time.sleep(0.05)
    """)


def test_a_child_keeps_a_cpu_device_that_other_threads_were_using() -> None:
    run("""
        device = rh.open("cpu", threads=2)
        x, large = device.full((64, 64), 1), device.full(1 << 20, 1)
        graph = rh.Graph(lambda x: (x @ x).softmax(-1).sum(-1).mean())
        pool, monitor = rh.DevicePool([device, device]), rh.Monitor("cpu")
        monitor.track(device)
        sampler, done = monitor.start(0.001), threading.Event()
        count = rh.State(device.zeros(1))

        @rh.Graph
        def counting(x):
            count[0] += 1
            return x.mean()

        picked = x.gather(device.upload([3]))
        counting(x)
        calls = [
            lambda: counting(x).item(),
            lambda: picked.gather(device.upload([0])).mean().item(),
            lambda: graph(x).item(),
            lambda: graph(x[:7, :7]).item(),
            lambda: large.mean().item(),
            lambda: device.trim() or device.metrics() and device.upload([1.0]).item(),
        ]
        sharded = lambda: pool.map(lambda member, shard: shard.relu(), x, shard_len=8)

        def repeat(call):
            while not done.is_set():
                call()

        def use_it():
            assert all(abs(call() - 1) < 1e-5 for call in calls)
            os._exit(0)

        use = [threading.Thread(target=repeat, args=[call]) for call in [*calls, sharded]]
        for thread in use:
            thread.start()
        try:
            for _ in range(40):
                time.sleep(0.002)
                in_child(use_it)
        finally:
            done.set()
    """)


def test_no_thread_of_a_pool_enters_python_during_a_fork() -> None:
    # Entering takes a lock that a child of Python 3.11 needs. The hook registered first runs last.
    hook = "import os; os.register_at_fork(before=lambda: linger())"
    program = """
        device = rh.open("cpu")
        pool, begun, during = rh.DevicePool([device]), [], []
        done = threading.Event()

        def repeat():
            while not done.is_set():
                pool.each(lambda member, device: begun.append(member))

        def linger():
            before = len(begun)
            time.sleep(0.3)
            during.append(len(begun) - before)

        def see_more_calls():
            before = len(begun)
            while len(begun) < before + 3:
                time.sleep(0.01)

        threading.Thread(target=repeat).start()
        try:
            see_more_calls()
            in_child(lambda: os._exit(0))
            see_more_calls()
        finally:
            done.set()
        # One call may have had the GIL already.
        assert during in ([0], [1]), during
    """
    run(program, before_import=hook)


@pytest.mark.parametrize(
    "call",
    ["x.device.zeros((2, 2))", "x[1:]", "x[[True] * 4]", "x.numpy()", "x.device.upload([1])"],
)
def test_a_child_can_make_a_call_that_another_thread_was_first_to_make(call: str) -> None:
    run(f"""
        x, begun = rh.open("cpu").zeros(4), threading.Event()

        def linger_in_first_import(event, arguments):
            if event == "exec" and not begun.is_set():
                begun.set()
                time.sleep(0.3)

        sys.addaudithook(linger_in_first_import)
        threading.Thread(target=lambda: ({call}, begun.set())).start()
        begun.wait()
        in_child(lambda: {call})
    """)


def test_a_child_can_use_state_that_another_thread_was_passing_to_a_graph() -> None:
    run("""
        x = rh.open("cpu").upload([2.0])
        total, inside, forked = rh.State(x), threading.Event(), threading.Event()

        def add(x, state):
            state[0] += x

        @rh.Graph
        def waiting(x, state):
            inside.set()
            forked.wait()
            add(x, state)

        def use_it():
            assert total[0].item() == 2
            total[0] = x * 5
            rh.Graph(add)(x, state=total)
            assert total[0].item() == 12
            os._exit(0)

        x.numpy()
        thread = threading.Thread(target=lambda: waiting(x, state=total))
        thread.start()
        inside.wait()
        try:
            in_child(use_it)
        finally:
            forked.set()
        thread.join()
        assert total[0].item() == 4
    """)


def test_a_fault_that_a_child_inherits_stays_with_its_result() -> None:
    run("""
        device = rh.open("cpu")
        x = device.upload([1, 2, 3])
        bad = x.gather(device.upload([99]))

        def read_both():
            assert x.tolist() == [1, 2, 3]
            for result in rh.Graph(lambda it: (it * 2).abs())(bad), bad.gather(0), bad:
                try:
                    result.item()
                except rh.FaultError as error:
                    assert "99" in str(error)
                else:
                    sys.exit("it was read")

        in_child(read_both)
        read_both()
    """)
