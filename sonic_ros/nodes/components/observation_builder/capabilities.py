"""Publishes `sonic/capabilities`, from which a user interface builds its controls."""

from collections.abc import Iterable
from pathlib import Path

from rclpy.node import Node

from sonic_ros.errors import InputError
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.load import list_bundled_clips
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.reference import TELEOP_MODE
from sonic_ros.msg import Capabilities
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.pipeline.command_handler import CommandHandler
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.planning.modes import MODES


def list_launch_clips(resources: StageResources, motion_argument: str) -> dict[str, Motion | Path]:
    """Return the clips of the launch argument `motion`, and those embedded in the model, by name.

    A bundled clip's name always means that clip, so another clip of that name gets the prefix `motion/`.
    """
    bundled_names = list_bundled_clips().keys()
    clips: dict[str, Motion | Path] = {}
    is_bundled = motion_argument in bundled_names and not Path(motion_argument).exists()
    if isinstance(resources.clips, ClipLibrary) and not is_bundled:
        clips |= resources.clips.list_sources()
    clips |= {clip.name: clip for clip in resources.model_spec.embedded_clips}
    return {f"motion/{name}" if name in bundled_names else name: clip for name, clip in clips.items()}


def _accepts_targets(commands: CommandHandler) -> bool:
    try:
        commands.validate_encoder_mode(TELEOP_MODE)
    except InputError:
        return False
    return True


def publish_capabilities(
    node: Node, resources: StageResources, commands: CommandHandler, launch_clip_names: Iterable[str]
) -> None:
    """Create the latched publisher on `node`, and publish its only message."""
    model_spec = resources.model_spec
    planner_spec = resources.planner_spec
    # A policy with an embedded motion was trained on that motion only.
    tracks_any_clip = not (
        model_spec.follows_velocity or model_spec.requires_external_tokens or model_spec.embedded_clips
    )
    message = Capabilities(
        clips=[*launch_clip_names, *(list_bundled_clips() if tracks_any_clip else ())],
        planner_modes=[
            mode.name for index, mode in enumerate(MODES) if planner_spec and planner_spec.has_mode(index)
        ],
        accepts_velocity=model_spec.follows_velocity or planner_spec is not None,
        accepts_targets=_accepts_targets(commands),
    )
    node.create_publisher(Capabilities, "sonic/capabilities", LATCHED_QOS).publish(message)
