"""Robot states, LowCmd checks, modified models and fault injection for tests."""

import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sonic_ros.policy.model import STARTER_DIRECTORY
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.robot.serialization import LowCmd
from sonic_ros.robot.state import RobotState

FAULT_INJECTION_ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parent / "fault_injection")}
CRASH_SIGNAL = signal.SIGRTMIN + 0
CRASH_THREAD_SIGNAL = signal.SIGRTMIN + 1
HANG_SIGNAL = signal.SIGRTMIN + 2
SLOW_DOWN_SIGNAL = signal.SIGRTMIN + 3
_JOINT_SPEED_OFFSET = 645  # of the newest joint speeds in the starter's decoder input
_TRIGGER_SPEED = 25  # rad/s


def create_standing_state(**overrides):
    """Return the state of a robot at rest in the default pose, with `overrides` replacing its fields."""
    default_fields = {
        "q": DEFAULT_POSE.copy(),
        "dq": np.zeros(29),
        "quat": np.array([1.0, 0, 0, 0]),
        "gyro": np.zeros(3),
    }
    return RobotState(**default_fields | overrides)


def is_damping(serialized):
    """Return whether a serialized LowCmd is damping. Assert that its CRC is valid and its values are finite."""
    command = LowCmd()
    assert command.deserialize(serialized)
    assert np.isfinite([command.q, command.kp, command.kd]).all()
    return not command.kp.any() and (command.kd == 8).all()


def _add_speed_trigger(graph, trigger_index, joint_index, gain):
    suffix = str(trigger_index)
    constants = {
        "column": np.array([_JOINT_SPEED_OFFSET + joint_index]),
        "threshold": np.float32(_TRIGGER_SPEED),
        "gain": np.float32(gain),
    }
    graph.initializer.extend(
        numpy_helper.from_array(np.array(value), name + suffix) for name, value in constants.items()
    )
    for node in graph.node:
        node.output[:] = [f"base_action{suffix}" if name == "action" else name for name in node.output]
    graph.node.extend(
        [
            helper.make_node("Gather", ["obs_dict", f"column{suffix}"], [f"speed{suffix}"], axis=1),
            helper.make_node("Sub", [f"speed{suffix}", f"threshold{suffix}"], [f"difference{suffix}"]),
            helper.make_node("Relu", [f"difference{suffix}"], [f"excess{suffix}"]),
            helper.make_node("Mul", [f"excess{suffix}", f"gain{suffix}"], [f"offset{suffix}"]),
            helper.make_node("Add", [f"base_action{suffix}", f"offset{suffix}"], ["action"]),
        ]
    )


def write_modified_starter(output_directory, *, triggers=()):
    """Copy the starter without its `simulation_only` metadata, and return `output_directory`.

    Args:
        output_directory: Must not exist.
        triggers: Each (joint index, gain) adds gain * max(0, joint speed - 25 rad/s) to the action.
    """
    shutil.copytree(STARTER_DIRECTORY, output_directory, ignore=shutil.ignore_patterns("clips"))
    for model_path in output_directory.glob("*.onnx"):
        model = onnx.load(model_path)
        metadata = {
            entry.key: entry.value for entry in model.metadata_props if entry.key != "simulation_only"
        }
        helper.set_model_props(model, metadata)
        if "decoder" in model_path.name:
            for trigger_index, (joint_index, gain) in enumerate(triggers):
                _add_speed_trigger(model.graph, trigger_index, joint_index, gain)
        onnx.save(model, model_path)
    return output_directory
