"""NumPy's indexing, in terms of `slice`, `reshape`, `nonzero` and `gather`."""

import operator
from collections.abc import Iterator
from typing import Any

from ._late import importing
from ._native import Tensor


def pick(tensor: Tensor, index: Any) -> Tensor:
    if isinstance(index, Tensor) and index.dtype != "bool":
        return tensor.gather(index)
    items = [*map(_checked, index if isinstance(index, tuple) else [index])]
    gaps = [at for at, item in enumerate(items) if item is Ellipsis]
    spare = tensor.ndim - sum(map(_axes_taken, items))
    if len(gaps) > 1 or spare < 0:
        raise IndexError(f"{index!r} has too many indices for the shape {tensor.shape}")
    if sum(map(_is_array, items)) > 1:
        raise TypeError(f"an index has at most one mask or tensor of positions, not {index!r}")
    # Beside an array, NumPy takes integers for arrays too. If anything stands between them, the
    # axes that they select come first in the result.
    advanced = [at for at, item in enumerate(items) if isinstance(item, int) or _is_array(item)]
    apart = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [slice(None)] * spare

    ranges: list[range] = []
    shape: list[int] = []
    selection: tuple[int, Tensor] | None = None
    for item in items:
        axis = len(ranges)
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            ranges.append(range(tensor.shape[axis])[item] or range(0))
            shape.append(len(ranges[-1]))
        elif isinstance(item, int):
            if not -tensor.shape[axis] <= item < tensor.shape[axis]:
                raise IndexError(f"index {item} is outside axis {axis} of {tensor.shape}")
            at = item % tensor.shape[axis]
            ranges.append(range(at, at + 1))
        else:
            # The axes that a mask covers become one, from which its true positions are gathered.
            extents = tensor.shape[axis : axis + _axes_taken(item)]
            if _is_mask(item) and item.shape != extents:
                raise IndexError(
                    f"a mask of {item.shape} doesn't match {tensor.shape} from axis {axis}"
                )
            selection = len(shape), _true_positions(item, tensor) if _is_mask(item) else item
            ranges += map(range, extents)
            shape.append(item.size if _is_mask(item) else extents[0])
    # A range that runs down through 0 stops at -1, which to `slice` is the last element.
    stops = [r.stop if r.stop >= 0 else -n - 1 for r, n in zip(ranges, tensor.shape, strict=True)]
    starts, steps = [r.start for r in ranges], [r.step for r in ranges]
    view = tensor.slice(start=starts, stop=stops, step=steps).reshape(shape)
    if selection is None:
        return view
    axis, positions = selection
    if apart:
        view, axis = view.transpose([axis, *range(axis), *range(axis + 1, view.ndim)]), 0
    return view.gather(positions, axis=axis)


def _checked(item: Any) -> Any:
    """One item of an index, as an `int`, a NumPy array of `bool`, or what it was."""
    if item is None or item is Ellipsis or isinstance(item, slice | Tensor):
        return item
    if type(item) is int:
        return item
    with importing:
        import numpy as np

    array = np.asarray(item)
    if array.dtype == bool:
        return array
    if array.ndim == 0 and hasattr(item, "__index__"):
        return operator.index(item)
    advice = ": `upload` the positions, and index with that tensor to gather them"
    raise TypeError(
        f"an index has integers, slices, None, ..., a mask or a tensor, not {item!r}"
        + advice * (array.dtype.kind in "iu")
    )


def _is_array(item: Any) -> bool:
    return hasattr(item, "shape")


def _is_mask(item: Any) -> bool:
    return _is_array(item) and str(item.dtype) == "bool"


def _axes_taken(item: Any) -> int:
    return item.ndim if _is_mask(item) else int(item is not None and item is not Ellipsis)


def _true_positions(mask: Any, tensor: Tensor) -> Tensor:
    """The result's shape depends on the mask's values, so this waits for them."""
    if isinstance(mask, Tensor) and mask.device == tensor.device and mask.size < 2**31:
        return mask.flatten().nonzero()[0]
    with importing:
        import numpy as np

    positions = np.flatnonzero(np.asarray(mask))
    return tensor.device.upload(positions, "i32" if mask.size <= 2**31 else "i64")


def rows(tensor: Tensor) -> Iterator[Tensor]:
    return (tensor[at] for at in range(len(tensor)))
