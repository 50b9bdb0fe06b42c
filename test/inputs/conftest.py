import pytest

from sonic_ros import Controller
from sonic_ros.sim.robot import SimulatedG1
from support.rig import Rig, create_stub_controller


@pytest.fixture(scope="session")
def robot():
    return SimulatedG1()


@pytest.fixture
def make_sim_rig(robot):
    """A factory of rigs that run a real model on the simulated robot."""

    def create_rig(input_type="keyboard", model="starter"):
        return Rig(Controller.load(model, lockstep=True), input_type, robot)

    return create_rig


@pytest.fixture
def make_stub_rig():
    """A factory of rigs with stub networks and no simulation."""

    def create_rig(input_type="zmq", **controller_options):
        return Rig(create_stub_controller(**controller_options), input_type)

    return create_rig
