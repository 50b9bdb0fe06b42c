"""SONIC's observation terms and configs, beyond the recordings that test/parity replays."""

import shutil
import textwrap

import numpy as np
import pytest
import yaml
from evaluation.cli_runner import get_error_message, run_eval
from hypothesis import given, settings
from hypothesis import strategies as st

from sonic_ros import RobotState
from sonic_ros.errors import InputError
from sonic_ros.motion.load import load_clips
from sonic_ros.motion.reference import Reference
from sonic_ros.policy.config import ObservationConfig, read_observation_config
from sonic_ros.policy.model import CONFIG_FILENAME, STARTER_DIRECTORY
from sonic_ros.policy.observation_writer import ObservationWriter
from sonic_ros.policy.releases import build_observation_config
from sonic_ros.policy.terms import parse_term
from sonic_ros.robot.joints import DEFAULT_POSE
from support.paths import GOLDEN, get_data_path

parametrize_windows = given(
    frame_count=st.integers(1, 40), step=st.integers(1, 7), tick_count=st.integers(1, 60)
)


@pytest.fixture(scope="module")
def clip():
    return load_clips("wave")[0]


def compute_term(name, reference, tick_count=1):
    """Return the term's frames after `tick_count` states, of which the nth has a gyroscope reading of n."""
    term = parse_term(name)
    buffer = np.full(term.size, np.nan, np.float32)
    writer = ObservationWriter(ObservationConfig(None, (term,)), reference, buffer[:0], buffer)
    for tick in range(1, tick_count + 1):
        state = RobotState(DEFAULT_POSE, np.zeros(29), [1, 0, 0, 0], np.full(3, tick))
        writer.write_observation(state, np.zeros(29), None)
    return buffer.reshape(term.frame_count, -1)


@parametrize_windows
@settings(max_examples=30)
def test_reference_window_looks_ahead_and_repeats_last_frame(clip, frame_count, step, tick_count):
    reference = Reference(clip, 0.0)
    reference.cursor = len(clip) - 2 * tick_count
    reference.is_playing = True
    frame_indices = [min(reference.cursor + index * step, len(clip) - 1) for index in range(frame_count)]
    values = compute_term(f"motion_joint_positions_{frame_count}frame_step{step}", reference)
    np.testing.assert_allclose(values, clip.joint_pos[frame_indices], atol=1e-6)


@parametrize_windows
@settings(max_examples=30)
def test_history_window_is_oldest_first_and_zero_initialised(clip, frame_count, step, tick_count):
    term_name = f"his_base_angular_velocity_{frame_count}frame_step{step}"
    values = compute_term(term_name, Reference(clip, 0.0), tick_count)
    assert values[:, 0].tolist() == [max(tick_count - lag * step, 0) for lag in reversed(range(frame_count))]


@pytest.mark.parametrize(
    ("name", "expected_error"),
    [
        ("motion_joint_positions_0frame_step1", "must span 1 to 1000"),
        ("his_gravity_dir_999999999frame_step9", "must span 1 to 1000"),
        ("encoder_mode_4_2frame_step1", "unknown"),
        ("motion_joint_position_7frame_step3", "names are motion_joint_positions_7frame_step3"),
        ("gravity_dir_10frame_step1", "names are his_gravity_dir_10frame_step1"),
    ],
)
def test_invalid_term_name_is_rejected_with_hint(name, expected_error):
    with pytest.raises(InputError, match=expected_error):
        parse_term(name)


def write_config(output_directory, config):
    """Write `config`, a dict or YAML text, and return its path."""
    path = output_directory / "config.yaml"
    path.write_text(config if isinstance(config, str) else yaml.safe_dump(config))
    return path


def list_term_names(terms):
    return [term.name for term in terms]


def compute_input_sizes(config):
    """Return the decoder's input size and the encoder's."""
    return tuple(sum(term.size for term in terms) for terms in (config.decoder_terms, config.encoder_terms))


@pytest.mark.parametrize(
    ("release_name", "scenario", "encoder_input_size"),
    [
        ("sonic", "default", 1762),
        ("sonic-low-latency", "low_latency", 1247),
        ("sonic-v1.1", "sonic_v1_1", 1751),
    ],
)
def test_release_table_matches_upstream_configs(tmp_path, release_name, scenario, encoder_input_size):
    config = read_observation_config(write_config(tmp_path, build_observation_config(release_name)))
    upstream_config = read_observation_config(GOLDEN / f"playback_{scenario}" / CONFIG_FILENAME)
    assert list_term_names(config.decoder_terms) == list_term_names(upstream_config.decoder_terms)
    assert list_term_names(config.encoder_terms) == list_term_names(upstream_config.encoder_terms)
    assert config.modes == upstream_config.modes
    assert compute_input_sizes(config) == (994, encoder_input_size)


@pytest.mark.parametrize(
    ("filename", "expected_sizes"),
    [
        ("upstream/observation_config.yaml", (994, 1762)),
        ("upstream/observation_config_low_latency.yaml", (994, 1247)),
        ("upstream/observation_config_sonic_v1_1.yaml", (994, 1751)),
        ("upstream/observation_config_sonic_release.yaml", (994, 1751)),
        ("upstream/observation_config_example.yaml", (154, 0)),
        ("forks/commented_out_requirement.yaml", (994, 1762)),
        ("forks/proprioception_only.yaml", (93, 0)),
    ],
)
def test_third_party_config_has_documented_input_sizes(filename, expected_sizes):
    assert compute_input_sizes(read_observation_config(get_data_path("configs", filename))) == expected_sizes


