"""Asking every live node a question, where no node can make the asker hang or fail."""

from __future__ import annotations

import math
import pickle
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._records import Reason

T = TypeVar("T")

# Ray can be set to empty the masks of work that asks for no accelerator, and older releases do so
# by default. Every device would then be `hidden`. This keeps the masks that the node started with.
MASKS = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS"
NODES_OWN_MASK = {"env_vars": {f"RAY_EXPERIMENTAL_NOSET_{mask}": "1" for mask in MASKS}}


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    address: str
    resources: dict[str, float]

    def options(self, *, gpus: int = 0, tpus: int = 0) -> dict[str, Any]:
        """Ray's options for work here and nowhere else. It needs no CPU, so a busy node runs it."""
        here = NodeAffinitySchedulingStrategy(self.id, soft=False)
        wants: dict[str, Any] = {"num_gpus": gpus} if gpus else {"runtime_env": NODES_OWN_MASK}
        if tpus:
            wants["resources"] = {"TPU": tpus}
        return {"scheduling_strategy": here, "num_cpus": 0, **wants}


def check_timeout(timeout: float) -> None:
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")


def live_nodes() -> list[Node]:
    # Ray would otherwise start a cluster of its own, with settings that nobody chose.
    if not ray.is_initialized():
        raise RuntimeError("this process is not connected to Ray: call ray.init() first")
    live = [node for node in ray.nodes() if node["Alive"]]
    uses = Counter(map(_name, live))
    nodes = [
        Node(
            node["NodeID"],
            _name(node) + (f"/{node['NodeID'][:8]}" if uses[_name(node)] > 1 else ""),
            node["NodeManagerAddress"],
            node["Resources"],
        )
        for node in live
    ]
    return sorted(nodes, key=lambda node: node.name)


def _name(node: dict[str, Any]) -> str:
    # A node that was given no name has its address for one.
    named = node["NodeName"] not in ("", node["NodeManagerAddress"])
    return str(node["NodeName"] if named else node["NodeManagerHostname"])


def ask(question: Callable[[], T], timeout: float) -> list[tuple[Node, T | Reason]]:
    """Calls `question` on all nodes at once. Each gives its answer, or the Reason for none."""

    # Ray sends a nested function whole, so even a node without this package gets as far as here.
    def answer(pickled: bytes) -> Any:
        return pickle.loads(pickled)()

    nodes, task, pickled = live_nodes(), ray.remote(answer), pickle.dumps(question)
    calls = [task.options(max_retries=0, **node.options()).remote(pickled) for node in nodes]
    late = set(calls)
    try:
        late = set(ray.wait(calls, num_returns=len(calls), timeout=timeout)[1])
    finally:
        for call in late:
            ray.cancel(call, force=True)
    silent = Reason(
        kind="probe-timed-out",
        message=f"the node did not answer within {timeout:g} s",
        remedy="Raise the timeout, or run `registry-host doctor` on that node.",
        retryable=True,
        details={"seconds": timeout, "output": ""},
    )
    pairs = zip(nodes, calls, strict=True)
    return [(node, silent if call in late else _outcome(call)) for node, call in pairs]


def _outcome(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, ImportError):
        return Reason(
            kind="not-installed",
            message=f"the node can't import registry_host: {one_line(cause)}",
            remedy="Install the same release of registry-host on every node.",
            details={"searched": []},
        )
    return Reason(
        kind="probe-failed",
        message=f"the node gave no report: {one_line(cause)}",
        remedy="See Ray's logs of that node.",
        retryable=True,
        details={"code": None},
    )


def one_line(error: BaseException) -> str:
    return " ".join([f"{type(error).__name__}:", *str(error).split()])


def some_of(names: list[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
