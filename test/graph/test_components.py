"""User components in the container of `sonic sim`, and the container's services."""

import os

import numpy as np
import pytest
import yaml
from composition_interfaces.srv import ListNodes, LoadNode, UnloadNode
from geometry_msgs.msg import Twist, Vector3
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_msgs.msg import Float64
from unitree_hg.msg import LowCmd

from sonic_ros.msg import Action, Tick
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.policy.actions import ActionMap
from sonic_ros.robot import serialization
from sonic_ros.srv import Prepare
from support.paths import ROOT
from support.robots import FAULT_INJECTION_ENVIRONMENT, is_damping

EXAMPLE_FILE = ROOT / "examples/action_limiter.yaml"
EXAMPLE_LIMIT = 1.0
RAW_ACTION_REMAPPING = {"sonic/action": "sonic/raw_action"}
RELAY_ENTRY = {"plugin": "injected_components:ActionRelay"}
CONSTANT_DECODER = "injected_components:ConstantDecoder"
FAULTY_CONSTRUCTOR = "injected_components:FaultyConstructor"
BUILTIN_NAMES = ["lowcmd_writer", "observation_builder", "encoder", "decoder", "reporter"]
RELAXED_FALL_PARAMETERS = {"guards.fall_tilt": 4.0, "guards.joint_speed": 1000.0}


def launch_components(launch, directory, entries, *arguments, params=None):
    """Launch a simulation without a planner. `directory` is added to the path, for its entry points."""
    components_file = directory / "components.yaml"
    components_file.write_text(yaml.safe_dump(entries, sort_keys=False))
    python_path = os.pathsep.join([FAULT_INJECTION_ENVIRONMENT["PYTHONPATH"], str(directory)])
    arguments = ("--planner", "none", "--components", components_file, *arguments)
    return launch("sim", *arguments, params=params, env={"PYTHONPATH": python_path})


def convert_parameters(values):
    return [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]


def set_fault(graph, node_name, fault):
    parameters = convert_parameters({"fault": fault})
    response = graph.call_service(f"{node_name}/set_parameters", SetParameters, parameters=parameters)
    assert response.results[0].successful


def load_node(graph, plugin, parameters=None, container="controller", **fields):
    parameters = convert_parameters(parameters or {})
    service_name = f"{container}/_container/load_node"
    return graph.call_service(service_name, LoadNode, plugin_name=plugin, parameters=parameters, **fields)


def list_nodes(graph, container="controller"):
    """Return the components' IDs by name."""
    response = graph.call_service(f"{container}/_container/list_nodes", ListNodes)
    names = [name.removeprefix(f"{graph.namespace}/") for name in response.full_node_names]
    return dict(zip(names, response.unique_ids, strict=True))


def unload_node(graph, name, container="controller"):
    unique_id = list_nodes(graph, container)[name]
    return graph.call_service(f"{container}/_container/unload_node", UnloadNode, unique_id=unique_id)


def read_targets(tick):
    command = serialization.LowCmd()
    assert command.deserialize(tick.lowcmd.tobytes())
    return command.q


def wait_for_policy_tick(graph, ticks):
    return graph.wait_until(
        lambda: next((tick for tick in ticks[:] if tick.policy_ran), None), "a tick of the policy"
    )


def assert_example_clips_command(graph):
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    raw_actions = graph.collect_messages("sonic/raw_action", Action, QUEUED_QOS)

    def find_clipped_tick():
        ticks_by_index = {tick.tick: tick for tick in ticks[:] if "networks" not in tick.guards}
        for raw_action in raw_actions[:]:
            if np.abs(raw_action.values).max() > EXAMPLE_LIMIT + 0.1 and raw_action.tick in ticks_by_index:
                return ticks_by_index[raw_action.tick], np.array(raw_action.values)
        return None

    tick, raw_values = graph.wait_until(find_clipped_tick, "an action above the limit")
    expected_targets = ActionMap().compute_targets(np.clip(raw_values, -EXAMPLE_LIMIT, EXAMPLE_LIMIT))
    np.testing.assert_allclose(read_targets(tick), expected_targets, atol=1e-6)
    assert np.abs(read_targets(tick) - ActionMap().compute_targets(raw_values)).max() > 0.005


