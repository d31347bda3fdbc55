"""Small legged robots, with straight legs and no keyframe."""

import re

FLOOR = '<geom type="plane" size="0 0 0.1" conaffinity="1"/>'


def robot(legs=4, *, servo=False, size=1.0, floor=FLOOR, top="", facing=0, frame=""):
    def leg(name, x, y):
        return f"""<body name="{name}_thigh" pos="{x * size} {y * size} 0">
          <joint name="{name}_side" axis="1 0 0" range="-40 40"/><joint name="{name}_hip" range="-90 90"/>
          <geom fromto="0 0 0 0 0 {-0.18 * size}"/><body name="{name}_shin" pos="0 0 {-0.18 * size}">
          <joint name="{name}_knee" range="-150 0"/><geom fromto="0 0 0 0 0 {-0.16 * size}" contype="0"/>
          <geom name="{name}" type="sphere" pos="0 0 {-0.18 * size}"/></body></body>"""

    rows = {2: [0], 4: [0.18, -0.18], 6: [0.25, 0, -0.25]}[legs]
    places = {
        f"{side}{row}": (x, y) for row, x in enumerate(rows) for side, y in (("left", 0.1), ("right", -0.1))
    }
    joints = [f"{name}_{part}" for name in places for part in ("side", "hip", "knee")]
    kind = 'position kp="10" kv="0.5" gear="2"' if servo else f'motor gear="{25 * size**4}" ctrlrange="-1 1"'
    return f"""<mujoco><option timestep="0.005" integrator="implicitfast"/>{top}
      <default><joint axis="0 1 0" armature="{0.02 * size**5}" damping="{0.1 * size**4}"/>
      <geom type="capsule" size="{0.02 * size}" conaffinity="0"/></default>
      <worldbody>{floor}<body name="trunk" pos="0 0 {size}" euler="0 0 {facing}"><freejoint/>
      <frame {frame}><geom type="sphere" size="{0.11 * size}"/>
      {"".join(leg(name, *at) for name, at in places.items())}</frame></body>
      </worldbody><actuator>{"".join(f'<{kind} joint="{name}"/>' for name in joints)}</actuator></mujoco>"""


def on_tendons():
    """Each hip and knee are driven together, by a motor on their sum and one on their difference."""
    text, tendons = robot(), ""
    for leg in re.findall(r'"(\w+)_thigh"', text):
        for joint, sign in ("hip", 1), ("knee", -1):
            text = text.replace(f'joint="{leg}_{joint}"', f'tendon="{leg}_{joint}"')
            parts = f'<joint joint="{leg}_hip" coef="1"/><joint joint="{leg}_knee" coef="{sign}"/>'
            tendons += f'<fixed name="{leg}_{joint}">{parts}</fixed>'
    return text.replace("<actuator>", f"<tendon>{tendons}</tendon><actuator>")


def with_cranks():
    """A crank at each hip moves the shin through a rod, by less than its own angle."""
    text, ties = robot(), ""
    for leg in re.findall(r'"(\w+)_thigh"', text):
        crank = f"""<body><joint name="{leg}_crank"/>
          <geom fromto="0 0 0 -.05 0 -.05" size=".008" contype="0"/>
          <body name="{leg}_rod" pos="-.05 0 -.05"><joint armature="0" damping="0"/>
          <geom fromto="0 0 0 0 0 -.19" size=".006" contype="0"/></body></body>"""
        text = text.replace(f'<body name="{leg}_shin"', f'{crank}<body name="{leg}_shin"')
        text = text.replace(f'joint="{leg}_knee"', f'joint="{leg}_crank"')
        ties += f'<connect body1="{leg}_rod" body2="{leg}_shin" anchor="0 0 -.19" '
        ties += 'solref=".01 1" solimp=".99 .999 .001"/>'
    return text.replace("<actuator>", f"<equality>{ties}</equality><actuator>")


def on_wheels():
    return re.sub(
        r'<geom name="(\w+)" type="sphere" pos="(.*?)"/>',
        r'<body pos="\2"><joint name="\1_wheel"/><geom name="\1" type="sphere" size=".05"/></body>',
        robot(),
    ).replace("</actuator>", '<motor joint="left0_wheel"/></actuator>')


def insect():
    """Six legs, straight out to the sides."""
    legs = "".join(
        f"""<frame euler="0 0 {angle}"><body pos=".08 0 0"><joint axis="0 0 1"/><geom fromto="0 0 0 .03 0 0"/>
        <body pos=".03 0 0"><joint/><geom fromto="0 0 0 .08 0 0"/>
        <body pos=".08 0 0"><joint/><geom fromto="0 0 0 .12 0 0"/></body></body></body></frame>"""
        for angle in range(30, 360, 60)
    )
    return f"""<mujoco><option timestep="0.004" integrator="implicitfast"/>
      <default><joint axis="0 1 0" range="-130 130" armature="0.002"/>
      <geom type="capsule" size="0.008" conaffinity="0"/></default>
      <worldbody><body><freejoint/><geom type="cylinder" size=".08 .02"/>{legs}</body></worldbody></mujoco>"""


def urdf(trunk='<box size=".4 .14 .08"/>'):
    """As in Unitree's files, the root is a mere name, and the knees cannot be straight."""

    def link(name, mass, shape="", z=0):
        inertia = " ".join(
            f'i{axes}="{0.004 * mass * (axes[0] == axes[1])}"'
            for axes in ("xx", "yy", "zz", "xy", "xz", "yz")
        )
        solid = f'<collision><origin xyz="0 0 {z}"/><geometry>{shape}</geometry></collision>' * bool(shape)
        inertial = f'<inertial><mass value="{mass}"/><inertia {inertia}/></inertial>'
        return f'<link name="{name}">{inertial}{solid}</link>'

    def joint(parent, child, place, axis, low, high):
        return f"""<joint name="{child}" type="revolute"><parent link="{parent}"/><child link="{child}"/>
          <origin xyz="{place}"/><axis xyz="{axis}"/>
          <limit lower="{low}" upper="{high}" effort="20" velocity="9"/></joint>"""

    parts = ['<link name="root"/>', link("trunk", 4, trunk)]
    parts.append('<joint name="fixed" type="fixed"><parent link="root"/><child link="trunk"/></joint>')
    for n, place in enumerate(["0.18 0.1 0", "0.18 -0.1 0", "-0.18 0.1 0", "-0.18 -0.1 0"]):
        parts += [
            link(f"hip{n}", 0.3),
            link(f"thigh{n}", 0.4),
            link(f"shin{n}", 0.2, '<sphere radius=".02"/>', -0.18),
        ]
        parts.append(joint("trunk", f"hip{n}", place, "1 0 0", -0.7, 0.7))
        parts.append(joint(f"hip{n}", f"thigh{n}", "0 0 0", "0 1 0", -1, 3))
        parts.append(joint(f"thigh{n}", f"shin{n}", "0 0 -0.18", "0 1 0", -2.7, -0.9))
    return f'<robot name="dog">{"".join(parts)}</robot>'
