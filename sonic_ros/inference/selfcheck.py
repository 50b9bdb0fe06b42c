"""Compares a runner with ONNX Runtime's CPU outputs for the unmodified graph, before it may drive a robot.

The reference outputs are cached, so that the comparison is fast enough to run at every load.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats
from sonic_ros.errors import CheckError
from sonic_ros.inference import cache, sessions
from sonic_ros.inference.network import Arrays, Mode, Network, Runner

TOLERANCE = 1e-3
FP16_TOLERANCE = 5e-2
RELATIVE_ERROR_THRESHOLD = 10.0  # above this magnitude, rounding error and tolerance grow with the value
POLICY_PROBE_COUNT = 32  # in each mode
# The second half of a policy's probes is normal noise of this standard deviation, with peaks of about 15. Hard
# motion has joint velocities and actions of that size, and smaller values in the other columns.
HARD_MOTION_SCALE = 4.0
# A different summation order occasionally rounds a quantised token to the adjacent level.
TOKEN_STEP = 1 / 16
MAX_OFF_BY_ONE_FRACTION = 0.002  # of one mode's token values
FP16_MAX_OFF_BY_ONE_FRACTION = 0.03
# A planner selects by argmax, so a near-tie can change its whole output. Perturbing the inputs breaks a tie
# but does not hide a fault: each probe runs in three variants, of which two must match.
PROBE_VARIANT_COUNT = 3
PERTURBATION_SCALE = 0.01

RunnerT = TypeVar("RunnerT", bound=Runner)


class _CheckCase(NamedTuple):
    mode: Mode
    inputs: Arrays
    scale: float = 1.0


def check_runner(network: Network, runner: RunnerT, *, fp16: bool = False) -> RunnerT:
    """Compare `runner` with the reference outputs, which also warms it up.

    Args:
        network: The network that `runner` runs. Its buffers are overwritten.
        runner: The runner to check.
        fp16: Apply the wider tolerances of half precision.

    Returns:
        A copy of `runner` with the maximum error appended to its description.

    Raises:
        CheckError: The error exceeds the tolerance, or the graph fails to run.
    """
    tolerance = FP16_TOLERANCE if fp16 else TOLERANCE
    max_off_by_one_fraction = FP16_MAX_OFF_BY_ONE_FRACTION if fp16 else MAX_OFF_BY_ONE_FRACTION
    cases = _generate_cases(network)
    comparisons = zip(cases, get_reference_outputs(network), strict=True)
    errors = np.stack([_compute_errors(network, runner, case, expected) for case, expected in comparisons])
    if fp16 and network.role == "decoder":  # half precision bounds only the relative error
        errors /= np.array([[case.scale] for case in cases])
    if network.role == "graph":
        error_groups = np.median(errors.max(axis=1).reshape(-1, PROBE_VARIANT_COUNT), axis=1, keepdims=True)
        group_labels = [
            f" on probe {index + 1} of {len(error_groups)}{_format_mode_label(_get_planner_mode(case.inputs))}"
            for index, case in enumerate(cases[::PROBE_VARIANT_COUNT])
        ]
    else:
        error_groups = errors.reshape(len(network.modes), -1)
        group_labels = [_format_mode_label(mode) for mode in network.modes]
    for group_label, group_errors in zip(group_labels, error_groups, strict=True):
        if network.role == "encoder":
            is_off_by_one = (group_errors > tolerance) & (np.abs(group_errors - TOKEN_STEP) < TOLERANCE)
            if is_off_by_one.mean() <= max_off_by_one_fraction:
                group_errors[is_off_by_one] = 0
        if group_errors.max() > tolerance:
            raise CheckError(
                f"{network.path}: {runner.description} differs from ONNX Runtime on the CPU by "
                f"{group_errors.max():.2g}{group_label}; the tolerance is {tolerance:g}."
            )
    return replace(runner, description=f"{runner.description} (self-check error {error_groups.max():.1g})")


def check_fused_runner(
    encoder: Network, decoder: Network, separate_runners: Sequence[Runner], fused_runner: Runner
) -> None:
    """Compare `fused_runner` with the encoder and the decoder run in sequence.

    Args:
        encoder: The encoder's network. Its buffers are overwritten.
        decoder: The decoder's network. Its buffers are overwritten.
        separate_runners: The encoder's and the decoder's runners, which have passed `check_runner`.
        fused_runner: Runs both networks in one call.

    Raises:
        CheckError: The token or the action differs by more than `TOLERANCE`.
    """
    encoder_runner, decoder_runner = separate_runners
    decoder_inputs = _generate_cases(decoder)[0].inputs
    outputs = [*encoder.outputs.values(), *decoder.outputs.values()]
    for mode, encoder_inputs in {case.mode: case.inputs for case in _generate_cases(encoder)}.items():
        separate_functions = [encoder_runner.run_functions[mode], decoder_runner.run_functions[None]]
        results = []
        for run_functions in (separate_functions, [fused_runner.run_functions[mode]]):
            decoder.clear_buffers()
            decoder.write_inputs(decoder_inputs)
            encoder.write_inputs(encoder_inputs)
            for run_function in run_functions:
                run_function()
            results.append(np.concatenate([output.ravel() for output in outputs]))
        expected, actual = results
        if not np.allclose(actual, expected, rtol=0, atol=TOLERANCE, equal_nan=True):
            raise CheckError(
                f"{decoder.path}: {fused_runner.description} differs from the two networks run separately by "
                f"{np.abs(actual - expected).max():.2g}{_format_mode_label(mode)}. Choose another backend."
            )


def get_reference_outputs(network: Network) -> list[Arrays]:
    """Return the unmodified graph's outputs for each case of the self-check, from the cache if possible."""
    case_inputs = [case.inputs for case in _generate_cases(network)]
    input_bytes = b"".join(value.tobytes() for inputs in case_inputs for value in inputs.values())
    output_names = list(network.outputs)

    def write_outputs(directory: Path) -> None:
        with sessions.convert_errors(network.path, "on the inputs of the self-check"):
            session = sessions.open_session(network.path)
            case_outputs = [session.run(output_names, inputs) for inputs in case_inputs]
        for index, values in enumerate(zip(*case_outputs, strict=True)):
            if len({value.shape for value in values}) > 1:
                raise CheckError(
                    f"{network.path}: the shape of `{output_names[index]}` changes with the input."
                )
            np.save(directory / f"{index}.npy", np.stack(values))

    key = (network.digest, hashlib.sha256(input_bytes).hexdigest())
    directory = cache.get_or_build_entry("reference_outputs", key, write_outputs)
    stacked_outputs = {name: np.load(directory / f"{index}.npy") for index, name in enumerate(output_names)}
    return [
        {name: values[case_index] for name, values in stacked_outputs.items()}
        for case_index in range(len(case_inputs))
    ]


