"""The choices that a user can make for a walking robot. Whatever is None, jars chooses."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

from jars.envs.robot.task import delay_range
from jars.errors import JarsError, among, check_positive, unknown


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """docs/walking.md explains each."""

    base: str | None = None
    feet: tuple[str, ...] | None = None
    keyframe: str | None = None
    heading: float = 0.0
    actuators: str | None = None
    kp: float | None = None
    kd: float | None = None
    limits: tuple[float, float, float] | None = None
    command: tuple[float, float, float] | None = None
    frequency: float | None = None
    lift: float | None = None
    push: float = 0.0
    noise: float = 0.0
    converge: bool = False
    action_delay: int | tuple[int, int] = 0


def read(typed: Mapping[str, Any]) -> Options:
    """Checks what a user has given."""
    known = [field.name for field in dataclasses.fields(Options)]
    for name in typed:
        if name not in known:
            raise unknown("task option", name, known)
    given = {name: value for name, value in typed.items() if value is not None}
    for name in given.keys() & {"kp", "frequency", "lift", "kd", "push", "noise"}:
        check_positive(name, given[name], or_zero=name in ("kd", "push", "noise"))
    if not _is_finite(given.get("heading", 0)):
        raise JarsError(f"heading is an angle in degrees, not {given['heading']!r}")
    for name in given.keys() & {"limits", "command"}:
        value = tuple(given[name]) if hasattr(given[name], "__len__") else ()
        if len(value) != 3 or not all(map(_is_finite, value)) or (name == "limits" and min(value) < 0):
            kind = "three numbers" + " of at least 0" * (name == "limits")
            raise JarsError(f"{name} takes {kind} (m/s forward, m/s left, rad/s), not {given[name]!r}")
        given[name] = tuple(map(float, value))
    for name in given.keys() & {"base", "keyframe"}:
        given[name] = str(given[name])
    if "feet" in given:
        feet = given["feet"] if isinstance(given["feet"], tuple | list) else str(given["feet"]).split(",")
        given["feet"] = tuple(str(name).strip() for name in feet)
    if "actuators" in given:
        given["actuators"] = among("kind of actuators", str(given["actuators"]), ("servo", "motor"))
    if not isinstance(given.get("converge", False), bool):
        raise JarsError(f"converge is true or false, not {given['converge']!r}")
    delay_range(given.get("action_delay", 0))
    return Options(**given)


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(float(value)) < 1e6
