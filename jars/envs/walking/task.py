"""Puts together the task of following a joystick, scaled to a robot's size."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jars.envs import fingerprint
from jars.envs.environment import Environment
from jars.envs.origin import Origin
from jars.envs.robot import models
from jars.envs.robot.task import Task, delay_range
from jars.envs.walking import anatomy, checks, scene, servos, summary, troubles
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.ground import Ground
from jars.envs.walking.options import Options
from jars.envs.walking.pattern import rules as pattern
from jars.envs.walking.rules import Rules
from jars.envs.walking.steps import Pace
from jars.errors import JarsError
from jars.physics import randomize
from jars.physics.model import simplify, stance

_SECONDS_AN_EPISODE = 10.0
_CONTROLLER = ("observation", "control", "initial_state", "next_state")
# The fields of a task that its `wiring` stands for, besides the model.
_WIRED = (*_CONTROLLER, "frame_skip", "action_size", "wiring")


class _Style(NamedTuple):
    """Animals of different sizes move alike when speeds go by sqrt(g L), and rates by sqrt(g / L)."""

    limits: tuple[float, float, float]
    frequency: float
    lift: float  # in leg lengths
    time_to_speed: float


# On two legs, and on more. Quick, low steps recover better from a push.
_STYLES = {
    "network": (_Style((0.2, 0.08, 0.12), 0.5, 0.1, 2.5), _Style((0.5, 0.25, 0.17), 0.53, 0.2, 1.8)),
    "pattern": (_Style((0.2, 0.08, 0.12), 0.5, 0.1, 2.5), _Style((0.5, 0.25, 0.17), 0.46, 0.25, 1.8)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Walk(Task):
    """A task from `joystick`.

    Attributes:
        robot, options: what it was made from, with a size for each trouble.
        summary: lines that say what was chosen.
        wiring: all that another program needs to drive the robot, as JSON's types.
        first_ctrl: the controls with which it stands.
        design: the model's fingerprint and the fields that `joystick` chose. After a `dataclasses.replace` of
            any of them, the summary and the wiring no longer describe the task.
        troubled: gives the task with other troubles.
        look: gives the model with all that is only for show.
    """

    robot: Anatomy = dataclasses.field(repr=False)
    options: Options
    summary: tuple[str, ...]
    wiring: dict[str, Any]
    first_ctrl: np.ndarray = dataclasses.field(repr=False)
    troubled: Callable[[Options], "Walk"] = dataclasses.field(repr=False)
    design: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    look: Callable[[], mujoco.MjModel] | None = None

    def environment(self, physics: str, **given: Any) -> Environment:
        """What `jars.make` builds."""
        typed, model = dict(given.get("randomize", {})), models.load(self.model)
        if "gear" in typed and self.wiring["loops"]:
            raise JarsError("randomize gear would move the targets of this robot's PD loops: randomize gain")
        has_its_model, lines = fingerprint.of_model(model) == self.design["model"], self.summary
        if all(getattr(model, size) == self.design[size] for size in ("nbody", "ngeom", "nu")):
            randomize.check(model, typed)
            given |= {"first_ctrl": self.first_ctrl, "footing": self._footing(model)}
            if (ranges := troubles.ranges(model, self.robot, self.options, typed)) and physics == "mjx":
                raise JarsError(
                    "MJX cannot vary the model: give the task options variation: 0 and payload: 0"
                )
            given["randomize"] = ranges
            if physics == "native" and self.options.controller == "network" and not self.options.whole_model:
                # Friction decides how a robot takes a push, so it stays wherever it can be simulated.
                given["quietly"] = ("feet_only", *["plain_friction"] * bool(model.opt.noslip_iterations))
                lines += (summary.SIMPLIFIED,)
        env = super().environment(physics, **given)
        simulation = env.simulation._replace(
            look=self.look if self.look and has_its_model else lambda: env.mj_model
        )
        if not (has_its_model and all(getattr(self, name) == self.design[name] for name in _WIRED)):
            return env.replace(simulation=simulation)
        trials = {
            words: functools.partial(lambda options: self.troubled(options).environment("mujoco"), options)
            for words, options in troubles.one_by_one(self.options, env.simulation.dt or 0).items()
        }
        simulation = simulation._replace(
            summary=lines, troubles=trials, joystick=tuple(self.wiring["limits"])
        )
        return env.replace(simulation=simulation, made_from=Origin(wiring=self.wiring))

    def _footing(self, model: mujoco.MjModel) -> simplify.Footing:
        legs, lowest = self.robot.legs, stance.feet(model, stance.pose(model))
        own, has_network = [leg.geoms for leg in legs], self.options.controller == "network"
        if not has_network and all(np.isin(x, lowest).any() for x in own):
            return simplify.Footing(lowest)

        def geoms_of(bodies: Any) -> np.ndarray:
            return np.flatnonzero(np.isin(model.geom_bodyid, bodies))

        # A policy would learn to put a shin through the ground, or a biped's legs through each other.
        low = np.intersect1d(geoms_of([leg.body for leg in legs]), np.flatnonzero(stance.solid(model)))
        whole = [
            geoms_of(np.flatnonzero(np.isin(model.body_weldid, model.jnt_bodyid[x.joints]))) for x in legs
        ]
        return simplify.Footing(
            np.union1d(np.concatenate(own), low), whole * (has_network and len(legs) == 2)
        )


def joystick(found: scene.Scene, options: Options, *, usual_push: float | None = None) -> Walk:
    """The task for the legged robot in a scene."""
    has_network = options.controller == "network"
    if not has_network and (options.weights or options.velocity_estimate):
        raise JarsError("the pattern controller takes neither weights nor velocity_estimate")
    if not options.self_collision:
        with models.reading(None):
            scene.keep_apart(spec := scene.editable(found, "self_collision"))
        found = found._replace(source=spec)
    model = models.load(found.source)
    if model.opt.gravity[2] >= 0:
        raise JarsError("a robot needs gravity along -z to walk, and this model has none")
    robot = anatomy.find(model, options)
    pace, level = _pace(model, robot, options), copy.copy(model)
    if options.bumps or options.slope:
        lay_ground(spec := scene.editable(found, "rough ground"), robot, options, pace.limits)
        model = models.load(spec)

    options = troubles.completed(model, robot, options, pace.seconds_a_step, usual_push)
    if has_network:
        checks.of_the_build(level, robot)
        # A task does not carry an actuator's own delay, so the whole controller is late by as much.
        late = int(np.ceil(model.actuator_delay.max() / pace.seconds_a_step - 1e-6))
        least, most = delay_range(options.action_delay)
        options = dataclasses.replace(options, action_delay=(max(least, late), max(most, late)))
        model.actuator_delay = level.actuator_delay = 0
    for each in (level, model):
        if options.converge:
            each.opt.iterations, each.opt.ls_iterations = 100, 50
        drive = servos.fit(each, robot, options)
    if has_network:
        rules = Rules(level, robot, pace, options)
        checks.of_the_drive(level, robot, rules.controller, rules.joints)
    lines = (*summary.lines(model, robot, drive, pace, options), *found.notes)
    return _walk(model, robot, drive, pace, lines, options)


def lay_ground(spec: mujoco.MjSpec, robot: Anatomy, options: Options, limits: Any) -> None:
    """Makes the floor as rough as the options say, as far as an episode can lead."""
    fastest = max(np.hypot(*limits[:2]), np.hypot(*(options.command or (0, 0))[:2]))
    ground = Ground(options.bumps, np.tan(np.radians(options.slope)), robot.length)
    ground.lay(spec, 1.2 * fastest * _SECONDS_AN_EPISODE)


def _pace(model: mujoco.MjModel, robot: Anatomy, options: Options) -> Pace:
    gravity, style = -model.opt.gravity[2], _STYLES[options.controller][len(robot.legs) > 2]
    speed, rate = np.sqrt(gravity * robot.length), np.sqrt(gravity / robot.length)
    seconds = max(round(1 / options.control_rate / model.opt.timestep), 1) * model.opt.timestep
    frequency = round(style.frequency * rate, 2)
    if options.controller == "network":
        # Real servos follow no more than a few cycles a second, and a cycle needs several steps.
        frequency = min(frequency, 3.2, round(1 / seconds / 8, 2))
    return Pace(
        seconds,
        options.frequency or frequency,
        options.lift or round(style.lift * robot.length + options.bumps / 2, 3),
        np.array(options.limits or np.round(np.multiply(style.limits, [speed, speed, rate]), 2)),
        style.time_to_speed / rate,
    )


def _walk(
    model: mujoco.MjModel,
    robot: Anatomy,
    drive: servos.Servos,
    pace: Pace,
    lines: tuple[str, ...],
    options: Options,
) -> Walk:
    has_network = options.controller == "network"
    rules = (
        Rules(model, robot, pace, options)
        if has_network
        else pattern.Rules(model, robot, drive, pace, options)
    )
    wiring = {"qpos": robot.qpos.tolist(), "loops": servos.loops(model, drive)}
    wiring["iterations"] = [int(model.opt.iterations), int(model.opt.ls_iterations)]
    functions = (*_CONTROLLER, "start", "reward", "done", "outcomes", *["privileged"] * has_network)
    task = Walk(
        model=model,
        frame_skip=round(pace.seconds_a_step / model.opt.timestep),
        horizon=int(np.ceil(_SECONDS_AN_EPISODE / pace.seconds_a_step - 1e-6)),
        action_size=rules.action_size,
        action_delay=options.action_delay or 0,
        push=rules.push if options.push else None,
        robot=robot,
        options=options,
        summary=lines,
        wiring=rules.wiring | wiring,
        first_ctrl=rules.first_ctrl,
        troubled=functools.partial(_walk, model, robot, drive, pace, lines),
        **{name: getattr(rules, name) for name in functions},
    )
    design = {name: getattr(task, name) for name in _WIRED} | {"model": fingerprint.of_model(model)}
    return dataclasses.replace(task, design=design | {x: getattr(model, x) for x in ("nbody", "ngeom", "nu")})