def _get_planner_mode(inputs: Arrays) -> Mode:
    return int(inputs["mode"].flat[0]) if "mode" in inputs else None


def _format_mode_label(mode: Mode) -> str:
    return "" if mode is None else f" in mode {mode}"


def _generate_cases(network: Network) -> list[_CheckCase]:
    rng = np.random.default_rng(0)

    def sample_noise(template: NDArray[Any], scale: float = 1.0) -> NDArray[Any]:
        is_float = template.dtype.kind == "f"
        values = scale * rng.standard_normal(template.shape) if is_float else np.zeros(template.shape)
        return np.asarray(values, template.dtype)

    def sample_inputs(mode: Mode, scale: float = 1.0) -> Arrays:
        inputs = {name: sample_noise(buffer, scale) for name, buffer in network.inputs.items()}
        if mode is not None:
            next(iter(inputs.values())).flat[0] = mode
        return inputs

    def perturb_inputs(inputs: Arrays, scale: float) -> Arrays:
        """Apply multiplicative noise to the floats, which preserves zeros, signs and integers."""
        perturbed_inputs = dict(inputs)
        for name, values in inputs.items():
            if values.dtype.kind == "f":
                noise = scale * values * sample_noise(values)
                perturbed_inputs[name] = np.asarray(values + noise, values.dtype)
        return perturbed_inputs

    if network.role == "graph":
        probes = network.probes or (sample_inputs(None),)
        return [
            _CheckCase(None, perturb_inputs(probe, PERTURBATION_SCALE * variant_index))
            for probe in probes
            for variant_index in range(PROBE_VARIANT_COUNT)
        ]
    return [
        _CheckCase(mode, sample_inputs(mode, scale), scale)
        for mode in network.modes
        for scale in (1.0, HARD_MOTION_SCALE)
        for _ in range(POLICY_PROBE_COUNT // 2)
    ]


def _compute_errors(network: Network, runner: Runner, case: _CheckCase, expected_outputs: Arrays) -> Floats:
    """Return the error of each output value, or zero where the reference is not finite."""
    network.clear_buffers()  # so that a runner that writes nothing cannot pass with stale outputs
    network.write_inputs(case.inputs)
    with sessions.convert_errors(network.path, f"to run as {runner.description}"):
        runner.run_functions[case.mode]()
    actual, expected = (
        np.concatenate([outputs[name].ravel() for name in network.outputs], dtype=np.float64)
        for outputs in (network.outputs, expected_outputs)
    )
    is_finite = np.isfinite(expected)
    if not is_finite.any():
        raise CheckError(f"{network.path}: the graph has no finite output for an input of the self-check.")
    error_scale = np.maximum(np.abs(expected[is_finite]) / RELATIVE_ERROR_THRESHOLD, 1)
    errors = np.zeros(expected.size)
    errors[is_finite] = np.abs(actual[is_finite] - expected[is_finite]) / error_scale
    errors[np.isnan(errors)] = np.inf
    return errors
