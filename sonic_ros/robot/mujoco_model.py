"""The MuJoCo model: the G1's URDF on a floor."""

import xml.etree.ElementTree as ET
from collections.abc import Sequence
from typing import Any

import mujoco

from sonic_ros.robot import description, joints
from sonic_ros.robot import hands as dex3

# By joint name suffix: reflected rotor inertia (kg m²) and torque limit (N m), as SONIC was
# trained. Hip pitch is the weaker motor here, although SONIC's gains assume the stronger one.
_ACTUATOR_PARAMETERS = (
    (("hip_pitch", "hip_yaw", "waist_yaw"), 0.010177520, 88.0),
    (("hip_roll", "knee"), 0.025101925, 139.0),
    (("ankle_pitch", "ankle_roll", "waist_roll", "waist_pitch"), 0.007219450, 50.0),
    (("shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow", "wrist_roll"), 0.003609725, 25.0),
    (("wrist_pitch", "wrist_yaw"), 0.00425, 5.0),
)
_FINGER_ARMATURE = 0.01  # kg m², as in upstream's simulator
IMU_OFFSET = (0.04525, 0.0, -0.08339)  # m, in the pelvis frame


def _get_actuator_parameters(joint_name: str) -> tuple[float, float]:
    """Return the joint's armature in kg m² and its torque limit in N m."""
    return next(
        (armature, max_torque)
        for suffixes, armature, max_torque in _ACTUATOR_PARAMETERS
        if joint_name.removesuffix("_joint").endswith(suffixes)
    )


def _load_filtered_urdf(has_visuals: bool, has_body_collisions: bool, has_hands: bool) -> str:
    robot = ET.fromstring(description.load_urdf(has_hands=has_hands))
    for link in robot.iter("link"):
        is_foot = link.attrib["name"].endswith("ankle_roll_link")
        # The ankle's convex hull would touch the floor before the sole does on a steep step.
        has_collision = is_foot or (has_body_collisions and "ankle" not in link.attrib["name"])
        for element in list(link):
            if (element.tag == "visual" and not has_visuals) or (
                element.tag == "collision" and not has_collision
            ):
                link.remove(element)
    options = {"discardvisual": "false", "fusestatic": "false", "strippath": "false"}
    ET.SubElement(ET.SubElement(robot, "mujoco"), "compiler", options)
    return ET.tostring(robot, encoding="unicode")


def add_sky(spec: mujoco.MjSpec) -> None:
    """Add a skybox with a gradient."""
    spec.add_texture(
        name="sky",
        type=mujoco.mjtTexture.mjTEXTURE_SKYBOX,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT,
        rgb1=(0.55, 0.68, 0.82),
        rgb2=(0.95, 0.96, 0.98),
        width=64,
        height=384,
    )


def add_floor(spec: mujoco.MjSpec) -> None:
    """Add the tiled plane `floor` at z = 0."""
    spec.add_texture(
        name="tiles",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=(0.30, 0.36, 0.43),
        rgb2=(0.37, 0.43, 0.50),
        width=64,
        height=64,
    )
    material = spec.add_material(name="tiles", texuniform=True, texrepeat=(2, 2))
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    spec.worldbody.add_geom(
        name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 0.05), material="tiles", contype=0
    )


def add_imu(spec: mujoco.MjSpec, body_name: str, name: str, position: Sequence[float]) -> None:
    """Add the site `name` at `position` (m) in a body, and the sensors `NAME_quat`, `NAME_gyro` and `NAME_accel`."""
    spec.body(body_name).add_site(name=name, pos=position, group=4)
    site_options = {"objtype": mujoco.mjtObj.mjOBJ_SITE, "objname": name}
    spec.add_sensor(name=f"{name}_quat", type=mujoco.mjtSensor.mjSENS_FRAMEQUAT, **site_options)
    spec.add_sensor(name=f"{name}_gyro", type=mujoco.mjtSensor.mjSENS_GYRO, **site_options)
    spec.add_sensor(name=f"{name}_accel", type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, **site_options)


def _add_motor(spec: mujoco.MjSpec, joint_name: str, kp: float, kd: float) -> None:
    actuator = spec.add_actuator(name=joint_name, target=joint_name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    actuator.gainprm[0] = kp
    actuator.biasprm[1:3] = (-kp, -kd)


def build_robot_spec(
    *,
    timestep: float = 0.005,
    has_visuals: bool = False,
    has_body_collisions: bool = True,
    has_hands: bool = False,
) -> mujoco.MjSpec:
    """Build the G1 with one PD actuator per joint, in hardware order, at SONIC's gains. `ctrl` is the target angle.

    Args:
        timestep: Physics step, s.
        has_visuals: Load the visual meshes.
        has_body_collisions: Let every link collide with the surroundings; otherwise only the soles do. There are no
            self-collisions.
        has_hands: Add two Dex3 hands. Their actuators follow the body's, but in `qpos` the left hand precedes
            the right arm.
    """
    spec = mujoco.MjSpec.from_string(_load_filtered_urdf(has_visuals, has_body_collisions, has_hands))
    spec.option.timestep = timestep
    for geom in spec.geoms:
        if geom.contype:
            geom.conaffinity = 0
            geom.group = 3
    spec.body("pelvis").add_freejoint(name="root")
    add_imu(spec, "pelvis", "imu", IMU_OFFSET)
    add_imu(spec, "imu_in_torso", "torso_imu", (0.0, 0.0, 0.0))
    for name, kp, kd in zip(joints.NAMES, joints.KP, joints.KD, strict=True):
        joint = spec.joint(name)
        joint.armature, max_torque = _get_actuator_parameters(name)
        joint.actfrcrange = (-max_torque, max_torque)
        _add_motor(spec, name, kp, kd)
    for name in dex3.NAMES if has_hands else ():
        spec.joint(name).armature = _FINGER_ARMATURE
        _add_motor(spec, name, dex3.KP, dex3.KD)
    spec.visual.headlight.ambient = (0.4, 0.4, 0.4)
    spec.visual.headlight.diffuse = (0.6, 0.6, 0.6)
    spec.visual.global_.offwidth = 1280
    spec.visual.global_.offheight = 960
    return spec


def build_spec(**robot_options: Any) -> mujoco.MjSpec:
    """Build the G1 on a floor. `robot_options` are the arguments of `build_robot_spec`."""
    spec = build_robot_spec(**robot_options)
    add_sky(spec)
    add_floor(spec)
    return spec
