"""Entry point of the simulator process."""

from sonic_ros.nodes.simulator.robot_probe import RobotProbe
from sonic_ros.nodes.support.process import Runtime, run_process
from sonic_ros.nodes.support.real_controller_check import RealControllerCheck


def main(runtime: Runtime) -> int:
    """Start both checks, whose discovery overlaps the loading of MuJoCo, and run the simulation."""
    real_controller_check = RealControllerCheck(runtime)
    robot_probe = RobotProbe(runtime)
    from sonic_ros.nodes.simulator.node import Simulator

    simulator = Simulator(runtime, robot_probe)
    if not real_controller_check.wait_for_discovery():
        return 0
    return simulator.run()


if __name__ == "__main__":
    run_process(main)