class TestExample:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        # Parallel tests compete for the ZMQ output's port, which would log a warning.
        arguments = ("--components", EXAMPLE_FILE, "--motion", "walk", "--output", "none")
        return launch_for_class("sim", "--lockstep", *arguments)

    def test_limiter_changes_motor_command(self, graph):
        assert_example_clips_command(graph)

    def test_container_lists_components_in_load_order(self, graph):
        assert list(list_nodes(graph)) == [*BUILTIN_NAMES[:4], "planner", "reporter", "action_limiter"]

    @pytest.mark.parametrize(
        ("topic", "publisher_name", "subscriber_names"),
        [
            ("sonic/control_state", "lowcmd_writer", {"observation_builder"}),
            ("sonic/observation", "observation_builder", {"encoder", "decoder", "reporter"}),
            ("sonic/token", "encoder", {"decoder"}),
            ("sonic/raw_action", "decoder", {"action_limiter"}),
            ("sonic/action", "action_limiter", {"lowcmd_writer"}),
            ("sonic/plan_request", "observation_builder", {"planner"}),
            ("sonic/plan", "planner", {"observation_builder"}),
        ],
    )
    def test_graph_shows_stage_topic(self, graph, topic, publisher_name, subscriber_names):
        def list_node_names(get_endpoints):
            return {endpoint.node_name for endpoint in get_endpoints(f"{graph.namespace}/{topic}")} - {
                "probe"
            }

        graph.wait_until(
            lambda: (
                list_node_names(graph.node.get_publishers_info_by_topic) == {publisher_name}
                and list_node_names(graph.node.get_subscriptions_info_by_topic) == subscriber_names
            ),
            f"the endpoints of {topic}",
        )

    def test_outside_publisher_matches_no_stage_subscription(self, graph):
        graph.wait_for_state("active")
        publisher = graph.node.create_publisher(Action, "sonic/action", 1)
        graph.wait_until(lambda: graph.node.count_subscribers("sonic/action"), "the subscription")
        graph.wait_sim_time(1, lambda: publisher.publish(Action(values=[9.0] * 29, token=[0.0] * 64)))
        assert publisher.get_subscription_count() == 0
        output = graph.read_output()
        assert "incompatible" not in output
        # A late first state warns before the ramp.
        assert "WARN" not in output.split("The controller is ramping")[1]

    def test_load_and_unload_are_rejected_while_active(self, graph):
        graph.wait_for_state("active")
        for response in (load_node(graph, CONSTANT_DECODER), unload_node(graph, "action_limiter")):
            assert not response.success
            assert "the controller is active" in response.error_message


