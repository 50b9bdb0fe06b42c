"""Generates the Fast DDS profile: the user's profile, with type propagation disabled and one interface selected."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from sonic_ros.errors import InputError
from sonic_ros.files import MIB, require_file
from sonic_ros.launching import middleware
from sonic_ros.launching.generated_files import write_generated_file

_PROFILE_VARIABLES = (
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
)  # of versions 3 and 2
_TYPE_PROPAGATION_PROPERTY = "fastdds.type_propagation"
_TRANSPORT_ID = "sonic_udp"
# UDP only: a process that is suspended while it holds a shared-memory lock could block the watchdog.
_TRANSPORT_XML = f"""<transport_descriptor>
  <transport_id>{_TRANSPORT_ID}</transport_id><type>UDPv4</type><non_blocking_send>true</non_blocking_send>
  <maxInitialPeersRange>32</maxInitialPeersRange>
</transport_descriptor>"""
SHARED_MEMORY_BYTES = 8 * MIB  # holds one frame of every simulated sensor
_SHARED_MEMORY_ID = "sonic_shm"
_SHARED_MEMORY_XML = f"""<transport_descriptor>
  <transport_id>{_SHARED_MEMORY_ID}</transport_id><type>SHM</type><segment_size>{SHARED_MEMORY_BYTES}</segment_size>
</transport_descriptor>"""
_ANNOUNCEMENT_PERIOD_XML = "<leaseAnnouncement><sec>0</sec><nanosec>500000000</nanosec></leaseAnnouncement>"
_PROBE_TIMEOUT = 60.0  # s


def find_user_profiles() -> list[Path]:
    """Return the profile files that the user has configured, in the order in which Fast DDS loads them."""
    is_version_2 = middleware.is_fast_dds_2()
    values = [
        os.environ.get(name)
        for name in (reversed(_PROFILE_VARIABLES) if is_version_2 else _PROFILE_VARIABLES)
    ]
    paths = [Path(value) for value in values if value][:1]
    implicit_path = Path("DEFAULT_FASTRTPS_PROFILES.xml" if is_version_2 else "DEFAULT_FASTDDS_PROFILES.xml")
    if os.access(implicit_path, os.R_OK) and not os.environ.get("SKIP_DEFAULT_XML_FILE", "").startswith("1"):
        paths.append(implicit_path)
    return list(dict.fromkeys(path.resolve() for path in paths))


def _get_or_create_element(parent: Element, path: str) -> Element:
    for tag in path.split("/"):
        child = parent.find(tag)
        parent = SubElement(parent, tag) if child is None else child
    return parent


def _remove_children(parent: Element, *paths: str) -> None:
    for path in paths:
        for child in parent.findall(path):
            parent.remove(child)


def _merge_profiles(paths: list[Path]) -> Element:
    """Return one <dds> document with the content of all `paths`, and with a default participant."""
    document = Element("dds")
    profiles = SubElement(document, "profiles")
    for path in paths:
        require_file(path, "the Fast DDS profile", f"Correct or unset {' and '.join(_PROFILE_VARIABLES)}.")
        try:
            root = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(f"{path}: the Fast DDS profile is not valid XML: {error}.") from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]  # Fast DDS cannot read namespace prefixes
        for section in list(root) if root.tag == "dds" else [root]:
            if section.tag == "profiles":
                profiles.extend(section)
            else:
                document.append(section)
    if not _get_default_participants(document):
        SubElement(profiles, "participant", profile_name="sonic", is_default_profile="true")
    return document


def _get_default_participants(document: Element) -> list[Element]:
    return document.findall("profiles/participant[@is_default_profile='true']")


def _set_type_propagation(document: Element, value: str) -> None:
    for participant in _get_default_participants(document):
        properties = _get_or_create_element(participant, "rtps/propertiesPolicy/properties")
        _remove_children(properties, f"property[name='{_TYPE_PROPAGATION_PROPERTY}']")
        entry = Element("property")
        SubElement(entry, "name").text = _TYPE_PROPAGATION_PROPERTY
        SubElement(entry, "value").text = value
        properties.insert(0, entry)  # Fast DDS uses the first property of a name


def _select_address(document: Element, address: str, domain_id: int) -> None:
    """Replace the default participant's transports with UDP on `address` and on the loopback."""
    profiles = _get_or_create_element(document, "profiles")
    descriptors = _get_or_create_element(profiles, "transport_descriptors")
    profiles.remove(descriptors)
    profiles.insert(0, descriptors)  # they must precede the participants that name them
    _remove_children(descriptors, f"transport_descriptor[transport_id='{_TRANSPORT_ID}']")
    transport = ElementTree.fromstring(_TRANSPORT_XML)
    allowlist = SubElement(transport, "interfaceWhiteList")
    for allowed_address in dict.fromkeys((address, "127.0.0.1")):
        SubElement(allowlist, "address").text = allowed_address
    descriptors.append(transport)

    for participant in _get_default_participants(document):
        rtps = _get_or_create_element(participant, "rtps")
        _remove_children(rtps, "userTransports", "builtinTransports")
        _get_or_create_element(rtps, "userTransports/transport_id").text = _TRANSPORT_ID
        _get_or_create_element(rtps, "useBuiltinTransports").text = "false"
        discovery = _get_or_create_element(rtps, "builtin/discovery_config")
        if discovery.find("leaseAnnouncement") is None:
            discovery.append(ElementTree.fromstring(_ANNOUNCEMENT_PERIOD_XML))
        # The first peer lets default ROS tools on this host discover our nodes, on any multicast interface.
        peers = _get_or_create_element(rtps, "builtin/initialPeersList")
        for peer in (
            "<address>127.0.0.1</address>",
            f"<address>239.255.0.1</address><port>{7400 + 250 * domain_id}</port>",
        ):
            locator = f"<locator><udpv4>{peer}</udpv4></locator>"
            if locator not in ElementTree.tostring(peers, encoding="unicode"):
                peers.append(ElementTree.fromstring(locator))


