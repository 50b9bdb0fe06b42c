"""Which revision of a release is used, against a mock hub that has two commits."""

import http.server
import threading

import huggingface_hub.constants
import pytest

from sonic_ros.errors import InputError
from sonic_ros.policy.model import (
    CONFIG_FILENAME,
    DECODER_FILENAME,
    ENCODER_FILENAME,
    find_model,
    get_default_simulation_model,
)
from sonic_ros.policy.releases import HUB_REPOSITORY, PLANNER_FILENAME
from support.hub import HubHandler

OLD_COMMIT = "b" * 40
NEW_COMMIT = "a" * 40
SONIC_FILENAMES = [CONFIG_FILENAME, ENCODER_FILENAME, DECODER_FILENAME, PLANNER_FILENAME]
V1_1_FILENAMES = [
    f"sonic_v1_1/{filename}" for filename in (CONFIG_FILENAME, ENCODER_FILENAME, DECODER_FILENAME)
]


class MockHubHandler(HubHandler):
    """Serves `server.commits`. Each file contains its commit and its name."""

    def find_file(self):
        self.server.request_count += 1
        revision, _, filename = self.path.partition("/resolve/")[2].partition("/")
        commit = self.server.main_commit if revision == "main" else revision
        content = f"{commit} {filename}".encode()
        return (200 if filename in self.server.commits.get(commit, []) else 404), commit, content


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.commits = {OLD_COMMIT: SONIC_FILENAMES, NEW_COMMIT: SONIC_FILENAMES + V1_1_FILENAMES}
        server.main_commit = OLD_COMMIT
        server.request_count = 0
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,  # s; the default, whatever the environment sets
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server
        server.shutdown()


def get_commits(model):
    """Return the commits that the model's config, encoder and decoder come from."""
    files = find_model(model)
    return {path.read_text().split()[0] for path in (files.config, files.encoder, files.decoder)}


def test_later_release_downloads_and_cached_release_is_unchanged(hub):
    for filename in SONIC_FILENAMES:
        huggingface_hub.hf_hub_download(HUB_REPOSITORY, filename)
    hub.main_commit = NEW_COMMIT
    assert get_commits("sonic-v1.1") == {NEW_COMMIT}
    hub.request_count = 0
    assert get_commits("sonic") == {OLD_COMMIT}
    assert get_commits("sonic-v1.1") == {NEW_COMMIT}
    assert get_default_simulation_model() == "sonic"
    assert hub.request_count == 0


def test_interrupted_download_resumes_at_its_revision(hub):
    huggingface_hub.hf_hub_download(HUB_REPOSITORY, ENCODER_FILENAME)
    hub.main_commit = NEW_COMMIT
    assert get_commits("sonic-v1.1") == {NEW_COMMIT}
    assert get_commits("sonic") == {OLD_COMMIT}


def test_release_never_mixes_revisions(hub):
    huggingface_hub.hf_hub_download(HUB_REPOSITORY, ENCODER_FILENAME)
    hub.main_commit = NEW_COMMIT
    del hub.commits[OLD_COMMIT]
    assert get_commits("sonic") == {NEW_COMMIT}


def test_missing_release_is_not_reported_as_network_error(hub):
    with pytest.raises(InputError, match=r"does not have .*sonic_v1_1/") as exception_info:
        find_model("sonic-v1.1")
    assert "network" not in str(exception_info.value)