def test_custom_term_of_fork_is_reported_as_unknown():
    config_path = get_data_path("configs/forks/unknown_terms.yaml")
    message = get_error_message("check", "--model", "starter", "--obs-config", config_path)
    assert "unknown_terms.yaml: the observation diff_body_pos_b is unknown. The nearest" in message


def test_training_names_expand_to_release_terms(tmp_path):
    """Version 1.1 has the same layout, except for the `_heading` suffix of its orientations."""
    training_path = get_data_path("configs/upstream/observation_config_sonic_release.yaml")
    training_config = read_observation_config(training_path)
    release_text = yaml.safe_dump(build_observation_config("sonic-v1.1")).replace("_heading", "")
    release_config = read_observation_config(write_config(tmp_path, release_text))
    training_names = list_term_names(training_config.encoder_terms)
    release_names = list_term_names(release_config.encoder_terms)
    assert training_config.modes == release_config.modes
    assert sorted(training_names) == sorted(release_names)
    assert training_names[:4] == release_names[:4]


def test_training_name_accepts_window_suffix(tmp_path):
    document = {"observations": [{"name": "command_multi_future_nonflat_5frame_step2", "enabled": True}]}
    config = read_observation_config(write_config(tmp_path, document))
    assert list_term_names(config.decoder_terms) == [
        "motion_joint_positions_5frame_step2",
        "motion_joint_velocities_5frame_step2",
    ]


def test_bom_crlf_and_comments_do_not_affect_config(tmp_path):
    original_path = STARTER_DIRECTORY / CONFIG_FILENAME
    text = "\ufeff" + original_path.read_text().replace("\n", "  # note\r\n\r\n")
    config = read_observation_config(write_config(tmp_path, text))
    expected_config = read_observation_config(original_path)
    assert list_term_names(config.encoder_terms) == list_term_names(expected_config.encoder_terms)


def test_mismatched_config_is_rejected_with_both_sizes_and_layout_table(tmp_path):
    config_path = write_config(tmp_path, build_observation_config("sonic-low-latency"))
    message = get_error_message("eval", "--model", "starter", "--obs-config", config_path, "--motion", "wave")
    assert f"model_encoder.onnx takes 1762 values, but {config_path} lists 1247" in message
    assert "     911   288  smpl_joints_4frame_step1\n" in message


@pytest.mark.parametrize(
    ("original", "replacement", "expected_error"),
    [
        ("enabled: true", "enabled: perhaps", "needs `enabled:` with true or false"),
        ("dimension: 64", "dimension: 0", "`dimension` is 0"),
        ("mode_id: 1", "mode_id: 0", "both have `mode_id` 0"),
        ("- vr_3point_local_target", "- vr_3point_local_taget", "names are vr_3point_local_target"),
        ("name: his_gravity_dir", "name: his_last_actions", "enabled twice"),
        ("encoder:", "encoder: [", "not valid YAML"),
    ],
)
def test_invalid_config_is_rejected_with_path_and_cause(tmp_path, original, replacement, expected_error):
    text = yaml.safe_dump(build_observation_config("sonic")).replace(original, replacement)
    config_path = write_config(tmp_path, text)
    message = get_error_message("check", "--model", "starter", "--obs-config", config_path)
    assert message.startswith(f"sonic: {config_path}: ")
    assert expected_error in message


@pytest.fixture
def extension_package(tmp_path, monkeypatch):
    """An installed package with two terms, of which one returns too few values."""
    (tmp_path / "my_terms-1.0.dist-info").mkdir()
    (tmp_path / "my_terms-1.0.dist-info/METADATA").write_text("Name: my_terms\nVersion: 1.0\n")
    (tmp_path / "my_terms-1.0.dist-info/entry_points.txt").write_text(
        "[sonic_ros.terms]\nmy_angles = my_terms:ANGLES\nwrong_shape = my_terms:WRONG_SHAPE\n"
    )
    source = """
        from sonic_ros.policy.family import Family
        ANGLES = Family((29,), lambda context, frames, step: context.reference.joint_pos(frames, step))
        WRONG_SHAPE = Family((3,), lambda *_: (1, 2))
    """
    (tmp_path / "my_terms.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)


def test_extension_term_matches_builtin_term_in_closed_loop(extension_package, tmp_path):
    model_directory = shutil.copytree(STARTER_DIRECTORY, tmp_path / "model")
    config_path = model_directory / CONFIG_FILENAME
    config_path.write_text(
        config_path.read_text().replace("motion_joint_positions_10frame", "my_angles_10frame")
    )
    assert "my_angles" in config_path.read_text()
    extension_result = run_eval("--model", model_directory, "--motion", "wave", "--seconds", 1)
    builtin_result = run_eval("--model", STARTER_DIRECTORY, "--motion", "wave", "--seconds", 1)
    assert extension_result["joint_rms"] == builtin_result["joint_rms"]


def test_invalid_extension_term_is_rejected_at_load_time(extension_package):
    with pytest.raises(InputError, match="wrong_shape, from my_terms:WRONG_SHAPE, is invalid"):
        parse_term("wrong_shape")


def test_unknown_term_error_suggests_extension_names(extension_package):
    with pytest.raises(InputError, match="names are my_angles"):
        parse_term("my_angle")
