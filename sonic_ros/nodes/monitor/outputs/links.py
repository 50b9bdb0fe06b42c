"""A fallback for robot_state_publisher, used for the robot and the reference model if that is not installed."""

from collections.abc import Mapping
from typing import Any

from builtin_interfaces.msg import Time
from rclpy.node import Node
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from sonic_ros.monitoring.frames import parse_joint_tree
from sonic_ros.nodes.monitor.outputs.messages import create_transform, set_quat, update_transform
from sonic_ros.nodes.support.qos import LATCHED_QOS


class LinkTransforms:
    """The transforms between the links of one URDF.

    Attributes:
        static_message: The `TFMessage` of the fixed joints.
    """

    def __init__(self, urdf: str, frame_prefix: str) -> None:
        self._joints = parse_joint_tree(urdf)
        self._transforms = {}
        for name, joint in self._joints.items():
            transform = create_transform(frame_prefix + joint.parent, frame_prefix + joint.child)
            self._transforms[name] = update_transform(transform, Time(), joint.offset, joint.rest_orientation)
        static_transforms = [
            self._transforms[name] for name, joint in self._joints.items() if joint.axis is None
        ]
        self.static_message = TFMessage(transforms=static_transforms)

    def compute_transforms(self, stamp: Any, angles: Mapping[str, float]) -> list[Any]:
        """Return one `TransformStamped` for each joint in `angles`. The next call overwrites them.

        Args:
            stamp: A `builtin_interfaces/Time`.
            angles: In rad, by joint name. A joint that is not in the URDF is ignored.
        """
        joint_names = [name for name in angles if name in self._joints]
        for name in joint_names:
            transform = self._transforms[name]
            transform.header.stamp = stamp
            set_quat(transform.transform.rotation, self._joints[name].compute_rotation(angles[name]))
        return [self._transforms[name] for name in joint_names]


def publish_description(node: Node, topic: str, urdf: str, frame_prefix: str) -> LinkTransforms:
    """Publish `urdf` on `topic` and its fixed joints on `/tf_static`, and return its transforms."""
    link_transforms = LinkTransforms(urdf, frame_prefix)
    node.create_publisher(String, topic, LATCHED_QOS).publish(String(data=urdf))
    node.create_publisher(TFMessage, "/tf_static", LATCHED_QOS).publish(link_transforms.static_message)
    return link_transforms
