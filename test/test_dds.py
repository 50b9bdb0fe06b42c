"""The DDS environment of our processes. Tests with Fast DDS 3 or Unitree's SDK are in graph/test_dds_safety.py."""

import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sonic_ros.cli.main import main
from sonic_ros.errors import InputError
from sonic_ros.launching import dds, generated_files, options, processes
from sonic_ros.launching.external_simulator import verify_process_isolation
from support.netns import remove_dds_variables

CYCLONE_DDS = "rmw_cyclonedds_cpp"
ADDRESSES = {"lo": "127.0.0.1", "eth1": "192.168.123.99"}
USER_PROFILE = """<?xml version="1.0"?>
<dds xmlns="http://www.eprosima.com"><profiles>
  <participant profile_name="user" is_default_profile="true"><rtps>
    <listenSocketBufferSize>123456</listenSocketBufferSize>
    <propertiesPolicy><properties>
      <property><name>fastdds.type_propagation</name><value>enabled</value></property>
    </properties></propertiesPolicy>
  </rtps></participant>
</profiles></dds>"""


@pytest.fixture(autouse=True)
def default_environment(monkeypatch):
    """A default terminal on a host with a robot's interface. No test in this file creates a DDS participant."""
    monkeypatch.setattr(os, "environ", remove_dds_variables(os.environ))
    monkeypatch.setattr(dds, "get_addresses", lambda: ADDRESSES)
    monkeypatch.setattr(dds, "get_active_addresses", lambda: ADDRESSES)
    monkeypatch.setattr(processes, "_select_model", lambda options, settings: None)


def install_cyclone(directory, *, announces_types):
    """Create a file with rmw_cyclonedds's name and one of its imported symbols on the library path."""
    symbol = b"dds_dynamic_type_create" if announces_types else b"dds_create_topic_sertype"
    (directory / f"lib{CYCLONE_DDS}.so").write_bytes(b"\x7fELF\0" + symbol + b"\0")
    os.environ["LD_LIBRARY_PATH"] = f"{directory}:{os.environ.get('LD_LIBRARY_PATH', '')}"


def plan_processes(command, **arguments):
    defaults = {name: default for name, default, _ in options.iter_arguments(command)}
    return processes.plan_processes(options.parse_options(command, defaults | arguments))


def read_profile(variables):
    assert variables["FASTDDS_DEFAULT_PROFILES_FILE"] == variables["FASTRTPS_DEFAULT_PROFILES_FILE"]
    return ElementTree.parse(variables["FASTDDS_DEFAULT_PROFILES_FILE"]).getroot()


def get_texts(root, path):
    return [element.text for element in root.findall(path)]


@pytest.mark.parametrize("announces_types", [False, True])
def test_real_uses_and_prints_default_middleware(tmp_path, capsys, announces_types):
    install_cyclone(tmp_path, announces_types=announces_types)
    environments = [process.environment for process in plan_processes("real")]
    environments += [dds.get_client_environment(""), dds.get_client_environment("eth1")]
    assert {variables["RMW_IMPLEMENTATION"] for variables in environments} == {"rmw_fastrtps_cpp"}
    assert "Middleware: rmw_fastrtps_cpp on eth1" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        "real",
        "real --interface lo",
        "watchdog",
        "host --remote planner --interface eth1",
        "sim --robot-prefix /",
        "sim --interface eth1",
        "check --interface lo",
    ],
)
def test_cyclone_with_type_announcements_is_rejected_if_robot_is_reachable(
    tmp_path, capsys, monkeypatch, arguments
):
    monkeypatch.setattr(
        "sonic_ros.launching.supervisor.supervise_processes", lambda _: pytest.fail("processes were started")
    )
    monkeypatch.setattr("rclpy.init", lambda: pytest.fail("DDS was started"))
    install_cyclone(tmp_path, announces_types=True)
    os.environ["RMW_IMPLEMENTATION"] = CYCLONE_DDS
    assert main(arguments.split()) == 2
    error = capsys.readouterr().err
    assert "crashes Unitree's" in error
    assert "RMW_IMPLEMENTATION=rmw_fastrtps_cpp" in error


@pytest.fixture
def unsafe_cyclone(default_environment, tmp_path):
    """Select a Cyclone DDS build that announces types."""
    install_cyclone(tmp_path, announces_types=True)
    os.environ["RMW_IMPLEMENTATION"] = CYCLONE_DDS


@pytest.mark.usefixtures("unsafe_cyclone")
def test_unsafe_cyclone_is_restricted_to_local_host_for_simulation():
    variables = dds.get_environment("")
    assert variables["RMW_IMPLEMENTATION"] == CYCLONE_DDS
    assert get_texts(ElementTree.fromstring(variables["CYCLONEDDS_URI"]), ".//MulticastTimeToLive") == ["0"]
    assert dds.get_listener_environment(variables)["RMW_IMPLEMENTATION"] == "rmw_fastrtps_cpp"


