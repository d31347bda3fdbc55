"""The processes of a run, and the few points at which they talk. `cluster` has the group of several."""

from typing import Any, NamedTuple


class Address(NamedTuple):
    """Where this process finds the others. With `detect`, JAX fills in what is None."""

    coordinator: str | None
    num_processes: int | None
    process_id: int | None
    detect: bool
    timeout: int  # seconds


class ProcessGroup:
    """One process alone. In a group of any size, every process calls these methods in the same order."""

    size = 1
    leads = True  # this process reads and writes the run's folder

    def from_leader(self, content: bytes) -> bytes:
        """What the leader passed."""
        return content

    def check_same(self, settings: dict[str, Any]) -> None:
        """Refuses settings that differ between processes."""

    def wait(self) -> None:
        """Returns when all have called it."""

    def highest(self, vote: int) -> int:
        """The highest that any process passed."""
        return vote

    def leave(self) -> None:
        """From here on, no process needs another."""
