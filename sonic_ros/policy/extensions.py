"""Observation terms that the user's own packages register as entry points."""

from importlib import metadata

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.motion.motion import create_standing_motion
from sonic_ros.motion.reference import Reference
from sonic_ros.policy.family import Family, ObservationContext, create_rest_state
from sonic_ros.policy.history import History

ENTRY_POINT_GROUP = "sonic_ros.terms"


def list_extension_names() -> list[str]:
    """Return the sorted names of the registered terms, without importing their packages."""
    return sorted(metadata.entry_points(group=ENTRY_POINT_GROUP).names)


def _validate_family(family: Family) -> None:
    """Call `family.read` once, so that an error is raised at load time and not on the robot's first tick."""
    motion = create_standing_motion()
    if all(getattr(motion, array_name) is not None for array_name in family.needs):
        context = ObservationContext(Reference(motion, blend_time=0.0), History(1), create_rest_state())
        np.broadcast_to(np.asarray(family.read(context, 1, 1), float), (1, *family.shape))


def load_extension_family(name: str) -> Family | None:
    """Import and return the family that is registered as `name`, or None if there is none.

    Raises:
        InputError: The entry point cannot be loaded, is not a `Family`, or its `read` fails.
    """
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            family = entry_point.load()
            if not isinstance(family, Family):
                raise TypeError(f"it is a {type(family).__name__}")
            _validate_family(family)
        except Exception as error:  # the user's code may raise anything
            raise InputError(
                f"the observation {name}, from {entry_point.value}, is invalid ({type(error).__name__}: {error}). "
                "Make it a sonic_ros.policy.family.Family whose `read` returns values of its `shape`."
            ) from None
        return family
    return None
