"""Replaces the tracked motion, which ends every command that applied to the previous one."""

from sonic_ros.motion.motion import Motion
from sonic_ros.reference.locomotion import LocomotionController
from sonic_ros.reference.overlay import Overlay
from sonic_ros.reference.tracker import Tracker


class MotionSwitch:
    """The transition that clips, streams and stops share. It skips arbitration."""

    def __init__(self, tracker: Tracker, overlay: Overlay, locomotion: LocomotionController) -> None:
        self._tracker = tracker
        self._overlay = overlay
        self._locomotion = locomotion

    def clear_commands(self) -> None:
        """Clear the overlay, the external token and the velocity command, and disable the planner."""
        self._overlay.clear()
        self._locomotion.clear_commands()
        self._tracker.set_external_token(None)
        self._tracker.token_hold.reset()

    def track_motion(self, motion: Motion, *, cursor: int = 0, playing: bool = False) -> None:
        """Clear every command, and blend to frame `cursor` of `motion`."""
        self._tracker.request_blend()
        self.clear_commands()
        self._tracker.reference.select_motion(motion, cursor=cursor, is_playing=playing)

    def track_rest_pose(self) -> None:
        """Track the standing pose, or hold the current pose if it is low."""
        self.track_motion(self._tracker.create_rest_motion())
