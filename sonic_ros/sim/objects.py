"""The bodies of a scene: their names, poses and velocities."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from sonic_ros.errors import CommandRejectedError
from sonic_ros.robot.rotations import conjugate_quat, rotate_vector
from sonic_ros.sim.config import SCENE_PREFIX

_MAX_MAGNITUDE = 1e4  # of a position or velocity; MuJoCo resets a simulation that diverges
_MIN_QUAT_NORM = 1e-6


@dataclass(frozen=True)
class ObjectState:
    """The state of a body's origin, in the world frame.

    Attributes:
        position: x, y, z in m.
        quat: w, x, y, z.
        linear_velocity: m/s.
        angular_velocity: rad/s.
    """

    position: tuple[float, ...]
    quat: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)
    linear_velocity: tuple[float, ...] = (0.0, 0.0, 0.0)
    angular_velocity: tuple[float, ...] = (0.0, 0.0, 0.0)


def read_body_state(model: mujoco.MjModel, data: mujoco.MjData, body_id: int) -> ObjectState:
    """Return the current state of a body."""
    # After `mj_step`, the derived quantities are those from before the step.
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)
    velocity = np.empty(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body_id, velocity, 0)
    parts = (data.xpos[body_id], data.xquat[body_id], velocity[3:], velocity[:3])
    return ObjectState(*(tuple(values.tolist()) for values in parts))


def write_body_state(model: mujoco.MjModel, data: mujoco.MjData, body_id: int, state: ObjectState) -> None:
    """Move a body that has a free joint. `state.quat` is normalised.

    Raises:
        CommandRejectedError: The body has no free joint, or `state` is invalid.
    """
    name = model.body(body_id).name.removeprefix(SCENE_PREFIX)
    joint_id = model.body_jntadr[body_id]
    if joint_id < 0 or model.jnt_type[joint_id] != mujoco.mjtJoint.mjJNT_FREE:
        raise CommandRejectedError(f"{name} cannot be moved; give its body a <freejoint/> in the scene")
    values = [*state.position, *state.quat, *state.linear_velocity, *state.angular_velocity]
    if not (np.abs(values) < _MAX_MAGNITUDE).all() or math.hypot(*state.quat) < _MIN_QUAT_NORM:
        raise CommandRejectedError(
            f"the state of {name} is invalid; expected finite values within ±{_MAX_MAGNITUDE:g} and a "
            "non-zero quaternion"
        )
    quat = np.divide(state.quat, math.hypot(*state.quat)).tolist()
    joint = data.joint(joint_id)
    joint.qpos = (*state.position, *quat)
    joint.qvel = (*state.linear_velocity, *rotate_vector(conjugate_quat(quat), state.angular_velocity))
    mujoco.mj_kinematics(model, data)


class SceneObjects:
    """The named bodies of the scene in a world's `model` and `data`, under the names in the scene's file."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model = model
        self._data = data

    def list_names(self) -> list[str]:
        """Return the names, in the order of the file."""
        names = (self._model.body(body_id).name for body_id in range(self._model.nbody))
        return [name.removeprefix(SCENE_PREFIX) for name in names if name.startswith(SCENE_PREFIX)]

    def get_state(self, name: str) -> ObjectState:
        """Return the current state of the body `name`, or raise `KeyError`."""
        return read_body_state(self._model, self._data, self._model.body(SCENE_PREFIX + name).id)

    def set_state(self, name: str, state: ObjectState) -> None:
        """Move the body `name`, or raise `KeyError`. The other errors are those of `write_body_state`."""
        write_body_state(self._model, self._data, self._model.body(SCENE_PREFIX + name).id, state)
