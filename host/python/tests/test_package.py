"""What the wheel carries besides the library: the command, and the stubs."""

import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import op_stubs
import registry_host as rh

PACKAGE = Path(rh.__file__).parent


def test_the_command_computes_on_a_plugin_and_gives_its_exit_code() -> None:
    installed = Path(sys.executable).with_name("registry-host")
    in_checkout = (PACKAGE.parent / "Cargo.toml").exists()
    command = [sys.executable, "-m", "registry_host"] if in_checkout else [str(installed)]
    run = [*command, "run", "sum", "[1,2]", "--json", "--isolate", "--device"]
    assert "3.0" in json.dumps(json.loads(subprocess.check_output([*run, "pjrt.cpu"])))
    assert subprocess.run([*run, "cpu:9"], capture_output=True).returncode == 3
    assert subprocess.check_output([*command, "--version"], text=True).split()[1] == rh.__version__


def test_the_op_stubs_are_those_of_the_hosts_table() -> None:
    assert (PACKAGE / "py.typed").exists()
    stale = "run: python host/python/tests/op_stubs.py > host/python/registry_host/_op_methods.pyi"
    assert (PACKAGE / "_op_methods.pyi").read_text() == op_stubs.stubs(), stale


def test_the_stubs_match_the_native_module(tmp_path: Path) -> None:
    allowed = tmp_path / "allowed"
    allowed.write_text("registry_host._native.__all__\nregistry_host._native.Op.__.*")
    stubtest = [sys.executable, "-m", "mypy.stubtest", "registry_host._native", "--allowlist"]
    done = subprocess.run([*stubtest, allowed], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_an_op_method_can_be_inspected_and_pickled(cpu: rh.Device) -> None:
    assert str(inspect.signature(cpu.zeros(1).softmax)) == "(axis=-1)"
    assert "exp(x)" in (rh.Tensor.softmax.__doc__ or "")
    assert pickle.loads(pickle.dumps(rh.Tensor.relu)) is rh.Tensor.relu


def test_a_star_import_hides_no_built_in() -> None:
    names: dict[str, object] = {}
    exec("from registry_host import *", names)
    assert "Tensor" in names and not {"list", "open"} & {*names}