@pytest.mark.usefixtures("unsafe_cyclone")
def test_unsafe_cyclone_is_rejected_for_client_on_robot_interface():
    with pytest.raises(InputError, match="crashes"):
        dds.get_client_environment("eth1")


@pytest.mark.usefixtures("unsafe_cyclone")
def test_unsafe_cyclone_is_rejected_for_simulation_with_user_network_settings():
    os.environ["CYCLONEDDS_URI"] = "<CycloneDDS/>"
    with pytest.raises(InputError, match="crashes"):
        plan_processes("sim")


def test_unknown_middleware_is_accepted_for_simulation():
    os.environ["RMW_IMPLEMENTATION"] = "rmw_connextdds"
    assert dds.get_environment("") == {}


def test_unknown_middleware_is_rejected_for_real_robot():
    os.environ["RMW_IMPLEMENTATION"] = "rmw_connextdds"
    with pytest.raises(InputError, match="not known to be safe"):
        plan_processes("watchdog")


@pytest.mark.parametrize("is_file", [False, True])
def test_cyclone_configuration_is_preserved_except_for_interface(tmp_path, is_file):
    install_cyclone(tmp_path, announces_types=False)
    text = (
        '<CycloneDDS xmlns="https://cdds.io/config"><Domain><General><MaxMessageSize>1400B</MaxMessageSize>'
        '<Interfaces><NetworkInterface name="enp3s0"/></Interfaces></General></Domain></CycloneDDS>'
    )
    path = tmp_path / "cyclonedds.xml"
    path.write_text('<?xml version="1.0" encoding="UTF-8"?>\n' + text)
    os.environ.update(RMW_IMPLEMENTATION=CYCLONE_DDS, CYCLONEDDS_URI=f"file://{path}" if is_file else text)
    variables = plan_processes("watchdog")[0].environment
    root = ElementTree.fromstring(f"<list>{variables['CYCLONEDDS_URI']}</list>")
    assert [element.get("name") for element in root.iter("NetworkInterface")] == ["eth1"]
    assert get_texts(root, ".//MaxMessageSize") == ["1400B"]
    assert "CYCLONEDDS_URI" not in dds.get_environment("")