class TestFaults:
    """One simulation, with a relay before the command and three observers after it."""

    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class, tmp_path_factory):
        directory = tmp_path_factory.mktemp("plugins")
        distribution = directory / "observers-1.0.dist-info"
        distribution.mkdir()
        (distribution / "METADATA").write_text("Name: observers\nVersion: 1.0\n")
        (distribution / "entry_points.txt").write_text(
            "[sonic_ros.components]\ninstalled_observer = injected_components:ActionObserver\n"
        )
        entries = {"decoder": {"remappings": RAW_ACTION_REMAPPING}, "relay": RELAY_ENTRY}
        entries["planner"] = {"plugin": "injected_components:RejectingPlanner"}
        for fault in ("callback", "timer", "loan_in_timer"):
            entries[f"{fault}_observer"] = {"plugin": "installed_observer"}
        graph = launch_components(launch_for_class, directory, entries, "--lockstep")
        graph.wait_for_state("active")
        return graph

    def test_entry_point_component_has_ordinary_topics_and_services(self, graph):
        values = graph.collect_messages("timer_observer/value", Float64)
        graph.wait_until(
            lambda: values and values[-1].data == 2.5,
            "the echoed value",
            lambda: graph.publish_message("timer_observer/input", Float64(data=2.5)),
        )
        assert graph.call_service("timer_observer/ping").success

    def test_listed_planner_runs_without_planner_file(self, graph):
        graph.wait_until(
            lambda: any("injected planner error" in str(status.warnings) for status in graph.statuses[:]),
            "the planner's error",
            lambda: graph.publish_message("cmd_vel", Twist(linear=Vector3(x=0.3))),
        )

    @pytest.mark.parametrize(
        ("fault", "expected_text"),
        [
            ("callback", "ValueError: injected fault"),
            ("timer", "ValueError: injected fault"),
            ("loan_in_timer", "RuntimeError: borrow_loan was called outside the control loop"),
        ],
    )
    def test_exception_after_command_disables_only_that_component(self, graph, fault, expected_text):
        name = f"{fault}_observer"
        values = graph.collect_messages(f"{name}/value", Float64)
        graph.wait_until(lambda: values, "a value")
        set_fault(graph, name, fault)
        prefix = f"component: {name} raised {expected_text}"
        (warning,) = graph.wait_until(
            lambda: [text for text in graph.status.warnings if text.startswith(prefix)], "the warning"
        )
        assert warning.endswith("it is disabled")
        graph.wait_sim_time(0.3)
        value_count = len(values)
        graph.wait_sim_time(0.3)
        assert len(values) == value_count
        assert graph.status.state == "active"

    @pytest.mark.parametrize(
        ("fault", "expected_guard", "expected_cause"),
        [
            ("nan", "invalid_action", "not finite"),
            ("raise", "component", "relay raised ValueError: injected fault"),
            ("drop", "networks", "no action arrives"),
        ],
    )
    def test_fault_before_command_damps(self, graph, fault, expected_guard, expected_cause):
        if graph.status.state == "damping":
            set_fault(graph, "relay", "")
            assert graph.call_service("sim/reset").success
            assert graph.call_service("sonic/reset").success
        graph.wait_for_state("active")
        lowcmds = graph.collect_messages("sim/lowcmd", LowCmd, QUEUED_QOS, raw=True)
        graph.wait_until(lambda: lowcmds, "a command")
        set_fault(graph, "relay", fault)
        status = graph.wait_for_state("damping")
        assert status.fault == expected_guard
        assert expected_cause in status.cause
        graph.wait_until(lambda: is_damping(lowcmds[-1]), "damping")
        assert not all(list(map(is_damping, lowcmds[:])))  # `is_damping` also asserts that each is finite


