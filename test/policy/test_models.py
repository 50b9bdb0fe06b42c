"""Resolving a model's name, directory or prefix to its files, and the capabilities of its `ModelSpec`."""

import hashlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest
from evaluation.cli_runner import get_error_message, run_sonic
from policy.exports import build_metadata, write_export

from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import (
    CONFIG_FILENAME,
    DECODER_FILENAME,
    ENCODER_FILENAME,
    STARTER_DIRECTORY,
    find_model,
)
from support.hub import HubHandler

REVISION = "0123456789abcdef" * 2 + "01234567"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
CAPABILITY_NAMES = (
    "has_encoder",
    "has_encoder_modes",
    "accepts_tokens",
    "requires_external_tokens",
    "follows_velocity",
)


@pytest.fixture
def model_directory(tmp_path):
    directory = tmp_path / "policy" / "release"
    return shutil.copytree(STARTER_DIRECTORY, directory, ignore=shutil.ignore_patterns("clips"))


def test_directory_prefix_and_network_path_resolve_to_same_files(model_directory):
    for role in ("encoder", "decoder"):
        (model_directory / f"model_{role}.onnx").rename(model_directory / f"step_100_{role}.onnx")
    planner_path = (
        model_directory.parents[1] / "planner/target_vel/V2/planner_sonic.onnx"
    )  # upstream's layout
    planner_path.parent.mkdir(parents=True)
    (model_directory / "planner.onnx").rename(planner_path)
    expected_fields = (
        model_directory / "step_100_decoder.onnx",
        model_directory / "step_100_encoder.onnx",
        model_directory / CONFIG_FILENAME,
        planner_path,
        False,
    )
    for model in (model_directory, model_directory / "step_100", model_directory / "step_100_decoder.onnx"):
        assert find_model(model)[1:] == expected_fields


def test_planner_none_disables_planner(model_directory):
    assert find_model(model_directory, planner="none").planner is None


def list_capabilities(model):
    model_spec = load_model_spec(find_model(model))
    return {name for name in CAPABILITY_NAMES if getattr(model_spec, name)}


def test_capabilities_of_encoder_and_decoder(model_directory):
    assert list_capabilities(model_directory) == {"has_encoder", "has_encoder_modes", "accepts_tokens"}


def test_capabilities_of_decoder_without_encoder(model_directory):
    (model_directory / ENCODER_FILENAME).unlink()
    assert list_capabilities(model_directory) == {"accepts_tokens", "requires_external_tokens"}


def test_capabilities_of_velocity_export(tmp_path):
    assert list_capabilities(write_export(tmp_path / "p.onnx", 99, build_metadata())) == {"follows_velocity"}


def test_directory_with_several_checkpoints_is_rejected(model_directory):
    shutil.copy(model_directory / DECODER_FILENAME, model_directory / "a_decoder.onnx")
    (model_directory / DECODER_FILENAME).rename(model_directory / "b_decoder.onnx")
    assert "a_decoder.onnx, b_decoder.onnx. Specify one" in get_error_message(
        "check", "--model", model_directory
    )


@pytest.mark.parametrize(
    ("filename", "content", "expected_error"),
    [
        (DECODER_FILENAME, None, "does not exist"),
        (CONFIG_FILENAME, None, "--obs-config"),
        (DECODER_FILENAME, LFS_POINTER, "git lfs pull"),
        (ENCODER_FILENAME, LFS_POINTER, "git lfs pull"),
        ("planner.onnx", LFS_POINTER, "git lfs pull"),
        (ENCODER_FILENAME, "", "empty"),
        (DECODER_FILENAME, "<html>", "not an ONNX model"),
        (CONFIG_FILENAME, "", "`observations:`"),
    ],
)
def test_invalid_model_file_is_rejected_with_path_and_cause(
    model_directory, filename, content, expected_error
):
    path = model_directory / filename
    path.unlink()
    if content is not None:
        path.write_text(content)
    message = get_error_message("check", "--model", model_directory)
    assert str(path) in message
    assert expected_error in message


def test_eval_rejects_model_without_encoder(model_directory):
    (model_directory / ENCODER_FILENAME).unlink()
    assert ENCODER_FILENAME in get_error_message("eval", "--model", model_directory, "--motion", "wave")


