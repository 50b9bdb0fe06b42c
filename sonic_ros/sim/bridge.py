"""The simulated G1 behind the real one's LowCmd and LowState messages, with fault injection."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.robot import joints
from sonic_ros.robot.remote import Remote
from sonic_ros.robot.rotations import compute_gravity, compute_yaw, multiply_quats, yaw_to_quat
from sonic_ros.robot.serialization import SIMULATOR_VERSION, LowCmd, LowState
from sonic_ros.robot.state import MotorCommand
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.sensors.noise import SensorNoise

MODE_MACHINE = 5  # 29 joints, free waist
_AMBIENT_TEMPERATURE = 35  # °C
FAULT_VALUE_RANGES = {
    "state_loss": (0, 0),
    "state_frozen": (0, 0),
    "bad_crc": (0, 1e6),  # number of messages; 0 is all
    "nan": (0, 0),
    "delay": (0, 1),  # s
    "joint_speed": (-1000, 1000),  # rad/s, as reported
    "heat": (-100, 300),  # °C, of the winding
    "casing_heat": (-100, 300),
    "motor_fault": (0, 2**32 - 1),  # `motorstate` bits
    "stuck_joint": (-3.2, 3.2),  # rad; overrides the commanded target
    "machine_id": (0, 255),
    "battery": (0, 100),  # %
    "remote": (0, 2**16 - 1),  # bit mask of pressed buttons
}


class _Fault(NamedTuple):
    end_time: float
    value: float
    joint_index: int


class Bridge:
    """Applies serialised LowCmds to a simulated robot, and serialises its state as LowStates.

    Attributes:
        robot: The simulated robot.
        command: Buffer of the last received LowCmd.
        accepted_count: Number of commands that were applied.
        rejected_count: Number of commands that were ignored.
        imu_yaw_offset: The IMUs' yaw less the true yaw, rad. As on the robot, their yaw has an arbitrary zero.
    """

    def __init__(self, robot: SimulatedG1, noise: SensorNoise | None = None) -> None:
        self.robot = robot
        self.command = LowCmd()
        self.accepted_count = 0
        self.rejected_count = 0
        self.imu_yaw_offset = 0.0
        self._noise = noise
        self._lowstate = LowState()
        self._lowstate.fields["version"][0] = SIMULATOR_VERSION
        self._lowstate.motors["mode"] = 1
        self._faults: dict[str, _Fault] = {}
        self._delay_queue: deque[tuple[float, bytes]] = deque()
        self._last_serialized = b""

    def inject_fault(
        self, fault_type: str, duration: float = 0.0, value: float = 0.0, joint_name: str = ""
    ) -> None:
        """Start a fault, or clear all faults.

        Args:
            fault_type: A key of `FAULT_VALUE_RANGES`, or "none" to clear all faults.
            duration: Simulated time for which the fault lasts, s; 0 is unlimited.
            value: The fault's parameter, within its range in `FAULT_VALUE_RANGES`.
            joint_name: The affected joint; by default the left knee.

        Raises:
            InputError: An argument is unknown or out of range.
        """
        if fault_type == "none":
            self._faults.clear()
            return
        if fault_type not in FAULT_VALUE_RANGES:
            raise InputError(
                f"Unknown fault kind {fault_type!r:.60}; expected one of: none, {', '.join(FAULT_VALUE_RANGES)}."
            )
        joint_name = joint_name or "left_knee_joint"
        if joint_name not in joints.NAMES:
            suggestion = format_suggestion(joint_name[:60], joints.NAMES)
            raise InputError(f"Unknown joint {joint_name!r:.60}. {suggestion}")
        min_value, max_value = FAULT_VALUE_RANGES[fault_type]
        if not (duration >= 0 and min_value <= value <= max_value):
            raise InputError(
                f"The fault {fault_type} has value {value:g} and duration {duration:g} s; expected a value from "
                f"{min_value} to {max_value}, and a duration that is not negative."
            )
        end_time = self.robot.data.time + (duration or math.inf)
        self._faults[fault_type] = _Fault(end_time, value, joints.NAMES.index(joint_name))

    def _get_fault_value(self, fault_type: str, default: float) -> float:
        return self._faults[fault_type].value if fault_type in self._faults else default

    @property
    def battery_percent(self) -> int:
        """The battery's state of charge."""
        return int(self._get_fault_value("battery", 100))

    def receive_command(self, serialized: bytes) -> None:
        """Apply a LowCmd until the next one. Like the robot, ignore one with a wrong CRC or `mode_machine`."""
        lowcmd = self.command
        expected_mode_machine = self._get_fault_value("machine_id", MODE_MACHINE)
        if lowcmd.deserialize(serialized) and lowcmd.mode_machine == expected_mode_machine:
            motors = lowcmd.motors
            is_enabled = motors["mode"] != 0
            stuck_fault = self._faults.get("stuck_joint")
            if stuck_fault:
                lowcmd.q[stuck_fault.joint_index] = stuck_fault.value
            if np.isfinite(lowcmd.q + lowcmd.kp + lowcmd.kd + motors["dq"] + motors["tau"]).all():
                command = MotorCommand(lowcmd.q, lowcmd.kp * is_enabled, lowcmd.kd * is_enabled)
                self.robot.apply_command(command, motors["dq"], motors["tau"] * is_enabled)
                self.accepted_count += 1
                return
        self.rejected_count += 1

    def apply_imu_yaw_offset(self, quat: Sequence[float]) -> Sequence[float]:
        """Return the orientation that an IMU reports for `quat` in the world frame. Both are w, x, y, z."""
        return multiply_quats(yaw_to_quat(self.imu_yaw_offset), quat) if self.imu_yaw_offset else quat

    def _read_sensors(self) -> LowState:
        measured = self.robot.state
        if self._noise:
            measured = self._noise.add_noise(measured, self.robot.data.time)
        lowstate = self._lowstate
        state = lowstate.state
        assert state.accel is not None and state.tau is not None
        state.q[:] = measured.q
        state.dq[:] = measured.dq
        state.tau[:] = measured.tau
        state.gyro[:] = measured.gyro
        state.accel[:] = measured.accel
        quat = self.apply_imu_yaw_offset(measured.quat.tolist())
        state.quat[:] = quat if self.imu_yaw_offset else measured.quat
        x, y, z = compute_gravity(quat)
        lowstate.rpy[:] = (math.atan2(-y, -z), math.atan2(x, math.hypot(y, z)), compute_yaw(quat))
        lowstate.tick[...] = round(self.robot.data.time * 1000) % 2**32
        lowstate.mode_machine[...] = self._get_fault_value("machine_id", MODE_MACHINE)
        remote = Remote(buttons=int(self._get_fault_value("remote", 0)))
        lowstate.remote[:] = np.frombuffer(remote.to_bytes(), np.uint8)
        lowstate.motors["temperature"] = _AMBIENT_TEMPERATURE
        lowstate.motors["motorstate"] = 0
        return lowstate

    def _apply_motor_faults(self, lowstate: LowState) -> None:
        motors = lowstate.motors
        fields_by_fault_type = {
            "joint_speed": motors["dq"],
            "casing_heat": motors["temperature"][:, 0],
            "heat": motors["temperature"][:, 1],
            "motor_fault": motors["motorstate"],
        }
        for fault_type, fault in self._faults.items():
            if fault_type in fields_by_fault_type:
                fields_by_fault_type[fault_type][fault.joint_index] = fault.value
            elif fault_type == "nan":
                motors["q"][fault.joint_index] = math.nan

    def emit_states(self) -> list[bytes]:
        """Return the serialised LowStates to publish now: one, unless a fault drops or delays it."""
        now = self.robot.data.time
        lowstate = self._read_sensors()
        if self._faults:
            self._faults = {name: fault for name, fault in self._faults.items() if fault.end_time > now}
            self._apply_motor_faults(lowstate)
        if "state_frozen" not in self._faults or not self._last_serialized:
            self._last_serialized = lowstate.serialize()
        serialized = self._last_serialized
        crc_fault = self._faults.get("bad_crc")
        if crc_fault:
            serialized = serialized[:-1] + bytes([serialized[-1] ^ 1])
            end_time = now if crc_fault.value == 1 else crc_fault.end_time
            self._faults["bad_crc"] = crc_fault._replace(value=crc_fault.value - 1, end_time=end_time)
        if "state_loss" not in self._faults:
            self._delay_queue.append((now, serialized))
        cutoff_time = now - self._get_fault_value("delay", 0.0) + 1e-9
        due_states = []
        while self._delay_queue and self._delay_queue[0][0] <= cutoff_time:
            due_states.append(self._delay_queue.popleft()[1])
        return due_states
