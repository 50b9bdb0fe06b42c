"""The G1's ROS interface, observed from an external node. All tests share one simulation."""

import ast
import json
import re
import xml.etree.ElementTree as ET

import mujoco
import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import Twist, Vector3
from nav_msgs.msg import Odometry, Path
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.planning.velocity import VelocitySettings
from sonic_ros.robot.joints import NAMES
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.robot.rotations import IDENTITY, compute_gravity, compute_yaw, multiply_quats, rotate_vector
from sonic_ros.safety.guards import GUARD_NAMES
from sonic_ros.srv import Fault
from support.paths import ROOT

PERIODIC_TOPICS = {  # message type, frame, period in s
    "joint_states": (JointState, "", 0.02),
    "imu/data": (Imu, "imu_in_pelvis", 0.02),
    "torso_imu/data": (Imu, "imu_in_torso", 0.02),
    "odom": (Odometry, "odom", 0.02),
    "/tf": (TFMessage, "odom", 0.02),
    "/diagnostics": (DiagnosticArray, "", 1.0),
    "sonic/target/joint_states": (JointState, "", 0.02),
    "sonic/target/path": (Path, "base_footprint", 0.1),
    "sonic/target/markers": (MarkerArray, "base_link", 0.1),
}
PUBLISHED_TOPIC_TYPES = {
    "robot_description": "std_msgs/msg/String",
    "sonic/status": "sonic_ros/msg/Status",
    "sim/ground_truth": "nav_msgs/msg/Odometry",
    **{
        f"sonic/{name.lower()}": f"sonic_ros/msg/{name}"
        for name in ("Observation", "Token", "Action", "Plan")
    },
}
SUBSCRIBED_TOPIC_TYPES = {
    "cmd_vel": "geometry_msgs/msg/Twist",
    "sonic/locomotion": "sonic_ros/msg/Locomotion",
    "sonic/upper_body": "sensor_msgs/msg/JointState",
    "sonic/hands": "sensor_msgs/msg/JointState",
    **{
        f"sonic/targets/{name}": "geometry_msgs/msg/PoseStamped"
        for name in ("left_wrist", "right_wrist", "head")
    },
    "sonic/reference": "sonic_ros/msg/Reference",
    "sonic/external_token": "sonic_ros/msg/Token",
    "joy": "sensor_msgs/msg/Joy",
}
SERVICE_TYPES = {
    **{f"sonic/{name}": "std_srvs/srv/Trigger" for name in ("start", "halt", "damp", "reset")},
    "sonic/prepare": "sonic_ros/srv/Prepare",
    "sim/reset": "std_srvs/srv/Trigger",
    "sim/push": "sonic_ros/srv/Push",
    "sim/fault": "sonic_ros/srv/Fault",
    "sonic/play_motion/_action/send_goal": "sonic_ros/action/PlayMotion_SendGoal",
}


def get_header(message):
    elements = getattr(message, "transforms", None) or getattr(message, "markers", None) or [message]
    return elements[0].header


def to_nanoseconds(stamp):
    return stamp.sec * 10**9 + stamp.nanosec


def to_xyz(vector):
    return np.array([vector.x, vector.y, vector.z])


def to_wxyz(quat):
    return (quat.w, quat.x, quat.y, quat.z)


