"""Compares the body positions that a file stores with the forward kinematics of its joints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.robot.kinematics import get_link_names

# Revisions of the G1's model, and exporters whose bodies lag by a frame, cause up to half of these errors.
MAX_MEAN_ERROR = 0.03  # m, over all bodies
_MAX_LINK_ERROR = 0.08  # m, of one link
_MIN_COMPLETE_BODY_COUNT = 28  # from which a file is assumed to store every link
_MAX_UNNAMED_ERROR = 0.15  # m; a body that is farther from every link is an object or a marker
_PLACEHOLDER_TOLERANCE = 1e-6  # m


class BodyErrors(NamedTuple):
    """Distances between stored bodies and links.

    Attributes:
        distances: (frames, K) m.
        names: The name of each of the K links or bodies.
    """

    distances: Floats
    names: list[str]

    def describe_mismatch(self) -> str:
        """Return a description of the errors if they exceed the tolerances, else ""."""
        mean_distances = self.distances.mean(axis=0)
        worst_index = int(mean_distances.argmax())
        is_link_displaced = mean_distances[worst_index] > _MAX_LINK_ERROR and (
            self.names[worst_index] in get_link_names()
        )
        if mean_distances.mean() <= MAX_MEAN_ERROR and not is_link_displaced:
            return ""
        return (
            f"the stored bodies are {mean_distances.mean() * 1000:.0f} mm from the forward kinematics of the "
            f"joints on average, and {self.names[worst_index]} is {mean_distances[worst_index] * 1000:.0f} mm"
        )


@dataclass
class StoredBodies:
    """The body positions in a file, which may include the world, fixed links and objects.

    Attributes:
        positions: (T, B, 3) m.
        names: The B names, or empty if they are unknown.
        is_local: The positions are in the pelvis frame, not in the world frame.
    """

    positions: Floats
    names: Sequence[str] = ()
    is_local: bool = False

    def compute_errors(self, frame_indices: Indices, link_positions: Floats) -> BodyErrors | None:
        """Compare the frames `frame_indices` with (frames, 30, 3) `link_positions`, in the order of body ids.

        Returns:
            None if the file stores no link but the pelvis. Converters fill the others with zeros or with copies.
        """
        positions = self.positions[frame_indices]
        link_names = get_link_names()
        is_informative = np.isfinite(positions).all(axis=(0, 2))
        for placeholder in (0, link_positions[:, :1]):
            is_informative &= np.abs(positions - placeholder).max(axis=(0, 2)) > _PLACEHOLDER_TOLERANCE
        body_indices = np.flatnonzero(is_informative).tolist()
        if not body_indices:
            return None
        named_indices = [index for index in body_indices if self.names and self.names[index] in link_names]
        if named_indices:
            names = [self.names[index] for index in named_indices]
            offsets = positions[:, named_indices] - link_positions[:, list(map(link_names.index, names))]
            return BodyErrors(np.linalg.norm(offsets, axis=-1), names)
        positions = np.concatenate([positions[:, body_indices], link_positions[:, :1]], axis=1)
        distances = np.linalg.norm(positions[:, :, None] - link_positions[:, None], axis=-1)
        mean_distances = distances.mean(axis=0)
        if positions.shape[1] >= _MIN_COMPLETE_BODY_COUNT:
            return BodyErrors(
                distances[:, mean_distances.argmin(axis=0), range(len(link_names))], list(link_names)
            )
        distances = distances[:, range(len(body_indices)), mean_distances[:-1].argmin(axis=1)]
        return BodyErrors(distances.clip(max=_MAX_UNNAMED_ERROR), [f"body {index}" for index in body_indices])
