"""Lookup of the joints that a message specifies by name."""

import functools

import numpy as np

from sonic_ros.arrays import Indices
from sonic_ros.errors import InputError


@functools.lru_cache(maxsize=16)  # a sender repeats its names
def get_joint_indices(names: tuple[str, ...], known_names: tuple[str, ...]) -> Indices:
    """Return the index of each of `names` in `known_names`. The array is cached, so do not modify it.

    Raises:
        InputError: `names` is empty, or contains an unknown name or a duplicate.
    """
    for name in names:
        if name not in known_names:
            raise InputError(
                f"it cannot move {name!r:.60}; expected a joint from {known_names[0]} to {known_names[-1]}"
            )
    if not 0 < len(names) == len(set(names)):
        raise InputError(
            f"it has {len(names)} joint names, {len(set(names))} of them distinct; "
            "name at least one joint, and none twice"
        )
    return np.array([known_names.index(name) for name in names])
