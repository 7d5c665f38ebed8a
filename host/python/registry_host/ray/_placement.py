"""Which devices get an actor. The host ranks the routes, and Ray deals out the GPUs it counts."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .._errors import SelectorError, UnavailableError
from .._records import BackendEntry, Reason, Report, Skipped
from .._registry import Registry
from . import _masks
from ._fleet import faults
from ._nodes import Node, ask, some_of

NVIDIA = 0x10DE
GPUS = ("discrete-gpu", "virtual-gpu", "integrated-gpu")
TAKEN = Reason(kind="no-device", message="it has an actor already")
NO_CPUS = Reason(
    kind="requirement-unmet",
    message="Ray has no CPUs on this node",
    details={"requirement": "CPU"},
)

log = logging.getLogger("registry_host")


@dataclass(frozen=True)
class Wanted:
    """The devices that a job asks for."""

    registry: Registry
    selector: str
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class Offer:
    """One route to each device of a node that the job could use, or the Reason for none."""

    entries: tuple[BackendEntry, ...] = ()
    reason: Reason | None = None
    faults: tuple[Skipped, ...] = ()
    # The cards that Ray's resource `GPU` would stand for, usable or not, in the order of the bus.
    cards: tuple[str, ...] = ()
    # Ray's number for each entry, by id, whose route obeys AMD's or the TPU's mask.
    numbers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """Where one actor goes. If `reserved`, Ray deals it a device, and else it has one entry."""

    node: Node
    entries: tuple[BackendEntry, ...]
    reserved: bool = False
    cards: tuple[str, ...] = ()
    numbers: dict[str, str] = field(default_factory=dict)

    def options(self) -> dict[str, Any]:
        """What Ray is asked for."""
        if self.reserved and _masks.is_tpu(self.entries[0]):
            return self.node.options(tpus=1)
        return self.node.options(gpus=int(self.reserved))


def identity(entry: BackendEntry) -> str:
    """A name that holds under any mask, as a card's index doesn't."""
    return entry.device_uid or entry.pci or entry.id


def is_accelerator(entry: BackendEntry) -> bool:
    return entry.device_type in (*GPUS, "accelerator")


def look(wanted: Wanted) -> Offer:
    return offer(wanted.registry.list(), wanted)


def offer(report: Report, wanted: Wanted) -> Offer:
    try:
        report.select(wanted.selector, dtypes=wanted.dtypes)
    except UnavailableError as error:
        return Offer(reason=error.reason, faults=faults(report))
    except SelectorError as error:
        # The backend may be installed on other nodes.
        return Offer(reason=Reason(kind="no-device", message=str(error)))
    matches = (_matches(report, item, wanted.dtypes) for item in wanted.selector.split(","))
    entries = next(filter(None, matches))
    # Ray counts the cards of one maker, and no integrated GPU beside a discrete one.
    gpus = [entry for entry in report.entries if entry.device_type in GPUS]
    nvidia = [entry for entry in gpus if entry.vendor_id == NVIDIA]
    counted = nvidia or [each for each in gpus if each.device_type != "integrated-gpu"] or gpus
    on_bus = sorted(counted, key=lambda entry: (entry.pci is None, entry.pci))
    cards = dict.fromkeys(map(identity, on_bus))
    numbers = _masks.numbers(report.entries)
    # A process takes a whole TPU chip, so its further cores can't have actors of their own.
    entries = [entry for entry in entries if entry.id in numbers or not _masks.is_tpu(entry)]
    return Offer(tuple(entries), None, faults(report), tuple(cards), numbers)


def _matches(report: Report, item: str, dtypes: tuple[str, ...]) -> list[BackendEntry]:
    """Has the host choose again and again, each time without the devices that it has chosen."""
    chosen: list[BackendEntry] = []
    while True:
        try:
            entry = report.select(item, dtypes=dtypes).entry
        except UnavailableError:
            return chosen
        # `auto` settles for the processor only when there is nothing better, and only once.
        if item.strip().lower() == "auto" and not is_accelerator(entry):
            return chosen or [entry]
        chosen.append(entry)
        routes = next((d.routes for d in report.devices if entry.id in d.routes), (entry.id,))
        rest = (replace(e, reason=TAKEN) if e.id in routes else e for e in report.entries)
        report = replace(report, entries=tuple(rest))


def places_on(node: Node, offered: Offer) -> list[Place]:
    gpus, tpus = (int(node.resources.get(name, 0)) for name in ("GPU", "TPU"))
    usable = [e for e in offered.entries if is_accelerator(e) or node.resources.get("CPU")]
    cards = tuple(entry for entry in usable if gpus and identity(entry) in offered.cards)
    chips = tuple(entry for entry in usable if tpus and _masks.is_tpu(entry))
    place = partial(Place, node, cards=offered.cards, numbers=offered.numbers)
    # Ray may deal out a device that is broken, gone or unwanted. Its actor then stays idle and
    # keeps it, so that the others get the rest.
    dealt = [place(cards, True)] * (gpus if cards else 0)
    dealt += [place(chips, True)] * (tpus if chips else 0)
    return dealt + [place((entry,)) for entry in usable if entry not in cards + chips]


def plan(wanted: Wanted, timeout: float) -> list[Place]:
    """Asks the nodes what they have. It logs what is broken, and fails if nothing is usable."""
    offers = [
        (node, Offer(reason=answer, faults=faults(answer)))
        if isinstance(answer, Reason)
        else (node, answer)
        for node, answer in ask(partial(look, wanted), timeout)
    ]
    for text in _by_reason([(node, fault.reason) for node, o in offers for fault in o.faults]):
        log.warning("the job goes without a device: %s", text)
    if wanted.selector.strip().lower() == "auto":
        # Results come in order, so one processor among GPUs would set the pace for all.
        fast = [(node, o) for node, o in offers if any(map(is_accelerator, o.entries))]
        offers = fast or offers
    if places := [place for node, offered in offers for place in places_on(node, offered)]:
        return places
    raise unavailable(wanted, [(node, offered.reason or NO_CPUS) for node, offered in offers])


def unavailable(wanted: Wanted, reasons: list[tuple[Node, Reason]]) -> UnavailableError:
    reasons = sorted(reasons, key=lambda pair: not pair[1].is_fault)
    lines = [f"no node has a usable device for `{wanted.selector}`", *_by_reason(reasons)]
    return UnavailableError("\n  ".join(lines), selector=wanted.selector, reason=reasons[0][1])


def _by_reason(reasons: list[tuple[Node, Reason]]) -> list[str]:
    """A line for each kind of Reason, however many nodes have it."""
    kinds: dict[str, tuple[Reason, dict[str, None]]] = {}
    for node, reason in reasons:
        kinds.setdefault(reason.kind, (reason, {}))[1][node.name] = None
    return [f"{some_of([*names])}: {reason}" for reason, names in kinds.values()]
