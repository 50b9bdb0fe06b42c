"""Check a model's specification and engines, a clip's feasibility, or the link to a robot.

With only --interface, only the link is checked. Each failure is printed with a fix, and sets the exit status to 1.
"""

import argparse
import time
from collections.abc import Callable, Iterable

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.inference.backends.gpu_comparison import describe_gpu_comparison
from sonic_ros.inference.backends.registry import AUTO_BACKEND, BACKEND_NAMES
from sonic_ros.motion.feasibility import check_placement, compute_feasibility_metrics
from sonic_ros.motion.load import load_clips
from sonic_ros.motion.motion import Motion, create_standing_motion
from sonic_ros.motion.options import add_clip_arguments, get_requested_orders
from sonic_ros.motion.reference import Reference
from sonic_ros.planning.frames import build_initial_context
from sonic_ros.planning.modes import Locomotion
from sonic_ros.planning.planner import Planner, PlanRequest, read_planner_spec
from sonic_ros.policy.describe import describe_files, describe_model_spec
from sonic_ros.policy.family import create_rest_state
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import find_model, get_default_simulation_model
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE, DEFAULT_POSE, NUM_JOINTS
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.text import escape_text

_TIMED_TICK_COUNT = 200
_TIMED_PLAN_COUNT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic check` to `parser`."""
    parser.add_argument(
        "--model",
        help="a model name, a directory, a --cp prefix or an .onnx file (default: as in `sonic sim`)",
    )
    parser.add_argument("--motion", metavar="CLIP", help="a clip, or a directory of clips")
    parser.add_argument("--interface", metavar="IF", help="the network interface connected to the robot")
    parser.add_argument(
        "--obs-config", default="", help="overrides the model's observation config or deploy.yaml"
    )
    parser.add_argument("--planner", default="", help="overrides the model's planner; none disables it")
    parser.add_argument("--backend", default="auto", help=", ".join(BACKEND_NAMES))
    add_clip_arguments(parser)


def _print_section(title: str, lines: Iterable[str] = ()) -> None:
    print(escape_text(title))
    for line in lines:
        print(f"  {escape_text(line)}")


def _report_result(has_passed: bool, message: str, hint: str) -> bool:
    """Print the result of one check, with `hint` on failure, and return `has_passed`."""
    print(f"  ok    {message}" if has_passed else f"  FAIL  {message}. {hint}")
    return has_passed


def _measure_latency(function: Callable[[], object], call_count: int) -> tuple[float, str]:
    """Return the median duration of `function` in s, and a summary with the median and the maximum."""
    durations = []
    for _ in range(call_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    median = float(np.median(durations))
    return median, f"{median * 1000:.2f} ms (slowest of {call_count}: {max(durations) * 1000:.2f} ms)"


def _check_engine(model_spec: ModelSpec, backend: str) -> bool:
    """Time each encoder mode. Opening the engine raises if its outputs differ from ONNX Runtime's."""
    engine = model_spec.open_engine(backend)
    _print_section("Engine", [engine.description])
    if "self-check" not in engine.description:
        print("  self-check: this is the reference that other engines are compared with")
    motion = model_spec.embedded_clips[0] if model_spec.embedded_clips else create_standing_motion()
    observation_writer = model_spec.create_observation_writer(
        Reference(motion, 0.0), engine.encoder_input, engine.decoder_input
    )
    observation_writer.write_observation(create_rest_state(), np.zeros(NUM_JOINTS, np.float32), None)

    def run_networks() -> None:
        engine.encode()
        engine.decode()

    has_passed = True
    for mode_id, mode in model_spec.config.modes.items() or [(0, None)]:
        engine.encoder_input[:1] = mode_id
        median, latency_summary = _measure_latency(run_networks, _TIMED_TICK_COUNT)
        label = f"the networks in mode {mode.name}" if mode else "the network"
        has_passed &= _report_result(
            median < CONTROL_PERIOD,
            f"{label}: {latency_summary}",
            "The control period is 20 ms: use a GPU or a faster computer.",
        )
        if not np.isfinite(engine.action).all():
            has_passed = _report_result(
                False, f"{label}: the action is not finite", "Export the model again."
            )
    return has_passed


def _print_gpu_comparison(model_spec: ModelSpec) -> None:
    files = model_spec.files
    config = model_spec.config
    encoder_path = files.encoder if model_spec.has_encoder else None
    lines = describe_gpu_comparison(
        encoder_path, files.decoder, token_slice=config.token_slice, modes=list(config.modes)
    )
    if lines:
        _print_section("GPU comparison", lines)


def _check_planner(planner: Planner) -> bool:
    _print_section("Planner", [planner.engine.description])
    request = PlanRequest(0, build_initial_context(DEFAULT_POSE), Locomotion())
    plan = planner.compute_plan(request)
    _, latency_summary = _measure_latency(lambda: planner.compute_plan(request), _TIMED_PLAN_COUNT)
    is_valid = not plan.error and len(plan.rows) > 0 and bool(np.isfinite(plan.rows).all())
    message = f"a plan: {latency_summary}" if is_valid else plan.error or "its plan is empty or not finite"
    return _report_result(is_valid, message, "Download or export the planner again.")


def _check_clip(model_spec: ModelSpec, clip: Motion, *, must_track: bool) -> bool:
    """Check the feasibility of `clip`. A model that rejects it is a failure only if `must_track`."""
    _print_section(f"Clip {clip.name}: {len(clip)} frames, {len(clip) / CONTROL_RATE:.2f} s")
    has_passed = True
    for metric in compute_feasibility_metrics(clip, GuardSettings().joint_speed):
        location = f", {metric.location}" if metric.location else ""
        message = f"{metric.name}: {metric.value:.2f} {metric.unit} (limit {metric.limit:g}){location}"
        if clip in model_spec.embedded_clips and not metric.is_within_limit:
            print(f"  note  {message}; the policy was trained on this clip")
        else:
            has_passed &= _report_result(metric.is_within_limit, message, metric.hint)
    placement = check_placement(clip)
    if placement.hint and clip not in model_spec.embedded_clips:
        has_passed = _report_result(False, placement.message, placement.hint)
    elif placement.message:
        print(f"  note  {placement.message}")
    for mode_id, mode in model_spec.config.modes.items():
        rejection_reason = model_spec.get_mode_rejection_reason(clip, mode_id)
        label = f"encoder mode {mode_id}, {mode.name}"
        print(f"  no    {label}: {rejection_reason}" if rejection_reason else f"  yes   {label}")
    try:
        model_spec.require_encoder()
        model_spec.validate_clip(clip)
    except InputError as error:
        print(f"  {'FAIL' if must_track else 'note'}  {escape_text(str(error))}")
        return has_passed and not must_track
    print(f"  ok    {escape_text(model_spec.files.name)} accepts it; `sonic eval` tests it in closed loop")
    return has_passed


def _check_model(args: argparse.Namespace) -> bool:
    clips = load_clips(args.motion, args.fps, get_requested_orders(args)) if args.motion else []
    model = args.model or get_default_simulation_model(needs_planner=not args.planner)
    files = find_model(model, obs_config=args.obs_config, planner=args.planner)
    model_spec = load_model_spec(files, log_issues=False)
    planner_spec = read_planner_spec(files.planner) if files.planner else None
    _print_section(f"Model {model_spec.label}", describe_files(files))
    _print_section("Specification", describe_model_spec(model_spec))
    has_passed = _check_engine(model_spec, args.backend) and not model_spec.has_errors
    if args.backend in (AUTO_BACKEND, "triton", "tensorrt"):
        _print_gpu_comparison(model_spec)
    if files.planner and planner_spec:
        has_passed &= _check_planner(Planner.from_file(files.planner, planner_spec, args.backend))
    for clip in clips or model_spec.embedded_clips:
        has_passed &= _check_clip(model_spec, clip, must_track=bool(args.model))
    return has_passed


def run(args: argparse.Namespace) -> int:
    """Run the requested checks. Return 1 if any fails, else 0."""
    has_passed = True
    if args.model or args.motion or not args.interface:
        has_passed = _check_model(args)
    if args.interface:
        from sonic_ros.nodes.tools.link_check import check_link  # only the link check requires ROS

        has_passed &= check_link(args.interface)
    return int(not has_passed)
