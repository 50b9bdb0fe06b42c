"""Run NVIDIA's SONIC whole-body controller on the Unitree G1."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# The generated sonic_ros.msg, .srv and .action are in the install tree, not in a checkout.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from sonic_ros.pipeline.controller import Controller as Controller
    from sonic_ros.planning.modes import Locomotion as Locomotion
    from sonic_ros.robot.state import MotorCommand as MotorCommand
    from sonic_ros.robot.state import RobotState as RobotState

_MODULES_BY_EXPORT = {
    "Controller": "pipeline.controller",
    "Locomotion": "planning.modes",
    "MotorCommand": "robot.state",
    "RobotState": "robot.state",
}


def __getattr__(name: str) -> Any:
    """Import `name` on first use, so that a node that needs only the messages does not load ONNX."""
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES_BY_EXPORT[name]}"), name)
