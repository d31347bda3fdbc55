"""Where a policy was trained: what its file records, so that it can be scored and filmed there again."""

from typing import Any, NamedTuple


class Origin(NamedTuple):
    """The first four fields are arguments of `jars.make`. A task that was no name is None."""

    task: str | None = None
    physics: str | None = None
    simplify: tuple[str, ...] = ()
    task_options: dict[str, Any] | None = None  # as JSON's types
    horizon: int | None = None
    action_repeat: int = 1
    model: dict[str, Any] | None = None  # its fingerprint
    wiring: dict[str, Any] | None = None  # what another program needs to drive a walking robot with it
