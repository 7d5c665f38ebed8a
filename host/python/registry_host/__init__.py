"""Finds what can compute on a machine, says why the rest can't, and runs kernels on it.

>>> import registry_host
>>> device = registry_host.open("auto")
>>> device.upload([1.0, -2.0, 3.0]).relu().sum().item()
4.0
"""

import atexit as _atexit
import numbers as _numbers  # noqa: F401
import os as _os

# The native module needs `numbers` and `_indexing` imported already. `_late` says why.
from . import _indexing, _native, _numpy_names, _ops  # noqa: F401
from ._arrays import DType
from ._errors import (
    ArgumentError,
    CompileError,
    CopyWarning,
    DeviceError,
    DeviceLostError,
    DTypeError,
    Error,
    FaultError,
    FileError,
    MissingDTypeError,
    OutOfMemoryError,
    SelectorError,
    ShapeError,
    UnavailableError,
    UnknownOpError,
    UnsupportedError,
)
from ._explain import Explanation, Profile, Region, Step
from ._model import Model, ValueInfo
from ._monitor import Monitor, Sampler
from ._native import CustomKernel, Device, Graph, State, Tensor, metadata
from ._native import __version__ as __version__
from ._numpy_names import concatenate, einsum, stack
from ._pool import DevicePool, Joined, Loss
from ._records import (
    BackendEntry,
    Metrics,
    PhysicalDevice,
    Reading,
    Reason,
    Report,
    Sample,
    Selected,
    Selection,
    Skipped,
    Source,
)
from ._registry import Registry
from ._registry import list as list
from ._registry import open as open
from ._weights import Weights

# A star import leaves out `list` and `open`, which would hide the built-ins.
__all__ = [
    "ArgumentError",
    "BackendEntry",
    "CompileError",
    "CopyWarning",
    "CustomKernel",
    "DType",
    "DTypeError",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "DevicePool",
    "Error",
    "Explanation",
    "FaultError",
    "FileError",
    "Graph",
    "Joined",
    "Loss",
    "Metrics",
    "MissingDTypeError",
    "Model",
    "Monitor",
    "OutOfMemoryError",
    "PhysicalDevice",
    "Profile",
    "Reading",
    "Reason",
    "Region",
    "Registry",
    "Report",
    "Sample",
    "Sampler",
    "Selected",
    "Selection",
    "SelectorError",
    "ShapeError",
    "Skipped",
    "Source",
    "State",
    "Step",
    "Tensor",
    "UnavailableError",
    "UnknownOpError",
    "UnsupportedError",
    "ValueInfo",
    "Weights",
    "concatenate",
    "einsum",
    "metadata",
    "stack",
]

_ops.install()
_numpy_names.install()
_atexit.register(_native.exiting)
if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=_native.after_fork,
        after_in_child=_native.forked,
    )

# Tracebacks and pickles then use the public names, which outlast the layout of these modules.
for _name in __all__:
    if isinstance(_public := globals()[_name], type) and _public.__module__ != __name__:
        _public.__module__ = __name__
