"""Small graphs in the format of mjlab's exports."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sonic_ros.robot import joints
from support.paths import get_data_path

DEFAULT_TERM_NAMES = "base_lin_vel,base_ang_vel,projected_gravity,joint_pos,joint_vel,actions,command"
CONSTANT_ACTION = np.linspace(-1, 1, 29).astype(np.float32)  # the output of every graph written here


def format_values(values):
    return ",".join(f"{value:.3f}" for value in values)


def build_metadata(motor_indices=range(29), **overrides):
    """Return ONNX metadata in which each joint's values encode its hardware index. None removes a key."""
    motor_indices = np.array(motor_indices)
    defaults = {
        "joint_names": ",".join(joints.NAMES[index] for index in motor_indices),
        "joint_stiffness": format_values(20 + motor_indices),
        "joint_damping": format_values(1 + motor_indices / 100),
        "default_joint_pos": format_values(motor_indices / 200),
        "action_scale": format_values(0.1 + motor_indices / 100),
        "command_names": "twist",
        "observation_names": DEFAULT_TERM_NAMES,
    }
    return {key: value for key, value in (defaults | overrides).items() if value is not None}


def _make_value_info(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *shape])


def write_export(path, input_size, metadata, motion=None, extra_input=None, **save_options):
    """Write a policy. `motion` maps output names to arrays of frames, which the input `time_step` indexes."""
    inputs = [_make_value_info("obs", input_size)]
    outputs = [_make_value_info("actions", 29)]
    constants = {"weights": np.zeros((input_size, 29), np.float32), "bias": CONSTANT_ACTION}
    nodes = [helper.make_node("Gemm", ["obs", "weights", "bias"], ["actions"])]
    if extra_input:
        inputs.append(_make_value_info(extra_input, 8))
    if motion:
        inputs.append(_make_value_info("time_step", 1))
        constants |= {"index_shape": np.array([1]), "last_index": np.array(len(motion["joint_pos"]) - 1)}
        nodes += [
            helper.make_node("Cast", ["time_step"], ["integer_time_step"], to=TensorProto.INT64),
            helper.make_node("Reshape", ["integer_time_step", "index_shape"], ["requested_index"]),
            helper.make_node("Min", ["requested_index", "last_index"], ["frame_index"]),
        ]
        for name, frames in motion.items():
            constants[f"all_{name}"] = frames.astype(np.float32)
            nodes.append(helper.make_node("Gather", [f"all_{name}", "frame_index"], [name]))
            outputs.append(_make_value_info(name, *frames.shape[1:]))
    initializers = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "policy", inputs, outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    helper.set_model_props(model, metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **save_options)
    return path


def get_case_path(name):
    """Return a reproduction in ../shared/cases/files. Skip the test without the shared directory."""
    return get_data_path("..", "cases", "files", name)
