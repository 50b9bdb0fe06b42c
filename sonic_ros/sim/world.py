"""The simulated world: the robot in a scene. Every process that builds it from one config gets the same `qpos`.

The robot's entries come first in `qpos`, `qvel` and `ctrl`, and its bodies directly follow the world body. Every
name from a scene file has the prefix `SCENE_PREFIX`. `scenes.geom_groups` has the geom groups.
"""

import mujoco
import numpy as np

from sonic_ros.robot.description import LIDAR_IMU_OFFSET, LIDAR_LINK
from sonic_ros.robot.mujoco_model import add_floor, add_imu, add_sky, build_robot_spec
from sonic_ros.sim.collision import add_contact_geoms, enable_robot_contacts
from sonic_ros.sim.config import DEFAULT_TIMESTEP, SCENE_PREFIX, WorldConfig
from sonic_ros.sim.scenes.geom_groups import assign_scene_groups
from sonic_ros.sim.scenes.ground import has_floor
from sonic_ros.sim.scenes.loader import Scene, load_scene

__all__ = ["INTEGRATOR_NUMERIC", "SCENE_PREFIX", "WorldConfig", "build_world_spec"]

INTEGRATOR_NUMERIC = "integrator"  # holds the scene's integrator, since `SimulatedG1` changes the model's
_ALWAYS_ENABLED_GROUP = 31  # `actuatorgroupdisable` takes 0 to 30
_MIN_MEMORY_BYTES = 16 << 20  # a smaller `<size memory>` would leave too little for the robot's contacts


def _store_compiled_values(scene: Scene) -> None:
    """Write to the spec what would otherwise change when it is attached, or differ between processes."""
    spec, model, data = scene
    compiler = spec.compiler
    # These options act on a whole model, and on the geom groups that `assign_scene_groups` changes.
    uses_all_groups = compiler.inertiagrouprange.tolist() == [0, mujoco.mjNGROUP - 1]
    should_store_inertia = compiler.settotalmass > 0 or not uses_all_groups
    for body in spec.bodies[1:]:
        compiled_body = model.body(body.id)
        if body.mocap:  # a keyframe's mocap poses are not in `qpos`
            body.set_frame(spec.worldbody.add_frame())  # the pose already includes that of its `<frame>`
            body.pos = data.xpos[body.id]
            body.quat = data.xquat[body.id]
            body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        if should_store_inertia:
            compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
            body.explicitinertial = True
            body.fullinertia[0] = np.nan
            body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
            for name in ("ipos", "iquat", "inertia"):
                setattr(body, name, getattr(compiled_body, name))
            body.mass = compiled_body.mass[0]


def _copy_settings(world: mujoco.MjSpec, scene: mujoco.MjSpec) -> None:
    """Give `world` the scene's `<option>`, `<visual>`, `<statistic>` and sizes, but keep its time step."""
    scene.option.timestep = world.option.timestep
    default_headlight = mujoco.MjSpec().visual.headlight
    headlight = scene.visual.headlight
    for name in () if scene.lights else ("ambient", "diffuse"):
        if np.array_equal(getattr(headlight, name), getattr(default_headlight, name)):
            setattr(headlight, name, getattr(world.visual.headlight, name))
    for name in ("offwidth", "offheight"):
        size = max(getattr(scene.visual.global_, name), getattr(world.visual.global_, name))
        setattr(scene.visual.global_, name, size)
    world.option = scene.option
    world.visual = scene.visual
    world.stat = scene.stat
    if scene.memory > _MIN_MEMORY_BYTES:
        world.memory = scene.memory
    for name in ("memory", "nconmax", "njmax", "nstack", "nkey"):  # these were sized without the robot
        setattr(scene, name, getattr(world, name))
    for name in (name for name in dir(scene) if name.startswith("nuser")):
        setattr(world, name, getattr(scene, name))
    for actuator in world.actuators if scene.option.disableactuator else ():
        actuator.group = _ALWAYS_ENABLED_GROUP


def _attach_scene(world: mujoco.MjSpec, scene: Scene) -> None:
    if not has_floor(scene.model, scene.data):
        add_floor(world)
    if mujoco.mjtTexture.mjTEXTURE_SKYBOX not in scene.model.tex_type.tolist():
        add_sky(world)
    _store_compiled_values(scene)
    for key in scene.spec.keys[1:]:  # they are not used, and unnamed ones would clash after the prefix
        scene.spec.delete(key)
    _copy_settings(world, scene.spec)
    assign_scene_groups(scene.spec)
    enable_robot_contacts(scene.spec)
    world.attach(scene.spec, prefix=SCENE_PREFIX, frame=world.worldbody.add_frame())


def build_world_spec(
    config: WorldConfig, *, timestep: float = DEFAULT_TIMESTEP, has_visuals: bool = False
) -> mujoco.MjSpec:
    """Build the robot in its scene, with the site `livox_imu` and its sensors.

    Args:
        config: The world. Its start pose is not part of the model.
        timestep: Physics step, s.
        has_visuals: Load the robot's visual meshes.

    Raises:
        InputError: The scene is invalid.
    """
    scene = load_scene(config.scene_path) if config.scene_path else None
    spec = build_robot_spec(timestep=timestep, has_visuals=has_visuals, has_hands=config.has_hands)
    add_imu(spec, LIDAR_LINK, "livox_imu", LIDAR_IMU_OFFSET)
    if scene or config.has_self_collision:
        add_contact_geoms(spec, has_hands=config.has_hands, has_self_collision=config.has_self_collision)
    if scene:
        _attach_scene(spec, scene)
    else:
        add_sky(spec)
        add_floor(spec)
    spec.add_numeric(name=INTEGRATOR_NUMERIC, data=[int(spec.option.integrator)], size=1)
    return spec