def test_unknown_model_name_error_lists_valid_names():
    assert "sonic, sonic-v1.1, sonic-low-latency, starter" in get_error_message(
        "check", "--model", "sonic-v11"
    )


def test_missing_onnx_file_is_reported_as_unreadable():
    assert "policy.onnx: cannot read" in get_error_message("check", "--model", "policy.onnx")


def test_make_model_does_not_overwrite_files(model_directory):
    original_content = (model_directory / DECODER_FILENAME).read_bytes()
    assert "will not be overwritten" in get_error_message("make-model", "zero", model_directory)
    assert (model_directory / DECODER_FILENAME).read_bytes() == original_content


def test_check_reports_file_hash_and_origin():
    result = run_sonic("check", "--backend", "onnxruntime")
    content = (STARTER_DIRECTORY / DECODER_FILENAME).read_bytes()
    assert result.status == 0
    expected_line = (
        f"sha256 {hashlib.sha256(content).hexdigest()}, {len(content)} bytes, embedded in sonic_ros"
    )
    assert expected_line in result.stdout
    for substring in ("decoder input, 994 values", "ok    the networks in mode g1", "ok    a plan"):
        assert substring in result.stdout


class MockHubHandler(HubHandler):
    """Serves the starter model's files under the names of the releases, one of which requires a login."""

    def find_file(self):
        self.server.requested_paths.append(self.path)
        path = STARTER_DIRECTORY / self.path.rpartition("/")[2].replace("planner_sonic", "planner")
        is_found = self.path.startswith("/nvidia/GEAR-SONIC/resolve/") and path.is_file()
        content = path.read_bytes() if is_found else b""
        if "low_latency" in self.path:
            return 401, REVISION, content
        return (200 if is_found else 404), REVISION, content


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server
        server.shutdown()


FIND_MODELS_SCRIPT = """
import json, sys, time
from sonic_ros.errors import InputError
from sonic_ros.policy.describe import describe_files
from sonic_ros.policy.model import find_model, get_default_simulation_model
results = [get_default_simulation_model()]
retry_delays = []
time.sleep = retry_delays.append
for name in sys.argv[1:]:
    try:
        results.append("\\n".join(describe_files(find_model(name))))
    except InputError as error:
        results.append(str(error))
print(json.dumps([*results, retry_delays]))
"""


def find_models_in_subprocess(hub_port, hf_home, *model_names):
    """Return the initial default model, each model's file list or error message, and the delays between retries."""
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub_port}",
        "HF_HOME": str(hf_home),
        "NO_PROXY": "127.0.0.1",
    }
    command = [sys.executable, "-c", FIND_MODELS_SCRIPT, *model_names]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_release_is_downloaded_once_and_then_loads_offline(hub, tmp_path):
    model_names = ("sonic", "sonic-v1.1")
    default_model, *descriptions, error_message, _ = find_models_in_subprocess(
        hub.server_port, tmp_path, *model_names, "sonic-low-latency"
    )
    assert default_model == "starter"
    assert descriptions[0].count(f"huggingface.co/nvidia/GEAR-SONIC, revision {REVISION}") == 4
    assert hashlib.sha256((STARTER_DIRECTORY / ENCODER_FILENAME).read_bytes()).hexdigest() in descriptions[0]
    assert f"{REVISION}/sonic_v1_1/{DECODER_FILENAME}" in descriptions[1]
    assert "401" in error_message
    assert "hf auth login" in error_message
    # Only the first file may be requested from the latest revision: the others must match its commit.
    assert {path for path in hub.requested_paths if "/main/" in path} == {
        f"/nvidia/GEAR-SONIC/resolve/main/{CONFIG_FILENAME}"
    }
    hub.requested_paths.clear()
    assert find_models_in_subprocess(hub.server_port, tmp_path, *model_names) == ["sonic", *descriptions, []]
    assert hub.requested_paths == []


def test_download_fails_without_retries_if_hub_is_unreachable(tmp_path):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        port = non_listening_socket.getsockname()[1]
        _, message, retry_delays = find_models_in_subprocess(port, tmp_path, "sonic")
    assert message.startswith(f"Cannot download {CONFIG_FILENAME} from huggingface.co/nvidia/GEAR-SONIC")
    assert "`starter`" in message
    assert retry_delays == []
