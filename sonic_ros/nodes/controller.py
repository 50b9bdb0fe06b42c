"""The controller process: the container that holds `lowcmd_writer`, and runs the control loop."""

from sonic_ros.errors import CheckError, InputError
from sonic_ros.launching.external_simulator import verify_process_isolation
from sonic_ros.nodes.components.lowcmd_writer.control_loop import ControlLoop
from sonic_ros.nodes.components.lowcmd_writer.lowcmd_graph import has_real_controller
from sonic_ros.nodes.components.lowcmd_writer.peer_monitor import OTHER_CONTROLLER_MESSAGE
from sonic_ros.nodes.components.observation_builder.node import ObservationBuilder
from sonic_ros.nodes.components.reporter import Reporter
from sonic_ros.nodes.composition.container import Container
from sonic_ros.nodes.composition.services import ContainerServices
from sonic_ros.nodes.composition.startup import create_container
from sonic_ros.nodes.gateway.client import list_gateways
from sonic_ros.nodes.support.priority import prevent_priority_inversion
from sonic_ros.nodes.support.process import Runtime, run_process
from sonic_ros.nodes.support.real_controller_check import RealControllerCheck

# A plugin with one of these components' names must subclass it or its stage, which then runs in it.
STAGE_HOSTS = (ObservationBuilder, Reporter)


def _check_stage_hosts(container: Container) -> None:
    for host in STAGE_HOSTS:
        if not isinstance(container.loaded_components[host.default_name].component, host):
            raise InputError(
                f"The plugin that replaces {host.default_name} must be a subclass of "
                f"{host.stage_class.__name__} or {host.__name__}, which has the controller's ROS interface."
            )


def _require_no_local_real_controller(container: Container) -> None:
    if has_real_controller(container.node):
        raise CheckError(
            "Not starting: a real robot's controller runs on this host, and would receive the simulation's states "
            "and commands. Stop the external simulator now, and run both it and this command in another DDS domain "
            "(ROS_DOMAIN_ID)."
        )


def main(runtime: Runtime) -> None:
    """Load the listed components, and run the control loop until a stop is requested."""
    real_controller_check = None
    if runtime.options.external_simulator:
        verify_process_isolation(runtime.options)
        real_controller_check = RealControllerCheck(runtime)  # otherwise the simulator's process runs it
    container, specs = create_container(runtime, "controller", STAGE_HOSTS)
    for spec in specs:  # DDS discovery and the gateway's start-up proceed while the engines load
        container.load_component(spec)
    _check_stage_hosts(container)
    if container.resources.is_policy_engine_open:
        print(f"Encoder and decoder: {container.resources.policy_engine.description}")
    control_loop = ControlLoop(container)
    writer = control_loop.writer
    writer.peer_monitor.wait_for_discovery()
    if writer.peer_monitor.has_other_controller:
        raise CheckError(f"Not starting: {OTHER_CONTROLLER_MESSAGE}.")
    if real_controller_check:
        if not real_controller_check.wait_for_discovery():
            container.close()
            return
        _require_no_local_real_controller(container)
    for gateway in list_gateways(container.node):
        gateway.wait_until_subscribed()
    ContainerServices(container, control_loop.prepare_component_change)
    runtime.start_executor(container.node)
    container.start_executors()
    runtime.enable_realtime_scheduling(writer.start_repeater())
    prevent_priority_inversion(runtime.stop_event)
    control_loop.run()
    container.close()


if __name__ == "__main__":
    run_process(main)
