"""Applies the user's remap rules to a launch: its namespace, and the topics that several processes share."""

from collections.abc import Sequence

from sonic_ros.errors import InputError
from sonic_ros.launching.options import ANNOUNCEMENT_TOPIC, Options
from sonic_ros.launching.process import CONTAINER_NAMES
from sonic_ros.parameters.overrides import ROBOT_WATCHDOG_NODE_NAME, WATCHDOG_NODE_NAME
from sonic_ros.parameters.remapping import (
    NAMESPACE_RULE_SOURCE,
    NODE_NAME_RULE_SOURCES,
    RemapRule,
    expand_name,
    resolve_topic,
)
from sonic_ros.pipeline.composition import BUILDER_NAME, WRITER_NAME, StageSpec
from sonic_ros.robot.hands import SIDES

PAUSE_TOPIC = "sim/_paused"  # from the simulator to its controller; the underscore hides it from ROS's tools
# The component whose name for a topic the other processes use.
_ROBOT_TOPIC_OWNERS = {
    **dict.fromkeys(("lowcmd", "lowstate", "secondary_imu", "lf/bmsstate"), WRITER_NAME),
    **dict.fromkeys(("api/motion_switcher/request", "api/motion_switcher/response"), WRITER_NAME),
    **{f"dex3/{side}/{suffix}": BUILDER_NAME for side in SIDES for suffix in ("cmd", "state")},
}
_INTERNAL_TOPIC_OWNERS = {
    **dict.fromkeys(("sonic/heartbeat", "sonic/watchdog", "sim/step", "sim/step_done"), WRITER_NAME),
    **dict.fromkeys(("sonic/status", "sonic/tick"), "reporter"),
    "sonic/reset": BUILDER_NAME,
}
_WATCHDOG_NAMES = (WATCHDOG_NODE_NAME, ROBOT_WATCHDOG_NODE_NAME)
_COMMAND_NAME_ROOTS = ("cmd_vel", "joy", "sonic", "ControlPolicy")  # first tokens of the controller's inputs


def extract_namespace(rules: Sequence[RemapRule]) -> tuple[str, list[RemapRule]]:
    """Return the namespace of the first `__ns` rule, empty without one, and the rules for other names.

    Raises:
        InputError: A rule moves or renames a node by whose name our processes find each other.
    """
    namespaces = []
    other_rules = []
    for rule in rules:
        if rule.source == NAMESPACE_RULE_SOURCE and rule.node_name:
            raise InputError(
                f"The rule {rule} moves one node, but all share a namespace. Use __ns:={rule.target}."
            )
        if rule.source in NODE_NAME_RULE_SOURCES and rule.node_name not in CONTAINER_NAMES:
            raise InputError(
                f"The rule {rule} renames nodes that find each other by name. Only a container can be renamed, "
                "as in controller:__node:=NAME. Use a namespace to tell robots apart."
            )
        if rule.source == NAMESPACE_RULE_SOURCE:
            namespaces.append(rule.target)
        else:
            other_rules.append(rule)
    return next(iter(namespaces), ""), other_rules


def list_component_rules(specs: Sequence[StageSpec]) -> list[RemapRule]:
    """Return the remappings of `specs`, each restricted to its component."""
    return [
        RemapRule(source, target, spec.name) for spec in specs for source, target in spec.remappings.items()
    ]


class TopicRemappings:
    """The effect of remap rules on the topics that the safety of a launch depends on.

    Args:
        options: The launch options, with the effective namespace.
        rules: The components' rules, followed by those of the ROS arguments.

    Raises:
        InputError: A rule hides the announcement of a real controller, or gives a simulation a real robot's topic.
    """

    def __init__(self, options: Options, rules: Sequence[RemapRule]) -> None:
        self._options = options
        self._rules = rules
        self._robot_topic_owners = {
            self._expand_name(options.get_robot_topic(name)): owner
            for name, owner in _ROBOT_TOPIC_OWNERS.items()
        }
        for rule in rules:
            self._validate_rule(rule)

    def _expand_name(self, name: str, node_name: str = "") -> str:
        return expand_name(name, node_name or BUILDER_NAME, self._options.namespace)

    def _resolve_topic(self, name: str, node_name: str) -> str:
        return resolve_topic(name, node_name, self._options.namespace, self._rules)

    def _validate_rule(self, rule: RemapRule) -> None:
        if self._expand_name(rule.source).endswith(f"/{ANNOUNCEMENT_TOPIC}"):
            raise InputError(
                f"The rule {rule} would hide a real controller from simulations on the network. Remove it."
            )
        target = self._expand_name(rule.target, rule.node_name)
        is_real_topic = target[1:] in _ROBOT_TOPIC_OWNERS
        if self._options.is_simulated and is_real_topic and target not in self._robot_topic_owners:
            raise InputError(
                f"The rule {rule} gives a simulation the topic {target} of a real robot. Remove it. To simulate a "
                "robot on those topics, with no real one connected, use robot_prefix:=/ (--robot-prefix /)."
            )

    def list_remapped_robot_topics(self) -> list[tuple[str, str]]:
        """Return the default and the new name of each of the robot's topics that a rule remaps, for any node."""
        pairs = (
            (self._expand_name(rule.source, rule.node_name), self._expand_name(rule.target, rule.node_name))
            for rule in self._rules
        )
        return [
            pair
            for pair in dict.fromkeys(pairs)
            if pair[0] in self._robot_topic_owners and pair[0] != pair[1]
        ]

    def derive_peer_rules(self) -> list[RemapRule]:
        """Return the rules that make the other processes, such as the watchdogs, use the components' names.

        Raises:
            InputError: A rule for a watchdog alone separates it from the controller or from the robot.
        """
        peer_rules = []
        for name, owner in (self._robot_topic_owners | _INTERNAL_TOPIC_OWNERS).items():
            owner_topic = self._resolve_topic(name, owner)
            for peer in (*_WATCHDOG_NAMES, "monitor", "simulator", "viewer"):
                specific_rules = [rule for rule in self._rules if rule.node_name == peer]
                specific_topic = resolve_topic(name, peer, self._options.namespace, specific_rules)
                has_specific_rule = specific_topic != self._expand_name(name)
                if has_specific_rule and peer in _WATCHDOG_NAMES and specific_topic != owner_topic:
                    raise InputError(
                        f"A rule remaps {name} to {specific_topic} for {peer} alone, but {owner} uses {owner_topic}, "
                        f"so the watchdog could not damp the robot. Remove the prefix {peer}: from the rule."
                    )
                expected_topic = specific_topic if has_specific_rule else owner_topic
                if self._resolve_topic(name, peer) != expected_topic:
                    peer_rules.append(RemapRule(name, expected_topic, peer))
        return peer_rules

    def list_command_namespaces(self) -> list[str]:
        """Return the launch's namespace, and each one to which a rule moves an input of the controller."""
        prefix = self._expand_name("")
        namespaces = [self._options.absolute_namespace]
        for rule in self._rules:
            source_tokens = self._expand_name(rule.source, rule.node_name).removeprefix(prefix).split("/")
            if source_tokens[0] in _COMMAND_NAME_ROOTS:
                target_tokens = self._expand_name(rule.target, rule.node_name)[1:].split("/")
                namespaces.append("/" + "/".join(target_tokens[: -len(source_tokens)]))
        return list(dict.fromkeys(namespaces))
