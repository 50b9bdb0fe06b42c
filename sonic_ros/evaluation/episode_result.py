"""The metrics of an episode."""

from dataclasses import dataclass, field

import numpy as np

from sonic_ros.evaluation.trace import Trace
from sonic_ros.robot.joints import NAMES

START_GUARD = "start"  # the key in `EpisodeResult.guards` of a rejected or corrected start


@dataclass
class EpisodeResult:
    """The metrics of an episode. The field names are keys of `sonic eval --json`.

    Attributes:
        fell: Whether `fault` is set.
        seconds: Simulated duration.
        joint_rms: RMS of the measured minus reference angles over the played frames, rad.
        mpjpe: Mean body position error over the same frames, relative to the pelvis position, m.
        mpjpe_world: Likewise in the world frame, and so including drift, m.
        velocity: Mean vx, vy (m/s) and wz (rad/s) in the heading frame, after the first 5 s.
        velocity_error: `velocity` minus the command.
        torque_saturation: Fraction of the ticks on which a commanded torque exceeds its motor's limit.
        saturated_joint: The joint that saturates most often.
        realtime_factor: Simulated time divided by wall time.
        fault: Why the episode counts as a fall, or "".
        halted: Why a guard rejected the start, or interrupted the task with the robot still standing, or "".
        guards: The last message from each guard that triggered.
    """

    fell: bool = False
    seconds: float = 0.0
    joint_rms: float | None = None
    mpjpe: float | None = None
    mpjpe_world: float | None = None
    velocity: list[float] | None = None
    velocity_error: list[float] | None = None
    torque_saturation: float = 0.0
    saturated_joint: str = ""
    realtime_factor: float = 0.0
    fault: str = ""
    halted: str = ""
    guards: dict[str, str] = field(default_factory=dict)

    def update_metrics(self, trace: Trace) -> None:
        """Set the errors, the velocity and the saturation from `trace`."""
        if trace.is_playing.any():
            self.joint_rms = float(np.sqrt(np.mean(trace.joint_errors**2)))
            self.mpjpe, self.mpjpe_world = trace.compute_mpjpe()
        if len(trace.settled_velocity):
            self.velocity = trace.settled_velocity.mean(axis=0).tolist()
        is_saturated = trace.effort > 1
        if is_saturated.any():
            self.torque_saturation = float(is_saturated.any(axis=1).mean())
            self.saturated_joint = NAMES[is_saturated.sum(axis=0).argmax()]
