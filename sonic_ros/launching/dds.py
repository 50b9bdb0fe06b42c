"""Selects the middleware and binds it to one network interface, through the environment of our processes."""

import os
import socket

import psutil

from sonic_ros.errors import InputError
from sonic_ros.launching import cyclone_dds, fast_dds, middleware
from sonic_ros.launching.generated_files import get_log_environment

UNITREE_SUBNET = "192.168.123."
LOOPBACK = "lo"
_MAX_DOMAIN_ID = 232
_CONFIGURABLE_IMPLEMENTATIONS = (*middleware.FAST_DDS_VARIANTS, middleware.CYCLONE_DDS)


def get_addresses() -> dict[str, str]:
    """Return one IPv4 address for each interface that has any, preferring an address on Unitree's subnet."""
    addresses = {}
    for name, entries in psutil.net_if_addrs().items():
        candidates = [entry.address for entry in entries if entry.family == socket.AF_INET]
        if candidates:
            addresses[name] = max(candidates, key=lambda address: address.startswith(UNITREE_SUBNET))
    return addresses


def _format_interfaces() -> str:
    return ", ".join(f"{name} ({address})" for name, address in get_addresses().items()) or "none"


def find_robot_interface() -> str:
    """Return the name of the interface on Unitree's subnet.

    Raises:
        InputError: There is no such interface, or more than one.
    """
    candidates = [name for name, address in get_addresses().items() if address.startswith(UNITREE_SUBNET)]
    if len(candidates) != 1:
        raise InputError(
            f"{len(candidates) or 'No'} network interfaces have an address on Unitree's subnet, {UNITREE_SUBNET}x; "
            f"expected one. Assign {UNITREE_SUBNET}99/24 to the robot's interface, or select it with --interface. "
            f"Available interfaces: {_format_interfaces()}."
        )
    return candidates[0]


def get_domain_id() -> int:
    """Return `ROS_DOMAIN_ID`, or 0 if it is unset.

    Raises:
        InputError: The variable is not a valid domain ID.
    """
    text = os.environ.get("ROS_DOMAIN_ID") or "0"
    if not text.isdecimal() or int(text) > _MAX_DOMAIN_ID:
        raise InputError(
            f"ROS_DOMAIN_ID is {text!r}; expected an integer from 0 to {_MAX_DOMAIN_ID}. The robot uses 0."
        )
    return int(text)


def get_active_addresses() -> dict[str, str]:
    """Return the entries of `get_addresses` whose interface is up."""
    active_interfaces = {name for name, statistics in psutil.net_if_stats().items() if statistics.isup}
    return {name: address for name, address in get_addresses().items() if name in active_interfaces}


def _is_localhost_only() -> bool:
    return (
        os.environ.get("ROS_LOCALHOST_ONLY") == "1"
        or os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    )


def _list_network_variables(implementation: str) -> list[str]:
    """Return the names of the variables that are set and configure the network for `implementation`.

    `ROS_LOCALHOST_ONLY=0` and `ROS_AUTOMATIC_DISCOVERY_RANGE=SUBNET` are ignored: ROS's setup files export them.
    """
    is_cyclone = implementation == middleware.CYCLONE_DDS
    names = ("CYCLONEDDS_URI",) if is_cyclone else ("ROS_DISCOVERY_SERVER", "ROS2_EASY_MODE")
    return [name for name in ("ROS_STATIC_PEERS", *names) if os.environ.get(name)]


def _has_network_settings(implementation: str) -> bool:
    """Return whether the user has configured the network for `implementation`."""
    if _list_network_variables(implementation):
        return True
    return implementation != middleware.CYCLONE_DDS and bool(fast_dds.find_user_profiles())


def reaches_other_hosts(interface: str) -> bool:
    """Return whether DDS may leave this host, with the result of `get_environment` for `interface`."""
    implementation = middleware.get_implementation()
    if implementation not in _CONFIGURABLE_IMPLEMENTATIONS:
        return True
    return interface != LOOPBACK if interface else _has_network_settings(implementation)


def list_non_loopback_settings(interface: str) -> list[str]:
    """Describe each of the user's settings that `get_loopback_environment` would keep or silently override."""
    implementation = middleware.get_implementation()
    if implementation not in _CONFIGURABLE_IMPLEMENTATIONS:
        return [f"RMW_IMPLEMENTATION={implementation}"]
    settings = [f"the variable {name}" for name in _list_network_variables(implementation)]
    if interface not in ("", LOOPBACK):
        settings.append(f"interface:={interface}")
    if not interface and implementation != middleware.CYCLONE_DDS:
        settings += [
            f"the Fast DDS profile {path}, whose transports interface:=lo (--interface lo) replaces"
            for path in fast_dds.find_user_profiles()
        ]
    return settings


