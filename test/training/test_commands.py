"""A short run of `training.train` and `training.export`, and the resulting model directory."""

import hashlib
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

from sonic_ros import Controller, RobotState
from sonic_ros.policy.model import STARTER_DIRECTORY
from sonic_ros.robot import joints
from training import export, graphs, planner, train, verify
from training.agent import Agent

ROOT = Path(__file__).parents[2]
BUNDLED_CHECKPOINT = ROOT / "training/checkpoint.npz"
SHORT_RUN_ARGUMENTS = ["--robots", "8", "--clips", "1", "--seed", "7"]


def run_module(module_name, *arguments):
    subprocess.run([sys.executable, "-m", module_name, *map(str, arguments)], cwd=ROOT, check=True)


def read_metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def compute_leg_targets(model_directory):
    """Step a controller whose reference is the default pose, with a robot that is offset from it."""
    controller = Controller.load(model_directory, backend="onnxruntime", planner="none")
    state = RobotState(q=joints.DEFAULT_POSE + 0.1, dq=np.ones(29), quat=np.eye(4)[0], gyro=np.zeros(3))
    return controller.step(state).q[:12]


def export_untrained_model(weight_type, output_directory):
    assert export.main([weight_type, str(output_directory)]) == 0
    assert read_metadata(output_directory / "model_decoder.onnx")["label"].startswith(weight_type)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    run_module("training.train", directory, "--iterations", 2, *SHORT_RUN_ARGUMENTS)
    run_module("training.export", directory / "checkpoint.npz", directory / "model")
    return directory


def test_export_loads_in_controller(run_directory):
    assert np.isfinite(compute_leg_targets(run_directory / "model")).all()


def test_decoder_metadata_identifies_checkpoint_and_joints(run_directory):
    metadata = read_metadata(run_directory / "model/model_decoder.onnx")
    checkpoint_digest = hashlib.sha256((run_directory / "checkpoint.npz").read_bytes()).hexdigest()
    assert metadata["checkpoint_sha256"] == checkpoint_digest
    assert (metadata["seed"], metadata["iteration"]) == ("7", "2")
    assert metadata["joint_names"].split(",") == list(joints.NAMES)
    np.testing.assert_allclose(np.array(metadata["joint_stiffness"].split(","), float), joints.KP)


def test_exported_graphs_are_marked_simulation_only(run_directory):
    for path in (run_directory / "model").glob("*.onnx"):
        assert read_metadata(path)["simulation_only"] == "true"


def test_export_has_tensors_of_released_model(run_directory):
    def read_tensor_shapes(filename):
        graph = onnx.load(run_directory / "model" / filename).graph
        assert not {node.op_type for node in graph.node} & {"If", "Loop", "Scan"}
        return {
            value_info.name: [dimension.dim_value for dimension in value_info.type.tensor_type.shape.dim]
            for value_info in [*graph.input, *graph.output]
        }

    assert read_tensor_shapes("model_encoder.onnx") == {"obs_dict": [1, 1762], "encoded_tokens": [1, 64]}
    assert read_tensor_shapes("model_decoder.onnx") == {"obs_dict": [1, 994], "action": [1, 29]}
    planner_shapes = read_tensor_shapes("planner.onnx")
    assert len(planner_shapes) == 13
    assert planner_shapes["mujoco_qpos"] == [1, 64, 36]
    assert planner_shapes["num_pred_frames"] == [1]


def test_training_resumes_from_checkpoint(run_directory, tmp_path):
    initial_agent = Agent.from_checkpoint(run_directory / "checkpoint.npz")
    initial_agent.save_checkpoint(tmp_path / "checkpoint.npz")
    assert train.main([str(tmp_path), "--iterations", "3", *SHORT_RUN_ARGUMENTS, "--seed", "8"]) == 0
    resumed_agent = Agent.from_checkpoint(tmp_path / "checkpoint.npz")
    assert (resumed_agent.seed, resumed_agent.iteration) == (7, 3)
    assert 0 < np.abs(resumed_agent.actor.parameters[0] - initial_agent.actor.parameters[0]).max() < 0.02


def test_zero_agent_outputs_reference_pose(tmp_path):
    export_untrained_model("zero", tmp_path / "model")
    np.testing.assert_allclose(compute_leg_targets(tmp_path / "model"), joints.DEFAULT_POSE[:12], atol=1e-5)


def test_random_agent_deviates_from_reference_pose(tmp_path):
    export_untrained_model("random", tmp_path / "model")
    assert np.abs(compute_leg_targets(tmp_path / "model") - joints.DEFAULT_POSE[:12]).max() > 0.05


@pytest.mark.parametrize("content", [None, b"", b"not a checkpoint", b"PK\x03\x04 truncated"])
def test_invalid_checkpoint_exits_with_hint(tmp_path, capsys, content):
    path = tmp_path / "checkpoint.npz"
    if content is not None:
        path.write_bytes(content)
    assert export.main([str(path), str(tmp_path / "model")]) == 2
    assert "python -m training.train" in capsys.readouterr().err


def test_non_finite_weights_are_not_exported(tmp_path):
    agent = Agent(0)
    agent.actor.parameters[-1][0] = np.nan
    agent.save_checkpoint(tmp_path / "checkpoint.npz")
    assert export.main([str(tmp_path / "checkpoint.npz"), str(tmp_path / "model")]) == 1
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("filename", ["model_encoder.onnx", "model_decoder.onnx", "planner.onnx"])
def test_bundled_model_matches_training_code(filename):
    """Fails after a change to the gait, the token or the checkpoint, until the model is exported again."""
    actor = Agent.from_checkpoint(BUNDLED_CHECKPOINT).actor
    function, sample_inputs = {
        "model_encoder.onnx": (graphs.run_encoder, verify.sample_encoder_inputs),
        "model_decoder.onnx": (partial(graphs.run_decoder, actor), verify.sample_decoder_inputs),
        "planner.onnx": (planner.compute_plan, verify.sample_planner_inputs),
    }[filename]
    model = onnx.load(STARTER_DIRECTORY / filename)
    verify.verify_graph(filename, model, function, sample_inputs(np.random.default_rng(1)))
