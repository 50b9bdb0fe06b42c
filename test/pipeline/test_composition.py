"""The validation of a list of stages, and its use by `sonic eval` and `sonic replay`."""

import json
import re
import sys

import pytest
import yaml

from sonic_ros.cli.main import main
from sonic_ros.errors import InputError
from support.paths import ROOT
from support.rig import create_stub_controller
from support.stages import ActionFilter, ActionListener, create_filter_entries


class FailingStage(ActionListener):
    def __init__(self, options):
        raise ZeroDivisionError("injected fault")


class FailingConnection(ActionListener):
    def on_connect(self):
        raise ZeroDivisionError("injected fault")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"decodr": {}}, "decodr is not a built-in component"),
        ({"my stage": {}}, "not a valid component name"),
        ({"decoder": None}, "expected a mapping"),
        ({"decoder": {"remaps": {}}}, "unknown key 'remaps'"),
        ({"decoder": {"remappings": ["a:=b"]}}, "decoder.remappings is ['a:=b']; expected a mapping"),
        ({"decoder": {"remappings": {"a": 1}}}, "expected two topic names"),
        ({"decoder": {"remappings": {"sonic/action": "typo"}}}, "sonic/action, which nothing publishes"),
        ({"decoder": {"remappings": {"sonic/action": "sonic/token"}}}, "carries Token, not Action"),
        ({"lowcmd_writer": {"plugin": ActionFilter}}, "lowcmd_writer cannot be replaced"),
        (
            {"observation_builder": {"parameters": {"cmd_vel": {"max_forwad": 1.0}}}},
            "no parameter cmd_vel.max_forwad",
        ),
        ({"filter": {"plugin": ActionFilter}}, "filter and decoder both publish sonic/action"),
        ({"extra": {"plugin": "no_such_module:Stage"}}, "No module named 'no_such_module'"),
        ({"extra": {"plugin": "no_such_entry_point"}}, "neither module:Class nor an entry point"),
        ({"extra": {"plugin": "json:JSONDecoder"}}, "not a subclass of Stage or Component"),
        ({"extra": {"plugin": FailingStage}}, "Cannot load extra. It raised ZeroDivisionError"),
        ({"extra": {"plugin": FailingConnection}}, "Cannot load extra. extra raised ZeroDivisionError"),
        ({"extra": {"plugin": ActionListener, "remappings": {"action": "raw"}}}, "no topic action to remap"),
        (create_filter_entries(ofset=1.0), "There is no parameter ofset"),
        (create_filter_entries(offset="1"), "must be of type float"),
    ],
)
def test_invalid_list_is_rejected_with_its_cause(stages, message):
    with pytest.raises(InputError, match=re.escape(message)):
        create_stub_controller(stages=stages)


def test_parameters_of_a_builtin_stage_reach_the_settings():
    stages = {"observation_builder": {"parameters": {"cmd_vel": {"max_forward": 0.25}}}}
    assert create_stub_controller(stages=stages).settings.cmd_vel.max_forward == 0.25


def write_components_file(directory, entries):
    path = directory / "components.yaml"
    path.write_text(yaml.safe_dump(entries))
    return str(path)


def test_eval_runs_a_stage_from_beside_the_components_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "local_stages.py").write_text("from support.stages import ActionFilter\n")
    entries = create_filter_entries(offset=float("nan"))
    entries["action_filter"]["plugin"] = "local_stages:ActionFilter"
    arguments = ["eval", "--model", "starter", "--motion", "wave", "--seconds", "0.1", "--json"]
    assert main([*arguments, "--components", write_components_file(tmp_path, entries)]) == 1
    assert "invalid_action" in json.loads(capsys.readouterr().out)["guards"]


@pytest.mark.parametrize(("offset", "expected_status"), [(0.0, 0), (0.1, 1)])
def test_replay_runs_a_user_stage(tmp_path, monkeypatch, offset, expected_status):
    monkeypatch.setattr(sys, "path", list(sys.path))
    components_file = write_components_file(tmp_path, create_filter_entries(offset=offset))
    recording = str(ROOT / "test/recordings/format_2.mcap")
    assert main(["replay", recording, "--components", components_file]) == expected_status
