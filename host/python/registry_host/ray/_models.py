"""A model's way from the driver to the actors."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from .. import _native
from .._model import Model
from .._native import Device
from .._registry import Registry

ModelSource = Model | str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class ModelSetup:
    """A `setup` that loads a model. `source` is its bytes, or a path that every node can read."""

    source: bytes | str = field(repr=False)
    registry: Registry
    fallback: str | None = None

    @classmethod
    def of(cls, model: ModelSource, registry: Registry) -> ModelSetup:
        if isinstance(model, bytes):
            return cls(model, registry)
        fallback = None
        if isinstance(model, Model):
            if model.path is None:
                raise TypeError(
                    "a Model that was made from bytes doesn't keep them: pass the bytes"
                )
            fallback = model.fallback.entry.kind if model.fallback else None
            model = model.path
        path = os.path.abspath(model)
        # A damaged file is reported here, once, and not by every actor.
        is_whole = not json.loads(_native.Model.outline(path))["external_files"]
        return cls(Path(path).read_bytes() if is_whole else path, registry, fallback)

    def __call__(self, device: Device) -> Model:
        fallback = self.registry.open(self.fallback) if self.fallback else None
        return Model(self.source, device, fallback=fallback)
