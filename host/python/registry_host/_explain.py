"""What a graph runs, and how long each step takes."""

import os
from dataclasses import dataclass

from . import _native
from ._records import Record


@dataclass(frozen=True, kw_only=True)
class Step(Record):
    """One kernel launch. `ops` are fused into it, and it writes `outputs`, which take `bytes`.

    `native` says whether the kernel is the backend's own, and not a primitive.
    """

    device: str
    kernel: str
    native: bool
    ops: tuple[str, ...]
    outputs: tuple[str, ...]
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Region(Record):
    """`steps[start:stop]` of a model that has a fallback, which run on one device.

    On the fallback, `reasons` has each node that is there, and why.
    """

    device: str
    start: int
    stop: int
    reasons: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(Record):
    """What a graph runs for one signature, and in how much memory. It prints as `text`.

    `module` lists the ops that are left after constants are folded and patterns rewritten.
    `shared_scratch_bytes` is what the graph holds on the device now, for all its signatures.
    Only a model with a fallback has `regions`.
    """

    _nested = {"steps": Step, "regions": Region}

    text: str
    module: str
    steps: tuple[Step, ...]
    regions: tuple[Region, ...] = ()
    constant_bytes: int
    state_bytes: int
    result_bytes: int
    scratch_bytes: int
    shared_scratch_bytes: int

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile(Record):
    """The seconds that each step takes alone, and that a whole `replay` takes. It prints as `text`.

    `chrome_trace` is JSON that Perfetto and `chrome://tracing` open.
    """

    _nested = {"explanation": Explanation}

    text: str
    explanation: Explanation
    times: tuple[float, ...]
    replay: float
    chrome_trace: str

    def save(self, path: str | os.PathLike[str], /) -> None:
        """Writes the Chrome trace to a file, whole or not at all."""
        _native.save_text(path, self.chrome_trace)

    def __repr__(self) -> str:
        return self.text
