"""Entry point of the monitor process."""

from sonic_ros.nodes.monitor.node import main
from sonic_ros.nodes.support.process import run_process

if __name__ == "__main__":
    run_process(main)
