"""What a user can choose about a walking task, as docs/reference/walking.md explains."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jars.envs.options import choice, not_negative, number, option, positive, switch, vector
from jars.envs.robot.task import delay_range
from jars.errors import among

# The reward is 1 / (1 + sum of weight * term). `Rules.terms` has the terms.
WEIGHTS = {
    **{"speed": 4.0, "turn": 4.0, "feet": 4.0, "slip": 1.0, "track": 2.0, "soles": 1.0},
    **{"height": 1.5, "tilt": 5.0, "bounce": 2.0, "rocking": 1.0},
    **{"action": 0.3, "jerk": 0.5, "torque": 0.5, "rest": 0.5},
}


def _command(bound: str, least: float) -> Any:
    wanted = f"three numbers{bound} (m/s forward, m/s left, rad/s)"
    return vector(None, wanted, lambda values: len(values) == 3 and all(least <= x < 1e6 for x in values))


def _names(typed: Any) -> tuple[str, ...]:
    return tuple(
        str(x).strip() for x in (typed if isinstance(typed, tuple | list) else str(typed).split(","))
    )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _weights(typed: Any) -> dict[str, float] | None:
    if not (isinstance(typed, Mapping) and all(_is_number(x) and x >= 0 for x in typed.values())):
        return None
    return {among("term of the reward", str(name), WEIGHTS): float(x) for name, x in typed.items()}


def _span(typed: Any) -> tuple[float, float] | None:
    ends = tuple(typed) if isinstance(typed, tuple | list) else (typed, typed)
    return (
        (ends[0], ends[1]) if len(ends) == 2 and all(map(_is_number, ends)) and ends[0] <= ends[1] else None
    )


@dataclasses.dataclass(frozen=True)
class Options:
    """Whatever is None, jars chooses."""

    base: str | None = option(None, "a name", str)
    feet: tuple[str, ...] | None = option(None, "names", _names)
    keyframe: str | None = option(None, "a name", str)
    heading: float | None = number(None, "of degrees")
    actuators: str | None = choice(None, "kind of actuators", ("servo", "motor"))
    kp: float | None = positive(None)
    kd: float | None = not_negative(None)
    self_collision: bool = switch(True)
    whole_model: bool = switch(False)
    converge: bool = switch(False)

    controller: str = choice("network", "controller", ("network", "pattern"))
    velocity_estimate: bool = switch(False)
    control_rate: float = number(50.0, "from 5 to 1,000, in Hz", lambda x: 5 <= x <= 1000)
    limits: tuple[float, float, float] | None = _command(" of at least 0", 0)
    command: tuple[float, float, float] | None = _command("", -1e6)
    frequency: float | None = positive(None)
    lift: float | None = positive(None)
    weights: Mapping[str, float] | None = option(
        None, "a mapping from terms to numbers of at least 0", _weights
    )

    troubles: float | None = number(None, "from 0 to 2", lambda x: 0 <= x <= 2)
    push: float | None = not_negative(None)
    noise: float | None = not_negative(None)
    action_delay: int | tuple[int, int] | None = option(None, "a number of steps", delay_range)
    payload: tuple[float, float] | None = option(None, "kilograms, or [least, most]", _span)
    variation: float | None = number(None, "from 0 to 2", lambda x: 0 <= x <= 2)
    bumps: float = not_negative(0.0)
    slope: float = number(0.0, "of degrees, from 0 to 30", lambda x: 0 <= x <= 30)
