"""Drives a walking robot in plain MuJoCo from its ONNX export, with neither jars nor JAX.

    jars export pretrained:go1 go1.onnx
    python examples/walk_onnx.py go1.onnx [--scene scene.xml] [--command 0.8 0 0.3]

With no scene it takes the Go1 of the `playground` package. On a real robot, `sense` reads the IMU and the
encoders, and the targets go to the motors.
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
    """From the robot's senses and a joystick to the target angle of each joint."""

    def __init__(self, path: str) -> None:
        self.policy = onnxruntime.InferenceSession(path)
        metadata = self.policy.get_modelmeta().custom_metadata_map
        if "joints" not in (wiring := json.loads(metadata.get("wiring", "{}"))):
            raise SystemExit(f"{path} is not from one of jars' walking tasks, with its usual controller")
        if len(self.policy.get_inputs()) > 1:
            raise SystemExit(f"{path} has a policy with memory, whose state this example does not carry")
        self.repeat, self.parts = int(metadata["action_repeat"]), [name for name, _ in wiring["observation"]]
        self.wiring = SimpleNamespace(**{name: np.array(value) for name, value in wiring.items()})
        self.reset()

    def reset(self) -> None:
        self.command, self.stepping, self.phase, self.steps = np.zeros(3), 0.0, 0.0, 0
        self.actions = np.zeros((2, len(self.wiring.joints)))

    def __call__(self, senses: dict[str, np.ndarray], joystick: np.ndarray) -> np.ndarray:
        own, sin, cos = self.wiring, np.sin(self.phase), np.cos(self.phase)
        parts = senses | {
            "command": self.command,
            "clock": self.stepping * np.array([1, sin, cos]),
            "angles": senses["angles"] - own.pose,
            "last_action": self.actions[0],
            "action_before": self.actions[1],
        }
        observation, action = np.concatenate([parts[name] for name in self.parts]), self.actions[0]
        if self.steps % self.repeat == 0:
            action = self.policy.run(["action"], {"observation": np.float32([observation])})[0][0]

        ahead = (self.phase + own.lead) % (2 * np.pi)
        sweep = own.side * np.where(
            own.side * np.sin(ahead) > 0, -np.cos(ahead), 1 - 2 * abs(ahead / np.pi - 1)
        )
        steps = own.lift * np.maximum(own.side * sin, 0) ** 2 + own.stride @ self.command * sweep
        share = np.clip(0.5 - self.stepping * own.side * sin, 0, 1)
        targets = own.pose + own.hold + own.load * share + self.stepping * steps + own.reach * action

        cycles = own.frequency * own.seconds_a_step
        is_pushed = np.any(np.abs(joystick) > own.dead_band)
        self.command = self.command + np.clip(joystick - self.command, -own.easing, own.easing)
        self.stepping = np.clip(self.stepping + (2 * cycles if is_pushed else -cycles), 0, 1)
        self.phase = (self.phase + 2 * np.pi * cycles) % (2 * np.pi)
        self.actions, self.steps = np.array([action, self.actions[0]]), self.steps + 1
        return np.clip(targets, *own.ranges.T)


def sense(model: mujoco.MjModel, data: mujoco.MjData, wiring: SimpleNamespace) -> dict[str, np.ndarray]:
    """Only a policy that was trained with `velocity_estimate` reads the velocity."""
    base, rotation = data.joint(model.body_jntadr[wiring.base]), np.zeros(9)
    mujoco.mju_quat2Mat(rotation, base.qpos[3:])
    axes, gyro = rotation.reshape(3, 3) @ wiring.axes, base.qvel[3:] @ wiring.axes
    return {
        "gyro": gyro,
        "gravity": -axes[2],
        "angles": data.qpos[model.jnt_qposadr[wiring.joint_numbers]],
        "speeds": data.qvel[model.jnt_dofadr[wiring.joint_numbers]],
        "velocity": base.qvel[:3] @ axes + np.cross(gyro, wiring.centre @ wiring.axes),
    }


def of_playground(name: str) -> mujoco.MjSpec:
    package = Path(importlib.util.find_spec("mujoco_playground").origin).parent
    spec = mujoco.MjSpec.from_file(
        str(package / f"_src/locomotion/{name}/xmls/scene_mjx_feetonly_flat_terrain.xml")
    )
    # The meshes are only for show, and are not in the package.
    for part in [geom for geom in spec.geoms if geom.meshname] + list(spec.meshes):
        spec.delete(part)
    return spec


def set_up(model: mujoco.MjModel, wiring: SimpleNamespace) -> mujoco.MjData:
    """The robot in its standing pose. Where the file has torque motors, their drivers close the loop."""
    for number, kp, kd, *limits in wiring.loops:
        i = int(number)
        for own in model.actuator_armature, model.actuator_damping, model.actuator_dampingpoly:
            own[i] *= model.actuator_gear[i, 0] ** 2
        model.actuator_gear[i, 0], model.actuator_gainprm[i, 0], model.actuator_forcerange[i] = 1, kp, limits
        model.actuator_biastype[i] = mujoco.mjtBias.mjBIAS_AFFINE
        model.actuator_biasprm[i, :3] = 0, -kp, -kd
        model.actuator_ctrllimited[i], model.actuator_forcelimited[i] = False, True
    model.opt.iterations, model.opt.ls_iterations = wiring.iterations
    data = mujoco.MjData(model)
    data.qpos, data.ctrl = wiring.qpos, wiring.ctrl_offset + wiring.ctrl_matrix @ wiring.pose
    data.act = data.ctrl[model.actuator_actnum > 0]
    return data


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("--scene", help="an MJCF file, or the .mjb that `jars export` writes")
    parser.add_argument("--command", nargs=3, type=float, default=[0.8, 0, 0], help="m/s, m/s and rad/s")
    arguments = parser.parse_args(argv)
    if (scene := arguments.scene) and scene.endswith(".mjb"):
        model = mujoco.MjModel.from_binary_path(scene)
    else:
        model = mujoco.MjModel.from_xml_path(scene) if scene else of_playground("go1").compile()
    controller = Controller(arguments.policy)
    wiring, motions = controller.wiring, []
    names = [model.joint(x).name or f"joint {x}" for x in wiring.joint_numbers if x < model.njnt]
    if model.nq != len(wiring.qpos) or names != wiring.joints.tolist():
        parser.error("this is not the model that the policy was trained on: give that as --scene")
    data = set_up(model, wiring)
    while data.time < 10:
        senses = sense(model, data, wiring)
        motions.append([*senses["velocity"][:2], senses["gyro"][2]])
        data.ctrl = wiring.ctrl_offset + wiring.ctrl_matrix @ controller(senses, arguments.command)
        mujoco.mj_step(model, data, nstep=round(wiring.seconds_a_step / model.opt.timestep))
    if data.joint(model.body_jntadr[wiring.base]).qvel[2] < -50:
        parser.error("the robot falls for ever: give a scene with a floor")
    forward, left, turning = np.mean(motions[len(motions) // 5 :], axis=0)
    print(f"forward {forward:.2f} m/s, left {left:.2f} m/s, turning {turning:.2f} rad/s")


if __name__ == "__main__":
    main()
