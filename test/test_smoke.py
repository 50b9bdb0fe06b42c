"""Smoke tests of the whole package. test_legacy_python.py repeats them on Python 3.10."""

import importlib.util
import pkgutil

import pytest
from geometry_msgs.msg import Twist, Vector3

import sonic_ros
from support.paths import ROOT


def test_every_module_imports():
    module_names = {module.name for module in pkgutil.walk_packages([str(ROOT / "sonic_ros")], "sonic_ros.")}
    assert "sonic_ros.nodes.controller" in module_names
    # `__main__` runs the command. `description` needs ROS's `launch`, which has no wheel.
    module_names -= {"sonic_ros.__main__", "sonic_ros.launching.description"}
    if not importlib.util.find_spec("triton"):  # an optional dependency
        module_names.remove("sonic_ros.inference.backends.triton.kernels")
    for name in sorted(module_names):
        importlib.import_module(name)
    assert sonic_ros.__file__ == str(ROOT / "sonic_ros/__init__.py")


@pytest.mark.parametrize("directory", ["sonic_ros/launching", "launch", "examples", "benchmarks", "training"])
def test_scripts_compile(directory):
    paths = list((ROOT / directory).rglob("*.py"))
    assert paths
    for path in paths:
        compile(path.read_bytes(), path, "exec")


def test_message_fields_are_type_checked():
    with pytest.raises((AssertionError, TypeError), match="float"):
        Vector3(x=1)


def test_simulated_robot_walks_on_cmd_vel(launch):
    graph = launch("sim", "--lockstep", params={"cmd_vel.timeout": 3.0})
    graph.wait_for_state("active")
    twist = Twist(linear=Vector3(x=0.5))
    graph.wait_until(
        lambda: graph.get_ground_truth().pose.pose.position.x > 0.5,
        "0.5 m of walking",
        lambda: graph.publish_message("cmd_vel", twist),
    )
    assert graph.status.state == "active"
    assert graph.get_ground_truth().pose.pose.position.z > 0.6
