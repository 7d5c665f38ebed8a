"""NumPy's everyday functions that are no ops of their own, written with those that are."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from ._errors import ShapeError
from ._native import Device, Tensor

if TYPE_CHECKING:
    from typing import TypeAlias

    from numpy.typing import DTypeLike

    Axes: TypeAlias = int | Sequence[int]


def _refusal(op: str, problem: str) -> ShapeError:
    return ShapeError(f"{op}: {problem}", op=op, problem=problem)


def _axes(op: str, axes: Axes, ndim: int) -> list[int]:
    """Distinct axes, counted from the front."""
    given = [*map(operator.index, axes if isinstance(axes, Sequence) else [axes])]
    found = [axis % ndim for axis in given if -ndim <= axis < ndim]
    if len({*found}) != len(given):
        raise _refusal(op, f"{axes} doesn't name distinct axes among {ndim}")
    return found


def _tensors(op: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = [*tensors]
    if not parts or not all(isinstance(part, Tensor) for part in parts):
        raise TypeError(f"{op}: it takes one Tensor or more: `upload` the data first")
    return parts


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
    first, *rest = _tensors("concatenate", tensors)
    return first.concat(*rest, axis=axis)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    parts = _tensors("stack", tensors)
    if len(shapes := {part.shape for part in parts}) > 1:
        raise _refusal("stack", f"the tensors must have one shape, not {sorted(shapes)}")
    (axis,) = _axes("stack", axis, parts[0].ndim + 1)
    return concatenate([part.expand_dims(axis) for part in parts], axis)


def einsum(equation: str, /, *tensors: Tensor) -> Tensor:
    """The op `einsum`, with its arguments in NumPy's order."""
    first, *rest = _tensors("einsum", tensors)
    return first.einsum(*rest, equation=equation)


class _TensorMethods:
    def astype(self: Any, dtype: DTypeLike) -> Any:
        """The op `cast`."""
        return self.cast(dtype)

    def stack(self: Any, *others: Tensor | Sequence[Tensor], axis: int = 0) -> Any:
        """Joins this tensor and others of its shape along a new axis."""
        lists = (each if isinstance(each, Sequence) else [each] for each in others)
        return stack([self, *itertools.chain(*lists)], axis)

    def split(self: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> Any:
        """A list of views: so many equal parts along `axis`, or the parts between these indices."""
        (axis,) = _axes("split", axis, self.ndim)
        extent = self.shape[axis]
        if isinstance(indices_or_sections, SupportsIndex) and not getattr(
            indices_or_sections, "ndim", 0
        ):
            count = operator.index(indices_or_sections)
            if count < 1 or extent % count:
                raise _refusal("split", f"{extent} elements don't make {count} equal parts")
            cuts = [extent // count * at for at in range(count + 1)]
        else:
            indices: Any = indices_or_sections
            cuts = [0, *map(operator.index, indices), extent]
        return [self.slice(axis, start, stop) for start, stop in itertools.pairwise(cuts)]

    def expand_dims(self: Any, axis: Axes) -> Any:
        """A view with a new axis of length 1 at each of `axis`."""
        ndim = self.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
        added, extents = _axes("expand_dims", axis, ndim), iter(self.shape)
        return self.reshape([1 if at in added else next(extents) for at in range(ndim)])

    def squeeze(self: Any, axis: Axes | None = None) -> Any:
        """A view without these axes of length 1, or without all of them."""
        single = [at for at, extent in enumerate(self.shape) if extent == 1]
        dropped = single if axis is None else _axes("squeeze", axis, self.ndim)
        if not {*dropped} <= {*single}:
            raise _refusal("squeeze", f"axis {axis} of {self.shape} doesn't have length 1")
        return self.reshape([extent for at, extent in enumerate(self.shape) if at not in dropped])

    def flatten(self: Any) -> Any:
        """The elements along one axis, in row-major order."""
        return self.reshape(self.size)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Any:
        """A view with two axes exchanged."""
        order = [*range(self.ndim)]
        (first,), (second,) = (_axes("swapaxes", axis, self.ndim) for axis in (axis1, axis2))
        order[first], order[second] = second, first
        return self.transpose(order)

    def flip(self: Any, axis: Axes | None = None) -> Any:
        """A view that runs backwards along these axes, or along all of them."""
        axes = _axes("flip", range(self.ndim) if axis is None else axis, self.ndim)
        return self.slice(axes=axes, step=[-1] * len(axes))

    def std(self: Any, axis: Axes | None = None, **attributes: Any) -> Any:
        """The square root of `var`, which takes the same arguments."""
        # The variance of a half type may overflow where its root doesn't.
        wide = self.cast("f32") if self.dtype in ("f16", "bf16") else self
        return wide.var(axis, **attributes).sqrt().cast(self.dtype)

    def any(self: Any, axis: Axes | None = None, **attributes: Any) -> Any:
        """Whether any element along `axis` isn't zero. It takes `keepdims`."""
        flags = self.cast("bool")
        return (flags.max if self.size else flags.sum)(axis, **attributes).cast("bool")

    def all(self: Any, axis: Axes | None = None, **attributes: Any) -> Any:
        """Whether no element along `axis` is zero. It takes `keepdims`."""
        return self.cast("bool").prod(axis, **attributes).cast("bool")


class _DeviceMethods:
    def ones(self: Any, shape: Axes, dtype: DTypeLike | None = None) -> Any:
        """A tensor of ones. The dtype is `f32` unless given."""
        return self.full(shape, 1, dtype)

    def arange(
        self: Any,
        start: float,
        stop: float | None = None,
        step: float = 1,
        dtype: DTypeLike | None = None,
    ) -> Any:
        """Evenly spaced numbers, which are `i32` or `f32` unless `dtype` is given."""
        start, stop = (0, start) if stop is None else (start, stop)
        return self.run("arange", start=start, stop=stop, step=step, dtype=dtype)

    def random_uniform(
        self: Any, shape: Axes, dtype: DTypeLike | None = None, *, seed: int | Tensor
    ) -> Any:
        """Numbers from 0 up to but not including 1. A seed gives the same ones on every device."""
        return self.run("random_uniform", shape=shape, dtype=dtype, seed=seed)

    def random_normal(
        self: Any, shape: Axes, dtype: DTypeLike | None = None, *, seed: int | Tensor
    ) -> Any:
        """Standard normal numbers. One seed gives the same ones on every device, up to rounding."""
        return self.run("random_normal", shape=shape, dtype=dtype, seed=seed)


def install() -> None:
    for owner, methods in (Tensor, _TensorMethods), (Device, _DeviceMethods):
        for name, method in vars(methods).items():
            if not name.startswith("_"):
                method.__qualname__ = f"{owner.__name__}.{name}"
                setattr(owner, name, method)
