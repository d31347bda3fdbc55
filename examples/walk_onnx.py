"""Drives a walking robot in plain MuJoCo from its ONNX export, with neither jars nor JAX.

    jars export pretrained:go1 go1.onnx
    python examples/walk_onnx.py go1.onnx [--scene scene.xml] [--command 0.8 0 0.3]

With no scene it takes the Go1 of the `playground` package. On a real robot, `sense` reads the IMU and a state
estimator, and the targets go to the motors.
"""

import argparse
import importlib.util
import json
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import onnxruntime


class Controller:
    """From the base's motion and a joystick to the actuators' targets."""

    def __init__(self, path: str) -> None:
        self.policy = onnxruntime.InferenceSession(path)
        metadata = self.policy.get_modelmeta().custom_metadata_map
        if "wiring" not in metadata:
            raise SystemExit(f"{path} has no wiring: its task was not one of jars' walking tasks, unchanged")
        wiring, self.repeat = json.loads(metadata["wiring"]), int(metadata.get("action_repeat", 1))
        self.gait = SimpleNamespace(**{name: np.array(value) for name, value in wiring.items()})
        self.phase, self.command, self.steps = np.pi / 2, np.zeros(3), 0

    def __call__(self, motion: np.ndarray, joystick: np.ndarray) -> np.ndarray:
        gait, sin, cos = self.gait, np.sin(self.phase), np.cos(self.phase)
        error = gait.scales * (motion - [*self.command[:2], 0, 0, 0, self.command[2], 0, 0])
        wish = [*self.command / np.where(gait.limits > 0, gait.limits, 1), 1]
        observation = np.append(
            np.outer([*error, *wish], [1, sin, cos]), np.outer(wish, [2 * sin * cos, cos**2 - sin**2])
        )
        if self.steps % self.repeat == 0:
            self.action = self.policy.run(["action"], {"observation": np.float32([observation])})[0][0]
        self.steps += 1

        sweep = gait.side * np.where(gait.side * sin > 0, -cos, 1 - 2 * abs(self.phase / np.pi - 1))
        targets = (
            gait.pose
            + gait.lift * np.maximum(gait.side * sin, 0) ** 2
            + gait.load * np.clip(0.5 - gait.side * sin, 0, 1)
            + gait.stride @ self.command * sweep
            + gait.actions @ (self.action + gait.reflexes @ observation)
        )
        self.command += np.clip(joystick - self.command, -gait.easing, gait.easing)
        self.phase = (self.phase + 2 * np.pi * gait.frequency * gait.seconds_a_step) % (2 * np.pi)
        return targets


def sense(model: mujoco.MjModel, data: mujoco.MjData, gait: SimpleNamespace) -> np.ndarray:
    """The base's velocity, its angular velocity, and x and y of the world's up, in its own axes."""
    joint, rotation = data.joint(model.body_jntadr[gait.base]), np.zeros(9)
    mujoco.mju_quat2Mat(rotation, joint.qpos[3:])
    axes = rotation.reshape(3, 3) @ gait.axes
    return np.concatenate([joint.qvel[:3] @ axes, joint.qvel[3:] @ gait.axes, axes[2, :2]])


def go1() -> mujoco.MjModel:
    package = Path(importlib.util.find_spec("mujoco_playground").origin).parent
    spec = mujoco.MjSpec.from_file(
        str(package / "_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml")
    )
    # The meshes are only for show, and are not in the package.
    for part in [geom for geom in spec.geoms if geom.meshname] + list(spec.meshes):
        spec.delete(part)
    return spec.compile()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("--scene")
    parser.add_argument("--command", nargs=3, type=float, default=[0.8, 0, 0], help="m/s, m/s and rad/s")
    arguments = parser.parse_args(argv)
    model = mujoco.MjModel.from_xml_path(arguments.scene) if arguments.scene else go1()
    controller = Controller(arguments.policy)
    gait = controller.gait
    # Where the file has torque motors, their drivers close the loop.
    for number, kp, kd, *limits in gait.loops:
        i = int(number)
        model.actuator_gear[i, 0], model.actuator_gainprm[i, 0], model.actuator_forcerange[i] = 1, kp, limits
        model.actuator_biastype[i], model.actuator_biasprm[i, :3] = (
            mujoco.mjtBias.mjBIAS_AFFINE,
            [0, -kp, -kd],
        )
        model.actuator_ctrllimited[i], model.actuator_forcelimited[i] = False, True
    data, motions = mujoco.MjData(model), []
    data.qpos, data.act = gait.qpos, gait.pose[model.actuator_actnum > 0]
    model.opt.iterations, model.opt.ls_iterations = gait.iterations
    while data.time < 10:
        motions.append(sense(model, data, gait))
        data.ctrl = controller(motions[-1], arguments.command)
        mujoco.mj_step(model, data, nstep=round(gait.seconds_a_step / model.opt.timestep))
    if data.joint(model.body_jntadr[gait.base]).qvel[2] < -50:
        parser.error("the robot falls for ever: give a scene with a floor")
    forward, left, _, _, _, turning, _, _ = np.mean(motions[len(motions) // 5 :], axis=0)
    print(f"forward {forward:.2f} m/s, left {left:.2f} m/s, turning {turning:.2f} rad/s")


if __name__ == "__main__":
    main()
