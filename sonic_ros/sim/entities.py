"""The robot and the scene's bodies by name, and every discontinuous change of their state."""

from sonic_ros.robot.rotations import compute_yaw
from sonic_ros.sim.bridge import Bridge
from sonic_ros.sim.objects import ObjectState

ROBOT_NAME = "g1"


class Entities:
    """Gets, sets and resets the entities of the world of `bridge`.

    When the robot is rotated about the vertical, the yaw of its IMUs stays continuous, as its odometry's position
    does. Otherwise the policy would turn it back to the heading of its reference.

    Attributes:
        reset_count: The number of times that the robot was moved.
        change_count: The number of times that any entity's state was set.
    """

    def __init__(self, bridge: Bridge) -> None:
        self.reset_count = 0
        self.change_count = 0
        self._bridge = bridge
        self._robot = bridge.robot

    def list_names(self) -> list[str]:
        """Return `ROBOT_NAME`, and then the names of the scene's bodies. The robot hides a body with its name."""
        return list(dict.fromkeys([ROBOT_NAME, *self._robot.objects.list_names()]))

    def get_state(self, name: str) -> ObjectState:
        """Return the state of the entity `name`, one of `list_names`. That of the robot is its pelvis's."""
        return self._robot.get_root_state() if name == ROBOT_NAME else self._robot.objects.get_state(name)

    def _compute_heading(self) -> float:
        return compute_yaw(self._robot.state.quat.tolist())

    def _record_robot_move(self, previous_heading: float) -> None:
        self._bridge.imu_yaw_offset += previous_heading - self._compute_heading()
        self.reset_count += 1

    def set_state(self, name: str, state: ObjectState) -> None:
        """Set the state of the entity `name`, one of `list_names`. The robot's joints do not change.

        Raises:
            CommandRejectedError: The body cannot be moved, or `state` is invalid.
        """
        if name == ROBOT_NAME:
            heading = self._compute_heading()
            self._robot.set_root_state(state)
            self._record_robot_move(heading)
        else:
            self._robot.objects.set_state(name, state)
        self.change_count += 1

    def reset_robot(self) -> None:
        """Return the robot to the harness at the start position, with its current heading."""
        self._robot.reset(heading=self._compute_heading(), is_supported=True, should_reset_objects=False)
        self.reset_count += 1
        self.change_count += 1

    def reset_world(self) -> None:
        """Return the objects to their initial state, and the robot to the harness at the start pose."""
        heading = self._compute_heading()
        self._robot.reset(is_supported=True)
        self._record_robot_move(heading)
        self.change_count += 1
