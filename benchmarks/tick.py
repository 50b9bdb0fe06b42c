"""`Controller.step` against two default ONNX Runtime sessions, and its cost on each input path."""

import itertools
import os
import time
from collections import defaultdict
from unittest import mock

import numpy as np

from benchmarks.common import SEED, call_periodically, format_percentiles, get_generated_model, print_row
from benchmarks.models import MemoryReader
from sonic_ros import Controller
from sonic_ros.inference import generate
from sonic_ros.inference.threads import THREAD_LIMIT_VARIABLE, get_thread_limit
from sonic_ros.motion.load import load_clips
from sonic_ros.motion.motion import Motion
from sonic_ros.pipeline.settings import Settings
from sonic_ros.policy.model import DECODER_FILENAME, ENCODER_FILENAME, STARTER_DIRECTORY
from sonic_ros.robot.joints import ACTION_SCALE, CONTROL_RATE, DEFAULT_POSE, NUM_JOINTS, TO_POLICY
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.state_machine import State
from support.robots import create_standing_state

ROUND_COUNT = 6
TICKS_PER_ROUND = 25
WARM_UP_TICK_COUNT = 2
# Standard deviations of the joint angles (rad), the joint velocities and the angular velocity (rad/s).
STATE_SIGMAS = {"walking": (0.15, 1.0, 0.3), "hard motion": (0.4, 6.0, 2.0)}
BASELINE_CASES = (  # weight type, release, motion, round count
    ("random", "sonic", "walking", 10),
    ("random", "sonic-v1.1", "walking", 10),
    ("heavy-tailed", "sonic", "walking", 3),
    ("heavy-tailed", "sonic-v1.1", "walking", 3),
    ("random", "sonic", "hard motion", 3),
    ("random", "sonic-v1.1", "hard motion", 3),
)
CLIP_CASES = {  # the clip's duration in s, and the first frame that is played
    "10 s clip": (10, 0),
    "1 h clip": (3600, 0),
    "1 h clip, 59 min in": (3600, 177_000),
}


class BaselinePolicy:
    """The encoder and the decoder as default single-threaded ONNX Runtime sessions."""

    def __init__(self, model_directory):
        import onnxruntime  # after sonic_ros, which disables its telemetry

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._encoder = onnxruntime.InferenceSession(model_directory / ENCODER_FILENAME, options)
        self._decoder = onnxruntime.InferenceSession(model_directory / DECODER_FILENAME, options)

    def run(self, encoder_input, decoder_input):
        """Return the token and the action."""
        (token,) = self._encoder.run(None, {"obs_dict": encoder_input})
        decoder_input[:, :64] = token
        return token[0], self._decoder.run(None, {"obs_dict": decoder_input})[0][0]


def generate_random_states(motion_name="walking"):
    """Return an endless iterator of states with the variances of a key of `STATE_SIGMAS`."""
    rng = np.random.default_rng(SEED)
    q_sigma, dq_sigma, gyro_sigma = STATE_SIGMAS[motion_name]
    states = [
        create_standing_state(
            q=DEFAULT_POSE + rng.normal(0, q_sigma, NUM_JOINTS),
            dq=rng.normal(0, dq_sigma, NUM_JOINTS),
            gyro=rng.normal(0, gyro_sigma, 3),
        )
        for _ in range(100)
    ]
    return itertools.cycle(states)


def create_walk_clip(duration):
    (walk_clip,) = load_clips("walk")
    frame_indices = np.arange(round(duration * CONTROL_RATE)) % len(walk_clip)
    array_names = ("body_quat", "body_pos", "joint_pos", "joint_vel")
    return Motion(name="walk", **{name: getattr(walk_clip, name)[frame_indices] for name in array_names})


def measure_round(function, tick_count=TICKS_PER_ROUND):
    """Return the durations of one round of calls at 50 Hz, without the warm-up calls."""
    return call_periodically(function, tick_count)[WARM_UP_TICK_COUNT:]


def collect_round(function, tick_count):
    """Return the results of one round of calls at 50 Hz, without the warm-up calls."""
    results = []
    call_periodically(lambda: results.append(function()), tick_count)
    return results[WARM_UP_TICK_COUNT:]


def count_weight_bytes(release_name, decoder_bytes_per_weight):
    """Return the size of the decoder's weights and of the 24-bit weights of the encoder's mode 0."""
    layout = generate.LAYOUTS[release_name]
    encoder_input_size = sum(row_count * row_width for _, row_count, row_width in layout.branches[0])
    encoder_widths = (encoder_input_size, *layout.encoder_widths, generate.TOKEN_SIZE)
    decoder_widths = (generate.DECODER_INPUT_SIZE, *layout.decoder_widths, generate.ACTION_SIZE)
    encoder_count, decoder_count = (
        int(np.dot(widths[:-1], widths[1:])) for widths in (encoder_widths, decoder_widths)
    )
    return 3 * encoder_count + decoder_bytes_per_weight * decoder_count