def is_loopback_only() -> bool:
    """Return whether this process's profiles give a participant only our transport, on the loopback address."""
    document = _merge_profiles(find_user_profiles())
    transport_path = f"profiles/transport_descriptors/transport_descriptor[transport_id='{_TRANSPORT_ID}']"
    addresses = [element.text for element in document.findall(f"{transport_path}/interfaceWhiteList/*")]
    return addresses == ["127.0.0.1"] and all(
        participant.findtext("rtps/useBuiltinTransports") == "false"
        and [element.text for element in participant.findall("rtps/userTransports/*")] == [_TRANSPORT_ID]
        for participant in _get_default_participants(document)
    )


def _write_profile(document: Element) -> dict[str, str]:
    """Store `document`, and return the variables that make it the only profile."""
    path = write_generated_file(ElementTree.tostring(document, encoding="unicode"), ".xml")
    variables = {"SKIP_DEFAULT_XML_FILE": "1"}
    for name in _PROFILE_VARIABLES:
        # Kilted warns about version 2's variable, so it is set there only to replace the user's.
        if name == _PROFILE_VARIABLES[0] or name in os.environ or middleware.is_fast_dds_2():
            variables[name] = str(path)
    return variables


def _verify_profile_loads(document: Element, paths: list[Path]) -> None:
    """Raise `InputError` unless Fast DDS 3 applies `document`.

    Fast DDS discards a whole file for one unknown element, and then propagates types. So a probe process gets the
    document with an invalid `fastdds.type_propagation`: it can create a participant only if the file was discarded.
    """
    _set_type_propagation(document, "invalid")
    variables = os.environ | _write_profile(document) | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF"}
    for name in ("ROS_LOCALHOST_ONLY", "ROS_DISCOVERY_SERVER", "ROS2_EASY_MODE", "ROS_STATIC_PEERS"):
        variables.pop(name, None)
    probe = subprocess.run(
        [sys.executable, "-m", "sonic_ros.nodes.tools.participant_probe"],
        env=variables | {"RMW_IMPLEMENTATION": middleware.FAST_DDS},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=_PROBE_TIMEOUT,
        check=False,
    )
    if probe.returncode == 0:
        raise InputError(
            f"{', '.join(map(str, paths))}: Fast DDS rejects this profile, and without it would announce type "
            f"information that crashes Unitree's DDS. Correct the profile.\n{probe.stdout.strip()}"
        )


def get_environment(address: str, domain_id: int) -> dict[str, str]:
    """Return the variables that select a profile that is safe for Unitree's DDS.

    Args:
        address: The IPv4 address of the interface to use; empty keeps the user's or the default transports.
        domain_id: The ROS domain, which determines the discovery port.
    """
    paths = find_user_profiles()
    document = _merge_profiles(paths)
    if address:
        _select_address(document, address, domain_id)
    if paths and not middleware.is_fast_dds_2():
        _verify_profile_loads(document, paths)
    _set_type_propagation(document, "disabled")
    return _write_profile(document)


def get_shared_memory_environment() -> dict[str, str]:
    """Return the variables that add shared memory to the transports that `get_environment` gave this process.

    For a publisher of large messages: an image overflows the UDP socket buffer of a subscriber with default settings.
    The result is empty if the user's transports are in effect.
    """
    paths = find_user_profiles()
    if not paths or middleware.get_implementation() not in middleware.FAST_DDS_VARIANTS:
        return {}
    document = _merge_profiles(paths)
    transport_lists = document.findall(f".//userTransports[transport_id='{_TRANSPORT_ID}']")
    if not transport_lists:
        return {}
    descriptors = _get_or_create_element(document, "profiles/transport_descriptors")
    descriptors.append(ElementTree.fromstring(_SHARED_MEMORY_XML))
    for transports in transport_lists:
        SubElement(transports, "transport_id").text = _SHARED_MEMORY_ID
    return _write_profile(document)
