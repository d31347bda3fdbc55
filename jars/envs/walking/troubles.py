"""What a real robot suffers and its model does not, in sizes that suit the robot."""

import dataclasses
from typing import Any

import mujoco
import numpy as np

from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.options import Options
from jars.errors import JarsError

NAMES = ("push", "noise", "action_delay", "payload", "variation")

# In sqrt(g L), on two legs and on more.
_PUSH = 0.12, 0.45
_SECONDS_OF_DELAY = 0.04
# As shares of the robot's mass.
_PAYLOAD = -0.06, 0.2
# At `variation: 1`: by what share a number may be off, and by how many leg lengths the base's centre of mass.
_SHARES, _CENTRE = {"mass": 0.1, "gain": 0.1, "friction": 0.35}, 0.08


def completed(
    model: mujoco.MjModel, robot: Anatomy, options: Options, seconds: float, push: float | None
) -> Options:
    """The options with a size for each trouble. `push` is the usual one of a built-in robot."""
    level = float(options.controller == "network") if options.troubles is None else options.troubles
    speed, mass = np.sqrt(-model.opt.gravity[2] * robot.length), model.body_subtreemass[robot.base]
    lightest = max(level * _PAYLOAD[0] * mass, -model.body_mass[_trunk(model, robot)] / 4)
    usual: dict[str, Any] = {
        "push": round(level * float(push or _PUSH[len(robot.legs) > 2] * speed), 2),
        "noise": level,
        "action_delay": (0, min(round(level * _SECONDS_OF_DELAY / seconds), 24)),
        "payload": tuple(float(f"{x:.2g}") + 0.0 for x in (lightest, level * _PAYLOAD[1] * mass)),
        "variation": level,
    }
    return dataclasses.replace(options, **{x: usual[x] for x in NAMES if getattr(options, x) is None})


def ranges(model: mujoco.MjModel, robot: Anatomy, options: Options, typed: dict[str, Any]) -> dict[str, Any]:
    """What each episode draws its model from. A `typed` range stands in place of jars' own."""
    found: dict[str, Any] = {}
    if level := options.variation:
        found = {name: (1 - level * share, 1 + level * share) for name, share in _SHARES.items()}
        # A trunk carries batteries and cables, so its centre is the one that is not known.
        shift = level * _CENTRE * robot.length * (np.arange(model.nbody) == _trunk(model, robot))[:, None]
        found["centre_of_mass"] = -shift, shift
    found |= typed
    if options.payload and any(options.payload):
        trunk = _trunk(model, robot)
        bounds = np.outer(found.get("mass", (1, 1)), np.ones(model.nbody))
        bounds[:, trunk] = (bounds[:, trunk] if "mass" in typed else 1) + options.payload / model.body_mass[
            trunk
        ]
        if bounds.min() <= 0:
            raise JarsError(f"a payload of {options.payload[0]:g} kg leaves its trunk no mass")
        found["mass"] = tuple(bounds)
    return found


def _trunk(model: mujoco.MjModel, robot: Anatomy) -> int:
    """The trunk, which need not be the base."""
    return int(np.argmax(model.body_mass * (model.body_rootid == robot.base)))


def one_by_one(options: Options, seconds: float) -> dict[str, Options]:
    """No trouble, each at its worst, and all together, by a few words for each."""
    delay = max(np.atleast_1d(options.action_delay or 0).tolist())
    mass = max(options.payload or [0])
    worst: dict[str, dict[str, Any]] = {
        f"Kicks of up to {options.push:g} m/s": {"push": options.push},
        "Sensor noise": {"noise": options.noise},
        f"A delay of {1000 * delay * seconds:g} ms": {"action_delay": delay},
        f"{mass:g} kg more": {"payload": (mass, mass) if mass else None},
        "Other masses, friction and gains": {"variation": options.variation},
    }
    rows = {words: change for words, change in worst.items() if any(change.values())}
    together = {name: size for change in rows.values() for name, size in change.items()}
    rows = {"None": {}, **rows} | ({"All together": together} if len(rows) > 1 else {}) if rows else {}
    calm = dataclasses.replace(options, push=0, noise=0, action_delay=0, payload=(0, 0), variation=0)
    return {words: dataclasses.replace(calm, **change) for words, change in rows.items()}
