"""Ignored keys and implausible gains: `sonic check` reports them, and the model still loads, with a warning."""

import numpy as np
import pytest
import yaml
from evaluation.cli_runner import get_error_message, run_eval, run_sonic
from policy.exports import build_metadata, format_values, get_case_path, write_export

from sonic_ros import Controller
from sonic_ros.errors import InputError
from sonic_ros.policy.config import read_observation_config
from sonic_ros.policy.family import create_rest_state
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import CONFIG_FILENAME, STARTER_DIRECTORY, find_model
from sonic_ros.robot import joints
from support.paths import GOLDEN, get_data_path

STARTER_CONFIG_TEXT = (STARTER_DIRECTORY / CONFIG_FILENAME).read_text()


def run_check(*arguments):
    return run_sonic("check", "--backend", "onnxruntime", "--model", *arguments)


def load_export(output_directory, deploy_config, **metadata_overrides):
    """Load a velocity policy with SONIC's gains in policy order, and `deploy_config`: a dict or YAML text."""
    text = deploy_config if isinstance(deploy_config, str) else yaml.safe_dump(deploy_config)
    (output_directory / "deploy.yaml").write_text(text)
    overrides = {
        "joint_stiffness": format_values(joints.KP[joints.TO_POLICY]),
        "joint_damping": format_values(joints.KD[joints.TO_POLICY]),
        "observation_names": "base_ang_vel,command",
    }
    metadata = build_metadata(joints.TO_POLICY, **overrides | metadata_overrides)
    return load_model_spec(find_model(write_export(output_directory / "policy.onnx", 6, metadata)))


@pytest.mark.parametrize(
    ("case_name", "expected_substrings"),
    [
        ("misspelled_scale", ["line 3", "`scales`", "Rename it to `scale`"]),
        ("edited_gains", ["left_knee_joint kp is 49.549", "99.098", "`override_metadata: true`"]),
        (
            "gains_in_actuator_order.onnx",
            ["left and right gains differ", "ankle_pitch_joint 14.251 and 40.179"],
        ),
    ],
)
def test_error_fails_check_and_is_logged_when_model_loads(case_name, expected_substrings, caplog):
    status, stdout, _ = run_check(get_case_path(case_name))
    failure_line = next(line for line in stdout.splitlines() if "FAIL" in line)
    assert status == 1
    assert all(substring in failure_line for substring in expected_substrings), failure_line
    assert not caplog.text
    Controller.load(get_case_path(case_name), backend="onnxruntime")
    assert all(substring in caplog.text for substring in expected_substrings)


def test_unknown_section_warns_and_passes_check():
    config_path = get_case_path("unknown_section/observation_config.yaml")
    status, stdout, _ = run_check(get_data_path("policies/pair_general"), "--obs-config", config_path)
    assert status == 0
    assert "the key `residual` is unknown, and is ignored" in stdout


def test_eval_logs_each_issue_once(caplog):
    run_eval("--model", get_case_path("misspelled_scale"), "--seconds", 0.02)
    assert caplog.text.count("`scales`") == 1


def test_deploy_yaml_replaces_placeholder_gains():
    status, stdout, _ = run_check(get_case_path("placeholder_gains"))
    assert status == 0
    assert next(line for line in stdout.splitlines() if "left_knee" in line).split()[1:3] == [
        "99.098",
        "6.309",
    ]


def test_placeholder_gains_require_both_gains_in_deploy_yaml(tmp_path):
    placeholders = {"joint_stiffness": format_values([1] * 29), "joint_damping": format_values([-0.0] * 29)}
    with pytest.raises(InputError, match=r"placeholders\. Set both `stiffness` and `damping`"):
        load_export(tmp_path, {"damping": joints.KD.tolist()}, **placeholders)


@pytest.mark.parametrize(
    ("command", "expected_command"),
    [
        ((0.8, 0, 0), (0.6, 0, 0)),
        ((-0.4, 0, 0), (-0.3, 0, 0)),
        ((0, -0.4, 0), (0, -0.25, 0)),
        ((0, 0, 0.8), (0, 0, 0.2)),
    ],
)
def test_command_ranges_limit_observed_command(command, expected_command):
    controller = Controller.load(get_case_path("command_ranges"), backend="onnxruntime")
    controller.walk(*command)
    controller.step(create_rest_state())
    np.testing.assert_allclose(controller.engine.decoder_input[6:9], expected_command, atol=1e-6)


def test_check_and_eval_report_command_ranges():
    model_path = get_case_path("command_ranges")
    assert "limit cmd_vel to vx -0.3 to 0.6 m/s, vy ±0.25 m/s, wz ±0.2 rad/s" in run_check(model_path).stdout
    result = run_eval("--model", model_path, "--velocity=1,0,0", "--seconds", 0.1)
    assert "limited to vx 0.60 m/s" in result["guards"]["cmd_vel"]


