"""Which `lowcmd` traffic may be attributed to Unitree's controller before the motor handover."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from sonic_ros.launching.options import Options
from sonic_ros.nodes.components.lowcmd_writer.lowcmd_graph import may_be_unitree_traffic

OWN_NODES = [("/g1", "lowcmd_writer"), ("/g1", "watchdog"), ("/g1", "robot_watchdog")]
UNITREE_NODE = ("_CREATED_BY_BARE_DDS_APP_", "_CREATED_BY_BARE_DDS_APP_")


@pytest.mark.parametrize(
    ("other_nodes", "expected"),
    [
        ([], False),
        ([UNITREE_NODE], True),
        ([UNITREE_NODE, ("/", "rosbag2_player")], False),
        ([UNITREE_NODE, ("/other", "lowcmd_writer")], False),
    ],
)
def test_ros_publisher_beside_unitree_controller_is_not_attributed_to_it(other_nodes, expected):
    node = Mock(get_namespace=lambda: "/g1", get_name=lambda: "lowcmd_writer")
    node.get_publishers_info_by_topic.return_value = [
        SimpleNamespace(node_namespace=namespace, node_name=name)
        for namespace, name in OWN_NODES + other_nodes
    ]
    assert may_be_unitree_traffic(node, Options(command="real")) is expected
