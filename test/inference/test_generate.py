import numpy as np
import onnx
import pytest
from inference import networks

from sonic_ros.errors import InputError
from sonic_ros.inference import generate
from sonic_ros.inference.graphs import read_signature

# By fixture: the encoder's input size, then the sizes in bytes of the released encoder and decoder.
RELEASE_SIZES = {
    "full_size_paths": (1762, 50_100_513, 40_900_688),
    "full_size_v1_1_paths": (1751, 50_117_796, 149_778_638),
    "low_latency_zero_paths": (1247, 45_933_505, 149_763_762),
}


@pytest.fixture(scope="module")
def low_latency_zero_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zero") / "new"
    generate.write_networks("zero", "sonic-low-latency", directory)
    return tuple(sorted(directory.iterdir(), reverse=True))


@pytest.mark.parametrize("fixture_name", RELEASE_SIZES)
def test_networks_have_tensors_and_file_size_of_release(fixture_name, request):
    model_paths = request.getfixturevalue(fixture_name)
    encoder_input_size, *file_sizes = RELEASE_SIZES[fixture_name]
    expected_tensors = [((1, encoder_input_size), "encoded_tokens", (1, 64)), ((1, 994), "action", (1, 29))]
    for path, file_size, tensors in zip(model_paths, file_sizes, expected_tensors, strict=True):
        input_shape, output_name, output_shape = tensors
        signature = read_signature(path)
        assert signature.inputs["obs_dict"].shape == input_shape
        assert signature.outputs[output_name].shape == output_shape
        assert signature.metadata["simulation_only"] == "true"
        assert signature.metadata["label"]
        assert path.stat().st_size == pytest.approx(file_size, rel=0.02)


@pytest.mark.parametrize("role", networks.ROLES)
def test_graph_is_valid_onnx(role):
    onnx.checker.check_model(networks.build_small_model(role), full_check=True)


@pytest.mark.parametrize("role", networks.ROLES)
def test_seed_determines_weights(role):
    model = networks.build_small_model(role, seed=1)
    assert model == networks.build_small_model(role, seed=1)
    assert model != networks.build_small_model(role, seed=2)


def test_zero_networks_output_zero(low_latency_zero_paths):
    for path, input_size in zip(low_latency_zero_paths, (1247, 994), strict=True):
        assert not networks.load_reference(path)(np.ones(input_size, np.float32)).any()


def test_tokens_cover_all_32_levels(full_size_paths):
    run_encoder = networks.load_reference(full_size_paths[0])
    inputs = np.random.default_rng(0).standard_normal((30, 1762), np.float32)
    inputs[:, 0] = 0
    assert set(np.concatenate([run_encoder(row) for row in inputs]) * 16) == set(range(-16, 16))


@pytest.mark.parametrize(
    ("mode", "column_ranges"),
    [(0, [(4, 584), (601, 661)]), (1, [(595, 601), (661, 922)]), (2, [(922, 1762)])],
)
def test_mode_reads_only_its_own_columns(model_paths, mode, column_ranges):
    run_encoder = networks.load_reference(model_paths[0])
    baseline_input = np.zeros(1762, np.float32)
    baseline_input[0] = mode
    baseline_token = run_encoder(baseline_input)
    used_columns = [
        column
        for column in range(1, 1762)
        if (run_encoder(baseline_input + 50 * np.eye(1, 1762, column, "f")[0]) != baseline_token).any()
    ]
    assert used_columns == [column for bounds in column_ranges for column in range(*bounds)]


def test_actions_stay_bounded_under_feedback(full_size_v1_1_paths):
    run_decoder = networks.load_reference(full_size_v1_1_paths[1])
    decoder_input = np.random.default_rng(0).standard_normal(994, np.float32)
    action_history = decoder_input[generate.ACTION_HISTORY_SLICE]
    action_history *= 100
    for _ in range(60):
        action_history[:] = np.append(action_history[29:], run_decoder(decoder_input))
    assert 0.5 < np.abs(action_history).max() < 10


def test_unknown_release_error_lists_known_releases(tmp_path):
    with pytest.raises(InputError, match=r"sonic-v2.*sonic-v1\.1"):
        generate.write_networks("zero", "sonic-v2", tmp_path)
