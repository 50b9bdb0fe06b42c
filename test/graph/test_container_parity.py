"""One recording of upstream, through the components and the tick of a real container."""

import secrets

import numpy as np
import pytest
import rclpy

from parity.replay import GOLDEN, PARITY_DIRECTORY, replay_scenario
from sonic_ros.launching.composition import load_component_specs
from sonic_ros.launching.options import Options
from sonic_ros.nodes.components.lowcmd_writer.control_loop import ControlLoop
from sonic_ros.nodes.composition.component import ContainerContext
from sonic_ros.nodes.composition.container import Container
from sonic_ros.nodes.controller import STAGE_HOSTS
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.pipeline.composition import merge_stage_entries
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.robot.serialization import LowCmd

SCENARIO_DIRECTORY = GOLDEN / "planner_keyboard"


class ContainerController:
    """The part of `Controller`'s interface that the replay uses.

    Attributes:
        sent_targets: By tick, the joint targets of the LowCmd that `lowcmd_writer` has published.
    """

    def __init__(self, node, model_spec, engine, settings, clips, *, planner_spec, stages):
        options = Options(
            namespace=node.get_namespace(),
            lockstep=True,
            autostart=False,
            hands="none",
            params_file=str(PARITY_DIRECTORY / "upstream.yaml"),
        )
        self.runtime = Runtime(options)
        assert vars(settings).items() <= vars(self.runtime.settings).items()
        resources = StageResources(
            model_spec=model_spec, settings=self.runtime.settings, clips=clips, planner_spec=planner_spec
        )
        resources.policy_engine = engine
        context = ContainerContext(self.runtime, CallQueue(), has_other_container=False)
        self.container = Container(node, context, resources, STAGE_HOSTS)
        builtin_specs = {spec.name: spec for spec in load_component_specs(options)}
        self.stages = {
            name: self.container.load_component(spec).component.stage
            for name, spec in merge_stage_entries(builtin_specs, stages).items()
        }
        self._control_loop = ControlLoop(self.container)
        self.bus = self.container.bus
        self.writer = self.stages["lowcmd_writer"]
        self.builder = self.stages["observation_builder"]
        self.commands = self.builder.commands
        self.machine = self.writer.machine
        self.prepare = self.writer.prepare
        self.sent_targets = {}

    def step(self, state, now):
        tick = self.bus.tick
        self._control_loop.run_tick(state, now)
        lowcmd = LowCmd()
        assert lowcmd.deserialize(self._control_loop.writer.repeater.serialized_command)
        self.sent_targets[tick] = lowcmd.q


@pytest.fixture
def node():
    context = rclpy.Context()
    rclpy.init(args=[], context=context)
    yield rclpy.create_node("controller", namespace=f"/test_{secrets.token_hex(4)}", context=context)
    rclpy.shutdown(context=context)


def test_container_matches_upstream(node):
    controllers = []

    def create_controller(*arguments, **keywords):
        controllers.append(ContainerController(node, *arguments, **keywords))
        return controllers[-1]

    local_arrays = replay_scenario(SCENARIO_DIRECTORY, create_controller=create_controller)
    (controller,) = controllers
    controller.runtime.request_stop()
    controller.container.close()

    upstream_arrays = dict(np.load(SCENARIO_DIRECTORY / "trace.npz"))
    planner_names = [name for name in upstream_arrays if name.startswith("planner_in_")]
    for name in ("encoder_input", "decoder_input", "planner_call_tick", *planner_names):
        np.testing.assert_allclose(local_arrays[name], upstream_arrays[name], rtol=0, atol=1e-5, err_msg=name)
    # On its stop tick upstream repeats the last target, whereas sonic_ros damps.
    ticks = np.flatnonzero(upstream_arrays["lowcmd_sent"][:-1])
    sent_targets = [controller.sent_targets[tick] for tick in ticks]
    np.testing.assert_allclose(sent_targets, upstream_arrays["lowcmd_q"][ticks], rtol=0, atol=1e-6)
