"""CMakeLists.txt's install rules. ament is mocked, because no wheels of Lyrical or Humble exist."""

import os
import subprocess
import sys

import pytest

from support.interpreters import get_kilted_python, get_secondary_environ
from support.paths import ROOT

MOCK_PACKAGES = (
    "ament_cmake_python",
    "rosidl_default_generators",
    "std_msgs",
    "geometry_msgs",
    "action_msgs",
)
MOCK_AMENT_CMAKE = """
set(PYTHON_INSTALL_DIR python)
function(install_generated_package caller)
  if(caller STREQUAL GENERATED_INSTALL_CALLER)
    file(WRITE ${CMAKE_BINARY_DIR}/generated/__init__.py "")
    install(DIRECTORY ${CMAKE_BINARY_DIR}/generated/ DESTINATION python/sonic_ros)
  endif()
endfunction()
function(rosidl_generate_interfaces)
  install_generated_package(rosidl_generate_interfaces)
endfunction()
function(ament_package)
  install_generated_package(ament_package)
endfunction()
function(ament_export_dependencies)
endfunction()
macro(ament_index_has_resource variable)
  set(${variable} /opt/ros)
endmacro()
"""


def install_package(directory, generated_install_caller):
    """Configure and install into `directory`/prefix, and return that path."""
    for package in MOCK_PACKAGES:
        (directory / f"{package}Config.cmake").touch()
    (directory / "ament_cmakeConfig.cmake").write_text(MOCK_AMENT_CMAKE)
    cmake = get_kilted_python().with_name("cmake")
    definitions = [
        f"-DCMAKE_PREFIX_PATH={directory}",
        f"-DCMAKE_INSTALL_PREFIX={directory / 'prefix'}",
        f"-DGENERATED_INSTALL_CALLER={generated_install_caller}",
        f"-DPython3_EXECUTABLE={sys.executable}",
    ]
    for arguments in (
        ["-S", ROOT, "-B", directory / "build", *definitions],
        ["--install", directory / "build"],
    ):
        subprocess.run([cmake, *arguments], env=get_secondary_environ(), check=True)
    return directory / "prefix"


# ament_cmake_python installs the generated package immediately up to Kilted, and in ament_package() from Lyrical on.
@pytest.mark.parametrize("generated_install_caller", ["rosidl_generate_interfaces", "ament_package"])
def test_source_init_replaces_generated_init(tmp_path, generated_install_caller):
    prefix = install_package(tmp_path, generated_install_caller)
    expected_source = (ROOT / "sonic_ros/__init__.py").read_text()
    assert (prefix / "python/sonic_ros/__init__.py").read_text() == expected_source


def test_each_process_has_an_executable(tmp_path):
    prefix = install_package(tmp_path, "ament_package")
    executables = {path.name for path in (prefix / "lib/sonic_ros").iterdir() if os.access(path, os.X_OK)}
    assert executables == {
        "sonic",
        "controller",
        "host",
        "monitor",
        "sensors",
        "simulator",
        "viewer",
        "watchdog",
    }


def test_sonic_script_switches_from_system_python_to_build_interpreter(tmp_path):
    prefix = install_package(tmp_path, "ament_package")
    # Outside the virtual environment, so without our libraries.
    system_python = os.path.realpath(sys.executable)
    result = subprocess.run(
        [system_python, "-S", prefix / "lib/sonic_ros/sonic", "check", "--help"],
        cwd=tmp_path,
        env=get_secondary_environ(PYTHONPATH=str(prefix / "python"), VIRTUAL_ENV=""),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "usage: sonic check" in result.stdout
