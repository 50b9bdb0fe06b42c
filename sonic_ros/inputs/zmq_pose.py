"""ZMQ's `pose` topic: frames (versions 1 to 3) or a token (4), with targets for the hands and from VR."""

import math
from collections.abc import Hashable

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.inputs.command_interface import CommandInterface
from sonic_ros.inputs.packed import ZmqMessage
from sonic_ros.motion.points import THREE_POINTS, Points
from sonic_ros.motion.reference import JOINT_MODE, SMPL_MODE
from sonic_ros.motion.stream import Chunk, make_chunk
from sonic_ros.reference.command_arbiter import NO_SOURCE
from sonic_ros.reference.hand_controller import validate_finger_angles
from sonic_ros.robot.hands import MOTORS_PER_HAND, SIDES

ZMQ_SOURCE = "zmq"
_JOINT_FIELDS = ("joint_pos", "joint_vel")
_SMPL_FIELDS = ("smpl_joints", "smpl_pose")
_FRAME_VERSIONS = {  # the required fields, and the encoder mode
    1: (_JOINT_FIELDS, JOINT_MODE),
    2: (_SMPL_FIELDS, SMPL_MODE),
    3: (_JOINT_FIELDS + _SMPL_FIELDS, SMPL_MODE),
}
_TOKEN_VERSION = 4
_MAX_HEADING_INCREMENT = math.pi / 2  # rad per message


def read_hand_targets(message: ZmqMessage) -> dict[int, Floats]:
    """Return the joint angles, rad, of each hand in `message`, by side: 0 is left, and 1 is right."""
    field_names = (f"{side}_hand_joints" for side in SIDES)
    return {
        side_index: validate_finger_angles(message.read_vector(field_name, MOTORS_PER_HAND))
        for side_index, field_name in enumerate(field_names)
        if field_name in message
    }


def read_points(message: ZmqMessage, default_points: Points) -> Points | None:
    """Return the VR targets, if any. `default_points` supplies the orientations if `message` has none."""
    if "vr_position" not in message:
        return None
    orientation = default_points.orientation
    if "vr_orientation" in message:
        orientation = message.read_vector("vr_orientation", 12).reshape(3, 4)
    return Points(message.read_vector("vr_position", 9).reshape(3, 3), orientation).validate()


def read_chunk(message: ZmqMessage, required_fields: tuple[str, ...]) -> Chunk:
    """Return the frames of `message`: `required_fields`, and any other complete pair of joint or SMPL fields."""
    arrays = {name: message.read_array(name) for name in required_fields}
    for field_pair in (_JOINT_FIELDS, _SMPL_FIELDS):
        if field_pair[0] not in arrays and all(name in message for name in field_pair):
            arrays |= {name: message.read_array(name) for name in field_pair}
    quats = message.read_array("body_quat" if "body_quat" in message else "body_quat_w")
    if quats.ndim < 2 or any(array.ndim < 2 for array in arrays.values()):
        raise InputError("an array has no axis for the frames; send shapes such as [N, 29] and [N, 4]")
    arrays["body_quat"] = quats[:, 0] if quats.ndim == 3 else quats
    index_field = "frame_index"
    if index_field not in message and "last_smpl_global_frames" in message:
        index_field = "last_smpl_global_frames"
    indices = message.read_array(index_field, "iu")
    if indices.size != len(quats):
        raise InputError(f"it has {indices.size} frame indices for {len(quats)} frames; send one for each")
    first_index = indices.item(0)
    index_step = abs(indices.item(min(1, indices.size - 1)) - first_index) or 1
    should_catch_up = bool(message.read_scalar("catch_up", 1))
    return make_chunk(arrays, first_index, indices.item(-1), index_step, catch_up=should_catch_up)


class PoseStream:
    """Follows the `pose` topic.

    Attributes:
        is_enabled: Messages are processed.
        points: The latest VR targets. They are only stored, since no streamed encoder mode tracks them.
    """

    def __init__(self, commands: CommandInterface) -> None:
        self._commands = commands
        self.is_enabled = False
        self.points: Points | None = None
        self._hand_targets: dict[int, Floats] = {}
        self._version = 0

    def set_enabled(self, is_enabled: bool) -> None:
        """Start or stop following the topic. The motion is unchanged if another source is active."""
        if self._commands.active_source in (NO_SOURCE, ZMQ_SOURCE):
            self._commands.end_control(return_to_clip=not is_enabled)
        self._commands.unblock_streams(ZMQ_SOURCE)
        self.is_enabled = is_enabled
        self.restore_targets()

    def restore_targets(self) -> None:
        """Apply the previous stream's hand and VR targets again, if `stream.leftovers` is set."""
        if self._commands.should_keep_stream_targets:
            self._commands.release_hand_targets()
            self._apply_targets()

    def _apply_targets(self) -> None:
        self._commands.store_point_targets(self.points)
        for side_index, angles in self._hand_targets.items():
            self._commands.set_hand_target(side_index, angles)

    def _require_same_version(self, version: int) -> None:
        """Disable the stream and raise if its protocol version has changed."""
        if self._commands.active_source == ZMQ_SOURCE and version != self._version:
            self.set_enabled(False)
            raise InputError(f"version {version} followed version {self._version}; turn streaming on again")

    def receive_pose(self, message: ZmqMessage, sender: Hashable) -> None:
        """Process one message of the publisher `sender`. No part is applied unless all of it is valid."""
        commands = self._commands
        version = message.version
        if type(version) is not int or not (version in _FRAME_VERSIONS or version == _TOKEN_VERSION):
            raise InputError(f"its version is {version!r:.20}; send 1, 2, 3 or 4")
        hand_targets = read_hand_targets(message)
        points = None
        is_new_stream = commands.active_source != ZMQ_SOURCE
        if version == _TOKEN_VERSION:
            token = message.read_array("token_state")
            self._require_same_version(version)
            commands.feed_token(ZMQ_SOURCE, token, sender)
        else:
            required_fields, encoder_mode = _FRAME_VERSIONS[version]
            chunk = read_chunk(message, required_fields)
            points = read_points(message, THREE_POINTS.default)
            heading_increment = message.read_scalar("heading_increment", 0.0)
            if abs(heading_increment) > _MAX_HEADING_INCREMENT:
                raise InputError(
                    f"heading_increment is {heading_increment:.3g}; "
                    f"expected rad within ±{_MAX_HEADING_INCREMENT:.2f}"
                )
            commands.check_stream(ZMQ_SOURCE, sender)
            self._require_same_version(version)
            commands.feed_frames(ZMQ_SOURCE, chunk, encoder_mode, heading_increment)
        if is_new_stream and not commands.should_keep_stream_targets:
            self.points = None
            self._hand_targets = {}
        self._version = version
        self.points = points or self.points
        self._hand_targets |= hand_targets
        self._apply_targets()
