"""A report of a Ray cluster's devices, and batch jobs on them. Call `ray.init` first."""

from importlib.util import find_spec as _find_spec

if _find_spec("ray") is None:
    raise ModuleNotFoundError(
        "registry_host.ray needs Ray: pip install 'registry-host[ray]'", name="ray"
    )

from ._batches import map_batches
from ._fleet import FleetReport, NodeReport, fleet_report

__all__ = ["FleetReport", "NodeReport", "fleet_report", "map_batches"]

FleetReport.__module__ = NodeReport.__module__ = __name__