class TestLoading:
    """One simulation, which waits until the last test."""

    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class, tmp_path_factory):
        directory = tmp_path_factory.mktemp("plugins")
        graph = launch_components(launch_for_class, directory, {}, "--lockstep", "--autostart", "false")
        graph.wait_for_state("waiting")
        return graph

    @pytest.mark.parametrize(
        ("plugin", "parameters", "fields", "expected_message"),
        [
            ("missing_module:Missing", {}, {}, "No module named 'missing_module'"),
            (FAULTY_CONSTRUCTOR, {"fault": "raise"}, {}, "ValueError: injected fault"),
            (FAULTY_CONSTRUCTOR, {"fault": "on_connect"}, {}, "ValueError: injected fault"),
            (FAULTY_CONSTRUCTOR, {"fault": "lowcmd"}, {}, "Only lowcmd_writer may publish LowCmd"),
            (FAULTY_CONSTRUCTOR, {"fault": 1}, {}, "must be of type str"),
            (
                FAULTY_CONSTRUCTOR,
                {},
                {"node_name": "lowcmd_writer"},
                "already has a node named lowcmd_writer",
            ),
            (FAULTY_CONSTRUCTOR, {}, {"remap_rules": ["sonic/action"]}, "expected FROM:=TO"),
            (CONSTANT_DECODER, {}, {}, "constant_decoder and decoder both publish"),
            ("sonic_ros.nodes.components.lowcmd_writer.node:LowCmdWriter", {}, {}, "only at start-up"),
        ],
    )
    def test_failed_load_changes_nothing(self, graph, plugin, parameters, fields, expected_message):
        response = load_node(graph, plugin, parameters, **fields)
        assert not response.success
        assert expected_message in response.error_message
        assert list(list_nodes(graph)) == BUILTIN_NAMES

    def test_request_sets_name_namespace_and_remapping(self, graph):
        namespace = f"{graph.namespace}/inner"
        response = load_node(
            graph,
            FAULTY_CONSTRUCTOR,
            {"unused": 1},
            node_name="spare",
            node_namespace=namespace,
            remap_rules=["sonic/spare_action:=renamed"],
        )
        assert response.full_node_name == f"{namespace}/spare"
        graph.wait_until(lambda: graph.node.count_publishers("inner/renamed"), "the remapped publisher")
        graph.wait_until(lambda: "spare: There is no parameter unused" in graph.status.notice, "the notice")
        assert unload_node(graph, "inner/spare").success
        graph.wait_until(lambda: not graph.node.count_publishers("inner/renamed"), "the publisher's removal")

    @pytest.mark.parametrize("name", ["lowcmd_writer", "observation_builder", "reporter"])
    def test_permanent_component_cannot_be_unloaded(self, graph, name):
        assert f"{name} cannot be unloaded" in unload_node(graph, name).error_message

    def test_prepare_is_rejected_until_unloaded_decoder_is_replaced(self, graph):
        assert unload_node(graph, "decoder").success
        response = graph.call_service("sonic/prepare", Prepare, supported=True)
        assert f"nothing publishes {graph.namespace}/sonic/action" in response.message
        assert load_node(graph, CONSTANT_DECODER, {"value": 0.25}).success
        assert "constant_decoder" in list_nodes(graph)
        ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
        assert graph.call_service("sonic/prepare", Prepare, supported=True).success
        graph.wait_for_state("ready")
        assert graph.call_service("sonic/start").success
        expected_targets = ActionMap().compute_targets(np.full(29, 0.25))
        np.testing.assert_allclose(
            read_targets(wait_for_policy_tick(graph, ticks)), expected_targets, atol=1e-6
        )


class TestRealTime:
    """One simulation with a user's decoder, which cannot balance the robot."""

    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class, tmp_path_factory):
        entries = {
            "decoder": {
                "plugin": CONSTANT_DECODER,
                "parameters": {"value": 1},  # an integer for a float
                "remappings": RAW_ACTION_REMAPPING,
            },
            "relay": RELAY_ENTRY,
        }
        params = {"guards.stall_timeout": 1.0, **RELAXED_FALL_PARAMETERS}
        graph = launch_components(
            launch_for_class, tmp_path_factory.mktemp("plugins"), entries, params=params
        )
        graph.ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
        return graph

    def test_listed_decoder_replaces_builtin_decoder(self, graph):
        expected_targets = ActionMap().compute_targets(np.ones(29))
        tick = wait_for_policy_tick(graph, graph.ticks)
        np.testing.assert_allclose(read_targets(tick), expected_targets, atol=1e-6)

    def test_damping_continues_during_slow_load(self, graph):
        graph.wait_for_state("active")
        assert graph.call_service("sonic/damp").success
        assert load_node(graph, FAULTY_CONSTRUCTOR, {"fault": "slow"}).success
        index = graph.wait_until(
            lambda: next(
                (index for index, tick in enumerate(graph.ticks[:]) if "load_node" in str(tick.inputs)), None
            ),
            "the tick after the load",
        )
        next_tick = graph.ticks[index]
        assert next_tick.commands_sent - graph.ticks[index - 1].commands_sent > 50  # of 1000 without CPU load
        assert is_damping(next_tick.lowcmd.tobytes())
        assert graph.status.fault == "operator"
        assert graph.call_service("sim/reset").success
        assert graph.call_service("sonic/reset").success
        graph.wait_for_state("ramping")

    def test_repeater_damps_when_component_hangs(self, graph):
        graph.wait_for_state("active")
        graph.find_child("watchdog").kill()
        lowcmds = graph.collect_messages("sim/lowcmd", LowCmd, QUEUED_QOS, raw=True)
        graph.wait_until(lambda: lowcmds and not is_damping(lowcmds[-1]), "a target")
        set_fault(graph, "relay", "hang")
        graph.wait_until(lambda: all(map(is_damping, lowcmds[-50:])), "repeated damping")


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [
        (
            {"spare": {"plugin": FAULTY_CONSTRUCTOR, "parameters": {"fault": "raise"}}},
            "Cannot load spare. It raised ValueError: injected fault",
        ),
        (
            {"spare": {"plugin": FAULTY_CONSTRUCTOR, "parameters": {"falt": "raise"}}},
            "Cannot load spare. There is no parameter falt",
        ),
        (
            {"decoder": {"remappings": {"sonic/acton": "sonic/action"}}},
            "Cannot load decoder. The remapping of sonic/acton matches none",
        ),
        ({"decoder": {"remappings": RAW_ACTION_REMAPPING}}, "/sonic/action, which nothing publishes"),
    ],
    ids=["constructor", "parameter", "unused_remapping", "dangling_remapping"],
)
def test_invalid_listed_component_exits_before_any_command(launch, tmp_path, entries, expected_message):
    graph = launch_components(launch, tmp_path, entries, "--lockstep")
    lowcmds = graph.collect_messages("sim/lowcmd", LowCmd, QUEUED_QOS, raw=True)
    assert graph.wait_for_exit() == 2
    assert expected_message in graph.read_output()
    assert not lowcmds


