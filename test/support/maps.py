"""Reads an occupancy map by the rules of Nav2's map server."""

from dataclasses import dataclass

import numpy as np
import yaml
from PIL import Image
from scipy.spatial import KDTree

from support.paths import ROOT

ROOM_MAP_PATH = ROOT / "config/maps/room.yaml"


@dataclass
class Grid:
    """`values` is (y, x), as in nav_msgs/OccupancyGrid: 100 is occupied, 0 is free and -1 is unknown."""

    values: np.ndarray
    origin: list[float]
    resolution: float

    def get_value(self, x, y):
        """Return the value of the cell that contains the point."""
        column, row = np.floor((np.array([x, y]) - self.origin[:2]) / self.resolution).astype(int)
        assert min(column, row) >= 0
        return self.values[row, column]

    def measure_obstacle_distances(self, points):
        """Return the distance from each of the (N, 2) points to the centre of the nearest occupied cell."""
        centres = (np.argwhere(self.values.T == 100) + 0.5) * self.resolution + self.origin[:2]
        return KDTree(centres).query(points)[0]


def read_map(yaml_path):
    """Return the `Grid` of a trinary map."""
    metadata = yaml.safe_load(yaml_path.read_text())
    assert (metadata["mode"], metadata["negate"], metadata["origin"][2]) == ("trinary", 0, 0)
    with Image.open(yaml_path.parent / metadata["image"]) as image:
        darkness = 1 - np.asarray(image)[::-1] / 255
    conditions = [darkness >= metadata["occupied_thresh"], darkness <= metadata["free_thresh"]]
    return Grid(np.select(conditions, [100, 0], -1), metadata["origin"], metadata["resolution"])
