<!-- A table in front of the robot. The objects are within its reach, and in the view of its head camera. -->
<mujoco model="table">
  <include file="common.xml"/>
  <default>
    <geom type="box"/>
    <default class="leg">
      <geom size="0.02 0.02 0.335" material="charcoal"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.05" material="tiles"/>
    <body name="table" pos="0.62 0 0">
      <geom pos="0 0 0.685" size="0.3 0.26 0.015" material="oak"/>
      <geom class="leg" pos="-0.2 -0.22 0.335"/>
      <geom class="leg" pos="-0.2 0.22 0.335"/>
      <geom class="leg" pos="0.26 -0.22 0.335"/>
      <geom class="leg" pos="0.26 0.22 0.335"/>
    </body>
    <body name="tray" pos="0.62 0 0.7">
      <geom pos="0 0 0.004" size="0.09 0.13 0.004" material="white"/>
      <geom pos="-0.094 0 0.012" size="0.004 0.138 0.012" material="white"/>
      <geom pos="0.094 0 0.012" size="0.004 0.138 0.012" material="white"/>
      <geom pos="0 -0.134 0.012" size="0.09 0.004 0.012" material="white"/>
      <geom pos="0 0.134 0.012" size="0.09 0.004 0.012" material="white"/>
    </body>
    <body name="cube" pos="0.4 0 0.73">
      <freejoint/>
      <geom size="0.03 0.03 0.03" mass="0.06" material="red"/>
    </body>
    <body name="bottle" pos="0.4 0.17 0.78">
      <freejoint/>
      <geom type="cylinder" size="0.028 0.08" mass="0.15" material="green"/>
      <geom type="cylinder" pos="0 0 0.092" size="0.013 0.012" mass="0.005" material="white"/>
    </body>
    <body name="carton" pos="0.4 -0.17 0.78">
      <freejoint/>
      <geom size="0.035 0.025 0.08" mass="0.1" material="blue"/>
    </body>
  </worldbody>
</mujoco>
