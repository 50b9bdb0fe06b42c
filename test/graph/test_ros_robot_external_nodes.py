"""Launching robot_state_publisher and rviz2, replaced by stubs that only parse their ROS arguments."""

import json
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from tf2_msgs.msg import TFMessage

from sonic_ros.launching.options import Options
from sonic_ros.launching.processes import plan_processes
from sonic_ros.monitoring.frames import build_robot_description

STUB_SOURCE = """#!{python}
import json, pathlib, signal, sys
import rclpy
rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
node = rclpy.create_node("{name}", automatically_declare_parameters_from_overrides=True)
config = {{name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()}}
config |= {{"argv": sys.argv[1:], "joints": node.resolve_topic_name("joint_states")}}
temporary_path = pathlib.Path(__file__).with_name(node.get_namespace().split("/")[-1])
temporary_path.write_text(json.dumps(config))
temporary_path.rename(temporary_path.with_suffix(".json"))
signal.pause()
"""


class StubRun(NamedTuple):
    """The observations of one completed simulation with the stubs installed."""

    namespace: str  # without the leading slash
    robot_config: dict
    reference_config: dict
    rviz_config: dict
    rviz_layout: dict
    tf_child_frames: set
    static_tf_publisher_count: int
    description_publisher_count: int
    exit_status: int
    running_children: list


def install_stub(install_prefix, name):
    executable = install_prefix / "lib" / name / name
    executable.parent.mkdir(parents=True)
    executable.write_text(STUB_SOURCE.format(python=sys.executable, name=name))
    executable.chmod(0o755)
    index_directory = install_prefix / "share/ament_index/resource_index/packages"
    index_directory.mkdir(parents=True, exist_ok=True)
    (index_directory / name).touch()


@pytest.fixture(scope="module")
def stub_run(launch_for_module, tmp_path_factory):
    install_prefix = tmp_path_factory.mktemp("ros")
    install_stub(install_prefix, "robot_state_publisher")
    install_stub(install_prefix, "rviz2")
    environment = {"AMENT_PREFIX_PATH": f"/nonexistent:{install_prefix}"}
    graph = launch_for_module(
        "sim", "--lockstep", "--rviz", "--ros-args", "-r", "joint_states:=joints", env=environment
    )
    namespace = graph.namespace[1:]
    tf_messages = graph.collect_messages("/tf", TFMessage)
    graph.wait_until(
        lambda: tf_messages and len(list(install_prefix.rglob("*.json"))) == 3, "the three external nodes"
    )

    def read_config(relative_stem):
        return json.loads((install_prefix / f"lib/{relative_stem}.json").read_text())

    rviz_config = read_config(f"rviz2/{namespace}")
    return StubRun(
        namespace=namespace,
        robot_config=read_config(f"robot_state_publisher/{namespace}"),
        reference_config=read_config("robot_state_publisher/target"),
        rviz_config=rviz_config,
        rviz_layout=yaml.safe_load(Path(rviz_config["argv"][1]).read_text())["Visualization Manager"],
        tf_child_frames={transform.child_frame_id for transform in tf_messages[-1].transforms},
        static_tf_publisher_count=graph.node.count_publishers("/tf_static"),
        description_publisher_count=graph.node.count_publishers(f"/{namespace}/robot_description"),
        exit_status=graph.wait_for_exit(signal.SIGINT),
        running_children=graph.get_running_children(),
    )


def test_robot_state_publisher_receives_the_robot_description(stub_run):
    config = stub_run.robot_config
    assert config["robot_description"] == build_robot_description(has_hands=False)
    assert config["joints"] == f"/{stub_run.namespace}/joints"
    assert config["frame_prefix"] == f"{stub_run.namespace}/"
    assert config["use_sim_time"]


def test_reference_state_publisher_receives_the_reference_description(stub_run):
    config = stub_run.reference_config
    assert config["robot_description"] == build_robot_description(has_hands=False, is_reference=True)
    assert config["joints"] == f"/{stub_run.namespace}/sonic/target/joint_states"
    assert config["frame_prefix"] == f"{stub_run.namespace}/target/"
    assert config["use_sim_time"]


def test_rviz_layout_uses_the_frame_prefix(stub_run):
    layout = stub_run.rviz_layout
    tf_prefixes = [display["TF Prefix"] for display in layout["Displays"] if "TF Prefix" in display]
    assert layout["Global Options"]["Fixed Frame"] == f"{stub_run.namespace}/odom"
    assert tf_prefixes == [stub_run.namespace, f"{stub_run.namespace}/target"]
    assert stub_run.rviz_config["use_sim_time"]


def test_monitor_publishes_no_link_transforms_if_state_publisher_is_installed(stub_run):
    child_frames = {frame.removeprefix(f"{stub_run.namespace}/") for frame in stub_run.tf_child_frames}
    assert child_frames == {"base_link", "base_footprint", "target/base_link"}
    assert stub_run.static_tf_publisher_count == 0
    assert stub_run.description_publisher_count == 0


def test_sigint_stops_the_external_nodes(stub_run):
    assert stub_run.exit_status == 0
    assert not stub_run.running_children


def test_missing_external_node_is_reported_in_one_line(monkeypatch, capsys):
    monkeypatch.delenv("AMENT_PREFIX_PATH", raising=False)
    processes = plan_processes(Options(model="starter", record="", rviz=True))
    assert [process.name for process in processes] == ["controller", "simulator", "monitor", "watchdog"]
    _, state_publisher_line, rviz_line = capsys.readouterr().out.splitlines()
    assert "robot_state_publisher is not installed" in state_publisher_line
    assert "rviz2" in rviz_line