class TopicCapture:
    """The messages of every periodic topic while the robot walks along an arc.

    Attributes:
        messages: By topic, then by stamp in ns.
        sample: By topic, the messages of one tick during the walk.
        transforms: The dynamic transforms of that tick, and the static transforms.
        tf_tree: The same transforms by child frame, without the frame prefix.
    """

    def __init__(self, graph):
        self.graph = graph
        self.frame_prefix = f"{graph.namespace[1:]}/"
        graph.wait_for_state("active")
        message_types = {topic: message_type for topic, (message_type, _, _) in PERIODIC_TOPICS.items()}
        message_types["sim/ground_truth"] = Odometry
        serialized_messages = {
            topic: graph.collect_messages(topic, message_type, 100, raw=True)
            for topic, message_type in message_types.items()
        }
        self.clock_messages = graph.collect_messages("/clock", Clock, 100)
        self.descriptions = [
            graph.collect_messages(topic, String, LATCHED_QOS)
            for topic in ("robot_description", "sonic/target/robot_description")
        ]
        # The queue must hold the messages of both static publishers.
        static_qos = QoSProfile(depth=9, durability=LATCHED_QOS.durability)
        static_messages = graph.collect_messages("/tf_static", TFMessage, static_qos)
        twist = Twist(linear=Vector3(x=0.5), angular=Vector3(z=0.4))

        def publish_velocity():
            graph.publish_message("cmd_vel", twist)

        graph.wait_until(lambda: serialized_messages["odom"], "the monitor")
        graph.wait_until(
            lambda: graph.get_ground_truth().pose.pose.position.x > 0.5, "walking", publish_velocity
        )
        start_stamp = to_nanoseconds(graph.get_ground_truth().header.stamp)
        for messages in serialized_messages.values():
            messages.clear()
        graph.wait_until(
            lambda: min(map(len, serialized_messages.values())) > 3, "every topic", publish_velocity
        )
        graph.wait_until(lambda: len(static_messages) == 2 and all(self.descriptions), "the latched topics")
        graph.wait_until(lambda: graph.call_service("sonic/halt").success)
        for subscription in list(graph.node.subscriptions):
            if subscription.raw:
                subscription.callback = lambda _: None

        self.messages = {}
        for topic, message_type in message_types.items():
            messages = [deserialize_message(data, message_type) for data in serialized_messages[topic][:]]
            self.messages[topic] = {
                to_nanoseconds(get_header(message).stamp): message for message in messages
            }
        common_stamps = set.intersection(
            *(set(messages) for topic, messages in self.messages.items() if topic != "/diagnostics")
        )
        sample_stamp = min(stamp for stamp in common_stamps if stamp >= start_stamp)
        self.sample = {topic: messages.get(sample_stamp) for topic, messages in self.messages.items()}
        self.transforms = [
            transform
            for message in (self.sample["/tf"], *static_messages)
            for transform in message.transforms
        ]
        self.tf_tree = {
            transform.child_frame_id.removeprefix(self.frame_prefix): transform
            for transform in self.transforms
        }

    def compute_pose(self, frame, root_frame="odom"):
        if frame == root_frame:
            return np.zeros(3), IDENTITY
        edge = self.tf_tree[frame]
        parent_frame = edge.header.frame_id.removeprefix(self.frame_prefix)
        parent_position, parent_quat = self.compute_pose(parent_frame, root_frame)
        position = parent_position + rotate_vector(parent_quat, to_xyz(edge.transform.translation))
        return position, multiply_quats(parent_quat, to_wxyz(edge.transform.rotation))

    def get_topic_types(self, topic, endpoint_type="publishers"):
        node = self.graph.node
        endpoints = getattr(node, f"get_{endpoint_type}_info_by_topic")(node.resolve_topic_name(topic))
        return {endpoint.topic_type for endpoint in endpoints if endpoint.node_name != "probe"}


@pytest.fixture(scope="module")
def capture(launch_for_module):
    return TopicCapture(launch_for_module("sim", "--lockstep", params={"cmd_vel.timeout": 3.0}))


@pytest.fixture(scope="module")
def nav2_entries():
    return list(iter_entries(yaml.safe_load((ROOT / "config/nav2.yaml").read_text())))


def iter_entries(nested_mapping):
    for key, value in nested_mapping.items():
        if isinstance(value, dict):
            yield from iter_entries(value)
        yield key, value


def compute_mujoco_kinematics(joint_state):
    model = build_spec(has_body_collisions=False).compile()
    data = mujoco.MjData(model)
    data.qpos[:3] = 0
    for name, angle in zip(joint_state.name, joint_state.position, strict=True):
        data.joint(name).qpos = angle
    mujoco.mj_kinematics(model, data)
    return model, data


