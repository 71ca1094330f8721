"""The condition under which GALORE counts as a gain for the tail."""

from typing import Protocol


class TailMetrics(Protocol):
    @property
    def tail_recall(self) -> float: ...
    @property
    def tail_share(self) -> float: ...
    @property
    def coverage(self) -> float: ...


def improves_tail(after: TailMetrics, before: TailMetrics) -> bool:
    """Return whether tail recall rose while neither tail share nor coverage fell."""
    return (
        after.tail_recall > before.tail_recall
        and after.tail_share >= before.tail_share
        and after.coverage >= before.coverage
    )