@pytest.mark.parametrize(
    "variables",
    [
        {"ROS_LOCALHOST_ONLY": "0"},
        {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"},
        {"RMW_IMPLEMENTATION": "rmw_fastrtps_cpp"},
        {"CYCLONEDDS_URI": "<CycloneDDS/>"},
    ],
)
def test_simulation_stays_on_loopback_when_no_variable_configures_its_network(variables):
    os.environ.update(variables)
    assert get_texts(read_profile(dds.get_environment("")), ".//interfaceWhiteList/address") == ["127.0.0.1"]


@pytest.mark.parametrize("source", ["FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE", "cwd"])
@pytest.mark.parametrize(
    ("interface", "expected_addresses"), [("", []), ("eth1", [ADDRESSES["eth1"], "127.0.0.1"])]
)
def test_fast_dds_profile_is_preserved_with_type_propagation_disabled(
    tmp_path, monkeypatch, source, interface, expected_addresses
):
    path = tmp_path / "DEFAULT_FASTRTPS_PROFILES.xml"
    path.write_text(USER_PROFILE)
    if source == "cwd":
        monkeypatch.chdir(tmp_path)
    else:
        os.environ[source] = str(path)
    variables = dds.get_environment(interface)
    profile = read_profile(variables)
    assert get_texts(profile, ".//listenSocketBufferSize") == ["123456"]
    assert get_texts(profile, ".//property/value") == ["disabled"]
    assert get_texts(profile, ".//interfaceWhiteList/address") == expected_addresses
    assert variables["SKIP_DEFAULT_XML_FILE"] == "1"
    assert path.read_text() == USER_PROFILE


@pytest.mark.parametrize(("text", "expected_message"), [(None, "cannot read"), ("<dds>", "not valid XML")])
def test_invalid_fast_dds_profile_error_includes_path(tmp_path, text, expected_message):
    path = tmp_path / "profile.xml"
    if text:
        path.write_text(text)
    os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(path)
    with pytest.raises(InputError, match=f"{path}: .*{expected_message}"):
        dds.get_environment("")


def test_listener_uses_default_client_settings():
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SUBNET"
    variables = dds.get_listener_environment(dds.get_environment(""))
    assert variables["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "SUBNET"
    profile = read_profile(variables)
    assert not profile.findall(".//interfaceWhiteList")
    assert get_texts(profile, ".//property/value") == ["disabled"]


@pytest.mark.parametrize("command", ["sim", "real", "watchdog"])
def test_unwritable_cache_does_not_prevent_launch(tmp_path, command):
    executable = tmp_path / "lib/robot_state_publisher/robot_state_publisher"
    executable.parent.mkdir(parents=True)
    executable.touch(mode=0o755)
    index_directory = tmp_path / "share/ament_index/resource_index/packages"
    index_directory.mkdir(parents=True)
    (index_directory / "robot_state_publisher").touch()
    # Permissions do not restrict root, but a file at the directory's path does.
    os.environ.update(XDG_CACHE_HOME=str(executable), TMPDIR=str(tmp_path), AMENT_PREFIX_PATH=str(tmp_path))
    planned_processes = plan_processes(command)
    assert read_profile(planned_processes[0].environment).findall(".//interfaceWhiteList")
    parameter_files = [Path(process.parameter_file) for process in planned_processes if process.is_external]
    assert [path.is_file() for path in parameter_files] == ([] if command == "watchdog" else [True, True])


def test_launch_without_any_writable_directory_reports_one_error(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    os.environ.update(XDG_CACHE_HOME=str(tmp_path / "file"), TMPDIR=str(tmp_path / "file"))
    monkeypatch.setattr(generated_files, "_TEMPORARY_DIRECTORIES", ())
    assert main(["watchdog"]) == 2
    assert "XDG_CACHE_HOME" in capsys.readouterr().err


def plan_external_simulator(**arguments):
    return plan_processes("sim", external_simulator="true", **arguments)


def test_external_simulator_replaces_the_simulator_and_uses_only_loopback():
    planned_processes = plan_external_simulator()
    assert [process.name for process in planned_processes] == ["controller", "monitor", "watchdog"]
    for process in planned_processes:
        profile = read_profile(process.environment)
        assert [element.text for element in profile.findall(".//interfaceWhiteList/*")] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scene", "room"),
        ("start_pose", "1,0,0"),
        ("self_collision", "true"),
        ("sensors", "lidar"),
        ("camera_host", "0.0.0.0"),
        ("camera_port", "6000"),
        ("noise", "true"),
        ("lockstep", "true"),
        ("use_sim_time", "true"),
        ("duration", "5"),
    ],
)
def test_external_simulator_rejects_arguments_of_the_builtin_simulator(name, value):
    with pytest.raises(InputError, match=f"cannot apply {name}\\. "):
        plan_external_simulator(**{name: value})


@pytest.mark.parametrize("interface", ["", "lo"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ROS_STATIC_PEERS", "127.0.0.2"),
        ("ROS_DISCOVERY_SERVER", "127.0.0.2"),
        ("ROS2_EASY_MODE", "127.0.0.2"),
        ("RMW_IMPLEMENTATION", "rmw_zenoh_cpp"),
    ],
)
def test_external_simulator_rejects_network_variables(name, value, interface):
    os.environ[name] = value
    with pytest.raises(InputError, match=f"only on the loopback.*{name}"):
        plan_external_simulator(interface=interface)


def test_external_simulator_rejects_other_interfaces_and_unreplaced_transports(tmp_path):
    with pytest.raises(InputError, match=r"only on the loopback.*interface:=eth1"):
        plan_external_simulator(interface="eth1")
    (tmp_path / "user.xml").write_text(USER_PROFILE)
    os.environ["FASTDDS_DEFAULT_PROFILES_FILE"] = str(tmp_path / "user.xml")
    with pytest.raises(InputError, match=r"user\.xml.*interface:=lo"):
        plan_external_simulator()
    os.environ.update(plan_external_simulator(interface="lo")[0].environment)
    assert dds.is_loopback_only()


def test_external_simulator_on_cyclone_uses_only_loopback(tmp_path):
    install_cyclone(tmp_path, announces_types=False)
    os.environ["RMW_IMPLEMENTATION"] = CYCLONE_DDS
    variables = plan_external_simulator()[0].environment
    interfaces = ElementTree.fromstring(variables["CYCLONEDDS_URI"]).findall(".//NetworkInterface")
    assert [interface.get("name") for interface in interfaces] == ["lo"]
    os.environ.update(dds.get_environment("lo"))
    assert not dds.is_loopback_only()
    with pytest.raises(InputError, match="CYCLONEDDS_URI"):
        plan_external_simulator(interface="lo")
    os.environ.update(variables)
    assert dds.is_loopback_only()


def test_external_simulator_is_not_an_argument_of_other_commands():
    for command in ("real", "host", "watchdog"):
        assert "external_simulator" not in {name for name, _, _ in options.iter_arguments(command)}


def test_controller_process_verifies_the_isolation_of_an_external_simulator():
    simulation_options = options.Options(external_simulator=True)
    default_variables = os.environ
    loopback_variables = dds.get_loopback_environment()
    for variables in (
        {},
        {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT"},
        dds.get_environment("eth1"),
        loopback_variables | {"ROS_DISCOVERY_SERVER": "127.0.0.2"},
        loopback_variables | {"RMW_IMPLEMENTATION": "rmw_zenoh_cpp"},
    ):
        os.environ = default_variables | variables  # noqa: B003 (the fixture restores it)
        with pytest.raises(InputError, match="could reach another host"):
            verify_process_isolation(simulation_options)
    os.environ = default_variables | loopback_variables  # noqa: B003
    verify_process_isolation(simulation_options)
    with pytest.raises(InputError, match="only to `sonic sim`"):
        verify_process_isolation(options.Options(command="real", external_simulator=True))
