"""A real Ray cluster on this machine, which names no address but loopback.

Import this before Ray. Each setting below answers something that Ray 2.60 does by default; read
them against Ray's source again when the pin changes. docs/clusters.md says how to check them.
"""

import contextlib
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

assert "ray" not in sys.modules, "Ray reads some of its settings as it is imported"
for inherited in [name for name in os.environ if name.startswith("RAY_")]:
    del os.environ[inherited]
os.environ |= {
    # Ray finds its address by connecting a UDP socket to 8.8.8.8, puts that in place of 127.0.0.1,
    # and listens on every interface. Despite its name, this stops all three on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, a head that `ray.init` didn't start still reports that they are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Older releases' default, which the package must cope with: no GPU asked for, none visible.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
}

import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

# Ray has put its own copy on the path.
psutil = importlib.import_module("psutil")

# A killed node is noticed in two seconds, not fifteen.
HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 400}


class LoopbackCluster:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.nodes: dict[str, Any] = {}
        self.cluster = Cluster()

    def add(self, name: str, *, gpus: int, environment: dict[str, str]) -> None:
        """Starts a node. The first is the head, which this process joins."""
        head = {"include_dashboard": False, "no_monitor": True, "_system_config": HEALTH_CHECKS}
        self.nodes[name] = self.cluster.add_node(
            node_name=name,
            node_ip_address="127.0.0.1",
            num_cpus=1,
            num_gpus=gpus,
            # Where Ray finds a TPU, it asks Google's metadata server about it.
            resources={"TPU": 0},
            object_store_memory=80 << 20,
            env_vars=environment,
            **({} if self.nodes else head),
        )
        if not ray.is_initialized():
            ray.init(address=self.cluster.address)

    def kill(self, name: str) -> None:
        """Kills a node with SIGKILL, and tells Ray nothing."""
        self.cluster.remove_node(self.nodes.pop(name), allow_graceful=False)

    def processes(self) -> list[Any]:
        """Every process that the cluster has started, also one whose parent has been killed."""
        marked = [
            process
            for process in psutil.process_iter(["environ", "status"])
            if (process.info["environ"] or {}).get("RAY_TMPDIR") == str(self.home)
            and process.pid != os.getpid()
            and process.info["status"] != "zombie"
        ]
        return [*marked, *psutil.Process().children(recursive=True)]

    def addresses(self) -> set[str]:
        """Both ends of every network socket that the cluster and this process have open."""
        found = set()
        for process in [psutil.Process(), *self.processes()]:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                for socket in process.net_connections():
                    found |= {end.ip for end in (socket.laddr, socket.raddr) if end}
        return {address.removeprefix("::ffff:") for address in found}

    def stop(self) -> None:
        started = self.processes()
        ray.shutdown()
        for name in reversed([*self.nodes]):
            self.kill(name)
        for process in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(started, timeout=1)


@contextlib.contextmanager
def running() -> Iterator[LoopbackCluster]:
    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray would leave loopback"
    before = dict(os.environ)
    # A Unix socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Even with statistics and the dashboard off, the head asks 169.254.169.254 and
        # metadata.google.internal which cloud it is in, unless this file is in the home directory.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ |= {"HOME": home, "RAY_TMPDIR": home}
        # Dozens of workers start, and each would compile NumPy again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        cluster = LoopbackCluster(Path(home))
        try:
            yield cluster
        finally:
            cluster.stop()
            os.environ.clear()
            os.environ |= before


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"this never happened: {what}"
        time.sleep(0.02)
