<!-- An arm of three joints with velocity servos. Its gravity is taken as compensated. -->
<mujoco model="reach">
  <compiler angle="radian"/>
  <option timestep="0.01" gravity="0 0 0"/>
  <default>
    <geom contype="0" conaffinity="0" rgba="0.35 0.5 0.75 1"/>
    <joint armature="0.1" damping="0.1"/>
    <velocity kv="5" gear="0.5" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1" rgba="0.8 0.8 0.8 1"/>
    <geom type="capsule" fromto="0 0 0.04 0 0 0.25" size="0.04" rgba="0.3 0.3 0.35 1"/>
    <body name="upper_arm" pos="0 0 0.25">
      <joint name="turn" axis="0 0 1" range="-1.5 1.5"/>
      <joint name="shoulder" axis="0 1 0" range="-1.8 0.2"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.025"/>
      <body name="forearm" pos="0.3 0 0">
        <joint name="elbow" axis="0 1 0" range="0 2.6"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02"/>
        <geom type="sphere" pos="0.3 0 0" size="0.025" rgba="0.95 0.6 0.2 1"/>
        <site name="tip" pos="0.3 0 0"/>
      </body>
    </body>
    <body name="target">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
      <joint type="slide" axis="0 0 1"/>
      <geom type="sphere" size="0.03" rgba="0.2 0.75 0.35 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="turn"/>
    <velocity joint="shoulder"/>
    <velocity joint="elbow"/>
  </actuator>
</mujoco>
