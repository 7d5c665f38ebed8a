"""The PJRT libraries that obey a mask, and give their devices no name that holds under one.

ROCm's and the TPU's number the devices that their mask leaves from 0. So a node says which of Ray's
numbers each device has, and an actor sets the mask to its own number and opens device 0.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from .._records import BackendEntry

AMD, GOOGLE = 0x1002, 0x1AE0
VARIABLES = {AMD: "HIP_VISIBLE_DEVICES", GOOGLE: "TPU_VISIBLE_CHIPS"}
# Without these, libtpu takes every chip of the host, and waits for the other hosts of its slice.
ONE_CHIP = {"TPU_CHIPS_PER_HOST_BOUNDS": "1,1,1", "TPU_HOST_BOUNDS": "1,1,1"}


def variable(entry: BackendEntry) -> str | None:
    """The mask that the entry's route obeys, if it is one of these."""
    return VARIABLES.get(entry.vendor_id or 0) if entry.kind == "pjrt" else None


def is_tpu(entry: BackendEntry) -> bool:
    return variable(entry) == VARIABLES[GOOGLE]


def numbers(entries: Iterable[BackendEntry]) -> dict[str, str]:
    """Ray's number for each entry's id, on this node. A chip's further cores have none."""
    libraries: dict[tuple[str, str], dict[str, str]] = {}
    for entry in entries:
        if (name := variable(entry)) and entry.details.get("addressable") is not False:
            chip = is_tpu(entry) and (entry.details.get("attributes") or {}).get("coords")
            devices = libraries.setdefault((entry.id.partition(":")[0], name), {})
            devices.setdefault(str(chip or entry.id), entry.id)
    found: dict[str, str] = {}
    for (_, name), devices in libraries.items():
        mask = os.environ.get(name)
        visible = mask.split(",") if mask else map(str, range(len(devices)))
        found.update(zip(devices.values(), map(str.strip, visible), strict=False))
    return found


def hide_all_but(entry: BackendEntry, number: str) -> str:
    """Leaves this process only the entry's device, and gives the id that it then has."""
    os.environ[VARIABLES[entry.vendor_id or 0]] = number
    if is_tpu(entry):
        os.environ.update(ONE_CHIP)
    return entry.id.partition(":")[0] + ":0"
