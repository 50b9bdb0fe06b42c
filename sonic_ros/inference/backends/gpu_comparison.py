"""Times the Triton kernels against the structure of NVIDIA's deployment, and against TensorRT."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonic_ros.errors import CheckError
from sonic_ros.inference.backends import cuda, loader
from sonic_ros.inference.backends.triton.baseline import open_baseline_runner
from sonic_ros.inference.engine import PolicyEngine, SequentialPolicyEngine
from sonic_ros.inference.network import BackendUnavailableError
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE

BASELINE_NAME = "upstream's structure on cuBLAS"
TICKS_PER_ROUND = 25
WARM_UP_TICK_COUNT = 2  # before each round, since the previous engine has filled the GPU's cache


class Latency(NamedTuple):
    """The durations of one engine's ticks in s, from inputs written to action readable."""

    back_to_back: list[float]
    paced: list[float]


class GpuComparison(NamedTuple):
    """The result of `compare_gpu_backends`.

    Attributes:
        device_name: The GPU.
        latencies: By engine: `triton`, `tensorrt` and `BASELINE_NAME`, if they could be opened.
        skip_reasons: Why each of the others could not.
    """

    device_name: str
    latencies: dict[str, Latency]
    skip_reasons: dict[str, str]


def compare_gpu_backends(
    encoder_path: Path, decoder_path: Path, *, token_slice: slice, modes: Sequence[int], round_count: int = 6
) -> GpuComparison:
    """Open, self-check and time each engine in float32, in the first of `modes`.

    Args:
        encoder_path: As in `loader.open_policy`.
        decoder_path: As in `loader.open_policy`.
        token_slice: As in `loader.open_policy`.
        modes: As in `loader.open_policy`. The baseline runs the branch of each.
        round_count: The engines take turns for this many rounds. A round takes about 0.5 s per engine.

    Raises:
        BackendUnavailableError: There is no usable GPU.
    """
    device = cuda.Device("triton")
    engines: dict[str, PolicyEngine] = {}
    skip_reasons = {}
    for name in ("triton", "tensorrt", BASELINE_NAME):
        try:
            if name == BASELINE_NAME:
                engines[name] = open_baseline_policy(device, encoder_path, decoder_path, token_slice, modes)
            else:
                engines[name] = loader.open_policy(
                    encoder_path, decoder_path, token_slice=token_slice, modes=modes, backend=name
                )
        except BackendUnavailableError as error:
            skip_reasons[name] = error.reason
        except CheckError as error:
            skip_reasons[name] = str(error)
    return GpuComparison(device.name, measure_latencies(engines, modes[:1], round_count), skip_reasons)


def describe_gpu_comparison(
    encoder_path: Path | None, decoder_path: Path, *, token_slice: slice, modes: Sequence[int]
) -> list[str]:
    """Run `compare_gpu_backends`, and return lines to print. There are none without an encoder or a GPU."""
    if encoder_path is None:
        return []
    try:
        comparison = compare_gpu_backends(encoder_path, decoder_path, token_slice=token_slice, modes=modes)
    except BackendUnavailableError:
        return []
    baseline = comparison.latencies.get(BASELINE_NAME)
    lines = [f"encoder and decoder in fp32 on {comparison.device_name}"]
    for name, latency in comparison.latencies.items():
        reference = baseline if name != BASELINE_NAME else None
        back_to_back = format_durations(latency.back_to_back, reference.back_to_back if reference else ())
        paced = format_durations(latency.paced, reference.paced if reference else ())
        lines += [f"{name}, back to back: {back_to_back}", f"{name}, at {CONTROL_RATE:g} Hz: {paced}"]
    return lines + [f"{name}: not timed ({reason})" for name, reason in comparison.skip_reasons.items()]


def format_durations(durations: Sequence[float], baseline_durations: Sequence[float] = ()) -> str:
    """Format the median and the 99th percentile of `durations` in s, and the speed-up over a baseline."""
    median, p99 = np.percentile(durations, (50, 99))
    text = f"median {median * 1000:.3f} ms, p99 {p99 * 1000:.3f} ms"
    if baseline_durations:
        text += f", {np.median(baseline_durations) / median:.2f} times as fast as the baseline"
    return text


def open_baseline_policy(
    device: cuda.Device, encoder_path: Path, decoder_path: Path, token_slice: slice, modes: Sequence[int]
) -> PolicyEngine:
    """Open and self-check the engine that `triton.baseline` describes."""
    buffers = loader.allocate_matching_buffers(
        encoder_path, decoder_path, token_slice, device.allocate_pinned_zeros
    )
    encoder = loader.create_network(encoder_path, "encoder", buffers.encoder_input, buffers.token, modes)
    decoder = loader.create_network(decoder_path, "decoder", buffers.decoder_input, buffers.action)
    return SequentialPolicyEngine(
        **buffers._asdict(),
        description=BASELINE_NAME,
        encoder_functions=open_baseline_runner(device, encoder).run_functions,
        decoder_function=open_baseline_runner(device, decoder).run_functions[None],
    )


def measure_latencies(
    engines: Mapping[str, PolicyEngine], modes: Sequence[int], round_count: int
) -> dict[str, Latency]:
    """Time `encode` and `decode` on random inputs, in interleaved rounds. Each tick takes one of `modes`."""
    rng = np.random.default_rng(0)
    latencies = {name: Latency([], []) for name in engines}
    for _ in range(round_count):
        for name, engine in engines.items():
            for durations, period in zip(latencies[name], (0, CONTROL_PERIOD), strict=True):
                tick_count = WARM_UP_TICK_COUNT + TICKS_PER_ROUND
                durations += _time_ticks(engine, modes, rng, tick_count, period)[WARM_UP_TICK_COUNT:]
    return latencies


def _time_ticks(
    engine: PolicyEngine, modes: Sequence[int], rng: np.random.Generator, tick_count: int, period: float
) -> list[float]:
    encoder_inputs = rng.standard_normal((tick_count, engine.encoder_input.size), np.float32)
    decoder_inputs = rng.standard_normal((tick_count, engine.decoder_input.size), np.float32)
    if modes:
        encoder_inputs[:, 0] = rng.choice(modes, tick_count)
    durations = []
    deadline = time.perf_counter()
    for encoder_input, decoder_input in zip(encoder_inputs, decoder_inputs, strict=True):
        if period:
            deadline += period
            time.sleep(max(deadline - time.perf_counter(), 0))
        engine.encoder_input[:] = encoder_input
        engine.decoder_input[:] = decoder_input
        start_time = time.perf_counter()
        engine.encode()
        engine.decode()
        durations.append(time.perf_counter() - start_time)
    return durations
