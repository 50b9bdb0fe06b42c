"""The planner stand-in at a small size, with the planner's threads and self-check."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from inference import networks

from sonic_ros.errors import CheckError, InputError
from sonic_ros.inference import generate, selfcheck, threads
from sonic_ros.inference.backends import cpu
from sonic_ros.inference.generate_planner import PlannerLayout, build_planner
from sonic_ros.inference.network import Network, Runner
from sonic_ros.planning.modes import MODES
from sonic_ros.planning.planner import Planner, PlannerSpec, build_probe_requests, read_planner_spec
from sonic_ros.policy import model
from sonic_ros.robot.joints import DEFAULT_POSE

SMALL_LAYOUT = PlannerLayout(
    root_width=64,
    root_layer_count=1,
    pose_width=128,
    pose_layer_count=1,
    feedforward_width=256,
    codebook_size=32,
    decoder_width=32,
    decoder_block_count=1,
)


@pytest.fixture
def planner_path(tmp_path):
    return networks.save_model(
        build_planner(SMALL_LAYOUT, np.random.default_rng(0)), tmp_path / "planner.onnx"
    )


def list_thread_ids():
    return {int(path.name) for path in Path("/proc/self/task").iterdir()}


def open_planner(path):
    return Planner.from_file(path, read_planner_spec(path), "cpu")


def test_plans_are_valid_and_depend_on_request(planner_path):
    onnx.checker.check_model(planner_path, full_check=True)
    planner = open_planner(planner_path)
    requests = build_probe_requests(PlannerSpec())
    plans = [planner.compute_plan(request) for request in requests]
    for request, plan in zip(requests, plans, strict=True):
        assert len(plan.rows) in (36, 40, 44)
        assert (plan.rows[:, :7] == request.context[0, :7]).all()
        assert np.abs(plan.rows[:, 7:] - DEFAULT_POSE).max() < 0.05
    assert len({plan.rows[:, 7:].tobytes() for plan in plans}) > 5


def test_generated_model_includes_planner_on_request(tmp_path, monkeypatch):
    monkeypatch.setitem(generate.LAYOUTS, "sonic", networks.SMALL_LAYOUT)
    monkeypatch.setattr(generate, "PlannerLayout", lambda: SMALL_LAYOUT)
    model.generate_model("heavy-tailed", "sonic", tmp_path / "with", with_planner=True)
    model.generate_model("heavy-tailed", "sonic", tmp_path / "without", seed=1)
    files, other_files = (model.find_model(tmp_path / name) for name in ("with", "without"))
    assert read_planner_spec(files.planner).mode_count == len(MODES)
    assert other_files.planner is None
    assert files.decoder.read_bytes() != other_files.decoder.read_bytes()
    with pytest.raises(InputError, match="seed is -1"):
        model.generate_model("random", "sonic", tmp_path / "negative", seed=-1)


def test_large_planner_shares_priority_with_its_pool_and_plans_the_same(planner_path, monkeypatch):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    monkeypatch.delenv(threads.THREAD_LIMIT_VARIABLE, raising=False)
    one_thread_planner = open_planner(planner_path)
    monkeypatch.setattr(threads, "GRAPH_THRESHOLD_BYTES", 0)
    previous_thread_ids = list_thread_ids()
    planner = Planner.from_file(planner_path, PlannerSpec(), "cpu", is_exclusive=True)
    pool_thread_ids = list_thread_ids() - previous_thread_ids

    def compare_plans():
        nice_value = os.nice(1)
        for request in build_probe_requests(PlannerSpec())[:8]:
            expected_rows = one_thread_planner.compute_plan(request).rows
            np.testing.assert_allclose(planner.compute_plan(request).rows, expected_rows, rtol=0, atol=1e-6)
        assert {os.getpriority(os.PRIO_PROCESS, thread_id) for thread_id in pool_thread_ids} == {nice_value}

    with ThreadPoolExecutor(1) as executor:  # the nice value ends with its thread
        executor.submit(compare_plans).result()


@pytest.mark.parametrize(
    ("core_count", "is_exclusive", "variable_value", "expected_count"),
    [
        (1, False, "", 1),
        (2, False, "", 1),
        (2, True, "", 2),
        (2, False, "2", 2),
        (4, False, "", 3),
        (4, True, "1", 1),
        (8, False, "", 4),
    ],
)
def test_planner_leaves_control_loop_one_core(
    planner_path, monkeypatch, core_count, is_exclusive, variable_value, expected_count
):
    monkeypatch.setattr(threads, "GRAPH_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(core_count)))
    monkeypatch.setenv(threads.THREAD_LIMIT_VARIABLE, variable_value)
    network = Network(path=planner_path, role="graph", inputs={}, outputs={}, is_exclusive=is_exclusive)
    assert threads.select_thread_count(network) == expected_count


@pytest.mark.parametrize("policy_name", ["SCHED_OTHER", "SCHED_FIFO"])
def test_caller_of_pool_is_not_realtime_during_run_only(policy_name):
    policy = getattr(os, policy_name)
    policies = []

    def record_policies():
        os.sched_setscheduler(0, policy, os.sched_param(os.sched_get_priority_min(policy)))
        threads.run_with_pool(lambda: policies.append(os.sched_getscheduler(0)), set())
        policies.append(os.sched_getscheduler(0))

    with ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(record_policies).result()
        except PermissionError:
            pytest.skip(f"{policy_name} is not permitted")
    assert policies == [os.SCHED_BATCH, policy]


@pytest.mark.parametrize(
    ("spec", "expected_modes"),
    [(PlannerSpec(), range(27)), (PlannerSpec(4), range(4)), (PlannerSpec(27, frozenset({0, 9})), (0, 9))],
)
def test_probes_cover_each_mode_from_rest_and_in_motion(spec, expected_modes):
    requests = build_probe_requests(spec)
    cases = [(request.command.mode, np.ptp(request.context[:, 7:], axis=0).any()) for request in requests]
    assert cases == [(mode, is_moving) for mode in expected_modes for is_moving in (False, True)]
    for request in requests:
        request.command.validate()


def test_self_check_rejects_fault_in_last_mode_while_moving(planner_path, monkeypatch):
    def open_faulty_runner(network):
        run_reference = cpu.open_reference_runner(network).run_functions[None]

        def run_with_fault():
            run_reference()
            if network.inputs["mode"] == 26 and network.inputs["context_mujoco_qpos"][..., 0].any():
                network.outputs["mujoco_qpos"] += 0.1

        return selfcheck.check_runner(network, Runner({None: run_with_fault}, "the engine"))

    monkeypatch.setattr(cpu, "open_tuned_runner", open_faulty_runner)
    with pytest.raises(CheckError, match="probe 54 of 54 in mode 26"):
        open_planner(planner_path)
