"""Holds random models against MuJoCo C, over every feature of the native physics and its stiff extremes.

python benchmarks/random_models.py [FIRST_SEED [COUNT]]
"""

import sys
from typing import Any

import numpy as np

from jars.envs.robot import models
from jars.errors import JarsError
from jars.physics import model as native_model
from jars.runs import agreement


class Maker:
    """Writes one model. An odd seed takes some numbers to extremes."""

    def __init__(self, seed: int) -> None:
        self.random, self.is_extreme = np.random.default_rng(seed), seed % 2 == 1
        self.joints: list[str] = []
        self.bodies: list[str] = []

    def pick(self, *options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def maybe(self, text: str, chance: float = 0.3) -> str:
        return text if self.random.random() < chance else ""

    def numbers(self, low: float, high: float, count: int = 1) -> str:
        return " ".join(f"{x:.4g}" for x in self.random.uniform(low, high, count))

    def either(self, usual: str, *extremes: str) -> str:
        return self.pick(*extremes) if self.is_extreme and self.random.random() < 0.3 else usual

    def softness(self, suffix: str = "") -> str:
        solref = self.either(self.pick("0.02 1", "0.04 0.7", "-2000 -80"), "0.001 1", "0 -20", "-900 0")
        solimp = self.either(
            self.pick("0.9 0.95 0.001", "0.1 0.9 0.02 0.3 3"), "0.9999 0.9999 0.001", "0.9 0.99 0"
        )
        return f'solref{suffix}="{solref}" solimp{suffix}="{solimp}"'

    def surface(self) -> str:
        friction = self.either(self.numbers(0.4, 1.5), "0", "0.006", "0.05", "4")
        margin = self.maybe(f'margin="{self.numbers(0, 0.01)}" gap="{self.numbers(0, 0.005)}"')
        mixing = self.maybe('priority="1"') + self.maybe(' solmix="3"')
        return f'friction="{friction}" condim="{self.pick(1, 3, 3)}" {margin} {mixing} {self.softness()}'

    def joint(self, kind: str) -> str:
        name = f"j{len(self.joints)}" if kind != "ball" else f"ball{len(self.bodies)}"
        self.joints += [name] * (kind != "ball")
        ends = {"ball": "0 40", "slide": "-0.1 0.15", "hinge": "-50 30"}[kind]
        options = (
            f'range="{ends}" {self.softness("limit")}' if kind == "slide" or self.maybe("y", 0.5) else "",
            self.maybe(f'stiffness="{self.numbers(0, 5)}"'),
            self.maybe(f'frictionloss="{self.numbers(0.05, 1)}"'),
            self.maybe('actuatorfrcrange="-1 2"') * (kind != "ball"),
            f'armature="{self.either("0.01", "0.001")}" damping="{self.numbers(0.02, 0.2)}"',
        )
        return f'<joint name="{name}" type="{kind}" axis="{self.numbers(-1, 1, 3)}" {" ".join(options)}/>'

    def body(self, joints: str, position: str, children: int) -> str:
        self.bodies.append(name := f"b{len(self.bodies)}")
        shape = self.pick("sphere", "capsule", "capsule", "box", "cylinder")
        # Boxes and cylinders touch only the floor.
        kinds = 'contype="2" conaffinity="0"' if shape in ("box", "cylinder") else ""
        lightened = self.maybe('gravcomp="0.6"', 0.15)
        text = (
            f'<body name="{name}" pos="{position}" euler="{self.numbers(-60, 60, 3)}" {lightened}>{joints}'
            f'<site name="{name}" pos="{self.numbers(-0.1, 0.1, 3)}" euler="{self.numbers(-90, 90, 3)}"/>'
            f'<geom name="{name}" type="{shape}" size="{self.numbers(0.04, 0.09, 3)}" {kinds} '
            f'{self.surface()} pos="{self.numbers(-0.04, 0.04, 3)}" '
            f'density="{self.either("700", "20", "1e5")}"/>'
        )
        while children:
            below = self.random.integers(children)
            kind = self.pick("hinge", "hinge", "slide", "ball") if self.joints else "hinge"
            text += self.body(
                self.joint(kind), f"{self.pick(-0.2, 0.2)} {self.numbers(-0.15, 0.15, 2)}", below
            )
            children -= below + 1
        return text + "</body>"

    def actuator(self, target: str) -> str:
        kinds = (
            'motor gear="2"',
            'position kp="8" kv="0.3"',
            'velocity kv="0.2"',
            'intvelocity kp="5" actrange="-1 1"',
        )
        lagging = (
            'position kp="8" timeconst="0.03"',
            'general dyntype="filter" dynprm="0.05" actearly="true"',
        )
        kind = self.pick(*kinds, *lagging, 'general gaintype="affine" gainprm="1 0.3 -0.02"')
        bound = self.maybe('forcerange="-1.5 1"')
        return f'<{kind} name="a{target.split(chr(34))[1]}" {target} ctrlrange="-1 1" {bound}/>'

    def sensors(self) -> str:
        def frame(prefix: str) -> str:
            kind = self.pick("body", "xbody", "geom", "site")
            return f'{prefix}type="{kind}" {prefix}name="{self.pick(*self.bodies)}"'

        frames = ("pos", "quat", "xaxis", "yaxis", "zaxis", "linvel", "angvel")
        on_sites = ("gyro", "velocimeter", "accelerometer", "force", "torque")
        found = [f"frame{kind} {frame('obj')} {self.maybe(frame('ref'), 0.5)}" for kind in frames]
        found += [
            f'{kind} site="{self.pick(*self.bodies)}" cutoff="{self.pick(0, 0, 5)}"' for kind in on_sites
        ]
        found += [f'{kind} joint="j0"' for kind in ("jointpos", "jointvel", "jointactuatorfrc")]
        found += [f'actuator{kind} actuator="aj0"' for kind in ("pos", "vel", "frc")]
        found += [f'subtree{kind} body="{self.pick(*self.bodies)}"' for kind in ("com", "linvel")]
        found.append(f'contact geom1="floor" geom2="{self.pick(*self.bodies)}" data="found"')
        return "".join(f"<{sensor}/>" for sensor in found)

    def model(self, limbs: int) -> str:
        root = self.pick(
            "<freejoint/>", "<freejoint/>", '<joint type="slide" axis="1 0 0"/><joint type="slide"/>'
        )
        world = self.body(root, "0 0 0.35", limbs)
        world += self.maybe(
            f'<body pos="0.1 0.1 0.02" mocap="true"><geom size="0.1" {self.surface()}/></body>'
        )
        world += self.maybe(
            '<body pos="0.5 0 0.2"><freejoint/><geom type="capsule" size="0.05 0.1"/></body>', 0.2
        )
        tilt = self.maybe(f'euler="{self.numbers(-10, 10, 3)}"')
        integrator = self.pick("Euler", "RK4", "implicitfast")
        fluid = self.maybe('density="20" viscosity="0.1" wind="1 0 0"') * (integrator != "implicitfast")
        flags = " ".join(
            self.maybe(f'{x}="disable"', 0.1) for x in ("eulerdamp", "filterparent", "frictionloss")
        )
        tendon = "".join(f'<joint joint="{x}" coef="{self.numbers(-1, 1)}"/>' for x in self.joints[:2])
        targets = [f'joint="{name}"' for name in self.joints] + ['tendon="t"'] * self.pick(0, 1)
        pair = self.maybe(
            f'<pair geom1="{self.pick(*self.bodies)}" geom2="floor" friction="0.5 0.9" {self.softness()}/>'
        )
        leader = f'joint2="{self.joints[-1]}"' * (len(self.joints) > 1)
        coupling = self.maybe(
            f'<joint joint1="j0" {leader} polycoef="0.1 -0.5 0.3 0.1 0" {self.softness()}/>'
        )
        return f"""<mujoco>
<option timestep="0.004" integrator="{integrator}" impratio="{self.either("1", "10", "100")}" {fluid}>
<flag {flags}/></option>
<worldbody><geom name="floor" type="plane" size="1 1 1" conaffinity="3" {tilt} {self.surface()}/>
{world}</worldbody>
<contact>{pair}</contact><equality>{coupling}</equality>
<tendon><fixed name="t">{tendon}</fixed></tendon>
<actuator>{"".join(map(self.actuator, targets))}</actuator><sensor>{self.sensors()}</sensor></mujoco>"""


def random_model(seed: int) -> str:
    """MJCF text."""
    maker = Maker(seed)
    return maker.model(maker.pick(1, 2, 3))


def main(first: int = 0, count: int = 100) -> None:
    print("seed  stiffness  precision  99%    worst  sensors  contacts  capped")
    for seed in range(first, first + count):
        try:
            model = models.load(random_model(seed))
            found = agreement.measure(model, states=300, seed=seed)
        except JarsError as error:
            print(f"{seed:4}  {error}")
            continue
        ratio, sensors = native_model.read(model).options.stiffness_ratio, np.sort(found.sensor_errors)[-4]
        verdict = "DIFFERS" if found.typical >= agreement.BAR else ""
        print(
            f"{seed:4}  {ratio:9.0e}  float{32 << found.in_float64}    {found.typical:.0e}",
            f" {found.errors.max():.0e}  {sensors:7.0e}  {found.contacts:8.1f}  {found.unsolved:6}",
            verdict,
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