def is_loopback_only() -> bool:
    """Return whether this process has the variables of `get_loopback_environment`."""
    implementation = middleware.get_implementation()
    variable_names = _list_network_variables(implementation)
    if os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") != "SYSTEM_DEFAULT":
        return False
    if implementation == middleware.CYCLONE_DDS:
        expected_uri = cyclone_dds.format_local_fragment(get_domain_id(), has_network=False)
        return variable_names == ["CYCLONEDDS_URI"] and os.environ["CYCLONEDDS_URI"] == expected_uri
    is_fast_dds = implementation in middleware.FAST_DDS_VARIANTS
    return is_fast_dds and not variable_names and fast_dds.is_loopback_only()


def _require_safe_middleware(implementation: str) -> None:
    reason = middleware.get_rejection_reason(implementation)
    if reason:
        raise InputError(f"Refusing to use {implementation} where it could reach a robot: {reason}.")


def _get_passthrough_environment(implementation: str) -> dict[str, str]:
    variables = {"RMW_IMPLEMENTATION": implementation}
    if implementation in middleware.FAST_DDS_VARIANTS:
        variables |= fast_dds.get_environment("", get_domain_id())
    return variables


def _get_interface_environment(implementation: str, interface: str) -> dict[str, str]:
    if interface not in get_addresses():
        raise InputError(
            f"There is no network interface {interface!r} with an IPv4 address. "
            f"Available interfaces: {_format_interfaces()}."
        )
    # ROS overrides our settings in the other ranges, but reads ROS_STATIC_PEERS only in SUBNET.
    uses_static_peers = interface != LOOPBACK and os.environ.get("ROS_STATIC_PEERS")
    discovery_range = "SUBNET" if uses_static_peers else "SYSTEM_DEFAULT"
    variables = {"RMW_IMPLEMENTATION": implementation, "ROS_AUTOMATIC_DISCOVERY_RANGE": discovery_range}
    if os.environ.get("ROS_LOCALHOST_ONLY"):
        variables["ROS_LOCALHOST_ONLY"] = "0"
    if implementation != middleware.CYCLONE_DDS:
        return variables | fast_dds.get_environment(get_addresses()[interface], get_domain_id())
    if interface != LOOPBACK:
        return variables | cyclone_dds.get_interface_environment(interface)
    return variables | cyclone_dds.get_local_environment(
        get_domain_id(), has_network=len(get_active_addresses()) > 1
    )


def get_environment(interface: str, *, uses_robot_topics: bool = False) -> dict[str, str]:
    """Return the variables to add to the environment of a process that uses DDS.

    Args:
        interface: The network interface. If empty, DDS stays on this host unless the user has configured it.
        uses_robot_topics: Whether the process publishes or subscribes under a real robot's topic names.

    Raises:
        InputError: The middleware could crash Unitree's DDS, or the interface or a DDS setting is invalid.
    """
    implementation = middleware.get_implementation()
    if implementation not in _CONFIGURABLE_IMPLEMENTATIONS:
        if interface or uses_robot_topics:
            _require_safe_middleware(implementation)
        return {}
    if not interface and os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "OFF":
        raise InputError(
            "ROS_AUTOMATIC_DISCOVERY_RANGE is OFF, so our processes cannot discover each other. Unset it."
        )
    has_network_settings = _has_network_settings(implementation)
    if uses_robot_topics or reaches_other_hosts(interface):
        _require_safe_middleware(implementation)
    if not interface and (has_network_settings or _is_localhost_only()):
        return _get_passthrough_environment(implementation)
    return _get_interface_environment(implementation, interface or LOOPBACK)


def get_loopback_environment() -> dict[str, str]:
    """Return the variables for a process that uses a real robot's topic names, on the loopback interface alone.

    Raises:
        InputError: See `get_environment`.
    """
    variables = get_environment(LOOPBACK, uses_robot_topics=True)
    if "CYCLONEDDS_URI" in variables:  # it names the default interface too
        variables["CYCLONEDDS_URI"] = cyclone_dds.format_local_fragment(get_domain_id(), has_network=False)
    return variables


def get_client_environment(interface: str) -> dict[str, str]:
    """Return the variables that apply the controller's middleware and DDS settings to a command-line client.

    Apply them to `os.environ` before rclpy is imported.

    Args:
        interface: The controller's network interface. If empty, the client discovers a simulation or a real
            controller on this host.
    """
    return get_environment(interface) | get_log_environment()


def get_listener_environment(applied_variables: dict[str, str]) -> dict[str, str | None]:
    """Return the changes that restore the user's DDS settings, made safe for Unitree's DDS.

    Args:
        applied_variables: The result of `get_environment` for the process that will apply these changes.

    Returns:
        The value of each variable, or None for one that must be removed.
    """
    implementation = middleware.get_implementation()
    if implementation == middleware.CYCLONE_DDS and middleware.get_rejection_reason(implementation):
        if not middleware.is_installed(middleware.FAST_DDS):
            _require_safe_middleware(implementation)
        implementation = middleware.FAST_DDS  # topics, unlike services, work between vendors
    original_variables = {name: os.environ.get(name) for name in applied_variables}
    return {**original_variables, **_get_passthrough_environment(implementation)}
