"""Entry point of the sensors process."""

import os

from sonic_ros.launching.fast_dds import get_shared_memory_environment
from sonic_ros.nodes.sensors.shared_memory import remove_own_segments, remove_stale_segments
from sonic_ros.nodes.support.process import Runtime, run_process


def main(runtime: Runtime) -> None:
    """Publish the sensors until a stop is requested."""
    from sonic_ros.nodes.sensors.node import run_sensors

    remove_stale_segments()
    try:
        run_sensors(runtime)
    finally:
        remove_own_segments()  # `run_process` exits without destroying the participant


if __name__ == "__main__":
    os.environ.update(get_shared_memory_environment())
    run_process(main)
