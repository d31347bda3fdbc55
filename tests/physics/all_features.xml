<mujoco model="all features">
  <!-- Every supported feature at once, crowded so that everything touches. -->
  <option timestep="0.004" density="30" viscosity="0.2" wind="1 -2 0" impratio="2" gravity="0.5 0 -9" tolerance="1e-12"/>
  <default>
    <joint damping="0.1" armature="0.01"/>
    <geom density="600"/>
  </default>
  <worldbody>
    <geom type="plane" size="5 5 0.1" euler="4 -3 0" margin="0.002" friction="0.7" condim="1"/>
    <site pos="1 2 3"/>
    <body name="free" pos="0 0 0.25" euler="20 10 0">
      <joint type="free" stiffness="6"/>
      <geom type="capsule" size="0.07" fromto="-0.2 0 0 0.2 0.05 0" margin="0.004" gap="0.001" solmix="3" solref="0.03 0.8"/>
      <geom type="box" size="0.03 0.05 0.08" pos="0 0.05 0.05" euler="10 20 30" contype="0" conaffinity="0"/>
      <body name="ball" pos="0.25 0 0" euler="0 0 30">
        <joint type="ball" pos="-0.02 0 0.01" range="0 25" stiffness="0.5"/>
        <geom type="sphere" size="0.08" pos="0.1 0 0" condim="1" solimp="0.8 0.97 0.02 0.3 3"/>
        <site pos="0.1 0.02 0"/>
      </body>
    </body>
    <body name="arm" pos="0.05 0.1 0.45">
      <joint name="lift" type="slide" axis="0 0.3 1" range="-0.2 0.1" ref="0.02" margin="0.01" solreflimit="-2000 -60"/>
      <joint name="swing" axis="1 1 0" pos="0 0.02 0.05" range="-25 35" ref="10" stiffness="2" springref="5" actuatorfrcrange="-4 5"/>
      <joint name="reach" type="slide" axis="1 0 0" stiffness="80"/>
      <geom type="capsule" size="0.06" fromto="-0.05 -0.3 0 0.05 0.2 0" priority="1" friction="0.4" solimp="0.9 0.9 0.001"/>
      <body name="welded" pos="0.25 -0.05 0">
        <geom type="sphere" size="0.11" solref="-3000 -80"/>
      </body>
      <body name="hand" pos="-0.1 0 0">
        <joint name="wrist" axis="0 1 0"/>
        <geom type="sphere" size="0.05" pos="-0.1 0 0"/>
      </body>
    </body>
  </worldbody>
  <contact>
    <exclude body1="hand" body2="ball"/>
  </contact>
  <tendon>
    <fixed><joint joint="swing" coef="1"/><joint joint="wrist" coef="-1"/></fixed>
  </tendon>
  <actuator>
    <motor joint="swing" gear="6" ctrlrange="-1 1"/>
    <position joint="lift" kp="40" kv="2" gear="2" forcerange="-30 10"/>
    <general joint="wrist" gaintype="affine" gainprm="0.5 0.1 -0.02"/>
    <velocity joint="swing" kv="0.3"/>
  </actuator>
</mujoco>
