"""Used only by pip: runs colcon's CMake build against the ROS wheels, and packages the result."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE_DIRECTORY = Path(__file__).resolve().parent


class BuildWithCMake(build_ext):
    """Replaces the extension build with the CMake build."""

    def run(self) -> None:
        """Build into a temporary prefix, and add its files to the distribution."""
        prefix = Path(self.build_temp).resolve() / "prefix"
        shutil.rmtree(prefix, ignore_errors=True)
        self._run_cmake(prefix)
        site_packages = next(prefix.glob("**/*-packages"))
        for excluded_path in [
            *site_packages.glob("*.egg-info"),
            *prefix.glob("**/__pycache__"),
            prefix / "include",
        ]:
            shutil.rmtree(excluded_path, ignore_errors=True)
        if self.editable_mode:
            self._link_to_checkout(site_packages)
        else:
            shutil.copytree(site_packages, self.build_lib, dirs_exist_ok=True)
            shutil.rmtree(site_packages)
        # Libraries are installed in the environment's lib/, which the ROS wheels search.
        self.distribution.data_files = [
            (str(file.parent.relative_to(prefix)), [str(file)])
            for file in prefix.rglob("*")
            if file.is_file() and file.parent != prefix
        ]
        self.distribution.has_data = lambda: True  # otherwise an editable install omits them

    def _run_cmake(self, prefix: Path) -> None:
        ros_prefix = str(Path(str(distribution("ros-ament-cmake").locate_file("../../.."))).resolve())
        environment = {**os.environ, "AMENT_PREFIX_PATH": ros_prefix, "CMAKE_PREFIX_PATH": ros_prefix}
        options = {
            "BUNDLE_INTERFACES": "ON",
            "BUILD_TESTING": "OFF",
            "MERGE_TYPE_SUPPORT": "ON",
            "RECORD_INTERPRETER": "OFF",  # a wheel runs under whichever interpreter installs it
            "Python3_EXECUTABLE": sys.executable,
        }
        defines = [f"-D{name}={value}" for name, value in {**options, "CMAKE_INSTALL_PREFIX": prefix}.items()]
        with tempfile.TemporaryDirectory() as build_directory:
            for arguments in (
                ["-S", str(SOURCE_DIRECTORY), "-B", build_directory, *defines],
                ["--build", build_directory, "--parallel", str(os.cpu_count())],
                ["--install", build_directory, "--strip"],
            ):
                subprocess.run(["cmake", *arguments], env=environment, check=True)

    def _link_to_checkout(self, site_packages: Path) -> None:
        """Keep the generated messages, and import the source modules from the checkout."""
        for source_path in (SOURCE_DIRECTORY / "sonic_ros").iterdir():
            installed_path = site_packages / "sonic_ros" / source_path.name
            if installed_path.is_dir():
                shutil.rmtree(installed_path)
            elif source_path.name != "__init__.py":
                installed_path.unlink(missing_ok=True)
        (site_packages / "sonic_ros_checkout.pth").write_text(f"{SOURCE_DIRECTORY}\n")

    def get_outputs(self) -> list[str]:
        """Report no outputs, since the placeholder extension is never compiled."""
        return []

    def get_output_mapping(self) -> dict[str, str]:
        """Report no in-place outputs for an editable install."""
        return {}


# The empty extension makes setuptools run the build above, and mark the wheel as platform-specific.
setup(
    packages=[], ext_modules=[Extension("sonic_ros._interfaces", [])], cmdclass={"build_ext": BuildWithCMake}
)
