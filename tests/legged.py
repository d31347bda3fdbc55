"""Small legged robots, with straight legs and no keyframe."""

FLOOR = '<geom type="plane" size="0 0 0.1" conaffinity="1"/>'


def robot(legs=4, *, servo=False, size=1.0, floor=FLOOR, top="", facing=0):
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
      <geom type="sphere" size="{0.11 * size}"/>
      {"".join(leg(name, *at) for name, at in places.items())}</body>
      </worldbody><actuator>{"".join(f'<{kind} joint="{name}"/>' for name in joints)}</actuator></mujoco>"""
