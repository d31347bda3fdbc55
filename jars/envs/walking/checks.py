"""Refuses a robot that could not learn to walk, and names the part and the cure."""

import mujoco
import numpy as np

from jars.envs.robot import models
from jars.envs.walking import legs, scene
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.controller import Controller, Joints
from jars.errors import JarsError
from jars.physics.model import stance

_LENGTHS = 0.015, 5.0
# Mass over the cube of a leg's length, in kg / m^3. Published robots have from about 50 to 2,000.
_DENSITIES = 1.0, 3e4
# Parts that overlap by this share of a leg's length are jammed.
_JAMMED = 0.01


def of_the_build(model: mujoco.MjModel, robot: Anatomy) -> None:
    """Its units, its way up, and its parts."""
    data, mass = robot.standing(model), model.body_subtreemass[robot.base]
    if not _LENGTHS[0] < robot.length < _LENGTHS[1]:
        raise JarsError(
            f"its legs are {robot.length:.3g} m long, so its lengths seem to be in other units: "
            "MuJoCo takes metres, and a mesh in millimetres needs the scale 0.001"
        )
    if not _DENSITIES[0] < mass / robot.length**3 < _DENSITIES[1]:
        raise JarsError(
            f"it weighs {mass:.3g} kg on legs of {robot.length:.3g} m, so its masses seem to be in other "
            "units: MuJoCo takes kilograms"
        )
    for number, body in scene.tethers(model).items():
        if model.body_rootid[body] == robot.base:
            raise JarsError(
                f"the equality {model.equality(number).name or number} ties it to the world: remove that, or "
                "give the robot's MJCF file in place of a compiled model"
            )
    for leg in robot.legs:
        last, foot = leg.joints[-1], stance.named(model, leg.geoms[-1:])
        drop = data.xanchor[leg.joints[0], 2] - legs.sole(data, leg)[2]
        if drop < 0.15 * robot.length or data.subtree_com[robot.base, 2] < legs.sole(data, leg)[2]:
            raise JarsError(
                f"it does not stand upright, for the foot {foot} is not below its hip: give it a keyframe "
                'called "home" in which it stands'
            )
        if _is_a_wheel(model, data, leg):
            raise JarsError(
                f"the joint {model.joint(last).name or last} turns {foot} freely, and jars does not drive "
                "wheels: remove the joints of the wheels, and it walks on them"
            )
    mujoco.mj_collision(model, data)
    trees, depths = model.body_rootid[model.geom_bodyid[data.contact.geom]], -data.contact.dist
    if (jams := (trees == robot.base).all(1) & (depths > _JAMMED * robot.length)).any():
        worst = np.where(jams, depths, 0).argmax()
        first, second = (stance.named(model, [geom]) for geom in data.contact.geom[worst])
        raise JarsError(
            f"{first} and {second} overlap by {1000 * depths[worst]:.0f} mm as it stands, which jams them: "
            "exclude their contact in the file, or give the task option self_collision: false"
        )


def of_the_drive(model: mujoco.MjModel, robot: Anatomy, controller: Controller, joints: Joints) -> None:
    """That its actuators can carry it: first by statics, and then in MuJoCo."""
    names = [model.joint(x).name or f"joint {x}" for x in joints.numbers]
    if len(names) < 2 * len(robot.legs):
        raise JarsError("fewer than two servos or motors move each leg: give its joints actuators")
    # Half of the legs carry it as it walks, and must do a little more than stand.
    if (shares := 1.5 * np.abs(joints.needed) / np.maximum(joints.strength, 1e-12)).max() > 1:
        worst = shares.argmax()
        raise JarsError(
            f"its actuators are too weak to carry it: {names[worst]} needs {abs(joints.needed[worst]):.3g} "
            f"to stand and more to walk, and has a torque of {joints.strength[worst]:.3g}. "
            "Check the actuator's gear, ctrlrange and forcerange, or URDF's effort"
        )
    data, targets = robot.standing(model), controller.pose + controller.hold + controller.load / 2
    data.ctrl = controller.ctrl_offset + controller.ctrl_matrix @ np.clip(targets, *controller.ranges.T)
    data.act[model.actuator_actadr[model.actuator_actnum == 1]] = data.ctrl[model.actuator_actnum == 1]
    # On two legs it topples soon enough with no policy, so it is given only the time that sagging takes.
    seconds = np.sqrt(robot.length / -model.opt.gravity[2]) * (1 if len(robot.legs) == 2 else 5)
    with models.quiet():
        mujoco.mj_step(model, data, int(np.ceil(seconds / model.opt.timestep)))
    if data.warning.number[mujoco.mjtWarning.mjWARN_BADQACC]:
        raise JarsError(
            "its simulation blows up as it stands: give its joints an armature, or lower the timestep or the "
            "task option kp"
        )
    sags = np.abs(data.qpos[model.jnt_qposadr[joints.numbers]] - controller.pose)
    # A servo may hold the pose only because its target lies absurdly far off.
    if (sags := np.maximum(sags, np.abs(controller.load) / 4)).max() > 0.45:
        raise JarsError(
            f"it cannot hold its standing pose, for {names[sags.argmax()]} gives way: stiffen its "
            "servo, or give the task option actuators: motor, with which jars chooses the gains"
        )


def _is_a_wheel(model: mujoco.MjModel, data: mujoco.MjData, leg: legs.Leg) -> bool:
    """Whether the last joint has no limits, and the foot is as long as it is high about that joint's axis."""
    last, geom = leg.joints[-1], leg.geoms[-1]
    if model.jnt_limited[last] or model.jnt_type[last] != mujoco.mjtJoint.mjJNT_HINGE:
        return False
    radius = data.xanchor[last, 2] - legs.sole(data, leg)[2]
    off_centre = np.linalg.norm(np.cross(data.geom_xpos[geom] - data.xanchor[last], data.xaxis[last]))
    return bool(off_centre < 0.1 * radius and abs(data.xaxis[last, 2]) < 0.5)
