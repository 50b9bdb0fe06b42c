"""Synthetic controlled descents from standing to a kneel, a crawl and a prone pose."""

import itertools

import numpy as np

from sonic_ros.robot.joints import CONTROL_RATE, DEFAULT_POSE, NAMES

_JOINT_SUFFIXES = (
    "hip_pitch_joint",
    "knee_joint",
    "ankle_pitch_joint",
    "shoulder_pitch_joint",
    "elbow_joint",
)
KEYFRAMES = {  # rad: the pelvis's pitch, then the joints above on both sides
    "stand": (0.0, -0.312, 0.669, -0.363, 0.2, 0.6),
    "bow": (1.4, -1.7, 0.4, -0.1, -1.2, 1.2),
    "squat": (0.6, -2.2, 2.4, -0.8, -0.9, 1.0),
    "kneel": (0.1, -0.2, 1.9, 0.0, 0.0, 0.8),
    "crawl": (1.5, -1.5, 1.8, 0.0, -1.4, 1.2),
    "elbow_crawl": (1.65, -0.9, 1.0, 0.3, -1.5, 0.0),
    "prone": (1.57, -0.05, 0.1, 0.5, -2.8, 1.2),
}


def synthesize_descent(keyframe_names, segment_time):
    """Return (T, 33) rows at 50 Hz: the pelvis's quaternion, then the joints in hardware order.

    Each segment has a cosine velocity profile and lasts `segment_time` s. Both ends are held for 1 s.
    """
    keyframes = np.array([KEYFRAMES[name] for name in keyframe_names])
    weights = (1 - np.cos(np.linspace(0, np.pi, round(segment_time * CONTROL_RATE) + 1)[1:, None])) / 2
    segments = [start + weights * (end - start) for start, end in itertools.pairwise(keyframes)]
    angles = np.vstack([[keyframes[0]] * CONTROL_RATE, *segments, [keyframes[-1]] * CONTROL_RATE])
    rows = np.tile([0.0, 0.0, 0.0, 0.0, *DEFAULT_POSE], (len(angles), 1))
    rows[:, 0] = np.cos(angles[:, 0] / 2)
    rows[:, 2] = np.sin(angles[:, 0] / 2)
    for column, suffix in enumerate(_JOINT_SUFFIXES, 1):
        for side in ("left", "right"):
            rows[:, 4 + NAMES.index(f"{side}_{suffix}")] = angles[:, column]
    return rows
