"""Generates the Cyclone DDS configuration: the user's configuration, with the interface replaced."""

import html
import os
import re
from pathlib import Path
from xml.etree import ElementTree

from sonic_ros.errors import InputError
from sonic_ros.files import read_text

# Predictable ports, at which a participant that is confined to this host can discover this one.
_PARTICIPANT_INDEX = (
    "<ParticipantIndex>auto</ParticipantIndex><MaxAutoParticipantIndex>32</MaxAutoParticipantIndex>"
)
_INTERFACE_TAGS = ("interfaces", "networkinterfaceaddress")


def _parse_fragments(text: str) -> list[ElementTree.Element]:
    """Parse a comma-separated list of XML fragments and file names, the format of `CYCLONEDDS_URI`."""

    def parse_items(items: str) -> ElementTree.Element:
        return ElementTree.fromstring("<items>" + re.sub(r"<\?xml.*?\?>", "", items) + "</items>")

    def read_files(names: str | None) -> list[ElementTree.Element]:
        paths = [
            Path(name.strip().removeprefix("file://")) for name in (names or "").split(",") if name.strip()
        ]
        texts = [
            read_text(path, "the Cyclone DDS configuration", "Correct CYCLONEDDS_URI.") for path in paths
        ]
        return [fragment for content in texts for fragment in parse_items(content)]

    items = parse_items(text)
    fragments = read_files(items.text)
    for fragment in items:
        fragments += [fragment, *read_files(fragment.tail)]
    return fragments


def _get_user_fragments() -> list[str]:
    """Return the user's configuration without its interfaces, since Cyclone DDS would add ours to those."""
    uri = os.environ.get("CYCLONEDDS_URI", "")
    try:
        fragments = _parse_fragments(uri)
    except ElementTree.ParseError as error:
        raise InputError(
            f"CYCLONEDDS_URI is {uri!r}, which is not well-formed XML ({error}), so the interface cannot be "
            "set in it. Write every closing tag in full, or unset it."
        ) from None
    for fragment in fragments:
        fragment.tail = None
        for element in fragment.iter():
            element.tag = element.tag.rpartition("}")[2]
        for parent in list(fragment.iter()):
            parent[:] = [child for child in parent if child.tag.lower() not in _INTERFACE_TAGS]
    return [ElementTree.tostring(fragment, encoding="unicode") for fragment in fragments]


def _format_fragment(interfaces_xml: str, general_xml: str = "", discovery_xml: str = "") -> str:
    return (
        f"<CycloneDDS><Domain><General><Interfaces>{interfaces_xml}</Interfaces>{general_xml}</General>"
        f"<Discovery>{_PARTICIPANT_INDEX}{discovery_xml}</Discovery></Domain></CycloneDDS>"
    )


def _format_interface(name: str) -> str:
    return f'<NetworkInterface name="{html.escape(name)}" multicast="true"/>'


def get_interface_environment(interface: str) -> dict[str, str]:
    """Return the variables that select `interface`. The user's other settings take precedence over ours."""
    fragment = _format_fragment(_format_interface(interface))
    return {"CYCLONEDDS_URI": ",".join([fragment, *_get_user_fragments()])}


def format_local_fragment(domain_id: int, *, has_network: bool) -> str:
    """Return the configuration with which every participant on this host is reachable, and no other.

    The loopback is not sufficient: Cyclone DDS then discards the address of a default participant. So the default
    interface is used too, announcements have a TTL of 0, and the standard multicast port is not listened on.

    Args:
        domain_id: The ROS domain, which determines the discovery port.
        has_network: Whether an interface other than the loopback is up.
    """
    return _format_fragment(
        _format_interface("lo") + ('<NetworkInterface autodetermine="true"/>' if has_network else ""),
        general_xml="<AllowMulticast>spdp</AllowMulticast><MulticastTimeToLive>0</MulticastTimeToLive>",
        discovery_xml=(
            "<SPDPInterval>500ms</SPDPInterval><Ports><MulticastMetaOffset>2</MulticastMetaOffset></Ports>"
            f'<Peers><Peer address="127.0.0.1"/><Peer address="239.255.0.1:{7400 + 250 * domain_id}"/></Peers>'
        ),
    )


def get_local_environment(domain_id: int, *, has_network: bool) -> dict[str, str]:
    """Return the variables that apply `format_local_fragment` after the user's configuration."""
    fragment = format_local_fragment(domain_id, has_network=has_network)
    return {"CYCLONEDDS_URI": ",".join([*_get_user_fragments(), fragment])}
