"""The NumPy side of uploads and downloads. It imports NumPy late, as listing needs none."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ._errors import DTypeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

DType: TypeAlias = Literal["f32", "f16", "bf16", "f64", "i32", "i64", "u32", "u8", "bool"]

NUMPY_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f64": "float64",
    "i32": "int32",
    "i64": "int64",
    "u32": "uint32",
    "u8": "uint8",
    "bool": "bool",
}
OWN_NAMES = {theirs: ours for ours, theirs in NUMPY_NAMES.items()}


def _refusal(op: str, problem: str) -> DTypeError:
    return DTypeError(f"{op}: {problem}", op=op, problem=problem)


def dtype_name(dtype: Any) -> str:
    """Our name for a NumPy dtype, or for what NumPy takes as one."""
    import numpy as np

    try:
        # To NumPy, "i8" and "u16" count bytes. Here they would mean bits.
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        return OWN_NAMES[name]
    except (TypeError, KeyError):
        raise _refusal("dtype", f"{dtype!r} is not one of {', '.join(NUMPY_NAMES)}") from None


def packed(data: Any, wanted: str | None) -> tuple[NDArray[Any], str]:
    """`data` in row-major order and the host's byte order, and its dtype.

    That is `wanted`, except that `bf16` is left to the device to round to.
    """
    import numpy as np

    if isinstance(data, np.ndarray) and hasattr(data, "mask") and data.mask.any():
        raise _refusal("upload", "a tensor has no mask: fill the array first")
    array = np.asarray(data)
    name = array.dtype.name
    if array.dtype.kind not in "biuf" and name != "bfloat16":
        raise _refusal("upload", f"a tensor holds real numbers, not {array.dtype}")
    if wanted is None and _is_plain(data):
        wanted = {"f": "f32", "i": "i32", "u": "i32", "b": "bool"}[array.dtype.kind]
    if wanted is None and name not in OWN_NAMES:
        raise _refusal("upload", f"a tensor can't hold {name}: pass `dtype` to convert it")
    if wanted is None or NUMPY_NAMES[wanted] == name:
        return np.asarray(array, array.dtype.newbyteorder("="), order="C"), OWN_NAMES[name]
    held = "f32" if wanted == "bf16" else wanted
    target = np.dtype(NUMPY_NAMES[held])
    if target.kind in "iu" and array.size:
        low, high, limits = array.min().item(), array.max().item(), np.iinfo(target)
        if not (limits.min - 1 < low and high < limits.max + 1):
            raise _refusal("upload", f"values from {low} to {high} don't fit {held}")
    return np.asarray(array, target, order="C"), held


def _is_plain(data: Any) -> bool:
    """Whether it is made of Python's own numbers, which have no dtype to keep."""
    if isinstance(data, list | tuple):
        return all(map(_is_plain, data))
    return type(data) in (bool, int, float, range)


def empty(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    import numpy as np

    return np.empty(shape, NUMPY_NAMES[dtype])


def bits_at(address: int, size: int, shape: Sequence[int], strides: Sequence[int]) -> NDArray[Any]:
    """Elements of `size` bytes in host memory, in row-major order. It may be a view of them."""
    import numpy as np

    if 0 in shape:
        return np.empty(shape, f"u{size}")
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": np.dtype(f"u{size}").str,
        "shape": tuple(shape),
        "strides": tuple(stride * size for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface), order="C")
