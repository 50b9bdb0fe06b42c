<!-- The lighting and the materials of the bundled scenes. Shadows are off: they slow a software renderer tenfold. -->
<mujocoinclude>
  <visual>
    <headlight ambient="0.42 0.42 0.42" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.55 0.68 0.82" rgb2="0.95 0.96 0.98" width="64" height="384"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.30 0.36 0.43" rgb2="0.37 0.43 0.50" width="64" height="64"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2"/>
    <material name="oak" rgba="0.80 0.63 0.43 1" specular="0.1"/>
    <material name="walnut" rgba="0.44 0.29 0.19 1" specular="0.1"/>
    <material name="white" rgba="0.95 0.94 0.91 1" specular="0"/>
    <material name="charcoal" rgba="0.20 0.21 0.23 1"/>
    <material name="red" rgba="0.84 0.22 0.18 1"/>
    <material name="yellow" rgba="0.95 0.73 0.20 1"/>
    <material name="green" rgba="0.27 0.58 0.32 1"/>
    <material name="blue" rgba="0.22 0.43 0.70 1"/>
  </asset>
  <worldbody>
    <light type="directional" dir="0.35 0.55 -1" diffuse="0.45 0.44 0.42" specular="0.1 0.1 0.1" castshadow="false"/>
  </worldbody>
</mujocoinclude>
