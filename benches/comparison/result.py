"""One row on one device."""

from dataclasses import dataclass, field

from .ours import Timed
from .targets import BEST_TORCH, COMPILED, EAGER, Target


@dataclass
class Result:
    row: str
    device: str
    hardware: str
    target: Target
    ours: Timed
    # Each peer's seconds for the same work.
    peers: dict[str, float] = field(default_factory=dict)
    # The relative error of our answer, if it was checked.
    error: float | None = None
    failure: str | None = None

    def peer_seconds(self, peer: str) -> float | None:
        names = [EAGER, COMPILED] if peer == BEST_TORCH else [peer]
        return min((self.peers[name] for name in names if name in self.peers), default=None)

    @property
    def speed(self) -> float | None:
        """The target peer's time over ours: above 1, we are faster."""
        theirs = self.peer_seconds(self.target.peer)
        return theirs / self.ours.seconds if theirs and self.ours.seconds else None

    @property
    def verdict(self) -> str:
        if self.failure or self.speed is None:
            return "failed"
        if self.target.speed is None:
            return "reported"
        return "met" if self.speed >= self.target.speed else "missed"
