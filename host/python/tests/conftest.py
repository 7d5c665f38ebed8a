"""The devices that tests run on. A test fails when its device is missing."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import registry_host as rh
from stand_ins import CudaDriver

ROUTES = ["cpu", "lavapipe", "pjrt.cpu"]


def open_route(route: str, *, isolate: bool = False) -> rh.Device:
    if route == "lavapipe":
        entries = [each for each in rh.list().entries if "llvmpipe" in (each.device_name or "")]
        assert entries, "lavapipe is missing: scripts/test installs it"
        route = entries[0].id
    return rh.open(route, isolate=isolate)


@pytest.fixture(scope="session")
def routes() -> dict[str, rh.Device]:
    return {route: open_route(route) for route in ROUTES}


@pytest.fixture(params=ROUTES)
def device(request: pytest.FixtureRequest, routes: dict[str, rh.Device]) -> rh.Device:
    return routes[request.param]


@pytest.fixture(scope="session")
def cpu() -> rh.Device:
    return rh.open("cpu")


@pytest.fixture(scope="session")
def plugins(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the plugin template, and the test plugin that runs only `matmul`."""
    folder = Path(tmp_path_factory.mktemp("plugins"))
    target = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target"))
    for name in "libnpu.so", "libtemplate.so":
        built = target / "release/examples" / name
        assert built.exists(), f"{built} is missing: scripts/test-python builds it"
        shutil.copy(built, folder)
    return folder


@pytest.fixture(scope="session")
def npu(plugins: Path) -> rh.Device:
    return rh.Registry(plugin_dirs=[plugins]).open("npu")


@pytest.fixture(scope="session")
def built_driver(tmp_path_factory: pytest.TempPathFactory) -> CudaDriver:
    return CudaDriver(Path(tmp_path_factory.mktemp("driver")))


@pytest.fixture
def driver(built_driver: CudaDriver, monkeypatch: pytest.MonkeyPatch) -> Iterator[CudaDriver]:
    """A stand-in for NVIDIA's driver, which child processes load. It runs no kernels."""
    built_driver.reset()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built_driver.folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield built_driver
    built_driver.script("busy 0")
    assert not built_driver.calls("VIOLATION")


@pytest.fixture
def hung_driver(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Gives child processes a libcuda.so.1 that never loads. It makes this file when it starts."""
    started = tmp_path / "started"
    source = f"""
        #include <fcntl.h>
        #include <unistd.h>
        __attribute__((constructor)) static void hang(void) {{
            creat("{started}", 0600);
            for (;;) pause();
        }}"""
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(tmp_path / "libcuda.so.1")]
    subprocess.run(build, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    return started
