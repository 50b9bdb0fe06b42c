"""The world, the disturbances and the success criteria of an evaluation."""

import math
from dataclasses import dataclass

from sonic_ros.evaluation.episode import PUSH_PERIOD
from sonic_ros.evaluation.episode_result import EpisodeResult
from sonic_ros.evaluation.tracking_metrics import TrackingMetrics
from sonic_ros.sim.config import FLAT_SCENE, FLAT_WORLD, WorldConfig
from sonic_ros.text import escape_text


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The world and the disturbances of an evaluation.

    Attributes:
        world: The scene, the start pose and self-collision. The robot has no Dex3 hands.
        scene_hash: Unless it is empty, a worker refuses a scene that has another `compute_scene_hash`.
        push_speed: Velocity change of each push, m/s.
        delay: Latency from a state to its command, s.
        noise_scale: Sensor noise, as a multiple of a real robot's.
        payload_mass: Mass added at the torso's centre of mass, kg.
    """

    world: WorldConfig = FLAT_WORLD
    scene_hash: str = ""
    push_speed: float = 0.0
    delay: float = 0.0
    noise_scale: float = 0.0
    payload_mass: float = 0.0

    def __str__(self) -> str:
        descriptions = []
        if self.push_speed:
            descriptions.append(f"a push of {self.push_speed:g} m/s every {PUSH_PERIOD:g} s")
        if self.delay:
            descriptions.append(f"{self.delay * 1000:g} ms of delay")
        if self.noise_scale:
            descriptions.append(f"sensor noise x {self.noise_scale:g}")
        if self.payload_mass:
            descriptions.append(f"a payload of {self.payload_mass:g} kg")
        descriptions = descriptions or ["no pushes, delay, noise or payload"]
        if self.world.scene != FLAT_SCENE:
            descriptions.append(f"scene {escape_text(self.world.scene)}")
        if self.world.start_pose:
            descriptions.append(f"start pose {','.join(f'{value:g}' for value in self.world.start_pose)}")
        if self.world.has_self_collision:
            descriptions.append("self-collision")
        return ", ".join(descriptions)


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """What fails a run, besides a fall and a halt.

    Attributes:
        max_joint_rms: A larger joint RMS, rad.
        max_velocity_error: A larger error in vx, vy (m/s) or wz (rad/s).
        require_tracking: A violation of upstream's termination rule.
    """

    max_joint_rms: float = math.inf
    max_velocity_error: float = math.inf
    require_tracking: bool = False

    def get_failure_reason(self, result: EpisodeResult, tracking: TrackingMetrics) -> str:
        """Return why a run with these metrics fails, or ""."""
        if result.fault or result.halted:
            return result.fault or f"halted: {result.halted}"
        if self.require_tracking and tracking.tracking_success is False:
            return tracking.termination or "the clip was not played to its end"
        if (result.joint_rms or 0) > self.max_joint_rms:
            return f"the joint RMS is over {self.max_joint_rms:g} rad"
        if max(map(abs, result.velocity_error or [0])) > self.max_velocity_error:
            return f"the velocity error is over {self.max_velocity_error:g}"
        return ""
