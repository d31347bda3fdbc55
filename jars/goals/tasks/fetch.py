"""Gymnasium-Robotics' v4 Fetch tasks (Plappert et al. 2018), on that package's model files."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs import foreign, options
from jars.envs.environment import Environment
from jars.envs.robot import engines, models
from jars.envs.robot.task import draw_outside
from jars.envs.robot.task_env import TaskEnv, World
from jars.errors import missing_extra
from jars.goals.protocol import ACHIEVED, DESIRED
from jars.goals.task import GoalTask
from jars.physics import dynamics
from jars.physics.data import Data
from jars.physics.randomize import Variation

_SUBSTEPS, _HORIZON, _TOLERANCE = 20, 50, 0.05
# How far an action of 1 moves the gripper's target, and how close to the gripper an object may start.
_STRIDE, _CLEARANCE = 0.05, 0.1
_DOWNWARDS = np.array([1, 0, 1, 0], np.float32)
_GRIP, _WRIST, _OBJECT = "robot0:grip", "robot0:gripper_link", "object0"
# Places in `qpos` and `qvel`. The robot's joints are all hinges and slides, and the object's come after them.
_FINGERS, _OBJECT_AT = slice(13, 15), 15
_POSES = ("xpos", "xquat", "xmat", "xipos", "xanchor", "xaxis", "site_xpos", "site_xmat")
# No task reads these. With them, a kernel would hold the colliders several times, and be slow to compile.
_LEFT_OUT: dict[str, Any] = dict.fromkeys(
    ("qacc", "qfrc_constraint", "qfrc_actuator", "cfrc_ext", "sensordata", "ten_length", "ten_velocity")
) | {f"actuator_{name}": None for name in ("force", "length", "velocity")}


class _Scene(NamedTuple):
    """What differs between the tasks, in metres."""

    file: str
    base: float  # the robot's place along x
    lift: float  # of the gripper at the start
    first_place: tuple[float, ...] = ()  # of the object, while the robot gets ready
    object_range: float = 0.15
    goal_range: float = 0.15
    goal_ahead: float = 0.0
    goal_lift: float = 0.0  # half of the goals lie up to this far above the table


_SCENES = {
    # Bring the gripper to a point.
    "fetch_reach": _Scene("reach.xml", 0.4049, 0.2),
    # Push a block to a point on the table, with the fingers shut.
    "fetch_push": _Scene("push.xml", 0.405, 0.0, (1.25, 0.53, 0.4)),
    # Strike a puck so that it stops at a point beyond the arm's reach.
    "fetch_slide": _Scene("slide.xml", 0.05, -0.02, (1.7, 1.1, 0.41), 0.1, goal_range=0.3, goal_ahead=0.4),
    # Bring a block to a point that is on the table or in the air.
    "fetch_pick_and_place": _Scene("pick_and_place.xml", 0.405, 0.2, (1.25, 0.53, 0.4), goal_lift=0.45),
}


@dataclasses.dataclass(frozen=True)
class _Options:
    reward_type: str = options.choice("sparse", "reward_type", ("sparse", "dense"))
    max_episode_steps: int | None = options.count(None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fetch(GoalTask):
    """A Fetch task. Its own state is the goal."""

    is_dense: bool

    def compute_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """0 at the goal and -1 anywhere else, or if the reward is dense, minus the distance."""
        if self.is_dense:
            return -jnp.linalg.norm(achieved - desired)
        return super().compute_reward(achieved, desired)

    def environment(self, physics: str, **options: Any) -> Environment:
        """Builds and checks the environment that `jars.make` returns."""
        return self._with_goals(FetchEnv(self, physics, **options).record())


class FetchEnv(TaskEnv):
    """An action moves the first mocap body, to which the wrist is welded. The second shows the goal."""

    def _engine_for(self, variation: Variation | None) -> engines.Engine:
        engine = super()._engine_for(variation)
        if self.backend != "native" or variation is not None:
            return engine
        return engine._replace(forward=functools.partial(dynamics.placed, self._model))

    def _place(self, *arguments: Any) -> tuple[World]:
        (world,) = super()._place(*arguments)
        marked = world.data._replace(mocap_pos=world.data.mocap_pos.at[1].set(world.state), **_LEFT_OUT)
        return (world._replace(data=marked),)

    def _simulate(self, engine: engines.Engine, data: Data, ctrl: jax.Array, action: jax.Array) -> Data:
        wrist = data.body(_WRIST)
        data = data._replace(
            mocap_pos=data.mocap_pos.at[0].set(wrist.xpos + _STRIDE * jnp.clip(action[:3], -1, 1)),
            mocap_quat=data.mocap_quat.at[0].set(wrist.xquat + _DOWNWARDS),
        )
        data = engine.step(data, ctrl)._replace(**_LEFT_OUT)
        if self.mj_model.nu:
            return data
        # Fingers without motors are put back after each step, and then the poses no longer lag the joints.
        shut = engine.forward(data.qpos.at[_FINGERS].set(0.0), data.qvel)
        return data._replace(qpos=shut.qpos, **{name: getattr(shut, name) for name in _POSES})


def make(name: str, physics: str, typed: Mapping[str, Any]) -> Fetch:
    """The task of this name, with a user's options."""
    scene, chosen = _SCENES[name], options.read(name, _Options, options.of_gymnasium(typed))
    model = _model(scene.file)
    ready = _ready(model, scene)
    qpos, qvel, grip = (x.astype(np.float32) for x in (ready.qpos, ready.qvel, ready.site(_GRIP).xpos))
    table = np.float32(ready.site(_OBJECT).xpos[2]) if scene.first_place else None
    fingers = model.jnt_qposadr[model.actuator_trnid[:, 0]]

    def start(key: jax.Array, *_: np.ndarray) -> tuple[jax.Array, jax.Array]:
        if table is None:
            return jnp.asarray(qpos), jnp.asarray(qvel)
        place = grip[:2] + draw_outside(key, -scene.object_range, scene.object_range, _CLEARANCE)[1]
        return jnp.asarray(qpos).at[_OBJECT_AT : _OBJECT_AT + 2].set(place), jnp.asarray(qvel)

    def goal(data: Data) -> jax.Array:
        draws = jax.random.uniform(data.key, (4,), jnp.float32, -1, 1)
        point = grip + scene.goal_range * draws[:3] + np.array([scene.goal_ahead, 0, 0], np.float32)
        return point if table is None else point.at[2].set(table + scene.goal_lift * jnp.maximum(draws[3], 0))

    return Fetch(
        model=model,
        start=start,
        initial_state=goal,
        observation=functools.partial(_observation, _Arm.of(model), float(model.opt.timestep) * _SUBSTEPS),
        control=lambda data, action: data.qpos[fingers] + jnp.clip(action[3], -1, 1),
        is_success=lambda achieved, desired: jnp.linalg.norm(achieved - desired) < _TOLERANCE,
        is_dense=chosen.reward_type == "dense",
        action_size=4,
        frame_skip=_SUBSTEPS,
        horizon=chosen.max_episode_steps or _HORIZON,
    )


