"""The robot's recent states: one row per tick, oldest first, with joints in policy order.

Rows from before the policy started are zero, except that their gravity points up. Upstream feeds the same
values to the networks, because it rotates gravity by an all-zero quaternion.
"""

from collections.abc import Sequence

import numpy as np

from sonic_ros.arrays import Tensor
from sonic_ros.robot.joints import DEFAULT_POSE, TO_POLICY
from sonic_ros.robot.rotations import compute_gravity
from sonic_ros.robot.state import RobotState

HISTORY_COLUMNS = {
    "body_joint_positions": slice(0, 29),  # relative to the default pose
    "body_joint_velocities": slice(29, 58),
    "last_actions": slice(58, 87),
    "base_angular_velocity": slice(87, 90),
    "gravity_dir": slice(90, 93),
}
_ROW_SIZE = HISTORY_COLUMNS["gravity_dir"].stop


class History:
    """A buffer of the last `depth` ticks. Rows are shifted in place, so that views of it stay valid."""

    def __init__(self, depth: int) -> None:
        self._rows = np.zeros((depth, _ROW_SIZE), np.float32)
        # A memoryview copies overlapping ranges with `memmove`, where NumPy would allocate a temporary array.
        flat_rows = self._rows.reshape(-1).data
        self._older_rows = flat_rows[:-_ROW_SIZE]
        self._newer_rows = flat_rows[_ROW_SIZE:]
        newest_row = self._rows[-1]
        self._q = newest_row[HISTORY_COLUMNS["body_joint_positions"]]
        self._dq = newest_row[HISTORY_COLUMNS["body_joint_velocities"]]
        self._action = newest_row[HISTORY_COLUMNS["last_actions"]]
        self._gyro = newest_row[HISTORY_COLUMNS["base_angular_velocity"]]
        self._gravity = newest_row[HISTORY_COLUMNS["gravity_dir"]]
        self.clear()

    def clear(self) -> None:
        """Reset every row to its value from before the policy started."""
        self._rows[:] = 0
        self._rows[:, HISTORY_COLUMNS["gravity_dir"]] = (0, 0, 1)

    def append_state(self, state: RobotState, quat: Sequence[float], last_action: Tensor) -> None:
        """Append a row and drop the oldest.

        Args:
            state: With joints in hardware order.
            quat: Pelvis orientation, w x y z.
            last_action: The previous tick's action: (29,) in policy order.
        """
        self._older_rows[:] = self._newer_rows
        self._q[:] = (state.q.astype(float) - DEFAULT_POSE).take(TO_POLICY)
        self._dq[:] = state.dq.take(TO_POLICY)
        self._action[:] = last_action
        self._gyro[:] = state.gyro
        self._gravity[:] = compute_gravity(quat)

    def get_window(self, column_name: str, frame_count: int, step: int) -> Tensor:
        """Return a view of a column that always has the newest `frame_count` rows, `step` apart, oldest first."""
        return self._rows[-1 - (frame_count - 1) * step :: step, HISTORY_COLUMNS[column_name]]
