"""What stands in for a GPU's driver, and for another library's arrays."""

import ctypes
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parents[3] / "tests/stand-ins/cuda"


class CudaDriver:
    """The scripted libcuda.so.1 and NVML of `tests/stand-ins/cuda/script.h`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # An empty machine, so that real hardware has no part in explaining a scripted failure.
        self.root = str(folder / "root")
        for source, name in ("libcuda.c", "libcuda.so.1"), ("nvml.c", "libnvidia-ml.so.1"):
            flags = ["-shared", "-fPIC", "-pthread", f"-Wl,-soname,{name}"]
            subprocess.run(
                ["cc", *flags, "-o", folder / name, SOURCES / source, "-ldl"], check=True
            )

    def load(self) -> None:
        """Makes it the driver of this process too."""
        for name in "libcuda.so.1", "libnvidia-ml.so.1":
            ctypes.CDLL(str(self.folder / name))

    def script(self, pairs: str) -> None:
        with (self.folder / "script").open("a") as script:
            script.write(pairs + "\n")

    def reset(self) -> None:
        # Devices of earlier tests may still be closing.
        (self.folder / "script").write_text("threads 1\n")
        self.forget_calls()

    def forget_calls(self) -> None:
        (self.folder / "calls").write_text("")

    def calls(self, *starts: str) -> list[str]:
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(starts)]


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Legacy(ctypes.Structure):
    _fields_ = [("tensor", DLTensor), ("context", ctypes.c_void_p), ("deleter", Deleter)]


class Versioned(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    ]


_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
LEGACY_NAME, VERSIONED_NAME = b"dltensor", b"dltensor_versioned"


def look_into(capsule: object, *, versioned: bool = False) -> Any:
    """A capsule's structure, which lasts as long as the capsule."""
    if versioned:
        return Versioned.from_address(_pointer_of(capsule, VERSIONED_NAME))
    return Legacy.from_address(_pointer_of(capsule, LEGACY_NAME))


class Producer:
    """An `f32` array of a library that knows DLPack up to `major`, and records what it is asked."""

    # A deleter may be called after the test has dropped its producer.
    _all: list["Producer"] = []

    def __init__(
        self,
        address: int,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        *,
        place: tuple[int, int] = (2, 0),
        byte_offset: int = 0,
        major: int = 1,
    ) -> None:
        self._all.append(self)
        self.place, self.major = place, major
        self.asked: list[dict[str, Any]] = []
        self.released = threading.Event()
        numbers = ctypes.c_int64 * len(shape)
        tensor = DLTensor(address, place, len(shape), 2, 32, 1, numbers(*shape), None, byte_offset)
        if strides is not None:
            tensor.strides = numbers(*strides)
        self.deleter = Deleter(lambda _: self.released.set())
        self.managed: Any = Legacy(tensor, None, self.deleter)
        if major:
            self.managed = Versioned((major, 0), None, self.deleter, 0, tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.place

    def __dlpack__(self, **keywords: Any) -> object:
        if not self.major and set(keywords) - {"stream"}:
            raise TypeError("unexpected keyword argument")
        self.asked.append(keywords)
        if "dl_device" in keywords:
            self.managed.tensor.device = keywords["dl_device"]
        name = VERSIONED_NAME if self.major else LEGACY_NAME
        return _new_capsule(ctypes.addressof(self.managed), name, None)
