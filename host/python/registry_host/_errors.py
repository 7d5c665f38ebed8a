"""The exceptions. Each has the fields of the host's error, and survives pickling."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

from ._records import Place, Reason

_CLASSES: dict[str, type[Error]] = {}


class Error(Exception):
    """The base of this package's exceptions."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            _CLASSES[cls.__name__] = cls

    def __init__(self, text: str = "", /, **fields: Any) -> None:
        # Exception's own pickling then works: it passes `text`, and restores the attributes.
        Exception.__init__(self, text)
        for name in self._fields:
            setattr(self, name, fields.get(name))

    def to_dict(self) -> dict[str, Any]:
        """Its class, text and fields as plain data, which `from_dict` reads."""
        own: Any = next((cls for cls in type(self).__mro__ if cls in _CLASSES.values()), Error)
        fields = {name: getattr(self, name) for name in own._fields}
        if isinstance(fields.get("reason"), Reason):
            fields["reason"] = fields["reason"].to_dict()
        return {"type": own.__name__, "text": self.args[0], "fields": fields}

    @staticmethod
    def from_dict(record: Mapping[str, Any]) -> Error:
        """The exception that `to_dict` described. One of an unknown class is an `Error`."""
        place = Place("Error")
        name, text = place.require(record, "type"), place.require(record, "text")
        at_fields = place.key("fields")
        fields = dict(at_fields.mapping(record.get("fields", {})))
        if fields.get("reason") is not None:
            fields["reason"] = Reason._read(fields["reason"], at_fields.key("reason"))
        return _CLASSES.get(str(name), Error)(text, **fields)

    def __reduce__(self) -> tuple[Any, ...]:
        # The host's own form of the error stays in its process.
        state = {name: value for name, value in vars(self).items() if name != "_origin"}
        return type(self), self.args, state


def from_json(text: str) -> Error:
    return Error.from_dict(json.loads(text))


def log_warning(text: str) -> None:
    logging.getLogger("registry_host").warning("%s", text)


class UnavailableError(Error, RuntimeError):
    """The device that was asked for can't compute. It has the fields of its `Reason` too."""

    _fields = ("selector", "reason")
    selector: str
    reason: Reason

    @property
    def kind(self) -> str:
        return self.reason.kind

    @property
    def message(self) -> str:
        return self.reason.message

    @property
    def remedy(self) -> str | None:
        return self.reason.remedy

    @property
    def retryable(self) -> bool:
        return self.reason.retryable

    @property
    def details(self) -> dict[str, Any]:
        return self.reason.details

    def __str__(self) -> str:
        remedy = getattr(self.reason, "remedy", None)
        return super().__str__() + (f"\n  fix: {remedy}" if remedy else "")


class SelectorError(Error, ValueError):
    """The text is not a selector, or names no backend."""

    _fields = ("selector", "problem")
    selector: str
    problem: str


class UnknownOpError(Error, ValueError):
    """Neither the library nor the backend has an op of this name."""

    _fields = ("name", "nearest")
    name: str
    nearest: str | None


class ShapeError(Error, ValueError):
    """The shapes don't suit the op."""

    _fields = ("op", "problem")
    op: str
    problem: str


class DTypeError(Error, TypeError):
    """The dtypes don't suit the op."""

    _fields = ("op", "problem")
    op: str
    problem: str


class ArgumentError(Error, ValueError):
    """An attribute or another argument is missing or out of range."""

    _fields = ("op", "problem")
    op: str
    problem: str


class MissingDTypeError(Error, TypeError):
    """The device doesn't compute with this dtype."""

    _fields = ("device", "dtype")
    device: str
    dtype: str


class FileError(Error, OSError):
    """A file can't be read or written."""

    _fields = ("path", "problem")
    path: str
    problem: str


class DeviceError(Error, RuntimeError):
    """The device failed, or declined the work. `device` is its id."""

    _fields: ClassVar[tuple[str, ...]] = ("device",)
    device: str


class UnsupportedError(DeviceError):
    """The device doesn't run this op, or not with these operands."""


class OutOfMemoryError(DeviceError):
    """An allocation of `requested` bytes failed. The device stays usable."""

    _fields = ("device", "requested", "free")
    requested: int
    free: int | None


class DeviceLostError(DeviceError):
    """The device and its tensors are gone. Open it again."""


class CompileError(DeviceError):
    """A kernel did not compile. `line` counts from 1."""

    _fields = ("device", "line", "log")
    line: int | None
    log: str


class FaultError(DeviceError):
    """Earlier work met bad data, such as an index out of range. The device stays usable."""


class CopyWarning(RuntimeWarning):
    """DLPack copied through host memory where sharing might be expected."""
