"""The component container. A user's component subclasses `Component`."""

from sonic_ros.nodes.composition.component import Component, ComponentOptions

__all__ = ["Component", "ComponentOptions"]
