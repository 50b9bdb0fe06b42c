"""Exports a checkpoint as a model directory: `python -m training.export CHECKPOINT OUTPUT_DIRECTORY`."""

import argparse
import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml

from sonic_ros.errors import CheckError, InputError
from sonic_ros.planning.modes import MODES
from sonic_ros.policy.model import CONFIG_FILENAME, DECODER_FILENAME, ENCODER_FILENAME
from sonic_ros.robot import joints
from training import clips, graphs, layout, planner, tracing, verify
from training.agent import Agent

STARTER_LABEL = "starter: a small demonstration model, not SONIC; for simulation only"
UNTRAINED_WEIGHT_TYPES = ("zero", "random")


def export_checkpoint(checkpoint_path: Path, output_directory: Path, label: str = STARTER_LABEL) -> None:
    """Write the encoder, decoder, planner, observation config and clips.

    Raises:
        InputError: The checkpoint is missing or invalid.
        CheckError: A graph differs from its numpy source. Nothing is written.
    """
    agent = Agent.from_checkpoint(checkpoint_path)
    rng = np.random.default_rng(0)
    # By file name: the function to trace, sample inputs, and metadata.
    graph_sources: dict[str, tuple[Callable[..., Any], list[verify.GraphInputs], dict[str, str]]] = {
        ENCODER_FILENAME: (
            graphs.run_encoder,
            list(verify.sample_encoder_inputs(rng)),
            {"encoder_modes": _format_values(graphs.ENCODER_MODES)},
        ),
        DECODER_FILENAME: (
            partial(graphs.run_decoder, agent.actor),
            list(verify.sample_decoder_inputs(rng)),
            _build_decoder_metadata(agent, checkpoint_path),
        ),
        "planner.onnx": (
            planner.compute_plan,
            list(verify.sample_planner_inputs(rng)),
            {
                "planner_modes": _format_values(planner.SUPPORTED_MODES),
                "planner_mode_count": str(len(MODES)),
                "velocity_range": ",".join(map(str, planner.VELOCITY_RANGE)),
            },
        ),
    }
    models = {}
    for filename, (function, samples, metadata) in graph_sources.items():
        model = tracing.trace_function(function, samples[0])
        onnx.helper.set_model_props(model, {"label": label, "simulation_only": "true", **metadata})
        max_error = verify.verify_graph(filename, model, function, samples)
        print(f"{filename}: {model.ByteSize() / 1000:.0f} kB, within {max_error:.1e} of its source")
        models[filename] = model
    output_directory.mkdir(parents=True, exist_ok=True)
    for filename, model in models.items():
        onnx.save(model, output_directory / filename)
    config_text = yaml.safe_dump(layout.OBSERVATION_CONFIG, sort_keys=False)
    (output_directory / CONFIG_FILENAME).write_text(f"# {label}\n{config_text}", "utf-8")
    for clip_name, generate_clip in clips.CLIP_GENERATORS.items():
        clips.write_clip(output_directory / "clips" / clip_name, generate_clip())


def export_untrained_agent(weight_type: str, output_directory: Path, seed: int) -> None:
    """Export an untrained network.

    Args:
        weight_type: "zero" adds nothing to the reference; "random" has random weights.
        output_directory: The model directory to write.
        seed: Seeds the weights.
    """
    agent = Agent(seed)
    agent.actor.parameters[-2] *= 0 if weight_type == "zero" else 50  # the last layer starts near zero
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkpoint_path = Path(temporary_directory) / "checkpoint.npz"
        agent.save_checkpoint(checkpoint_path)
        label = f"{weight_type}: an untrained model, not SONIC; for simulation only"
        export_checkpoint(checkpoint_path, output_directory, label)


def _format_values(values: Iterable[object]) -> str:
    return ",".join(f"{value:.9g}" if isinstance(value, float) else str(value) for value in values)


def _build_decoder_metadata(agent: Agent, checkpoint_path: Path) -> dict[str, str]:
    """Return the decoder's ONNX metadata. Joints are in hardware order."""
    return {
        "joint_names": _format_values(joints.NAMES),
        "joint_stiffness": _format_values(joints.KP),
        "joint_damping": _format_values(joints.KD),
        "default_joint_pos": _format_values(joints.DEFAULT_POSE),
        "action_scale": _format_values(joints.ACTION_SCALE),
        "trained_joint_lower": _format_values(agent.joint_range[0].round(3)),
        "trained_joint_upper": _format_values(agent.joint_range[1].round(3)),
        "observation_names": _format_values(layout.DECODER_LAYOUT),
        "checkpoint_sha256": hashlib.sha256(checkpoint_path.read_bytes()).hexdigest(),
        "seed": str(agent.seed),
        "iteration": str(agent.iteration),
    }


def main(arguments: list[str] | None = None) -> int:
    """Run the command. Return 1 if a graph fails verification, and 2 for invalid input."""
    parser = argparse.ArgumentParser(
        prog="python -m training.export",
        description="Write the encoder, decoder, planner, observation config and clips. "
        "Nothing is written if a graph fails verification.",
    )
    parser.add_argument("agent", help=f"a checkpoint file, or {' or '.join(UNTRAINED_WEIGHT_TYPES)}")
    parser.add_argument("output_directory", type=Path, help="the model directory to write")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random agent's weights")
    options = parser.parse_args(arguments)
    if options.seed < 0:
        parser.error(f"--seed is {options.seed}; it must be at least 0")
    try:
        if options.agent in UNTRAINED_WEIGHT_TYPES:
            export_untrained_agent(options.agent, options.output_directory, options.seed)
        else:
            export_checkpoint(Path(options.agent), options.output_directory)
    except (CheckError, InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 1 if isinstance(error, CheckError) else 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
