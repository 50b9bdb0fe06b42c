"""pyproject.toml, requirements.txt and package.xml, evaluated for each supported platform."""

from xml.etree import ElementTree

import pytest
import tomllib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from support.paths import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SUPPORTED_VERSIONS = SpecifierSet(PYPROJECT["project"]["requires-python"])
BUILD_REQUIREMENTS = PYPROJECT["build-system"]["requires"]
COLCON_REQUIREMENTS = [
    line for line in (ROOT / "requirements.txt").read_text().splitlines() if line and not line.startswith("#")
]
ROSDEP_KEYS = {element.text for element in ElementTree.parse(ROOT / "package.xml").findall("exec_depend")}


def get_specifiers(lines, python_version, machine="x86_64"):
    """Return the version specifier of each requirement that applies to the platform, by name."""
    platform = {"python_version": python_version, "platform_machine": machine}
    return {
        canonicalize_name(requirement.name): requirement.specifier
        for requirement in map(Requirement, lines)
        if not requirement.marker or requirement.marker.evaluate(platform)
    }


@pytest.mark.parametrize("python_version", ["3.10", (ROOT / ".python-version").read_text().strip()])
def test_supported_version_gets_all_build_requirements(python_version):
    assert python_version in SUPPORTED_VERSIONS
    assert len(get_specifiers(BUILD_REQUIREMENTS, python_version)) == len(BUILD_REQUIREMENTS)


def test_pip_reaches_requires_python_on_unsupported_version():
    assert "3.15" not in SUPPORTED_VERSIONS
    assert not [name for name in get_specifiers(BUILD_REQUIREMENTS, "3.15") if name.startswith("ros-")]


@pytest.mark.parametrize(
    ("python_version", "tensorrt_version"), [("3.10", "10.13.3.9"), ("3.14", "11.4.0.106")]
)
def test_gpu_extra_selects_tested_tensorrt(python_version, tensorrt_version):
    specifiers = get_specifiers(PYPROJECT["project"]["optional-dependencies"]["gpu"], python_version)
    assert tensorrt_version in specifiers["tensorrt-cu12"]
    assert tensorrt_version in (ROOT / "test/inference/tensorrt-versions.txt").read_text().split()


@pytest.mark.parametrize("python_version", ["3.10", "3.12", "3.14"])
def test_colcon_install_has_every_dependency(python_version):
    pip_specifiers = get_specifiers(COLCON_REQUIREMENTS, python_version)
    for name, specifier in get_specifiers(PYPROJECT["project"]["dependencies"], python_version).items():
        if not name.startswith("ros-") and f"python3-{name.removeprefix('py')}" not in ROSDEP_KEYS:
            assert set(specifier) <= set(pip_specifiers[name]), name


@pytest.mark.parametrize(
    ("python_version", "compatible_version", "incompatible_version"),
    [("3.10", "1.24.4", "1.25.0"), ("3.12", "1.26.4", "2.0.0")],
)
def test_colcon_install_keeps_numpy_compatible_with_ubuntu(
    python_version, compatible_version, incompatible_version
):
    specifiers = get_specifiers(COLCON_REQUIREMENTS, python_version)
    assert compatible_version in specifiers["numpy"]
    assert incompatible_version not in specifiers["numpy"]
    assert "26.0.0" not in specifiers["pyarrow"]  # it rejects numpy 1 at import


def test_jetpack_6_gets_cuda_12_bindings():
    specifier = get_specifiers(COLCON_REQUIREMENTS, "3.10", "aarch64")["cuda-bindings"]
    assert list(specifier.filter(["12.9.10", "13.0.2"])) == ["12.9.10"]


def test_rosdep_installs_both_middlewares_and_rviz():
    assert {"rmw_cyclonedds_cpp", "rmw_fastrtps_cpp", "rviz2"} <= ROSDEP_KEYS
