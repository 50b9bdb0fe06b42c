"""ROS remap rules, resolved as rcl does, for the launcher, which has no node."""

from collections.abc import Iterable
from typing import NamedTuple

NAMESPACE_RULE_SOURCE = "__ns"
NODE_NAME_RULE_SOURCES = ("__node", "__name")
_SCHEMES = ("rostopic://", "rosservice://")


class RemapRule(NamedTuple):
    """A rule of the form `[node_name:][scheme]source:=target`.

    Attributes:
        node_name: The only node to which the rule applies; empty for every node.
        scheme: `rostopic://` or `rosservice://` restricts the rule to topics or services.
    """

    source: str
    target: str
    node_name: str = ""
    scheme: str = ""

    @classmethod
    def parse(cls, text: str) -> "RemapRule":
        """Split a rule. `check_arguments` of `rcl_parser` validates its syntax."""
        match_text, _, target = text.partition(":=")
        scheme = next((scheme for scheme in _SCHEMES if scheme in match_text), "")
        node_name, _, source = match_text.replace(scheme, "", 1).rpartition(":")
        return cls(source, target, node_name, scheme)

    def __str__(self) -> str:
        prefix = f"{self.node_name}:" if self.node_name else ""
        return f"{prefix}{self.scheme}{self.source}:={self.target}"


def expand_name(name: str, node_name: str, namespace: str) -> str:
    """Return the fully qualified form of a topic or service name that is relative, private or absolute."""
    if name.startswith("/"):
        return name
    relative_name = node_name + name[1:] if name.startswith("~") else name
    return "/" + f"{namespace.strip('/')}/{relative_name}".lstrip("/")


def resolve_topic(name: str, node_name: str, namespace: str, rules: Iterable[RemapRule]) -> str:
    """Return the fully qualified topic that a node uses for `name`. The first matching rule applies."""
    expanded_name = expand_name(name, node_name, namespace)
    for rule in rules:
        is_applicable = rule.node_name in ("", node_name) and rule.scheme != "rosservice://"
        if is_applicable and expand_name(rule.source, node_name, namespace) == expanded_name:
            return expand_name(rule.target, node_name, namespace)
    return expanded_name