def _model(file: str) -> mujoco.MjModel:
    package = foreign.folder("gymnasium_robotics", missing_extra("a Fetch task", "fetch"))
    spec = mujoco.MjSpec.from_file(models.for_mujoco(package / "envs" / "assets" / "fetch" / file))
    # These only mark the mocap body, with bars of two metres.
    for geom in spec.body("robot0:mocap").geoms:
        spec.delete(geom)
    marker = spec.worldbody.add_body(name="goal", mocap=True)
    marker.add_geom(size=[0.02, 0, 0], rgba=[1, 0, 0, 1], contype=0, conaffinity=0)
    model = models.load(spec)
    # The weld then holds the two bodies at the same pose.
    model.eq_data[0, :7] = [0, 0, 0, 0, 0, 0, 1]
    return model


def _ready(model: mujoco.MjModel, scene: _Scene) -> mujoco.MjData:
    """The state that episodes start from: ten steps after the gripper is sent to its place over the table."""
    data = mujoco.MjData(model)
    data.qpos[:2] = scene.base, 0.48
    data.qpos[_OBJECT_AT : _OBJECT_AT + len(scene.first_place)] = scene.first_place
    with models.quiet():
        mujoco.mj_forward(model, data)
        data.mocap_pos[0] = data.site(_GRIP).xpos + np.array([-0.498, 0.005, scene.lift - 0.431])
        data.mocap_quat[0] = _DOWNWARDS
        mujoco.mj_step(model, data, nstep=10 * _SUBSTEPS)
    return data


class _Arm(NamedTuple):
    """The joints that move the gripper."""

    joints: np.ndarray
    is_hinge: np.ndarray  # [joints, 1]

    @classmethod
    def of(cls, model: mujoco.MjModel) -> "_Arm":
        bodies = [model.body(_WRIST).id]
        while bodies[-1]:
            bodies.append(model.body_parentid[bodies[-1]])
        joints = np.flatnonzero(np.isin(model.jnt_bodyid, bodies)).astype(np.int32)
        return cls(joints, model.jnt_type[joints, None] == int(mujoco.mjtJoint.mjJNT_HINGE))

    def velocity(self, data: Data, point: jax.Array) -> jax.Array:
        """By the Jacobian, which may lag, and the latest `qvel`. `cvel` would lag in both."""
        axes, levers = data.xaxis[self.joints], point - data.xanchor[self.joints]
        return data.qvel[self.joints] @ jnp.where(self.is_hinge, jnp.cross(axes, levers), axes)


def _observation(arm: _Arm, dt: float, data: Data) -> dict[str, jax.Array]:
    """Velocities are in distance a step."""
    grip, fingers = data.site(_GRIP).xpos, data.qpos[_FINGERS]
    speed, finger_speeds = dt * arm.velocity(data, grip), dt * data.qvel[_FINGERS]
    achieved, parts = grip, [grip, fingers, speed, finger_speeds]
    if len(data.qvel) > _OBJECT_AT:
        achieved, rotation = data.site(_OBJECT).xpos, data.site(_OBJECT).xmat
        linear, angular = dt * data.qvel[_OBJECT_AT:].reshape(2, 3)
        motion = [_euler_angles(rotation), linear - speed, rotation @ angular]
        parts = [grip, achieved, achieved - grip, fingers, *motion, speed, finger_speeds]
    return {"observation": jnp.concatenate(parts), ACHIEVED: achieved, DESIRED: data.state}


def _euler_angles(rotation: jax.Array) -> jax.Array:
    """The a, b and c for which the rotation is Rx(a) Ry(b) Rz(c)."""
    first_row, last_column = rotation[0], rotation[:, 2]
    cosine = jnp.linalg.norm(last_column[1:])
    sines = jnp.stack([-last_column[1], last_column[0], -first_row[1]])
    return jnp.arctan2(sines, jnp.stack([last_column[2], cosine, first_row[0]]))
