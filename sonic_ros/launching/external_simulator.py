"""The restrictions of `external_simulator`, which accepts states that a real robot would never send."""

from sonic_ros.errors import InputError
from sonic_ros.launching import dds
from sonic_ros.launching.options import Options

# The arguments that configure the built-in simulator, or that need its clock.
_SIMULATOR_ARGUMENTS = (
    "scene",
    "start_pose",
    "self_collision",
    "sensors",
    "camera_host",
    "camera_port",
    "noise",
    "lockstep",
    "use_sim_time",
    "duration",
)


def _list_inapplicable_arguments(options: Options) -> list[str]:
    names = [name for name in _SIMULATOR_ARGUMENTS if getattr(options, name) != getattr(Options, name)]
    if options.lockstep and options.use_sim_time:
        names.remove("use_sim_time")  # implied
    return names


def _require_simulation(options: Options) -> None:
    if not options.is_simulated:
        raise InputError(f"external_simulator applies only to `sonic sim`, not to `sonic {options.command}`.")


def apply_external_simulator(options: Options) -> None:
    """Validate `options` for an external simulator, and set the effective `interface`.

    Raises:
        InputError: An argument needs the built-in simulator, or a DDS setting could reach another host.
    """
    _require_simulation(options)
    names = _list_inapplicable_arguments(options)
    if names:
        raise InputError(
            f"external_simulator starts no built-in simulator, so it cannot apply {', '.join(names)}. "
            "Remove either that or external_simulator."
        )
    settings = dds.list_non_loopback_settings(options.interface)
    if settings:
        raise InputError(
            "external_simulator works only on the loopback interface, because it uses a real robot's topics "
            f"without its checks. Remove what could reach another host: {'; '.join(settings)}."
        )
    options.interface = dds.LOOPBACK


def verify_process_isolation(options: Options) -> None:
    """In the controller's process, repeat the checks that a process without the launcher would skip.

    Raises:
        InputError: The command is not `sim`, or this process's DDS is not confined to the loopback interface.
    """
    _require_simulation(options)
    if not dds.is_loopback_only():
        raise InputError(
            "external_simulator is set, but this process's DDS settings could reach another host. Start it with "
            "`sonic sim --external-simulator` or sim.launch.py, and do not change its DDS variables."
        )
