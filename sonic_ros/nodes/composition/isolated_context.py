"""The rclpy context of the components that run without a container, as in `sonic eval`."""

import atexit
import contextlib
import os
from collections.abc import Iterator
from functools import cache

from rclpy.context import Context

_DOMAIN_ID = 215  # unlike the robot's domain and the usual 0 to 101, and above Linux's ephemeral ports


def _get_isolating_variables() -> dict[str, str | None]:
    return {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF",
        # Humble has only this variable. In later distributions it would take precedence over the range.
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else None,
        "ROS_STATIC_PEERS": None,
        "ROS_DISCOVERY_SERVER": None,
    }


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@cache
def _create_context() -> Context:
    context = Context()
    context.init([], initialize_logging=False, domain_id=_DOMAIN_ID)
    atexit.register(context.try_shutdown)
    return context


@contextlib.contextmanager
def use_isolated_context() -> Iterator[Context]:
    """Yield a context without discovery. Create its nodes inside the block, since DDS reads the environment then."""
    variables = _get_isolating_variables()
    previous_variables = {name: os.environ.get(name) for name in variables}
    _set_variables(variables)
    try:
        yield _create_context()
    finally:
        _set_variables(previous_variables)