def try_set_monitor_parameter(graph, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    response = graph.call_service("monitor/set_parameters", SetParameters, parameters=parameters)
    return response.results[0].successful


def index_diagnostics(capture, diagnostic_array):
    name_prefix = f"{capture.frame_prefix}sonic: "
    return {status.name.removeprefix(name_prefix): status for status in diagnostic_array.status}


@pytest.mark.parametrize(("topic", "type_name"), PUBLISHED_TOPIC_TYPES.items())
def test_published_topic_has_the_documented_type(capture, topic, type_name):
    assert capture.graph.wait_until(lambda: capture.get_topic_types(topic), topic) == {type_name}


@pytest.mark.parametrize(("topic", "type_name"), SUBSCRIBED_TOPIC_TYPES.items())
def test_subscribed_topic_has_the_documented_type(capture, topic, type_name):
    assert capture.graph.wait_until(lambda: capture.get_topic_types(topic, "subscriptions"), topic) == {
        type_name
    }


def test_services_have_the_documented_types(capture):
    expected = {(f"{capture.graph.namespace}/{name}", type_name) for name, type_name in SERVICE_TYPES.items()}

    def list_services():
        return {
            (name, type_names[0]) for name, type_names in capture.graph.node.get_service_names_and_types()
        }

    capture.graph.wait_until(lambda: expected <= list_services(), "every service")


@pytest.mark.parametrize("topic", PERIODIC_TOPICS)
def test_periodic_topic_has_the_documented_frame_and_rate(capture, topic):
    _, frame, period = PERIODIC_TOPICS[topic]
    messages = capture.messages[topic]
    expected_frame_id = capture.frame_prefix + frame if frame else ""
    assert {get_header(message).frame_id for message in messages.values()} == {expected_frame_id}
    assert np.diff(sorted(messages)).min() == round(period * 1e9)  # CPU load can only lengthen an interval


def test_stamps_follow_the_simulated_clock(capture):
    clock_stamps = {to_nanoseconds(message.clock) for message in capture.clock_messages[:]}
    assert set(capture.messages["odom"]) & clock_stamps
    response = capture.graph.call_service("monitor/get_parameters", GetParameters, names=["use_sim_time"])
    assert response.values[0].bool_value


def test_tf_is_one_tree_of_every_link(capture):
    assert len(capture.tf_tree) == len(capture.transforms)  # no frame has two parents, or two publishers
    robot_links, reference_links = (
        {link.get("name") for link in ET.fromstring(messages[0].data).findall("link")}
        for messages in capture.descriptions
    )
    assert set(capture.tf_tree) == robot_links | {f"target/{link}" for link in reference_links} | {
        "base_footprint"
    }
    for frame in capture.tf_tree:
        assert np.isfinite(capture.compute_pose(frame)[0]).all()  # raises unless it is connected to odom


@pytest.mark.parametrize(
    ("topic", "link_prefix"), [("joint_states", ""), ("sonic/target/joint_states", "target/")]
)
def test_tf_link_poses_match_mujoco(capture, topic, link_prefix):
    assert tuple(capture.sample[topic].name) == NAMES
    model, data = compute_mujoco_kinematics(capture.sample[topic])
    for body in map(data.body, range(1, model.nbody)):
        position, quat = capture.compute_pose(link_prefix + body.name, f"{link_prefix}base_link")
        np.testing.assert_allclose(position, body.xpos, atol=1e-6, err_msg=body.name)
        assert abs(body.xquat @ quat) == pytest.approx(1, abs=1e-9), body.name


def test_odom_and_its_transform_match_the_ground_truth(capture):
    odom = capture.sample["odom"]
    true_pose = capture.sample["sim/ground_truth"].pose.pose
    true_twist = capture.sample["sim/ground_truth"].twist.twist
    base_position, base_quat = capture.compute_pose("base_link")
    assert odom.child_frame_id == f"{capture.frame_prefix}base_link"
    np.testing.assert_allclose(base_position, to_xyz(odom.pose.pose.position))
    np.testing.assert_allclose(to_xyz(odom.pose.pose.position), to_xyz(true_pose.position), atol=0.05)
    np.testing.assert_allclose(base_quat, to_wxyz(true_pose.orientation), atol=0.01)
    np.testing.assert_allclose(to_xyz(odom.twist.twist.linear), to_xyz(true_twist.linear), atol=0.2)
    np.testing.assert_allclose(to_xyz(odom.twist.twist.angular), to_xyz(true_twist.angular), atol=1e-5)


def test_odom_covariances_are_positive_definite(capture):
    odom = capture.sample["odom"]
    for covariance in (odom.pose.covariance, odom.twist.covariance):
        assert np.linalg.eigvalsh(covariance.reshape(6, 6)).min() > 0


def test_footprint_is_level_on_the_floor_between_the_feet(capture):
    position, quat = capture.compute_pose("base_footprint")
    ankle_positions = [capture.compute_pose(f"{side}_ankle_roll_link")[0] for side in ("left", "right")]
    ankle_midpoint = np.mean(ankle_positions, axis=0)
    assert position[2] == pytest.approx(0, abs=0.005)
    assert np.linalg.norm((position - ankle_midpoint)[:2]) < 0.05  # the ankles are behind the sole centres
    assert compute_gravity(quat) == pytest.approx((0, 0, -1), abs=1e-9)
    assert compute_yaw(quat) == pytest.approx(compute_yaw(capture.compute_pose("base_link")[1]))


@pytest.mark.parametrize("topic", ["imu/data", "torso_imu/data"])
def test_imu_acceleration_follows_rep_145(capture, topic):
    world_accelerations = [
        rotate_vector(to_wxyz(imu.orientation), to_xyz(imu.linear_acceleration))
        for imu in capture.messages[topic].values()
    ]
    np.testing.assert_allclose(np.median(world_accelerations, axis=0), (0, 0, 9.81), atol=3)


def test_pelvis_imu_matches_the_ground_truth(capture):
    ground_truth = capture.sample["sim/ground_truth"]
    imu = capture.sample["imu/data"]
    np.testing.assert_allclose(
        to_wxyz(imu.orientation), to_wxyz(ground_truth.pose.pose.orientation), atol=1e-6
    )
    np.testing.assert_allclose(
        to_xyz(imu.angular_velocity), to_xyz(ground_truth.twist.twist.angular), atol=1e-5
    )


def test_planned_path_extends_forward(capture):
    assert capture.sample["sonic/target/path"].poses[-1].pose.position.x > 0.2


def test_rviz_config_uses_published_topics_and_frames(capture):
    expected_types = {
        "RobotModel": "std_msgs/msg/String",
        "Path": "nav_msgs/msg/Path",
        "MarkerArray": "visualization_msgs/msg/MarkerArray",
        "Odometry": "nav_msgs/msg/Odometry",
    }
    layout = yaml.safe_load((ROOT / "config/sonic.rviz").read_text())["Visualization Manager"]
    display_classes = set()
    for display in layout["Displays"]:
        topic = display.get("Topic") or display.get("Description Topic")
        display_class = display["Class"].partition("/")[2]
        if topic and display_class not in ("PointCloud2", "LaserScan", "Image"):  # see test_sensors.py
            display_classes.add(display_class)
            assert capture.get_topic_types(topic["Value"]) == {expected_types[display_class]}
        if "TF Prefix" in display:
            assert f"{display['TF Prefix']}/pelvis".lstrip("/") in capture.tf_tree
    assert display_classes == set(expected_types)
    capture.compute_pose(layout["Views"]["Current"]["Target Frame"], layout["Global Options"]["Fixed Frame"])


def test_rqt_perspective_plots_existing_fields(capture):
    perspective = json.loads((ROOT / "config/sonic.perspective").read_text())
    plots = [ast.literal_eval(value["repr"]) for key, value in iter_entries(perspective) if key == "topics"]
    assert len(plots) == 2
    for curve in (curve for plot in plots for curve in plot):
        (topic,) = [topic for topic in PERIODIC_TOPICS if curve.startswith(f"/{topic}/")]
        value = capture.sample[topic]
        for field in re.findall(r"\w+", curve.removeprefix(f"/{topic}/")):
            value = value[int(field)] if field.isdecimal() else getattr(value, field)
        assert isinstance(value, float)


def test_nav2_config_uses_published_frames_and_topics(capture, nav2_entries):
    frames = {value for key, value in nav2_entries if re.search(r"_frame(_id)?$", key)}
    assert frames == {"map", "odom", "base_footprint"}  # Nav2's localiser publishes map
    assert "base_footprint" in capture.tf_tree
    odom_topics = [value for key, value in nav2_entries if key == "odom_topic"]
    odom_types = {type_name for topic in odom_topics for type_name in capture.get_topic_types(topic)}
    assert odom_types == {"nav_msgs/msg/Odometry"}


def test_nav2_velocity_limits_match_the_defaults(nav2_entries):
    nav2_values = dict(nav2_entries)
    defaults = VelocitySettings()
    assert nav2_values["max_velocity"] == [defaults.max_forward, defaults.max_sideways, defaults.max_turn]
    assert nav2_values["min_velocity"] == [-defaults.max_backward, -defaults.max_sideways, -defaults.max_turn]
    assert nav2_values["min_approach_linear_velocity"] >= defaults.min_speed


def test_nav2_footprint_encloses_every_link(capture, nav2_entries):
    link_poses = [capture.compute_pose(frame) for frame in capture.tf_tree if not frame.startswith("target/")]
    origin, (w, x, y, z) = capture.compute_pose("base_footprint")
    link_xy = np.array([rotate_vector((w, -x, -y, -z), position - origin)[:2] for position, _ in link_poses])
    for corners in (np.array(yaml.safe_load(value)) for key, value in nav2_entries if key == "footprint"):
        assert (corners.min(axis=0) < link_xy).all()
        assert (link_xy < corners.max(axis=0)).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [("monitor.odometry", False), ("monitor.diagnostics_period", 0.0)],
    ids=["read_only", "out_of_range"],
)
def test_invalid_parameter_change_is_rejected(capture, name, value):
    assert not try_set_monitor_parameter(capture.graph, name, value)