def test_narrowest_of_two_command_ranges_applies(tmp_path):
    config = {"commands": {"base_velocity": {"ranges": {"lin_vel_x": [-0.2, 2]}}}}
    model_spec = load_export(tmp_path, config, velocity_range="1,1,0.5,0.7")
    assert model_spec.metadata["velocity_range"] == "1.0,0.2,0.5,0.7"


@pytest.mark.parametrize(("overrides_metadata", "expected_factor"), [(False, 1), (True, 0.5)])
def test_override_metadata_selects_gains(tmp_path, overrides_metadata, expected_factor):
    config = {"stiffness": (joints.KP / 2).tolist(), "override_metadata": overrides_metadata}
    model_spec = load_export(tmp_path, config)
    np.testing.assert_allclose(model_spec.action_map.kp, joints.KP * expected_factor, atol=1e-3)
    assert model_spec.has_errors is not overrides_metadata


def test_rounded_gains_agree_with_metadata(tmp_path):
    config = {"stiffness": joints.KP.round().tolist(), "damping": joints.KD.round(1).tolist()}
    assert load_export(tmp_path, config).issues == ()


@pytest.mark.parametrize(
    ("text", "expected_substring", "is_error"),
    [
        ("stifness: [1]", "Rename it to `stiffness`", True),
        ("Damping: [1]", "Rename it to `damping`", True),
        ("actions: {JointPositionAction: {ofset: 0}}", "Rename it to `offset`", True),
        ("commands: {base_velocity: {ranges: {ang_vel_yaw: [-1, 1]}}}", "Rename it to `ang_vel_z`", True),
        ("observations: {base_ang_vel: {params: {scales: 2}}}", "Rename it to `scale`", True),
        (
            "observations: {base_ang_vel: {scale: 2}}\nobservations: {}",
            "line 2: the key `observations` is rep",
            True,
        ),
        ("step_dt: 0.02\nstep_dt2: 0.01", "`step_dt2` is unknown", False),
        ("notes: run 7", "`notes` is unknown", False),
        ("", "it is empty", False),
        ("7: x", "`7` is unknown", False),
        ("observations: {base_ang_vel: {<<: {noise: 1}}}", "`noise` is unknown", False),
        ("actions: {JointPositionAction: {scale: 0.1}}", "right_wrist_yaw_joint scale is 0.1 in", False),
        ("actions: {JointPositionAction: {offset: 0}}", "right_wrist_yaw_joint offset is 0 in", False),
        ("damping: [1, 2]", "`damping` has 2 values", True),
    ],
)
def test_ignored_value_in_deploy_yaml_is_reported(tmp_path, text, expected_substring, is_error):
    (issue,) = load_export(tmp_path, text).issues
    assert expected_substring in issue.message
    assert issue.is_error is is_error


def test_term_option_that_differs_from_metadata_is_reported(tmp_path):
    config = {"observations": {"base_ang_vel": {"scale": 0.25, "history_length": 1}}}
    options = {"observation_terms_scale": "1.000,1.000", "observation_terms_history_length": "0.000,0.000"}
    (issue,) = load_export(tmp_path, config, **options).issues
    assert "is 0.25 in" in issue.message
    assert "`observation_terms_scale` of base_ang_vel" in issue.message


def test_failed_load_names_misspelled_key(tmp_path):
    with pytest.raises(InputError, match=r"(?s)lacks joint_stiffness.*`stifness`"):
        load_export(tmp_path, {"stifness": joints.KP.tolist()}, joint_stiffness=None)


def test_issue_count_is_limited(tmp_path):
    issues = load_export(tmp_path, {f"key_{index}": 0 for index in range(500)}).issues
    assert len(issues) == 21
    assert "more than 20" in issues[-1].message


def test_misspelled_key_in_observation_config_fails_check(tmp_path):
    config_path = tmp_path / "config.yaml"
    config = yaml.safe_load(STARTER_CONFIG_TEXT)
    config["encoder"].pop("use_fp16", None)
    config["encoder"]["usefp16"] = True
    config_path.write_text(yaml.safe_dump(config))
    status, stdout, _ = run_check("starter", "--planner", "none", "--obs-config", config_path)
    assert status == 1
    assert "Rename it to `use_fp16`" in stdout


def test_invalid_observation_config_names_misspelled_key(tmp_path):
    config_path = tmp_path / "config.yaml"
    config_path.write_text(STARTER_CONFIG_TEXT.replace("dimension:", "dimensions:"))
    assert "`dimensions`" in get_error_message("check", "--model", "starter", "--obs-config", config_path)


def test_bundled_and_upstream_observation_configs_have_no_issues():
    paths = [STARTER_DIRECTORY / CONFIG_FILENAME, *GOLDEN.glob(f"*/{CONFIG_FILENAME}")]
    assert len(paths) > 10
    assert [issue for path in paths for issue in read_observation_config(path).issues] == []


@pytest.mark.parametrize(
    "model_name", ["mjlab_velocity_unitree", "mjlab_velocity_stock", "pair_dance_102_example", "pair_general"]
)
def test_third_party_model_has_no_issues(model_name):
    assert load_model_spec(find_model(get_data_path("policies", model_name))).issues == ()
