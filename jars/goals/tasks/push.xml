<!-- A finger on a gantry with velocity servos, and a round puck that damping brings to rest on the table. -->
<mujoco model="push">
  <option timestep="0.01"/>
  <default>
    <geom contype="0" conaffinity="0"/>
    <joint type="slide"/>
    <velocity kv="200" gear="2" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0.5 0.5 0.1" rgba="0.8 0.8 0.8 1"/>
    <body name="finger" pos="0 0 0.02">
      <joint name="finger_x" axis="1 0 0" range="-0.3 0.3" armature="15"/>
      <joint name="finger_y" axis="0 1 0" range="-0.3 0.3" armature="15"/>
      <geom type="sphere" size="0.02" contype="1" conaffinity="1" rgba="0.35 0.5 0.75 1"/>
      <geom type="capsule" fromto="0 0 0 0 0 0.12" size="0.012" rgba="0.35 0.5 0.75 1"/>
    </body>
    <body name="puck" pos="0 0 0.02">
      <joint axis="1 0 0" damping="10"/>
      <joint axis="0 1 0" damping="10"/>
      <!-- Two spheres at one height meet as two upright cylinders would. -->
      <geom type="sphere" size="0.04" mass="0.3" contype="1" conaffinity="1" rgba="0 0 0 0"/>
      <geom type="cylinder" size="0.04 0.02" mass="0" rgba="0.95 0.6 0.2 1"/>
    </body>
    <body name="target" pos="0 0 0.001">
      <joint axis="1 0 0"/>
      <joint axis="0 1 0"/>
      <geom type="cylinder" size="0.05 0.001" mass="1" rgba="0.2 0.75 0.35 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="finger_x"/>
    <velocity joint="finger_y"/>
  </actuator>
</mujoco>
