"""ONNX models."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

from . import _native, _registry
from ._arrays import NUMPY_NAMES, DType, numpy_name
from ._errors import DTypeError
from ._explain import Explanation, Profile
from ._late import importing
from ._native import Device, Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# NumPy's name for each element type. A model has more of them than tensors do.
ELEMENTS = {**NUMPY_NAMES, "i8": "int8", "i16": "int16", "u16": "uint16", "u64": "uint64"}


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output of a model."""

    name: str
    dtype: str
    """The model's own element type, such as `"f32"` or `"u16"`."""
    shape: tuple[int | str | None, ...] | None
    """Each axis's length, or its name, or `None`. It is `None` if even the rank is open."""
    tensor_dtype: DType | None
    """The dtype of the tensors that hold it in a run, if its type is declared."""

    def __str__(self) -> str:
        dims = ("...",) if self.shape is None else self.shape
        return f"{self.dtype}[{', '.join('?' if it is None else str(it) for it in dims)}]"


class Model:
    """An ONNX model, with its weights on a device. Any thread may run it.

    `source` is the file's path or its bytes, and `device` is a `Device` or a selector. What the
    device can't run runs on `fallback`. Without one, an `UnsupportedError` lists all such nodes.
    """

    def __init__(
        self,
        source: str | PathLike[str] | bytes | bytearray,
        device: Device | str = "auto",
        *,
        fallback: Device | str | None = None,
    ) -> None:
        self.device = _registry.open(device) if isinstance(device, str) else device
        self.fallback = _registry.open(fallback) if isinstance(fallback, str) else fallback
        given = bytes(source) if isinstance(source, bytearray) else source
        self._model = _native.Model(given, self.device, self.fallback)
        self.path = None if isinstance(given, bytes) else os.path.abspath(given)
        described = json.loads(self._model.describe())
        self.inputs, self.outputs = (
            tuple(
                ValueInfo(name, dtype, None if shape is None else tuple(shape), held)
                for name, dtype, shape, held, _ in values
            )
            for values in described
        )
        # The inputs whose dtype only the fallback has.
        self._falling_back = {name for name, *_, falls_back in described[0] if falls_back}
        self._by_name = {each.name: each for each in self.inputs}

    @staticmethod
    def operators() -> list[str]:
        """The names of the operators that models may use."""
        return _native.Model.operators()

    def run(self, inputs: Mapping[str, Tensor | ArrayLike], /) -> dict[str, Tensor]:
        """Gives the outputs in the model's order. They stay on the device, and can be inputs."""
        return dict(self._model.run(self._tensors(inputs)))

    def explain(self, inputs: Mapping[str, Tensor | ArrayLike], /) -> Explanation:
        """What it runs for these inputs, fused how, where, and in how much memory."""
        return self._model.explain(self._tensors(inputs))

    def profile(self, inputs: Mapping[str, Tensor | ArrayLike], /) -> Profile:
        """Each step's time on the device. The result prints as a table, and saves as a trace."""
        return self._model.profile(self._tensors(inputs))

    def __repr__(self) -> str:
        takes, gives = (
            ", ".join(f"{each.name}: {each}" for each in values)
            for values in (self.inputs, self.outputs)
        )
        otherwise = f", or else {self.fallback.id}" if self.fallback else ""
        return f"Model(({takes}) -> ({gives}) on {self.device.id}{otherwise})"

    def _tensors(self, inputs: Mapping[str, Tensor | ArrayLike]) -> dict[str, Tensor]:
        if not isinstance(inputs, Mapping):
            example = ", ".join(f"{name!r}: ..." for name in self._by_name)
            raise TypeError(
                f"a model takes a dict such as {{{example}}}, not {type(inputs).__name__}"
            )
        for name in inputs:
            if name not in self._by_name:
                self._model.check_input(name)
        return {
            name: data if isinstance(data, Tensor) else self._upload(self._by_name[name], data)
            for name, data in inputs.items()
        }

    def _upload(self, wanted: ValueInfo, data: Any) -> Tensor:
        """An array must have the model's type. Python's own numbers take it, if they can."""
        with importing:
            import numpy as np

        def refusal(complaint: str) -> DTypeError:
            problem = f"the input `{wanted.name}` must be {wanted}, {complaint}"
            return DTypeError(f"model: {problem}", op="model", problem=problem)

        array, own = np.asanyarray(data), ELEMENTS[wanted.dtype]
        if hasattr(data, "dtype"):
            # NumPy has no `bf16` of its own.
            suits = numpy_name(array.dtype) in (own, "float32" if wanted.dtype == "bf16" else own)
        elif "float" in own:
            suits = array.dtype.kind in "iuf"
        else:
            suits = array.dtype.kind in "biu" or not array.size
            suits = suits and np.array_equal(array, array := array.astype(own))
        if not suits:
            given = f"{array.dtype}{list(array.shape)}"
            raise refusal(
                f"not {given}" if hasattr(data, "dtype") else "which these values are not"
            )
        if wanted.dtype == "u64":
            array = array.astype(np.int64)
        fallback = self.fallback if wanted.name in self._falling_back else None
        try:
            return (fallback or self.device).upload(array, wanted.tensor_dtype)
        except DTypeError as error:
            raise refusal(f"but {error.problem}") from None
