"""Every node's report, as data."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from .._records import BackendEntry, Reason, Record, Report, Skipped
from .._registry import DEFAULT, Registry
from ._nodes import ask, check_timeout


@dataclass(frozen=True, kw_only=True, repr=False)
class NodeReport(Record):
    """One node, with Ray's `id` and `resources`. It has a `report`, or else an `error`."""

    _nested = {"report": Report, "error": Reason}

    id: str
    name: str
    address: str
    resources: dict[str, float] = field(default_factory=dict, hash=False)
    report: Report | None = None
    error: Reason | None = None

    @property
    def faults(self) -> tuple[Skipped, ...]:
        """The entries that are broken. A node that gave no report has one, whose id is `node`."""
        return faults(self.error or self.report)

    def __repr__(self) -> str:
        problems = [f"{fault.id}: {fault.reason.kind}" for fault in self.faults]
        return f"NodeReport({', '.join([self.name, *problems])})"


@dataclass(frozen=True, kw_only=True, repr=False)
class FleetReport(Record):
    """What can compute on each live node of a cluster, and why the rest can't."""

    _nested = {"nodes": NodeReport}

    nodes: tuple[NodeReport, ...]

    @property
    def groups(self) -> tuple[tuple[NodeReport, ...], ...]:
        """The nodes that are alike. Groups with a fault come first, and then the smallest."""
        alike: dict[Hashable, list[NodeReport]] = {}
        for node in self.nodes:
            entries = node.report.entries if node.report else ()
            key = node.error and node.error.kind, tuple(map(likeness, entries))
            alike.setdefault(key, []).append(node)
        groups = map(tuple, alike.values())
        return tuple(sorted(groups, key=lambda group: (not group[0].faults, len(group))))

    def __repr__(self) -> str:
        from ._table import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ._table import as_html

        return as_html(self)


def likeness(entry: BackendEntry) -> Hashable:
    """What equal machines have in common, which leaves out UUIDs, addresses and free memory."""
    state = entry.reason and entry.reason.kind, len(entry.warnings)
    return entry.id.partition("@")[0], entry.device_name, entry.driver_version, state


def faults(answer: Report | Reason | None) -> tuple[Skipped, ...]:
    if isinstance(answer, Reason):
        return (Skipped(id="node", reason=answer),)
    return tuple(
        Skipped(id=entry.id, reason=entry.reason)
        for entry in (answer.entries if answer else ())
        if entry.reason and entry.reason.is_fault
    )


def fleet_report(*, registry: Registry | None = None, timeout: float = 60.0) -> FleetReport:
    """Probes every live node at once, with the settings of `registry`.

    A node that fails, or hasn't answered in `timeout` seconds, has an `error` in the result.
    """
    check_timeout(timeout)
    nodes = [
        NodeReport(
            id=node.id,
            name=node.name,
            address=node.address,
            resources=node.resources,
            report=answer if isinstance(answer, Report) else None,
            error=answer if isinstance(answer, Reason) else None,
        )
        for node, answer in ask((registry or DEFAULT).list, timeout)
    ]
    return FleetReport(nodes=tuple(nodes))
