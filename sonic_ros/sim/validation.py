"""Checks a world before a simulation starts."""

import contextlib
import logging
import math
from dataclasses import replace
from pathlib import Path

import mujoco

from sonic_ros.errors import InputError
from sonic_ros.sim.collision import list_contacts
from sonic_ros.sim.config import DEFAULT_TIMESTEP, WorldConfig
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.scenes.ground import has_floor
from sonic_ros.sim.scenes.loader import create_load_error, load_scene
from sonic_ros.sim.scenes.start_pose import StartPose, StartPoseError
from sonic_ros.sim.world import build_world_spec
from sonic_ros.text import escape_text

_TRIAL_DURATION = 0.1  # s
_MAX_FOOT_DEPTH = 0.01  # m; a bump between the points at which the ground is sampled
_BACKWARD_OFFSETS = (0.1, 0.2, 0.3, 0.4, 0.5)  # m behind an unusable start pose, at which to look for another

logger = logging.getLogger(__name__)


def _log_differences(path: Path, timestep: float) -> None:
    """Warn of each way in which the simulation differs from the scene's file."""
    spec, model, data = load_scene(path)
    if not has_floor(model, data):
        logger.warning("%s: the scene has no floor, so one is added at z = 0.", path)
    if spec.option.timestep not in (timestep, mujoco.MjOption().timestep):
        logger.warning(
            "%s: timestep=%g is not used; the physics step is %g s.", path, spec.option.timestep, timestep
        )
    if model.nkey > 1:
        logger.warning("%s: the first keyframe is the initial state; the others are not used.", path)
    masks = model.geom_contype | model.geom_conaffinity
    excluded_count = ((masks != 0) & (masks & 1 == 0)).sum()
    if excluded_count:
        logger.warning(
            "%s: %d geoms do not collide with the robot, whose contype and conaffinity are 1.",
            path,
            excluded_count,
        )


def _validate_start_contacts(robot: SimulatedG1) -> None:
    for contact in sorted(list_contacts(robot.model, robot.data), key=lambda contact: -contact.depth):
        if not contact.is_foot_on_ground or contact.depth > _MAX_FOOT_DEPTH:
            cause = f"the robot's {contact.link_name} intersects {escape_text(contact.scene_name)}"
            hint = (
                "MuJoCo collides with a mesh's convex hull, so split a concave mesh."
                if contact.is_mesh
                else ""
            )
            raise StartPoseError(robot.world, robot.start_pose, cause, hint)


def _create_robot(model: mujoco.MjModel, config: WorldConfig) -> SimulatedG1:
    """Return the robot at its start pose, or raise `StartPoseError`."""
    robot = SimulatedG1(world=config, timestep=model.opt.timestep, model=model)
    _validate_start_contacts(robot)
    return robot


def _suggest_start_pose(model: mujoco.MjModel, config: WorldConfig, pose: StartPose) -> str:
    """Return a sentence with the nearest usable pose behind `pose`, or "" if there is none."""
    for offset in _BACKWARD_OFFSETS:
        x = pose.x - offset * math.cos(pose.yaw)
        y = pose.y - offset * math.sin(pose.yaw)
        coordinates = (x, y, pose.z, pose.yaw) if pose.z else (x, y, pose.yaw)
        values = tuple(round(value, 3) + 0.0 for value in coordinates)  # the sum has no negative zero
        with contextlib.suppress(StartPoseError):
            _create_robot(model, replace(config, start_pose=values))
            text = ",".join(f"{value:g}" for value in values)
            return f"The robot fits {offset:g} m further back, at start_pose:={text} (--start-pose={text})."
    return ""


def _validate_stability(robot: SimulatedG1) -> None:
    """Simulate the start. After a divergence MuJoCo would only print a warning, and reset the state."""
    warning_messages: list[str] = []
    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(warning_messages.append)
    try:
        robot.reset(is_supported=True)
        robot.advance_time(_TRIAL_DURATION)
    finally:
        mujoco.set_mju_user_warning(previous_handler)
    if warning_messages:
        raise InputError(
            f"{robot.world.scene}: the scene cannot be simulated with a step of {robot.model.opt.timestep:g} s. "
            f"MuJoCo reports: {warning_messages[0].strip()} Reduce its stiffnesses, separate objects that overlap, "
            "or increase <size memory> if that is exhausted."
        )


def validate_world(config: WorldConfig, timestep: float = DEFAULT_TIMESTEP) -> None:
    """Check that the world can be simulated with `timestep` in s, and that the robot can stand at its start pose.

    Raises:
        InputError: The scene is invalid or unstable, or the start pose has no ground or intersects the scene.
    """
    if not config.has_placement:
        return
    try:
        model = build_world_spec(config, timestep=timestep).compile()
        _validate_stability(_create_robot(model, config))
    except StartPoseError as error:
        raise InputError(f"{error} {_suggest_start_pose(model, config, error.pose)}".rstrip()) from None
    except (ValueError, mujoco.FatalError) as error:
        raise create_load_error(config.scene, error) from None
    if config.scene_path:
        _log_differences(config.scene_path, timestep)
