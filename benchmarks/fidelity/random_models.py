"""Holds random models against MuJoCo C, over every feature of the native physics and its stiff extremes.

python -m benchmarks.fidelity.random_models [FIRST_SEED [COUNT]]
"""

from typing import Any

import numpy as np

from benchmarks.harness import parser_for
from jars.envs.robot import models
from jars.errors import JarsError
from jars.physics.model import reader
from jars.runs.evaluate import agreement

ALL_OF_A_CONTACT = "found force torque dist pos normal tangent"


class Maker:
    """Writes one model. An odd seed takes some numbers to extremes."""

    def __init__(self, seed: int) -> None:
        self.random, self.is_extreme = np.random.default_rng(seed), seed % 2 == 1
        # Of every four seeds two have any shapes, and a list of contacts; the others are unrolled.
        self.has_any_shape = seed % 4 >= 2
        self.joints: list[str] = []
        self.balls: list[str] = []
        self.bodies: list[str] = []
        self.limited: list[str] = []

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
        condim = self.pick(1, 3, 3, 3, 4, 6)
        return f'friction="{friction} 0.02 0.005" condim="{condim}" {margin} {mixing} {self.softness()}'

    def joint(self, kind: str) -> str:
        name = f"j{len(self.joints)}" if kind != "ball" else f"ball{len(self.bodies)}"
        self.joints += [name] * (kind != "ball")
        self.balls += [name] * (kind == "ball")
        ends = {"ball": "0 40", "slide": "-0.1 0.15", "hinge": "-50 30"}[kind]
        options = (
            f'range="{ends}" {self.softness("limit")}' if kind == "slide" or self.maybe("y", 0.5) else "",
            self.maybe(f'stiffness="{self.numbers(0, 5)}"'),
            self.maybe(f'frictionloss="{self.numbers(0.05, 1)}"'),
            self.maybe('actuatorfrcrange="-1 2"') * (kind != "ball"),
            f'armature="{self.either("0.01", "0.001")}" damping="{self.numbers(0.02, 0.2)}"',
        )
        self.limited += [name] * bool(options[0])
        return f'<joint name="{name}" type="{kind}" axis="{self.numbers(-1, 1, 3)}" {" ".join(options)}/>'

    def body(self, joints: str, position: str, children: int) -> str:
        self.bodies.append(name := f"b{len(self.bodies)}")
        shape = self.pick("sphere", "capsule", "box", "cylinder", *["ellipsoid", "mesh"] * self.has_any_shape)
        is_apart = shape in ("box", "cylinder") and not self.has_any_shape
        kinds = 'contype="2" conaffinity="0"' * is_apart + 'mesh="stone"' * (shape == "mesh")
        lightened = self.maybe('gravcomp="0.6"', 0.15)
        text = (
            f'<body name="{name}" pos="{position}" euler="{self.numbers(-60, 60, 3)}" {lightened}>{joints}'
            f'<site name="{name}" pos="{self.numbers(-0.1, 0.1, 3)}" euler="{self.numbers(-90, 90, 3)}" '
            f'type="{self.pick("sphere", "capsule", "ellipsoid", "cylinder", "box")}" '
            f'size="{self.numbers(0.05, 0.12, 3)}"/>'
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

    def actuator(self, target: str, name: str = "") -> str:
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
        kind = kind.replace(' gear="2"', "") if "gear" in target else kind
        name = name or target.split('"')[1]
        return f'<{kind} name="a{name}" {target} ctrlrange="-1 1" {bound}/>'

    def tendon(self, reach: str) -> str:
        """The attributes of a tendon whose length is about within `reach`."""
        options = (
            f'range="{reach}" margin="{self.pick(0, 0.01)}" {self.softness("limit")}',
            f'stiffness="{self.numbers(1, 20)}" ' + self.maybe(f'springlength="{reach}"', 0.5),
            f'damping="{self.numbers(0.1, 1)}"',
            f'frictionloss="{self.numbers(0.05, 1)}" {self.softness("friction")}',
            f'armature="{self.numbers(0.01, 0.1)}"',
            'actuatorfrclimited="true" actuatorfrcrange="-1 0.7"',
        )
        return " ".join(map(self.maybe, options))

    def mechanisms(self, is_free: bool) -> str:
        """Elements that add spatial tendons, equalities, more transmissions, and the sensors of those."""
        first, last = self.bodies[0], self.bodies[-1]
        branch = self.maybe(f'<pulley divisor="2"/><site site="{first}"/><site site="post"/>')
        rope = f'<site site="{self.pick("post", first)}"/><site site="{last}"/>{branch}'
        rope = f'<spatial name="rope" {self.tendon("0.2 0.6")}>{rope}</spatial>'
        bodies = self.pick('body1="load"', f'body1="{last}" body2="{first}"', 'body1="load" body2="hand"')
        ends = self.pick(f'{bodies} anchor="{self.numbers(-0.1, 0.1, 3)}"', f'site1="{last}" site2="{first}"')
        ties = (f"connect {ends}", f'weld {ends} torquescale="{self.pick(1, 0.1, 3)}"')
        ties += ('tendon tendon1="rope" tendon2="t" polycoef="0 0.2 0.1 0 0"', 'tendon tendon1="t"')
        tie = self.maybe(f"<{self.pick(*ties)} {self.softness()}/>", 0.5)
        # The robot itself is never tied to the world, or it would hang clear of the floor.
        if "rope" in tie:
            rope = rope.replace(branch, "").replace('site="post"', f'site="{first}"')
        load = '<body name="load" pos="0.3 0.2 0.1"><freejoint/><geom size="0.05"/></body>' * ("load" in tie)

        def gear(has_force: bool = True) -> str:
            return f'gear="{self.numbers(-1, 1, 3) if has_force else "0 0 0"} {self.numbers(-0.3, 0.3, 3)}"'

        targets = ['tendon="rope"', f'site="{last}" {gear()}']
        targets.append(f'site="{last}" refsite="{self.pick(first, "post")}" {gear(self.pick(True, False))}')
        targets += [
            f'{self.pick("joint", "jointinparent")}="{x}" {gear()}' for x in self.balls + ["root"] * is_free
        ]
        motors = "".join(self.maybe(self.actuator(x, f"more{i}"), 0.4) for i, x in enumerate(targets))

        found = [f'tendon{kind} tendon="{self.pick("t", "rope")}"' for kind in ("pos", "vel", "actuatorfrc")]
        found += [f'frame{kind}acc objtype="site" objname="{last}"' for kind in ("lin", "ang")]
        found += [f'magnetometer site="{last}"', f'subtreeangmom body="{self.pick("world", *self.bodies)}"']
        found += [f'ball{kind} joint="{x}"' for x in self.balls[:1] for kind in ("quat", "angvel")]
        for kind in ("pos", "vel", "frc"):
            found += [f'jointlimit{kind} joint="{x}"' for x in self.limited[:1]]
            found += [f'tendonlimit{kind} tendon="rope"'] * (" range=" in rope)
        return f"""<worldbody><site name="post" pos="0.1 0 0.8" euler="{self.numbers(-90, 90, 3)}"/>
<body name="hand" mocap="true" pos="0 0.2 0.5"/>{load}</worldbody>
<tendon>{rope}</tendon><equality>{tie}</equality>
<actuator>{motors}</actuator><sensor>{"".join(f"<{sensor}/>" for sensor in found)}</sensor>"""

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
        found += [f'touch site="{name}"' for name in self.bodies]
        owner = f'{self.pick("body", "subtree")}{self.pick(1, 2)}="{self.pick(*self.bodies)}"'
        found.append(f'contact {owner} reduce="netforce" data="found force"')
        found.append(f'contact {owner} reduce="{self.pick("mindist", "maxforce")}" data="{ALL_OF_A_CONTACT}"')
        return "".join(f"<{sensor}/>" for sensor in found)

    def model(self, limbs: int) -> str:
        free = '<freejoint name="root"/>'
        root = self.pick(free, free, '<joint type="slide" axis="1 0 0"/><joint type="slide"/>')
        world = self.body(root, "0 0 0.35", limbs)
        world += self.maybe(
            f'<body pos="0.1 0.1 0.02" mocap="true"><geom size="0.1" {self.surface()}/></body>'
        )
        world += self.maybe(
            '<body pos="0.5 0 0.2"><freejoint/><geom type="capsule" size="0.05 0.1"/></body>', 0.2
        )
        tilt = self.maybe(f'euler="{self.numbers(-10, 10, 3)}"')
        integrator = self.pick("Euler", "RK4", "implicitfast")
        fluid = self.maybe('density="20" viscosity="0.1" wind="1 0 0"')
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
        impratio = self.either("1", "10", "100")
        floor = self.surface()
        motors, sensors = "".join(map(self.actuator, targets)), self.sensors()
        more = ("spring", "damper", "actuation", "clampctrl")
        flags += " ".join(self.maybe(f' {x}="disable"', 0.08) for x in more)
        world += (
            f'<geom type="box" size="0.3 0.2 0.06" euler="0 {self.numbers(-9, 9)} 0"/>' * self.has_any_shape
        )
        return f"""<mujoco><asset><mesh name="stone" vertex="{self.numbers(-0.08, 0.08, 60)}"/></asset>
<option timestep="0.004" cone="{self.pick("pyramidal", "pyramidal", "elliptic")}"
  integrator="{integrator}" impratio="{impratio}" {fluid}>
<flag {flags}/></option>
<worldbody><geom name="floor" type="plane" size="1 1 1" conaffinity="3" {tilt} {floor}/>
{world}</worldbody>
<contact>{pair}</contact><equality>{coupling}</equality>
<tendon><fixed name="t" {self.tendon("-0.2 0.3")}>{tendon}</fixed></tendon>
<actuator>{motors}</actuator><sensor>{sensors}</sensor>{self.mechanisms(root == free)}</mujoco>"""


def random_model(seed: int) -> str:
    """MJCF text."""
    maker = Maker(seed)
    return maker.model(maker.pick(1, 2, 3))


def main() -> None:
    parser = parser_for("fidelity.random_models", __doc__)
    parser.add_argument("first", nargs="?", type=int, default=0, metavar="FIRST_SEED")
    parser.add_argument("count", nargs="?", type=int, default=100, metavar="COUNT")
    options = parser.parse_args()
    print("seed  stiffness  precision  99%    worst  sensors  contacts  capped")
    for seed in range(options.first, options.first + options.count):
        try:
            model = models.load(random_model(seed))
            found = agreement.measure(model, states=300, seed=seed)
        except JarsError as error:
            print(f"{seed:4}  {error}")
            continue
        ratio, sensors = reader.read(model).options.stiffness_ratio, np.sort(found.sensor_errors)[-4]
        verdict = "DIFFERS" if found.typical >= agreement.BAR else ""
        print(
            f"{seed:4}  {ratio:9.0e}  float{32 << found.in_float64}    {found.typical:.0e}",
            f" {found.errors.max():.0e}  {sensors:7.0e}  {found.contacts:8.1f}  {found.unsolved:6}",
            verdict,
            flush=True,
        )


if __name__ == "__main__":
    main()