def test_diagnostics_period_is_a_live_parameter(capture):
    graph = capture.graph
    assert try_set_monitor_parameter(graph, "monitor.diagnostics_period", 0.5)
    reports = graph.collect_messages("/diagnostics", DiagnosticArray, 100)
    graph.wait_until(
        lambda: 5 * 10**8 in np.diff([to_nanoseconds(report.header.stamp) for report in reports[:]]),
        "the new period",
    )


def test_diagnostics_list_every_guard_motor_and_input(capture):
    reports = capture.graph.collect_messages("/diagnostics", DiagnosticArray, 100)
    items = index_diagnostics(capture, capture.graph.wait_until(lambda: reports, "a report")[-1])
    assert {f"guard {name}" for name in GUARD_NAMES} | {f"motor {name}" for name in NAMES} < set(items)
    assert items["battery"].message == "100 %"
    assert "cmd_vel age (s)" in {entry.key for entry in items["inputs"].values}
    assert "starter" in {entry.key: entry.value for entry in items["controller"].values}["model"]


def test_diagnostics_report_an_overheating_motor(capture):
    graph = capture.graph
    reports = graph.collect_messages("/diagnostics", DiagnosticArray, 100)
    assert graph.call_service("sim/fault", Fault, kind="heat", value=103.0, joint="right_elbow_joint").success
    graph.wait_until(
        lambda: (
            reports and index_diagnostics(capture, reports[-1])["guard heat"].level == DiagnosticStatus.WARN
        ),
        "the heat guard",
    )
    elbow_item = index_diagnostics(capture, reports[-1])["motor right_elbow_joint"]
    assert elbow_item.level == DiagnosticStatus.WARN
    assert elbow_item.message == "casing 35 °C, winding 103 °C"
