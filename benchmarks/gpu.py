"""The Triton kernels against upstream's structure on cuBLAS and against TensorRT, and their batch throughput."""

import numpy as np

from benchmarks.common import call_periodically, get_generated_model, print_row
from sonic_ros.inference.backends import gpu_comparison, loader
from sonic_ros.inference.backends.triton.backend import TritonBackend
from sonic_ros.inference.network import BackendUnavailableError
from sonic_ros.policy.model import DECODER_FILENAME, ENCODER_FILENAME

POLICY_OPTIONS = {"token_slice": slice(0, 64), "modes": (0, 1, 2)}
ROUND_COUNT = 12
ACCURACY_TICK_COUNT = 1500
BATCH_SIZE = 64


def measure_latency(release_name, model_paths):
    comparison = gpu_comparison.compare_gpu_backends(*model_paths, **POLICY_OPTIONS, round_count=ROUND_COUNT)
    baseline = comparison.latencies.get(gpu_comparison.BASELINE_NAME)
    for name, latency in comparison.latencies.items():
        for index, pacing in enumerate(("back to back", "at 50 Hz")):
            baseline_durations = baseline[index] if baseline and latency is not baseline else ()
            result = gpu_comparison.format_durations(latency[index], baseline_durations)
            print_row(f"`{release_name}`, {name}, {pacing}", result, comparison.device_name)
    for name, reason in comparison.skip_reasons.items():
        print_row(f"`{release_name}`, {name}", "not timed", reason)


def measure_accuracy(release_name, model_paths):
    engine, reference = (
        loader.open_policy(*model_paths, **POLICY_OPTIONS, backend=name) for name in ("triton", "onnxruntime")
    )
    rng = np.random.default_rng(1)
    mismatch_count = 0
    max_error = 0.0
    for tick in range(ACCURACY_TICK_COUNT):
        engine.encoder_input[:] = rng.standard_normal(engine.encoder_input.size)
        engine.encoder_input[0] = tick % 3
        engine.decoder_input[:] = rng.standard_normal(engine.decoder_input.size)
        engine.encode()
        reference.encoder_input[:] = engine.encoder_input
        reference.encode()
        mismatch_count += np.count_nonzero(engine.token != reference.token)
        reference.decoder_input[:] = engine.decoder_input
        reference.decode()
        max_error = max(max_error, np.abs(engine.action - reference.action).max())
    result = f"{mismatch_count} of {ACCURACY_TICK_COUNT * engine.token.size} token values differ"
    print_row(
        f"`{release_name}`, triton, accuracy", f"{result}; action error {max_error:.0e}", "ONNX Runtime"
    )


def measure_batch(release_name, model_paths):
    engine = loader.open_batch_policy(*model_paths, **POLICY_OPTIONS, batch_size=BATCH_SIZE)
    rng = np.random.default_rng(0)
    for buffer in (engine.encoder_input[:, 1:], engine.decoder_input):
        buffer[:] = rng.standard_normal(buffer.shape)
    durations = call_periodically(engine.run, 200, period=0)
    note = f"{np.median(durations) / BATCH_SIZE * 1000:.4f} ms per sample"
    print_row(
        f"`{release_name}`, triton, batch of {BATCH_SIZE}", gpu_comparison.format_durations(durations), note
    )


def main():
    try:
        TritonBackend()
    except BackendUnavailableError as error:
        print_row("GPU backends", "not measured", error.reason)
        return
    for release_name in ("sonic", "sonic-v1.1"):
        model_paths = [
            get_generated_model("random", release_name) / name
            for name in (ENCODER_FILENAME, DECODER_FILENAME)
        ]
        for measure in (measure_latency, measure_accuracy, measure_batch):
            measure(release_name, model_paths)


if __name__ == "__main__":
    main()
