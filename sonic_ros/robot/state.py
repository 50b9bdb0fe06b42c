"""The robot's measured state and its motor command. Joints are in hardware order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.robot.joints import DAMPING_KD, NUM_JOINTS


@dataclass(slots=True)
class RobotState:
    """One reading of the robot. The policy requires the first four fields; guards use the others if provided.

    Attributes:
        q: (29,) joint angles, rad.
        dq: (29,) joint velocities, rad/s.
        quat: (4,) pelvis orientation in the world frame, w x y z.
        gyro: (3,) angular velocity in the pelvis frame, rad/s.
        accel: (3,) accelerometer reading in the pelvis frame, m/s²; +9.81 in z at rest.
        tau: (29,) joint torques, N m.
        temperature: (29, 2) casing and winding temperatures, °C.
        motor_faults: (29,) `motorstate` bit masks.
        remote: The wireless remote's 40 bytes.
        mode_machine: Unitree's code for the robot's variant.
        battery: State of charge, %.
        age: Time since the robot last sent a new reading, s.

    Raises:
        ValueError: `q`, `dq`, `quat` or `gyro` has another shape.
    """

    q: Floats
    dq: Floats
    quat: Floats
    gyro: Floats
    accel: Floats | None = None
    tau: Floats | None = None
    temperature: NDArray[np.int16] | None = None
    motor_faults: NDArray[np.uint32] | None = None
    remote: bytes | None = None
    mode_machine: int = 0
    battery: float | None = None
    age: float = 0.0

    def __post_init__(self) -> None:
        for name, size in (("q", NUM_JOINTS), ("dq", NUM_JOINTS), ("quat", 4), ("gyro", 3)):
            values = np.asarray(getattr(self, name))
            if values.shape != (size,):
                raise ValueError(f"RobotState.{name} must have shape ({size},), not {values.shape}.")
            setattr(self, name, values)

    def copy_optional_fields(self, source: "RobotState") -> None:
        """Take every field from `source`, except for `q`, `dq`, `quat` and `gyro`."""
        self.accel = source.accel
        self.tau = source.tau
        self.temperature = source.temperature
        self.motor_faults = source.motor_faults
        self.remote = source.remote
        self.mode_machine = source.mode_machine
        self.battery = source.battery
        self.age = source.age


class MotorCommand(NamedTuple):
    """PD targets and gains. Each motor applies the torque kp (q - measured q) - kd (measured dq).

    Attributes:
        q: (29,) target angles, rad.
        kp: (29,) stiffness, N m/rad.
        kd: (29,) damping, N m s/rad.
    """

    q: Tensor
    kp: Tensor
    kd: Tensor


def create_read_only_tensor(values: Floats) -> Tensor:
    """Return a read-only float32 copy of `values`, for arrays that many commands share."""
    tensor = values.astype(np.float32)
    tensor.flags.writeable = False
    return tensor


_ZEROS = create_read_only_tensor(np.zeros(NUM_JOINTS))
DAMPING = MotorCommand(q=_ZEROS, kp=_ZEROS, kd=create_read_only_tensor(np.full(NUM_JOINTS, DAMPING_KD)))
