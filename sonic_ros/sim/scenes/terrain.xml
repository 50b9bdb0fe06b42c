<!-- Ahead of the robot, a ramp of 5.7 degrees to a platform 0.3 m high, with steps of 0.06 m down its far side.
     To its left, stairs with risers of 0.15 m. To its right, rough ground with bumps of up to 0.05 m. -->
<mujoco model="terrain">
  <include file="common.xml"/>
  <asset>
    <texture name="soil" type="2d" builtin="flat" rgb1="0.52 0.47 0.33" mark="random" markrgb="0.42 0.45 0.27" random="0.3"
      width="64" height="64"/>
    <material name="soil" texture="soil" texrepeat="4 4" specular="0"/>
    <material name="concrete" rgba="0.74 0.74 0.72 1" specular="0"/>
    <material name="slate" rgba="0.60 0.62 0.64 1" specular="0"/>
    <hfield name="rough_ground" nrow="17" ncol="17" size="2 2 0.05 0.1" elevation="
      0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
      0 4 5 2 7 8 3 2 2 1 7 9 5 1 4 9 0
      0 9 6 5 3 2 5 4 1 5 5 4 3 5 5 6 0
      0 2 6 7 9 4 3 4 8 5 2 9 5 1 5 5 0
      0 9 4 7 7 5 7 8 3 4 5 5 1 2 1 8 0
      0 5 9 9 8 6 3 4 2 7 4 8 5 3 6 7 0
      0 6 9 4 6 2 1 4 5 4 2 6 3 5 8 1 0
      0 1 6 2 5 6 1 6 5 6 3 7 2 5 4 8 0
      0 5 3 5 7 3 6 1 6 1 8 3 6 6 5 2 0
      0 8 4 7 4 2 1 1 1 3 3 1 9 8 4 6 0
      0 1 2 9 5 7 4 8 4 4 8 7 8 1 4 7 0
      0 8 4 7 4 8 4 1 1 5 5 4 9 4 4 7 0
      0 5 3 6 1 6 2 7 1 8 7 2 7 4 3 6 0
      0 5 8 6 7 9 4 5 6 7 8 2 5 4 1 7 0
      0 3 5 1 3 8 8 7 7 4 1 4 3 1 5 2 0
      0 7 7 4 9 1 4 3 6 9 8 9 8 1 2 1 0
      0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0"/>
  </asset>
  <default>
    <geom type="box" material="concrete"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.05" material="tiles"/>
    <!-- The ramp's upper face runs from x = 1 at the floor to x = 4 at the platform. -->
    <geom name="ramp" pos="2.514926 0 0.000744" size="1.507481 1 0.15" xyaxes="1 0 0.1 0 1 0" material="slate"/>
    <geom name="platform" pos="5 0 0.15" size="1 1 0.15"/>
    <geom name="step_4" pos="6.25 0 0.12" size="0.25 1 0.12" material="slate"/>
    <geom name="step_3" pos="6.75 0 0.09" size="0.25 1 0.09"/>
    <geom name="step_2" pos="7.25 0 0.06" size="0.25 1 0.06" material="slate"/>
    <geom name="step_1" pos="7.75 0 0.03" size="0.25 1 0.03"/>

    <geom name="stair_1" pos="2.15 3 0.075" size="0.15 0.8 0.075"/>
    <geom name="stair_2" pos="2.45 3 0.15" size="0.15 0.8 0.15" material="slate"/>
    <geom name="stair_3" pos="2.75 3 0.225" size="0.15 0.8 0.225"/>
    <geom name="landing" pos="3.7 3 0.3" size="0.8 0.8 0.3" material="slate"/>

    <geom name="rough_ground" type="hfield" hfield="rough_ground" pos="3 -3.8 0.001" material="soil"/>
  </worldbody>
</mujoco>
