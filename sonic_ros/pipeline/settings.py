"""The controller's settings. `config/sonic.yaml` lists the same values."""

from dataclasses import dataclass, field

from sonic_ros.inputs.settings import KeyboardSettings, OperatorSettings
from sonic_ros.planning.plan_scheduler import PlanningSettings
from sonic_ros.planning.velocity import VelocitySettings
from sonic_ros.policy.actions import GainSettings
from sonic_ros.reference.hand_controller import HandSettings
from sonic_ros.reference.reference_settings import ReferenceSettings, StreamSettings
from sonic_ros.safety.guard_settings import GuardSettings


@dataclass(kw_only=True)
class Settings:
    """The controller's parameter groups. Each field's name is the prefix of its ROS parameters."""

    reference: ReferenceSettings = field(default_factory=ReferenceSettings)
    planning: PlanningSettings = field(default_factory=PlanningSettings)
    cmd_vel: VelocitySettings = field(default_factory=VelocitySettings)
    keyboard: KeyboardSettings = field(default_factory=KeyboardSettings)
    operator: OperatorSettings = field(default_factory=OperatorSettings)
    stream: StreamSettings = field(default_factory=StreamSettings)
    hands: HandSettings = field(default_factory=HandSettings)
    guards: GuardSettings = field(default_factory=GuardSettings)
    gains: GainSettings = field(default_factory=GainSettings)
