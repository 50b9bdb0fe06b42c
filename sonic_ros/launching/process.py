"""One process of a launch. The launch description uses it, so this module may import only the standard library."""

import signal
from collections.abc import Iterable
from dataclasses import dataclass, field

PACKAGE_NAME = "sonic_ros"
CONTAINER_NAMES = ("controller", "host")
SHUTDOWN_TIMEOUT = (
    8.0  # s from the stop signal to SIGKILL; the watchdog and the recorder need several seconds
)


@dataclass(kw_only=True)
class Process:
    """What both the supervisor and launch_ros need to start a process.

    Attributes:
        name: The name in log messages. For our processes also that of the executable, and of its module.
        namespace: The absolute ROS namespace.
        package: The ROS package. Another package's executable has the package's name.
        arguments: The arguments before `--ros-args`.
        ros_arguments: ROS arguments that precede the user's, so their remap rules take precedence.
        parameter_file: Follows the user's ROS arguments. Empty for our processes, which receive the options file.
        environment: Variables to add to the launcher's environment.
        is_essential: Whether its exit stops all processes. The exit of any other must not make the robot fall.
    """

    name: str
    namespace: str
    package: str = PACKAGE_NAME
    arguments: list[str] = field(default_factory=list)
    ros_arguments: list[str] = field(default_factory=list)
    parameter_file: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    is_essential: bool = False

    @property
    def is_external(self) -> bool:
        """Whether the executable belongs to another package."""
        return self.package != PACKAGE_NAME

    def format_exit_notice(self) -> str:
        """Return the message for the exit of a process that is not essential."""
        return f"the {self.name} has exited; the controller continues without it."


def combine_exit_statuses(essential_statuses: Iterable[int]) -> int:
    """Return 2 if an essential process exited with 2, else 1 if one failed, else 0."""
    # A process that the stop signal terminated during its start-up has not failed.
    failures = set(essential_statuses) - {0, -signal.SIGTERM, -signal.SIGINT}
    return 2 if 2 in failures else int(bool(failures))
