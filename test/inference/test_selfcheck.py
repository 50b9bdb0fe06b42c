import itertools

import numpy as np
import pytest
from inference import networks

from sonic_ros.errors import CheckError
from sonic_ros.inference import selfcheck
from sonic_ros.inference.backends import cpu
from sonic_ros.inference.graphs import read_signature
from sonic_ros.inference.network import Network, Runner

PLANNER_OPTIONS = {"probes": networks.PLANNER_PROBES, "shapes": {"qpos": (1, 4, 3)}}


def run_self_check(path, role, inject_fault, *, modes=(None,), probes=(), fp16=False, shapes=None):
    """Self-check an exact runner whose first output `inject_fault(output, call_index, inputs)` modifies."""
    signature = read_signature(path)
    inputs, outputs = (
        {name: np.zeros((shapes or {}).get(name, spec.shape), spec.dtype) for name, spec in specs.items()}
        for specs in (signature.inputs, signature.outputs)
    )
    probe_inputs = tuple(
        {name: np.full_like(buffer, probe[name]) for name, buffer in inputs.items()} for probe in probes
    )
    network = Network(path=path, role=role, inputs=inputs, outputs=outputs, modes=modes, probes=probe_inputs)
    run_reference = cpu.open_reference_runner(network).run_functions[modes[0]]
    call_counter = itertools.count()

    def run_with_fault():
        run_reference()
        inject_fault(next(iter(outputs.values())).reshape(-1), next(call_counter), inputs)

    runner = Runner(dict.fromkeys(modes, run_with_fault), "the engine")
    return selfcheck.check_runner(network, runner, fp16=fp16)


def create_offset_fault(offset, condition=lambda call_index, inputs: True):
    def add_offset(output, call_index, inputs):
        output[3] += offset if condition(call_index, inputs) else 0

    return add_offset


def test_error_within_tolerance_is_accepted_and_reported(model_paths):
    assert "error 0.0008" in run_self_check(model_paths[1], "decoder", create_offset_fault(8e-4)).description


@pytest.mark.parametrize(("offset", "reported_error"), [(2e-3, "0.002"), (1 / 16, "0.06"), (np.nan, "inf")])
def test_single_incorrect_action_is_rejected_with_its_error(model_paths, offset, reported_error):
    fault = create_offset_fault(offset, lambda call_index, _: call_index == 9)
    with pytest.raises(CheckError, match=rf"decoder\.onnx: the engine differs .* by {reported_error}"):
        run_self_check(model_paths[1], "decoder", fault)


def test_error_on_large_inputs_only_is_rejected(model_paths):
    fault = create_offset_fault(2e-3, lambda _, inputs: np.abs(inputs["obs_dict"]).max() > 10)
    with pytest.raises(CheckError, match=r"by 0\.00"):
        run_self_check(model_paths[1], "decoder", fault)


def test_fp16_accepts_error_above_fp32_tolerance(model_paths):
    run_self_check(model_paths[1], "decoder", create_offset_fault(0.01), fp16=True)


def test_fp16_rejects_error_above_fp16_tolerance(model_paths):
    with pytest.raises(CheckError):
        run_self_check(model_paths[1], "decoder", create_offset_fault(0.1), fp16=True)


def test_rare_off_by_one_token_is_accepted(model_paths):
    fault = create_offset_fault(1 / 16, lambda call_index, _: call_index == 9)
    run_self_check(model_paths[0], "encoder", fault, modes=(0, 1, 2))


@pytest.mark.parametrize(
    "fault",
    [
        create_offset_fault(1 / 16, lambda _, inputs: inputs["obs_dict"][0, 0] == 1),
        create_offset_fault(2 / 16, lambda call_index, _: call_index == selfcheck.POLICY_PROBE_COUNT),
    ],
    ids=["always_off_by_one", "once_off_by_two"],
)
def test_incorrect_tokens_in_one_mode_are_rejected(model_paths, fault):
    with pytest.raises(CheckError, match="in mode 1"):
        run_self_check(model_paths[0], "encoder", fault, modes=(0, 1, 2))


def test_planner_mismatch_on_one_probe_variant_is_accepted(tmp_path):
    fault = create_offset_fault(1, lambda _, inputs: (inputs["context"] == 1.5).all())
    run_self_check(networks.write_planner(tmp_path / "planner.onnx"), "graph", fault, **PLANNER_OPTIONS)


def test_planner_mismatch_in_one_mode_is_rejected(tmp_path):
    fault = create_offset_fault(1, lambda _, inputs: inputs["mode"] == 1)
    with pytest.raises(CheckError, match="by 1 on probe 2 of 3 in mode 1"):
        run_self_check(networks.write_planner(tmp_path / "planner.onnx"), "graph", fault, **PLANNER_OPTIONS)


def test_all_nan_reference_fails_self_check(tmp_path):
    graph_text = "g (float[1, 4] x) => (float[1, 4] y) { zero = Sub(x, x)  y = Div(zero, zero) }"
    path = networks.write_graph(graph_text, tmp_path / "g.onnx")
    with pytest.raises(CheckError, match="no finite output"):
        run_self_check(path, "decoder", create_offset_fault(0))
