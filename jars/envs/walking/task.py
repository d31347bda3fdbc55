"""The task of following a joystick, scaled to a robot's size."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs import fingerprint
from jars.envs.environment import Environment
from jars.envs.options import choice, not_negative, number, option, positive, switch, vector
from jars.envs.origin import Origin
from jars.envs.robot import models
from jars.envs.robot.task import Task, delay_range
from jars.envs.walking import anatomy, gait, servos
from jars.envs.walking.anatomy import Anatomy
from jars.errors import JarsError, letters
from jars.physics import spatial
from jars.physics.constraint import capped
from jars.physics.data import Data
from jars.physics.model import stance

_SECONDS_A_STEP, _SECONDS_AN_EPISODE = 0.02, 10.0
# The mean times between moves of the joystick, and between pushes.
_SECONDS_A_COMMAND, _SECONDS_A_PUSH = 10.0, 3.0
# At `noise: 1`, the most that is added to the velocity, the angular velocity and the tilt.
_NOISE = np.repeat(np.asarray([0.1, 0.2, 0.05], np.float32), [3, 3, 2])
_CONTROLLER = ("observation", "control", "initial_state", "next_state")
# The fields of a task that its `wiring` stands for, besides the model.
_WIRED = (*_CONTROLLER, "frame_skip", "action_size", "wiring")


def _command(bound: str, least: float) -> Any:
    wanted = f"three numbers{bound} (m/s forward, m/s left, rad/s)"
    return vector(None, wanted, lambda values: len(values) == 3 and all(least <= x < 1e6 for x in values))


def _names(typed: Any) -> tuple[str, ...]:
    return tuple(
        str(x).strip() for x in (typed if isinstance(typed, tuple | list) else str(typed).split(","))
    )


@dataclasses.dataclass(frozen=True)
class Options:
    """What a user can choose, as docs/reference/walking.md explains. Whatever is None, jars chooses."""

    base: str | None = option(None, "a name", str)
    feet: tuple[str, ...] | None = option(None, "names", _names)
    keyframe: str | None = option(None, "a name", str)
    heading: float = number(0.0, "of degrees")
    actuators: str | None = choice(None, "kind of actuators", ("servo", "motor"))
    kp: float | None = positive(None)
    kd: float | None = not_negative(None)
    limits: tuple[float, float, float] | None = _command(" of at least 0", 0)
    command: tuple[float, float, float] | None = _command("", -1e6)
    frequency: float | None = positive(None)
    lift: float | None = positive(None)
    push: float = not_negative(0.0)
    noise: float = not_negative(0.0)
    converge: bool = switch(False)
    action_delay: int | tuple[int, int] = option(0, "a number of steps", delay_range)


class _Style(NamedTuple):
    """Animals of different sizes move alike when speeds go by sqrt(g L), and rates by sqrt(g / L)."""

    limits: tuple[float, float, float]
    frequency: float
    lift: float  # in leg lengths
    time_to_speed: float


_ON_TWO_LEGS, _ON_MORE = _Style((0.2, 0.08, 0.12), 0.5, 0.1, 2.5), _Style((0.5, 0.25, 0.17), 0.46, 0.25, 1.8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Walk(Task):
    """A task from `joystick`.

    Attributes:
        summary: lines that say what was chosen.
        wiring: the constants of its `gait.Gait`, its pose, its `servos.loops`, and its solver's caps.
        has_lowest_feet: whether its feet are those that `feet_only` would keep.
        design: the model's fingerprint and the fields that `joystick` chose. After a `dataclasses.replace` of
            any of them, the summary and the wiring no longer describe the task.
        look: gives the model with all that is only for show.
    """

    summary: tuple[str, ...]
    wiring: dict[str, Any]
    has_lowest_feet: bool
    design: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    look: Callable[[], mujoco.MjModel] | None = None

    def environment(self, physics: str, **options: Any) -> Environment:
        """What `jars.make` builds."""
        if "gear" in options.get("randomize", ()) and self.wiring["loops"]:
            raise JarsError("randomize gear would move the targets of this robot's PD loops: randomize gain")
        if "feetonly" in letters(str(options.get("simplify"))) and not self.has_lowest_feet:
            raise JarsError(
                "simplify feet_only would keep other geoms than these feet: use no_self_collision"
            )
        model = models.load(self.model)
        has_its_model = fingerprint.of_model(model) == self.design["model"]
        first = np.array(self.wiring["pose"]) if len(self.wiring["pose"]) == model.nu else None
        env = super().environment(physics, first_ctrl=first, **options)
        look = self.look if self.look and has_its_model else lambda: env.mj_model
        if not (has_its_model and all(getattr(self, name) == self.design[name] for name in _WIRED)):
            return env.replace(simulation=env.simulation._replace(look=look))
        simulation = env.simulation._replace(look=look, summary=self.summary)
        return env.replace(simulation=simulation, made_from=Origin(wiring=self.wiring))


class _State(NamedTuple):
    joystick: jax.Array  # [3]
    command: jax.Array  # [3], which follows it smoothly
    phase: jax.Array
    action: jax.Array  # the last one
    errors: jax.Array  # [2], sums of the errors in speed and in turning
    steps: jax.Array
    noise: jax.Array  # [8], in the sensors. The policy and the reflexes see the same


def joystick(model: mujoco.MjModel, options: Options) -> Walk:
    """The task for the legged robot in `model`, which it takes over."""
    gravity = -model.opt.gravity[2]
    if gravity <= 0:
        raise JarsError("a robot needs gravity along -z to walk, and this model has none")
    robot = anatomy.find(model, options.base, options.feet, options.keyframe, options.heading)
    if options.converge:
        model.opt.iterations, model.opt.ls_iterations = 100, 50
    drive = servos.fit(model, robot, options.actuators, options.kp, options.kd)
    skip = max(round(_SECONDS_A_STEP / model.opt.timestep), 1)
    seconds, style = skip * model.opt.timestep, _ON_MORE if len(robot.legs) > 2 else _ON_TWO_LEGS
    speed, rate = np.sqrt(gravity * robot.length), np.sqrt(gravity / robot.length)
    limits = options.limits or np.round(np.multiply(style.limits, [speed, speed, rate]), 2)
    height = options.lift or round(style.lift * robot.length, 3)
    steps = gait.design(
        model,
        robot,
        drive,
        seconds_a_step=seconds,
        frequency=options.frequency or round(style.frequency * rate, 2),
        height=height,
        limits=np.array(limits),
        seconds_to_speed=style.time_to_speed / rate,
    )
    rules = _Rules(model, robot, steps, options, height, speed)
    lowest = stance.feet(model, stance.pose(model))
    wiring = {"qpos": robot.qpos.tolist(), "loops": servos.loops(model, drive)}
    wiring["iterations"] = [int(model.opt.iterations), int(model.opt.ls_iterations)]
    task = Walk(
        model=model,
        frame_skip=skip,
        horizon=int(np.ceil(_SECONDS_AN_EPISODE / seconds - 1e-6)),
        action_size=steps.actions.shape[1],
        action_delay=options.action_delay,
        push=rules.push if options.push else None,
        summary=_summary(model, robot, drive, steps, options, height),
        wiring=steps.as_json() | wiring,
        has_lowest_feet=all(np.isin(leg.geoms, lowest).any() for leg in robot.legs),
        **{name: getattr(rules, name) for name in (*_CONTROLLER, "start", "reward", "done", "outcomes")},
    )
    design = {name: getattr(task, name) for name in _WIRED} | {"model": fingerprint.of_model(model)}
    return dataclasses.replace(task, design=design)


class _Rules:
    """The task's functions. They read `qpos` and `qvel`, as the robot's own sensors would, with no lag."""

    def __init__(
        self,
        model: mujoco.MjModel,
        robot: Anatomy,
        steps: gait.Gait,
        options: Options,
        lift: float,
        speed: float,
    ) -> None:
        self._robot, self._gait, self._options, self._lift, self._speed = robot, steps, options, lift, speed
        joint, standing = model.body_jntadr[robot.base], gait.stand(model, robot)
        self._qpos, self._dof = int(model.jnt_qposadr[joint]), int(model.jnt_dofadr[joint])
        self._leg_places = model.jnt_qposadr[np.concatenate([leg.joints for leg in robot.legs])]
        self._sides, self._feet = gait.sides(robot, standing), np.array([leg.body for leg in robot.legs])
        self._soles = np.asarray([leg.sole for leg in robot.legs], np.float32)
        self._height = standing.xpos[robot.base, 2] - min(
            anatomy.sole(standing, leg)[2] for leg in robot.legs
        )

    def start(self, key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        noise = jax.random.uniform(key, self._leg_places.shape, jnp.float32, -0.02, 0.02)
        standing = jnp.float32(self._robot.qpos).at[self._qpos + 2].add(0.01 * self._robot.length)
        return standing.at[self._leg_places].add(noise), jnp.asarray(qvel)

    def initial_state(self, data: Data) -> _State:
        zero, actions = jnp.float32(0), self._gait.actions.shape[1]
        joystick, command, noise = self._joystick(data.key), jnp.zeros(3), self._noise(data.key)
        return _State(joystick, command, zero + np.pi / 2, jnp.zeros(actions), jnp.zeros(2), zero, noise)

    def next_state(self, before: Data, action: jax.Array, after: Data) -> _State:
        old, seconds = before.state, self._gait.seconds_a_step
        moves = jax.random.uniform(before.key, (), jnp.float32) < seconds / _SECONDS_A_COMMAND
        joystick = jax.lax.cond(moves, lambda: self._joystick(after.key), lambda: old.joystick)
        phase = old.phase + 2 * np.pi * self._gait.frequency * seconds
        return _State(
            joystick,
            old.command + jnp.clip(joystick - old.command, -self._gait.easing, self._gait.easing),
            phase - 2 * np.pi * jnp.floor(phase / (2 * np.pi)),
            action,
            old.errors + self._errors(after, old.joystick),
            old.steps + 1,
            self._noise(after.key),
        )

    def observation(self, data: Data) -> jax.Array:
        axes = self._axes(data)
        turning = data.qvel[self._dof + 3 : self._dof + 6] @ self._gait.axes
        motion = jnp.concatenate([self._velocity(data) @ axes, turning, axes[2, :2]])
        return gait.observe(self._gait, motion + data.state.noise, data.state.command, data.state.phase)

    def control(self, data: Data, action: jax.Array) -> jax.Array:
        action += self._gait.reflexes @ self.observation(data)
        return gait.control(self._gait, action, data.state.command, data.state.phase)

    def push(self, data: Data) -> jax.Array:
        chance, x, y = jax.random.uniform(data.key, (3,), jnp.float32)
        kick = (chance < self._gait.seconds_a_step / _SECONDS_A_PUSH) * (2 * jnp.array([x, y]) - 1)
        return jnp.zeros_like(data.qvel).at[self._dof : self._dof + 2].set(self._options.push * kick)

    def reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        """Never negative, so that falling never pays."""
        length = self._robot.length
        speed_error, turn_error = self._errors(after, before.state.joystick)
        feet, base = self._heights(after)
        wanted = self._lift * gait.raised(self._sides, after.state.phase)
        rocking = after.qvel[self._dof + 3 : self._dof + 6] @ self._gait.axes[:, :2] * (length / self._speed)
        cost = (
            1.1 * speed_error / self._speed
            + 0.8 * turn_error * length / self._speed
            + 0.9 * jnp.abs(feet - wanted).mean() / length
            + 0.33 * jnp.abs(base - self._height) / length
            + 1.1 * jnp.sum(self._axes(after)[2, :2] ** 2)
            + 0.11 * (self._velocity(after)[2] / self._speed) ** 2
            + 0.22 * jnp.sum(rocking**2)
            + 0.8 * jnp.mean((action - before.state.action) ** 2)
            + 0.27 * jnp.mean(action**2)
        )
        return jnp.maximum(1 - cost, 0.0)

    def done(self, data: Data) -> jax.Array:
        """It has fallen if it tilts by 45 degrees, or sinks to half of its height."""
        return (self._axes(data)[2, 2] < 0.7) | (self._heights(data)[1] < 0.5 * self._height)

    def outcomes(self, data: Data) -> dict[str, jax.Array]:
        speed_error, turn_error = data.state.errors / jnp.maximum(data.state.steps, 1)
        return {"fell": self.done(data), "speed_error": speed_error, "turn_error": turn_error}

    def _noise(self, key: jax.Array) -> jax.Array:
        if not self._options.noise:
            return jnp.zeros(8)
        return (
            self._options.noise
            * _NOISE
            * jax.random.uniform(jax.random.fold_in(key, 1), (8,), jnp.float32, -1)
        )

    def _joystick(self, key: jax.Array) -> jax.Array:
        if self._options.command:
            return jnp.array(self._options.command, jnp.float32)
        return self._gait.limits * jax.random.uniform(key, (3,), jnp.float32, -1)

    def _axes(self, data: Data) -> jax.Array:
        """Forward, left and up, as columns."""
        return spatial.quaternion_matrix(data.qpos[self._qpos + 3 : self._qpos + 7]) @ self._gait.axes

    def _velocity(self, data: Data) -> jax.Array:
        return data.qvel[self._dof : self._dof + 3]

    def _errors(self, data: Data, joystick: jax.Array) -> jax.Array:
        """In the velocity along the ground, and in the rate of turning."""
        axes, (vx, vy, _) = self._axes(data), self._velocity(data)
        cos, sin = axes[:2, 0] * jax.lax.rsqrt(jnp.sum(axes[:2, 0] ** 2) + 1e-12)
        miss = jnp.array([cos * vx + sin * vy, cos * vy - sin * vx]) - joystick[:2]
        turning = data.qvel[self._dof + 3 : self._dof + 6] @ self._gait.axes @ axes[2]
        return jnp.array([jnp.sqrt(jnp.sum(miss**2)), jnp.abs(turning - joystick[2])])

    def _heights(self, data: Data) -> tuple[jax.Array, jax.Array]:
        """Of each sole and of the base, above the lowest sole. That serves on any terrain."""
        soles = data.xpos[self._feet, 2] + jnp.sum(data.xmat[self._feet, 2] * self._soles, axis=1)
        return soles - soles.min(), data.xpos[self._robot.base, 2] - soles.min()


def _summary(
    model: mujoco.MjModel,
    robot: Anatomy,
    drive: servos.Servos,
    steps: gait.Gait,
    options: Options,
    lift: float,
) -> tuple[str, ...]:
    def span(values: np.ndarray) -> str:
        return " to ".join(dict.fromkeys(f"{x:.4g}" for x in (values.min(), values.max())))

    on_legs = np.isin(drive.joints, np.concatenate([leg.joints for leg in robot.legs]))
    kp, kd = -model.actuator_biasprm[on_legs, 1:3].T * model.actuator_gear[on_legs, 0] ** 2 + 0.0
    kind = (
        "torque motors, in a PD loop at each physics step"
        if drive.looped[on_legs].any()
        else "position servos"
    )
    base = model.body(robot.base).name or robot.base
    feet = ", ".join(stance.named(model, leg.geoms[-1:]) for leg in robot.legs)
    commands = "up to {:g} m/s forward and back, {:g} m/s sideways and {:g} rad/s".format(*steps.limits)
    return (
        f"Robot:     base {base}; feet {feet}; legs of {robot.length:.2f} m",
        f"Pose:      {robot.pose_name}",
        f"Actuators: {kind}, with kp {span(kp)} and kd {span(kd)}",
        f"Commands:  {f'always {list(options.command)}' if options.command else commands}",
        f"Gait:      {steps.frequency:g} cycles a second, lifting the feet by {lift:g} m",
        *[f"Solver:    stops after {model.opt.iterations} of its iterations, as the model says"]
        * capped.applies(model),
    )
