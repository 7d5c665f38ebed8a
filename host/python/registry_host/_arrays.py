"""The NumPy side of uploads and downloads. It imports NumPy late, as listing needs none."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ._errors import DTypeError
from ._late import importing

if TYPE_CHECKING:
    from numpy.typing import NDArray

DType: TypeAlias = Literal["f32", "f16", "bf16", "f64", "i32", "i64", "u32", "u8", "i8", "bool"]

NUMPY_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f64": "float64",
    "i32": "int32",
    "i64": "int64",
    "u32": "uint32",
    "u8": "uint8",
    "i8": "int8",
    "bool": "bool",
}
OWN_NAMES = {theirs: ours for ours, theirs in NUMPY_NAMES.items()}
INTEGERS = ("i32", "i64", "u32", "u8", "i8")
# The least magnitude that rounds to infinity. `bf16` is rounded to `f32` first.
OVERFLOWS = {
    "f16": 2**16 - 2**4,
    "bf16": 2**128 - 2**119 - 2**103,
    "f32": 2**128 - 2**103,
    "f64": 2**1024 - 2**970,
}


def _refusal(op: str, problem: str) -> DTypeError:
    return DTypeError(f"{op}: {problem}", op=op, problem=problem)


@functools.lru_cache(maxsize=64)
def numpy_name(dtype: Any) -> str:
    """A NumPy dtype's `name`, which takes NumPy longer to make than a small array takes to copy."""
    return str(dtype.name)


def dtype_name(dtype: Any) -> str:
    """Our name for a NumPy dtype, or for what NumPy takes as one."""
    with importing:
        import numpy as np

    try:
        # To NumPy, "i8" and "u16" count bytes. Here they would mean bits.
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        return OWN_NAMES[name]
    except (TypeError, KeyError):
        raise _refusal("dtype", f"{dtype!r} is not one of {', '.join(NUMPY_NAMES)}") from None


def packed(data: Any, wanted: str | None, call: str) -> tuple[NDArray[Any], str]:
    """`data` in row-major order and the host's byte order, and its dtype.

    That is `wanted`, except that `bf16` is left to the device to round to. A value that the dtype
    can't hold is refused in the name of `call`.
    """
    with importing:
        import numpy as np

    if isinstance(data, np.ndarray) and hasattr(data, "mask") and data.mask.any():
        raise _refusal(call, "a tensor has no mask: fill the array first")
    array = np.asarray(data)
    own = OWN_NAMES.get(numpy_name(array.dtype)) if array is data else None
    if own and wanted in (None, own) and array.dtype.isnative:
        return np.asarray(array, order="C"), own
    kinds = _kinds(data)
    # NumPy makes floats or objects of integers that none of its dtypes holds together.
    integers = bool(kinds) and kinds <= {bool, int, "b", "i", "u"} and array.dtype.kind in "fO"
    plain = kinds <= {bool, int, float}
    numbers = kinds <= {bool, int, float, "b", "i", "u", "f"}
    if not numbers and array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise _refusal(call, f"a tensor holds real numbers, not {array.dtype}")
    if wanted is None and plain:
        wanted = "i32" if int in kinds else "bool"
        wanted = "f32" if float in kinds or not kinds else wanted
    elif wanted is None and numbers and (integers or array.dtype.kind == "O"):
        wanted = "i64" if integers else "f64"
    elif wanted is None and array.dtype.name not in OWN_NAMES:
        raise _refusal(call, f"a tensor can't hold {array.dtype.name}: pass `dtype` to convert it")
    wanted = wanted or OWN_NAMES[array.dtype.name]
    if wanted in INTEGERS and array.dtype.kind in "fO" and kinds & {int, "i", "u"}:
        # Those floats may have rounded a large integer.
        array = np.array(data, object)
    if NUMPY_NAMES[wanted] == array.dtype.name:
        return np.asarray(array, array.dtype.newbyteorder("="), order="C"), wanted
    _check_range(array, wanted, call)
    held = "f32" if wanted == "bf16" else wanted
    return np.asarray(array, NUMPY_NAMES[held], order="C"), held


def _kinds(data: Any) -> set[Any]:
    """What nested lists are made of: Python's own types, and the `kind` of each NumPy dtype."""
    if isinstance(data, range):
        return {int}
    if not isinstance(data, list | tuple):
        return {getattr(getattr(data, "dtype", None), "kind", type(data))}
    types: set[Any] = set(map(type, data))
    return types if types <= {bool, int, float} else set().union(*map(_kinds, data))


def _check_range(array: NDArray[Any], dtype: str, call: str) -> None:
    """Refuses a value that would become another one, other than by rounding or truncation."""
    with importing:
        import numpy as np

    if dtype == "bool" or not array.size:
        return
    with np.errstate(invalid="ignore"):
        if array.dtype.kind == "O":
            values = [*array.flat]
        elif dtype in INTEGERS or np.isfinite([array.min(), array.max()]).all():
            values = [array.min(), array.max()]
        else:
            finite = array[np.isfinite(array)]
            values = [finite.min(), finite.max()] if finite.size else []
    for each in values:
        value = each.item() if isinstance(each, np.generic) else each
        if dtype in INTEGERS:
            limits = np.iinfo(NUMPY_NAMES[dtype])
            fits = limits.min - 1 < value < limits.max + 1
        else:
            fits = not OVERFLOWS[dtype] <= abs(value) < math.inf
        if not fits:
            raise _refusal(call, f"values such as {value} don't fit {dtype}")


def empty(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    with importing:
        import numpy as np

    return np.empty(shape, NUMPY_NAMES[dtype])


def bits_at(address: int, size: int, shape: Sequence[int], strides: Sequence[int]) -> NDArray[Any]:
    """Elements of `size` bytes in host memory, in row-major order. It may be a view of them."""
    with importing:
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
