"""NumPy's basic indexing, in terms of `slice` and `reshape`."""

import operator
from collections.abc import Iterator
from typing import Any

from ._native import Tensor


def pick(tensor: Tensor, index: Any) -> Tensor:
    if isinstance(index, Tensor):
        return tensor.gather(index)
    items = list(index) if isinstance(index, tuple) else [index]
    gaps = [at for at, item in enumerate(items) if item is Ellipsis]
    spare = tensor.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if len(gaps) > 1 or spare < 0:
        raise IndexError(f"{index!r} has too many indices for the shape {tensor.shape}")
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [slice(None)] * spare

    ranges: list[range] = []
    shape: list[int] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        whole = range(tensor.shape[len(ranges)])
        if isinstance(item, slice):
            ranges.append(whole[item] or range(0))
            shape.append(len(ranges[-1]))
        elif (
            isinstance(item, bool) or getattr(item, "ndim", 0) > 0 or not hasattr(item, "__index__")
        ):
            raise TypeError(
                f"an index has integers, slices, None and ..., not {item!r}: use gather"
            )
        elif -len(whole) <= (at := operator.index(item)) < len(whole):
            ranges.append(range(whole[at], whole[at] + 1))
        else:
            raise IndexError(f"index {at} is outside axis {len(ranges)} of {tensor.shape}")
    # A range that runs down through 0 stops at -1, which to `slice` is the last element.
    stops = [r.stop if r.stop >= 0 else -n - 1 for r, n in zip(ranges, tensor.shape, strict=True)]
    starts, steps = [r.start for r in ranges], [r.step for r in ranges]
    return tensor.slice(start=starts, stop=stops, step=steps).reshape(shape)


def rows(tensor: Tensor) -> Iterator[Tensor]:
    return (tensor[at] for at in range(len(tensor)))
