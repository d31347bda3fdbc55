"""Drives an exported Go1 or G1 in plain MuJoCo C, with no code of jars, under the troubles of a real robot.

    jars export RUN robot.onnx
    python -m benchmarks.learning.hardiness go1 robot.onnx [--episodes 100] [--rough]

An episode lasts 10 seconds from rest, under one command that is drawn uniformly within the policy's limits.
"""

import argparse
import collections
from typing import NamedTuple

import mujoco
import numpy as np

from examples import walk_onnx

NOISE = {"gyro": 0.2, "gravity": 0.05, "angles": 0.03, "speeds": 1.5, "velocity": 0.1}
KICKS, FEET = {"go1": 1.0, "g1": 0.5}, {"go1": 4, "g1": 2}
SECONDS, SECONDS_A_KICK = 10.0, 3.0


class Trial(NamedTuple):
    """What the robot is put through."""

    kick: float = 0.0  # in m/s, in a random direction
    noise: float = 0.0
    delay: float = 0.0  # in seconds
    payload: float = 0.0  # in kg, on its heaviest body
    command: tuple[float, float, float] | None = None
    bumps: float = 0.0
    slope: float = 0.0  # in degrees. It starts in a random direction on an endless slope


def build(robot: str, trial: Trial) -> mujoco.MjModel:
    spec = walk_onnx.of_playground(robot)
    if trial.bumps:
        heights = np.random.default_rng(99).uniform(0, 1, 320 * 320).tolist()
        spec.add_hfield(name="bumps", nrow=320, ncol=320, size=[13, 13, trial.bumps, 0.1], userdata=heights)
        spec.geom("floor").type, spec.geom("floor").hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, "bumps"
    model = spec.compile()
    model.body_mass[model.body_mass.argmax()] += trial.payload
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def episode(
    robot: str, model: mujoco.MjModel, controller: walk_onnx.Controller, trial: Trial, seed: int
) -> list[float]:
    """Whether it fell, its mean errors in speed and in turning, and whether a foot rose after one second."""
    random, wiring = np.random.default_rng(seed), controller.wiring
    data, seconds = walk_onnx.set_up(model, wiring), float(wiring.seconds_a_step)
    data.qpos[2] += trial.bumps
    # To tilt gravity is to tilt the ground.
    slope, towards = np.radians(trial.slope), random.uniform(0, 2 * np.pi)
    down = np.array([np.sin(slope) * np.cos(towards), np.sin(slope) * np.sin(towards), -np.cos(slope)])
    model.opt.gravity = 9.81 * down
    command = wiring.limits * random.uniform(-1, 1, 3) if trial.command is None else np.array(trial.command)
    waiting = collections.deque([data.ctrl.copy()] * round(trial.delay / seconds))
    errors, touching, next_kick = [], [], random.uniform(1, SECONDS_A_KICK)
    controller.reset()
    while data.time < SECONDS - 1e-6:
        senses = walk_onnx.sense(model, data, wiring)
        if senses["gravity"][2] > -0.7 or data.qpos[2] < wiring.qpos[2] / 2:
            return [1, *np.mean(errors, axis=0), 1]
        mujoco.mju_quat2Mat(rotation := np.zeros(9), data.qpos[3:7])
        axes = rotation.reshape(3, 3) @ wiring.axes
        cos, sin = axes[:2, 0] / np.linalg.norm(axes[:2, 0])
        speed = np.array([[cos, sin], [-sin, cos]]) @ data.qvel[:2]
        errors.append([np.linalg.norm(speed - command[:2]), abs(axes[2] @ senses["gyro"] - command[2])])
        senses["gravity"] = down @ axes
        senses = {
            x: senses[x] + trial.noise * NOISE[x] * random.uniform(-1, 1, len(senses[x])) for x in senses
        }
        waiting.append(wiring.ctrl_offset + wiring.ctrl_matrix @ controller(senses, command))
        if data.time >= next_kick:
            angle, next_kick = random.uniform(0, 2 * np.pi), next_kick + SECONDS_A_KICK
            data.qvel[:2] += trial.kick * np.array([np.cos(angle), np.sin(angle)])
        data.ctrl = waiting.popleft()
        mujoco.mj_step(model, data, nstep=round(seconds / model.opt.timestep))
        if data.time > 1:
            touching.append(len(set(data.contact.geom.ravel()) - {model.geom("floor").id}))
    return [0, *np.mean(errors, axis=0), min(touching) < FEET[robot]]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robot", choices=KICKS)
    parser.add_argument("policy")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--rough", action="store_true", help="also try bumps and a slope")
    arguments = parser.parse_args(argv)
    controller = walk_onnx.Controller(arguments.policy)
    trials = {
        "No trouble": Trial(),
        "All troubles": Trial(KICKS[arguments.robot], noise=1, delay=0.04, payload=2),
        "At rest": Trial(command=(0, 0, 0), noise=1),
    }
    trials |= {"Bumps": Trial(bumps=0.05), "Slope": Trial(slope=15)} if arguments.rough else {}
    for name, trial in trials.items():
        model = build(arguments.robot, trial)
        results = [
            episode(arguments.robot, model, controller, trial, seed) for seed in range(arguments.episodes)
        ]
        fell, speed, turn, lifted = np.mean(results, axis=0)
        line = f"{name}: fell {fell:.2f}, speed error {speed:.3f}, turn error {turn:.3f}"
        print(line + f", lifted a foot {lifted:.2f}" * (name == "At rest"), flush=True)


if __name__ == "__main__":
    main()
