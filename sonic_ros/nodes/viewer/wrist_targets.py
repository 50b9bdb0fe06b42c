"""Draggable handles that stream `sonic/targets/left_wrist` and `right_wrist`."""

from typing import Any

import mujoco
import numpy as np
import viser
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion

from sonic_ros.motion.points import THREE_POINTS
from sonic_ros.nodes.viewer.command_client import CommandClient
from sonic_ros.robot.hands import SIDES
from sonic_ros.viewer.browser.world_display import WorldDisplay

_HANDLE_SIZE = 0.22  # m


class WristTargets:
    """The two handles, in the pelvis frame. They exist only while enabled."""

    def __init__(self, scene: viser.SceneApi, display: WorldDisplay, commands: CommandClient) -> None:
        self._scene = scene
        self._display = display
        self._commands = commands
        self._streams: list[tuple[viser.TransformControlsHandle, Any]] = []

    def _add_stream(self, side_index: int) -> None:
        """Put a handle at the hand's current pose, so that the arm does not move until it is dragged."""
        side = SIDES[side_index]
        publisher = self._commands.create_publisher(PoseStamped, f"sonic/targets/{side}_wrist")
        pelvis_position, pelvis_rotation = self._display.get_body_pose("pelvis")
        wrist_position, wrist_rotation = self._display.get_body_pose(f"{side}_wrist_yaw_link")
        point = wrist_position + wrist_rotation @ THREE_POINTS.offsets[side_index]
        quat = np.empty(4)
        mujoco.mju_mat2Quat(quat, (pelvis_rotation.T @ wrist_rotation).ravel())
        handle = self._scene.add_transform_controls(
            f"{self._display.pelvis_path}/{side}_wrist_handle",
            scale=_HANDLE_SIZE,
            line_width=3.0,
            depth_test=False,
            position=(point - pelvis_position) @ pelvis_rotation,
            wxyz=quat,
        )
        self._streams.append((handle, publisher))

    def set_enabled(self, is_enabled: bool) -> None:
        """Add or remove the handles and their publishers."""
        if is_enabled and not self._streams:
            for side_index in range(len(SIDES)):
                self._add_stream(side_index)
        while self._streams and not is_enabled:
            handle, publisher = self._streams.pop()
            handle.remove()
            self._commands.destroy_publisher(publisher)

    def publish_targets(self) -> None:
        """Publish the pose of each handle. An empty `frame_id` is the pelvis."""
        for handle, publisher in self._streams:
            position = Point(**dict(zip("xyz", map(float, handle.position), strict=True)))
            orientation = Quaternion(**dict(zip("wxyz", map(float, handle.wxyz), strict=True)))
            publisher.publish(PoseStamped(pose=Pose(position=position, orientation=orientation)))
