"""How start-up, speed and memory grow with a robot's size: python -m benchmarks.speed.growth [DOF ...]

The robot is a trunk with limbs of four hinges, and all its capsules collide with each other and the floor.
"""

import argparse
import os
import subprocess
import sys
import tempfile

from benchmarks.fidelity import robots
from benchmarks.harness import ROOT, parser_for, timing
from jars.envs.robot import models
from jars.kernels import UnsupportedError


def robot(freedom: int) -> str:
    hinges = range(freedom - 6)
    limbs = [hinges[first : first + 4] for first in hinges[::4]]
    text = ""
    for number, limb in enumerate(limbs):
        text += f'<body pos="{0.15 * (number // 2)} 0 0" euler="0 0 {90 - 180 * (number % 2)}">'
        for hinge in limb:
            text += f'<body pos="0.1 0 0"><joint name="{hinge}" axis="0 {1 - hinge % 2} {hinge % 2}"/>'
            text += '<geom fromto="0 0 0 0.1 0 0"/>'
        text += "</body>" * (len(limb) + 1)
    motors = "".join(f'<motor joint="{hinge}"/>' for hinge in hinges)
    return f"""<mujoco><option timestep="0.005"/><default><geom type="capsule" size="0.025"/>
      <joint range="-60 60" damping="0.2" armature="0.01"/><motor gear="3" ctrlrange="-1 1"/></default>
      <worldbody><geom type="plane" size="0 0 1"/><body pos="0 0 0.08"><freejoint/>
      <geom size="0.05" fromto="-0.1 0 0 {0.075 * len(limbs)} 0 0"/>{text}</body></worldbody>
      <actuator>{motors}</actuator></mujoco>"""


def row(freedom: int) -> str:
    try:
        timed = robots.speed(models.load(robot(freedom)))
    except UnsupportedError as error:
        timed = f"No kernel: {error} | |"
    return f"| {freedom} | {timed} | {timing.peak_bytes() / 2**30:.1f} |"


def main() -> None:
    parser = parser_for("speed.growth", __doc__)
    parser.add_argument("freedoms", nargs="*", type=int, default=[10, 30, 60, 100], metavar="DOF")
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(row(options.one))
    print("| DoF | Start, s | Steps a second | To MuJoCo | Peak memory, GB |", flush=True)
    for freedom in options.freedoms:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "benchmarks.speed.growth", f"--one={freedom}"]
            subprocess.run(command, cwd=ROOT, env=os.environ | {"JARS_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    main()