class TimedController:
    """A controller that plays a walk, and records the networks' inputs and outputs."""

    def __init__(self, model_directory, motion_name):
        self.records = []
        # A random policy's actions exceed the default limit in hard motion. The guard still runs.
        settings = Settings(guards=GuardSettings(action_limit=100.0))
        self.controller = Controller.load(model_directory, settings=settings)
        self.controller.play(create_walk_clip(60))
        self.controller.writer.on_command = self._record_command_time
        self._states = generate_random_states(motion_name)
        self._command_time = 0.0

    def _record_command_time(self, _command):
        self._command_time = time.perf_counter()

    def time_step(self):
        """Return the duration of a step, the time until its command, and its CPU time on all threads, in s."""
        state = next(self._states)
        start_cpu_time = time.process_time()
        start_time = time.perf_counter()
        self.controller.step(state)
        duration = time.perf_counter() - start_time
        engine = self.controller.engine
        buffers = (engine.encoder_input[None], engine.decoder_input[None], engine.token, engine.action)
        self.records.append([buffer.copy() for buffer in buffers])
        time.sleep(0.001)  # Linux accounts another thread's CPU time only when that thread sleeps
        return duration, self._command_time - start_time, time.process_time() - start_cpu_time

    def time_container_step(self):
        """Return the time until the command, and then use the idle time as a container does."""
        command_latency = self.time_step()[1]
        self.controller.bus.call_hooks("on_idle")
        return command_latency


def benchmark_against_baseline(weight_type, release_name, motion_name, round_count):
    model_directory = get_generated_model(weight_type, release_name)
    timed_controller = TimedController(model_directory, motion_name)
    with mock.patch.dict(os.environ, {THREAD_LIMIT_VARIABLE: "1"}):
        one_thread_controller = TimedController(model_directory, motion_name)
    baseline = BaselinePolicy(model_directory)
    decoder_bytes_per_weight = 2 if (weight_type, motion_name) == ("random", "walking") else 3
    byte_count = count_weight_bytes(release_name, decoder_bytes_per_weight)
    reader = MemoryReader(byte_count, min(get_thread_limit(), 2))
    samples = defaultdict(list)
    token_mismatch_counts = []
    action_errors = []  # rad

    def time_baseline():
        encoder_input, decoder_input, token, action = timed_controller.records.pop(0)
        start_time = time.perf_counter()
        expected_token, expected_action = baseline.run(encoder_input, decoder_input)
        duration = time.perf_counter() - start_time
        token_mismatch_counts.append(np.count_nonzero(token != expected_token))
        action_errors.append(np.abs((action - expected_action) * ACTION_SCALE[TO_POLICY]).max())
        return duration

    for _ in range(round_count):
        samples["step"] += collect_round(timed_controller.time_step, TICKS_PER_ROUND + WARM_UP_TICK_COUNT)
        samples["container"] += collect_round(timed_controller.time_container_step, 8)
        samples["baseline"] += collect_round(time_baseline, len(timed_controller.records))
        samples["one thread"] += collect_round(lambda: one_thread_controller.time_step()[0], 8)
        samples["read"] += collect_round(reader.read_memory, 6)
    controller = timed_controller.controller
    assert controller.machine.state is State.ACTIVE and controller.reference.is_playing, (
        controller.machine.fault
    )
    step_durations, command_latencies, cpu_times = np.transpose(samples.pop("step"))
    medians = {name: np.median(durations) * 1000 for name, durations in samples.items()}  # ms
    print_row(
        f"`Controller.step`, `{weight_type}` like `{release_name}`, {motion_name}",
        f"{medians['baseline'] / np.median(step_durations) / 1000:.2f}x faster: {format_percentiles(step_durations)}; "
        f"{sum(token_mismatch_counts)} token values differ in {len(action_errors)} ticks, "
        f"actions within {max(action_errors):.0e} rad",
        f"default sessions: {format_percentiles(samples['baseline'])}; "
        f"reading {byte_count / 1e6:.0f} MB of weights {medians['read']:.2f} ms",
    )
    print_row(
        "of which state to command",
        f"{np.median(command_latencies) * 1000:.2f} ms; {medians['container']:.2f} ms with the history precomputed",
        f"CPU time {np.mean(cpu_times) * 1000:.2f} ms; the step on one thread {medians['one thread']:.2f} ms, "
        f"{medians['baseline'] / medians['one thread']:.2f}x faster",
    )


def benchmark_input_paths():
    """Measure each path on its own controller, in interleaved rounds."""
    states = generate_random_states()
    planner_controller = Controller.load(
        get_generated_model("random", "sonic"), planner=STARTER_DIRECTORY / "planner.onnx"
    )
    planner_controller.walk(0.4)

    def step_with_planner():
        planner_controller.walk(0.4, 0, 0.3)
        planner_controller.step(next(states))

    step_functions = {"planner, turning": step_with_planner}
    for name, (duration, start_frame) in CLIP_CASES.items():
        controller = Controller(
            planner_controller.model_spec, planner_controller.engine, Settings(), active=True
        )
        controller.play(create_walk_clip(duration))
        controller.reference.cursor = start_frame
        controller.bus.tick = start_frame
        step_functions[name] = lambda controller=controller: controller.step(next(states))
    durations_by_path = {name: [] for name in step_functions}
    for _ in range(ROUND_COUNT):
        for name, step_function in step_functions.items():
            durations_by_path[name] += measure_round(step_function)
    baseline_median = np.median(durations_by_path.pop("10 s clip"))
    for name, durations in durations_by_path.items():
        print_row(
            f"`Controller.step`, {name}",
            f"{np.median(durations) / baseline_median:.2f}x, p99 {np.percentile(durations, 99) * 1000:.2f} ms",
            f"10 s clip {baseline_median * 1000:.2f} ms",
        )


if __name__ == "__main__":
    for case in BASELINE_CASES:
        benchmark_against_baseline(*case)
    benchmark_input_paths()
