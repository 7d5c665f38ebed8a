"""A fleet report as one table, for a terminal or a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from .._records import BackendEntry, Reason
from ._fleet import FleetReport, NodeReport, likeness
from ._nodes import some_of

FAULT, DIFFERS = "!", "~"


class Row(NamedTuple):
    mark: str = ""
    nodes: str = ""
    route: str = ""
    device: str = ""
    driver: str = ""
    status: str = ""


HEADINGS = Row("", "NODES", "ROUTE", "DEVICE", "DRIVER", "STATUS")


def as_text(fleet: FleetReport) -> str:
    groups = fleet.groups
    rows = [HEADINGS, *_rows(groups)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", *_notes(groups)])


def as_html(fleet: FleetReport) -> str:
    def line(tag: str, row: Row) -> str:
        style = {FAULT: "; color: #d33; font-weight: bold", DIFFERS: "; font-weight: bold"}
        start = f'<{tag} style="text-align: left{style.get(row.mark, "")}">'
        return f"<tr>{''.join(f'{start}{escape(cell)}</{tag}>' for cell in row)}</tr>"

    groups = fleet.groups
    rows = "".join(line("td", row) for row in _rows(groups))
    notes = "<br>".join(map(escape, _notes(groups)))
    return f"<table>{line('th', HEADINGS)}{rows}</table><p>{notes}</p>"


def _entries(node: NodeReport) -> tuple[BackendEntry, ...]:
    return node.report.entries if node.report else ()


def _names(group: tuple[NodeReport, ...]) -> str:
    return some_of([node.name for node in group])


def _rows(groups: tuple[tuple[NodeReport, ...], ...]) -> Iterator[Row]:
    # Of two groups of one size, the later is the sounder.
    answered = [group for group in reversed(groups) if group[0].report]
    usual = _entries(max(answered, key=len)[0]) if answered else ()
    for group in groups:
        for at, row in enumerate(_rows_of(group[0], usual)):
            # A row that is marked names its nodes, so that it can be searched for.
            yield row._replace(nodes=_names(group)) if at == 0 or row.mark else row


def _rows_of(node: NodeReport, usual: tuple[BackendEntry, ...]) -> Iterator[Row]:
    if node.error:
        yield Row(FAULT, status=node.error.kind)
    entries, common = _entries(node), set(map(likeness, usual))
    for entry in entries:
        mark = "" if likeness(entry) in common else DIFFERS
        status = entry.reason.kind if entry.reason else "ready"
        yield Row(
            FAULT if entry.reason and entry.reason.is_fault else mark,
            route=entry.id,
            device=entry.device_name or "",
            driver=entry.driver_version or "",
            status=status + (", with a warning" if entry.warnings else ""),
        )
    # A card that has fallen off the bus has no entry, and so no Reason.
    ids, working = {each.id for each in entries}, {each.kind for each in entries if each.is_ready}
    for entry in usual:
        if entry.is_ready and entry.kind in working and entry.id not in ids:
            yield Row(DIFFERS, route=entry.id, status="absent")


def _notes(groups: tuple[tuple[NodeReport, ...], ...]) -> Iterator[str]:
    faulty = 0
    for group in groups:
        faults = group[0].faults
        faulty += len(group) if faults else 0
        for fault in faults:
            yield from _explained(f"{FAULT} {_names(group)}: {fault.id}", fault.reason)
        for entry in _entries(group[0]):
            yield from (f"  {_names(group)}: {entry.id}: {text}" for text in entry.warnings)
    count = sum(map(len, groups))
    yield f"nodes: {count}, with a fault ({FAULT}): {faulty}; {DIFFERS} differs from most nodes"


def _explained(subject: str, reason: Reason) -> Iterator[str]:
    yield f"{subject}: {reason}"
    if reason.remedy:
        yield f"    fix: {reason.remedy}"
