"""Fixtures and settings for all tests."""

import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from sonic_ros.launching import dds
from sonic_ros.launching.viewer_options import VIEWER_VARIABLE
from support import netns

# Humble always checks the types of message fields; later distributions only with this, read at import.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Redirect the user directories, disable the model hub and the default viewer, and restrict DDS to loopback."""
    home_directory = tmp_path_factory.mktemp("home")
    for variable in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "HF_HOME", "ROS_HOME"):
        os.environ[variable] = str(home_directory / variable.lower())
    os.environ["HF_ENDPOINT"] = "http://127.0.0.1:9"
    if os.environ.get(netns.NETNS_VARIABLE):
        netns.enable_interface("lo")
        os.environ["ROS_DOMAIN_ID"] = "0"  # the robot's domain
    else:
        os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 100)
    os.environ.update(dds.get_environment("lo"))
    for variable in ("DISPLAY", "WAYLAND_DISPLAY"):
        os.environ.pop(variable, None)
    os.environ[VIEWER_VARIABLE] = "none"


@contextlib.contextmanager
def _create_graph_factory(directory):
    from support.graph import Graph

    graphs = []

    def start_graph(*arguments, **options):
        graphs.append(Graph(directory / f"graph{len(graphs)}", *arguments, **options))
        return graphs[-1]

    try:
        yield start_graph
    finally:
        for graph in reversed(graphs):
            graph.close()


@pytest.fixture
def launch(tmp_path):
    """A factory: `launch("sim", "--lockstep")` starts `sonic` in a new ROS namespace and returns a `Graph`."""
    with _create_graph_factory(tmp_path) as start_graph:
        yield start_graph


@pytest.fixture(scope="class")
def launch_for_class(tmp_path_factory):
    """The `launch` factory, for graphs that the tests of a class share."""
    with _create_graph_factory(tmp_path_factory.mktemp("graphs")) as start_graph:
        yield start_graph


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory):
    """The `launch` factory, for graphs that the tests of a module share."""
    with _create_graph_factory(tmp_path_factory.mktemp("graphs")) as start_graph:
        yield start_graph
