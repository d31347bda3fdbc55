"""The lines with which a run says what jars chose for a robot."""

import mujoco
import numpy as np

from jars.envs.robot.task import delay_range
from jars.envs.walking import linkage
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.options import Options
from jars.envs.walking.servos import Servos, are_servos
from jars.envs.walking.steps import Pace
from jars.physics.constraint import capped
from jars.physics.model import stance

SIMPLIFIED = "Physics:   only the legs collide, as far as walking needs; MuJoCo C scores the whole model"


def lines(
    model: mujoco.MjModel, robot: Anatomy, drive: Servos, pace: Pace, options: Options
) -> tuple[str, ...]:
    """Each has a heading."""
    base = model.body(robot.base).name or robot.base
    feet = ", ".join(stance.named(model, leg.geoms[-1:]) for leg in robot.legs)
    commands = "up to {:g} m/s forward and back, {:g} m/s sideways and {:g} rad/s".format(*pace.limits)
    found = {
        "Robot": f"base {base}; feet {feet}; legs of {robot.length:.2f} m; heading {robot.degrees:g} degrees",
        "Pose": robot.pose_name,
        "Actuators": _actuators(model, robot, drive),
        "Commands": f"always {list(options.command)}" if options.command else commands,
        "Gait": f"{pace.frequency:g} cycles a second, lifting the feet by {pace.height:g} m, "
        f"controlled at {1 / pace.seconds_a_step:.4g} Hz",
        "Troubles": _troubles(pace, options),
        "Solver": f"stops after {model.opt.iterations} of its iterations, as the model says"
        * capped.applies(model),
    }
    return tuple(f"{heading + ':':11}{text}" for heading, text in found.items() if text)


def _span(values: np.typing.ArrayLike) -> str:
    return " to ".join(dict.fromkeys(f"{x:.4g}" for x in (np.min(values), np.max(values))))


def _actuators(model: mujoco.MjModel, robot: Anatomy, drive: Servos) -> str:
    moved = linkage.following(model, robot.qpos, robot.joints).round(3)
    on_legs = (linkage.slopes(model, robot.qpos)[0] @ moved).any(1) & are_servos(model)
    kp, kd = -model.actuator_biasprm[on_legs, 1:3].T * model.actuator_gear[on_legs, 0] ** 2 + 0.0
    is_looped = drive.looped[on_legs].any()
    kind = "torque motors, in a PD loop at each physics step" if is_looped else "position servos"
    return f"{kind}, with kp {_span(kp)} and kd {_span(kd)}"


def _troubles(pace: Pace, options: Options) -> str:
    delays, payload = (
        1000 * pace.seconds_a_step * np.array(delay_range(options.action_delay)),
        options.payload or [0],
    )
    found = {
        f"kicks of up to {options.push:g} m/s": options.push,
        "sensor noise": options.noise,
        f"{_span(delays)} ms of delay": delays.any(),
        f"{_span(payload)} kg more": any(payload),
        "varied masses, friction and gains": options.variation,
        f"bumps of {options.bumps:g} m": options.bumps,
        f"slopes of {options.slope:g} degrees": options.slope,
    }
    return "; ".join(words for words, size in found.items() if size)
