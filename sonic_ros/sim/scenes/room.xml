<!-- A living room and a kitchen, 10 m by 6 m in all, joined by a doorway 1.6 m wide. Nothing in it moves.
     Generate its occupancy map again after a change. -->
<mujoco model="room">
  <include file="common.xml"/>
  <asset>
    <texture name="parquet" type="2d" builtin="checker" rgb1="0.72 0.60 0.46" rgb2="0.68 0.56 0.42" width="64" height="64"/>
    <material name="parquet" texture="parquet" texuniform="true" texrepeat="2 2" specular="0"/>
    <material name="sage" rgba="0.66 0.75 0.68 1" specular="0"/>
    <material name="fabric" rgba="0.27 0.40 0.55 1" specular="0"/>
    <material name="steel" rgba="0.72 0.75 0.78 1"/>
    <material name="terracotta" rgba="0.74 0.42 0.29 1" specular="0"/>
  </asset>
  <default>
    <geom type="box"/>
    <default class="visual">
      <geom contype="0" conaffinity="0"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" pos="3.5 0 0" size="5.1 3.1 0.5" material="parquet"/>
    <geom name="west_wall" pos="-1.55 0 1.1" size="0.05 3.1 1.1" material="white"/>
    <geom name="east_wall" pos="8.55 0 1.1" size="0.05 3.1 1.1" material="white"/>
    <geom name="north_wall" pos="3.5 3.05 1.1" size="5 0.05 1.1" material="white"/>
    <geom name="south_wall" pos="3.5 -3.05 1.1" size="5 0.05 1.1" material="white"/>
    <geom name="south_partition" pos="3.5 -1.3 1.1" size="0.05 1.7 1.1" material="sage"/>
    <geom name="north_partition" pos="3.5 2.5 1.1" size="0.05 0.5 1.1" material="sage"/>
    <geom name="lintel" pos="3.5 1.2 2.1" size="0.05 0.8 0.1" material="sage"/>
    <geom class="visual" pos="3.44 -1.2 1.4" size="0.01 0.5 0.32" material="walnut"/>
    <geom class="visual" pos="3.43 -1.2 1.4" size="0.01 0.45 0.27" material="yellow"/>
    <geom class="visual" pos="8.49 -1.2 1.4" size="0.01 0.35 0.45" material="charcoal"/>
    <geom class="visual" pos="8.48 -1.2 1.4" size="0.01 0.31 0.41" material="blue"/>

    <body name="sofa" pos="0.9 -2.55 0">
      <geom pos="0 0.03 0.22" size="0.85 0.4 0.22" material="fabric"/>
      <geom pos="0 -0.33 0.43" size="0.85 0.11 0.43" material="fabric"/>
      <geom pos="-0.95 0 0.31" size="0.1 0.44 0.31" material="fabric"/>
      <geom pos="0.95 0 0.31" size="0.1 0.44 0.31" material="fabric"/>
      <geom class="visual" pos="-0.55 -0.13 0.6" size="0.19 0.05 0.18" euler="15 0 0" material="yellow"/>
    </body>
    <body name="armchair" pos="1.9 0 0" euler="0 0 160">
      <geom pos="0 0.03 0.22" size="0.26 0.32 0.22" material="terracotta"/>
      <geom pos="0 -0.27 0.45" size="0.26 0.08 0.45" material="terracotta"/>
      <geom pos="-0.32 0 0.31" size="0.06 0.35 0.31" material="terracotta"/>
      <geom pos="0.32 0 0.31" size="0.06 0.35 0.31" material="terracotta"/>
    </body>
    <body name="sideboard" pos="0.9 2.78 0">
      <geom pos="0 0 0.28" size="0.9 0.21 0.28" material="walnut"/>
      <geom pos="0 0.05 0.6" size="0.15 0.06 0.04" material="charcoal"/>
      <geom pos="0 0.05 0.98" size="0.6 0.02 0.34" material="charcoal"/>
    </body>
    <body name="bookcase" pos="-1.32 1.5 0">
      <geom pos="0 0 0.9" size="0.17 0.6 0.9" material="oak"/>
      <geom class="visual" pos="0.165 -0.15 0.4" size="0.01 0.38 0.14" material="blue"/>
      <geom class="visual" pos="0.165 0.2 0.9" size="0.01 0.32 0.14" material="red"/>
      <geom class="visual" pos="0.165 -0.05 1.4" size="0.01 0.46 0.14" material="green"/>
    </body>
    <body name="plant" pos="2.95 -2.5 0">
      <geom type="cylinder" pos="0 0 0.22" size="0.22 0.22" material="terracotta"/>
      <geom type="ellipsoid" pos="0 0 0.9" size="0.32 0.32 0.52" material="green"/>
    </body>

    <body name="counter" pos="6.3 2.68 0">
      <geom pos="0 0.01 0.43" size="1.4 0.3 0.43" material="sage"/>
      <geom pos="0 0 0.88" size="1.4 0.32 0.02" material="oak"/>
      <geom class="visual" pos="0.5 0 0.9" size="0.3 0.24 0.005" material="charcoal"/>
    </body>
    <body name="refrigerator" pos="8.1 2.64 0">
      <geom pos="0 0 0.92" size="0.38 0.35 0.92" material="steel"/>
      <geom class="visual" pos="-0.3 -0.36 1.15" size="0.015 0.015 0.25" material="charcoal"/>
    </body>
    <body name="dining_table" pos="6.1 0 0">
      <geom type="cylinder" pos="0 0 0.73" size="0.5 0.025" material="walnut"/>
      <geom type="cylinder" pos="0 0 0.355" size="0.28 0.355" material="white"/>
    </body>
    <body name="east_stool" pos="6.85 0.1 0">
      <geom type="cylinder" pos="0 0 0.23" size="0.18 0.23" material="yellow"/>
    </body>
    <body name="north_stool" pos="6.3 0.7 0">
      <geom type="cylinder" pos="0 0 0.23" size="0.18 0.23" material="red"/>
    </body>
    <body name="cabinet" pos="4.6 -2.74 0">
      <geom pos="0 0 0.6" size="0.7 0.25 0.6" material="oak"/>
      <geom class="visual" pos="0 0.25 0.6" size="0.006 0.004 0.56" material="walnut"/>
    </body>
  </worldbody>
</mujoco>