def test_hosted_decoder_feeds_local_limiter(launch):
    arguments = (
        "--remote",
        "policy",
        "--model",
        "starter",
        "--planner",
        "none",
        "--components",
        EXAMPLE_FILE,
    )
    graph = launch("sim", "--lockstep", "--motion", "walk", *arguments)
    graph.wait_until(lambda: "sonic/raw_action" in graph.status.notice, "the rejected prepare")
    assert "sonic host" in graph.status.notice
    launch("host", *arguments, namespace=graph.namespace)
    assert_example_clips_command(graph)
    assert list(list_nodes(graph, "host")) == ["encoder", "decoder"]
    assert "the controller is active" in unload_node(graph, "decoder", "host").error_message


def test_hosted_decoder_is_replaced_while_controller_waits(launch):
    arguments = ("--remote", "policy", "--model", "starter", "--planner", "none")
    graph = launch("sim", "--lockstep", "--autostart", "false", *arguments)
    launch("host", *arguments, namespace=graph.namespace, env=FAULT_INJECTION_ENVIRONMENT)
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    graph.wait_for_state("waiting")
    graph.wait_until(lambda: unload_node(graph, "decoder", "host").success, "the unload")
    assert load_node(graph, CONSTANT_DECODER, {"value": 0.25}, "host").success
    graph.wait_until(lambda: graph.call_service("sonic/prepare", Prepare, supported=True).success, "prepare")
    graph.wait_for_state("ready")
    assert graph.call_service("sonic/start").success
    graph.wait_until(lambda: ticks and set(ticks[-1].action) == {0.25}, "the hosted decoder's action")


def test_local_decoder_takes_over_from_absent_host(launch):
    arguments = ("--lockstep", "--autostart", "false", "--remote", "policy", "--planner", "none")
    graph = launch("sim", *arguments, env=FAULT_INJECTION_ENVIRONMENT)
    graph.wait_for_state("waiting")
    assert load_node(graph, CONSTANT_DECODER).success

    def list_subscriber_names(topic):
        endpoints = graph.node.get_subscriptions_info_by_topic(f"{graph.namespace}/{topic}")
        return {endpoint.node_name for endpoint in endpoints}

    graph.wait_until(
        lambda: (
            "stage_gateway" in list_subscriber_names("sonic/token")
            and list_subscriber_names("sonic/action") == {"lowcmd_writer"}
        ),
        "the gateway to receive the token instead of the action",
    )
    response = graph.call_service("sonic/prepare", Prepare, supported=True)
    assert "/sonic/token, which constant_decoder needs" in response.message
