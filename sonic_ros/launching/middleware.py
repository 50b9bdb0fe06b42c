"""Identifies the ROS middleware, and whether it is safe on the same network as Unitree's DDS.

Unitree's SDK uses Cyclone DDS 0.10.2, which crashes on XTypes type information that has a `uint8` member. Fast DDS 3
and Cyclone DDS 11 announce such types; only Fast DDS can be configured not to.
"""

import os
import sys
from pathlib import Path

FAST_DDS = "rmw_fastrtps_cpp"
FAST_DDS_VARIANTS = (FAST_DDS, "rmw_fastrtps_dynamic_cpp")
CYCLONE_DDS = "rmw_cyclonedds_cpp"


def _find_library(name: str) -> Path | None:
    """Return the shared library that ROS would load for the package `name`."""
    directories = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    prefixes = [*os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep), sys.prefix]
    directories += [f"{prefix}/lib" for prefix in prefixes if prefix]
    paths = (Path(directory, f"lib{name}.so") for directory in directories if directory)
    return next((path for path in paths if os.access(path, os.R_OK)), None)


def is_installed(implementation: str) -> bool:
    """Return whether the library of the rmw package `implementation` is on the search path."""
    return _find_library(implementation) is not None


def get_implementation() -> str:
    """Return `RMW_IMPLEMENTATION` or else ROS's default, which a second terminal also uses.

    Services do not work between DDS vendors, so any other choice would break `ros2 service call`.
    """
    default = next(filter(is_installed, (FAST_DDS, CYCLONE_DDS)), FAST_DDS)
    return os.environ.get("RMW_IMPLEMENTATION") or default


def is_fast_dds_2() -> bool:
    """Return whether Fast DDS is of version 2, which announces no types. Version 3 renamed the library."""
    library = _find_library(FAST_DDS)
    return library is not None and b"libfastrtps.so" in library.read_bytes()


def get_rejection_reason(implementation: str) -> str:
    """Return why `implementation` is unsafe for Unitree's DDS; empty if it is safe with our Fast DDS profile."""
    if implementation in FAST_DDS_VARIANTS:
        if os.environ.get("ROS_SECURITY_ENABLE") == "true" and not is_fast_dds_2():
            return (
                "with ROS_SECURITY_ENABLE=true, Fast DDS 3 drops fastdds.type_propagation=disabled and announces "
                "type information that crashes Unitree's DDS. Unset ROS_SECURITY_ENABLE"
            )
        return ""
    hint = f"Set RMW_IMPLEMENTATION={FAST_DDS} in every terminal"
    if implementation != CYCLONE_DDS:
        return f"it is not known to be safe for Unitree's DDS. {hint}"
    library = _find_library(CYCLONE_DDS)
    if library is None:
        return f"lib{CYCLONE_DDS}.so is not on LD_LIBRARY_PATH. Install it, or unset RMW_IMPLEMENTATION"
    # In every distribution, the library imports this symbol if and only if it announces types.
    if b"dds_dynamic_type_create" in library.read_bytes():
        return (
            f"{library} announces XTypes type information, which crashes Unitree's Cyclone DDS 0.10.2. {hint}"
        )
    return ""
