"""Build with pip. colcon ignores this file, because package.xml selects ament_cmake."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

PACKAGE_NAME = "cbsp_ros"
SOURCE_DIRECTORY = Path(__file__).resolve().parent
HAS_ROS_WHEELS = (sys.platform, platform.machine()) == ("linux", "x86_64")

# pip checks requires-python only after it has installed the build requirements, which fail with an unrelated message.
if not (3, 12) <= sys.version_info[:2] < (3, 15):
    sys.exit(
        f"{PACKAGE_NAME} requires Python 3.12, 3.13 or 3.14, got {platform.python_version()}."
        " Run `make demo`, which obtains Python 3.14, or create an environment with `uv venv --python 3.14`."
    )

import tomllib  # noqa: E402  (missing from some of the versions refused above)

PYPROJECT = tomllib.loads((SOURCE_DIRECTORY / "pyproject.toml").read_text())


class BuildInterfaces(build_ext):
    """Run the same CMakeLists.txt as colcon does, and add the generated interfaces to the wheel."""

    def run(self):
        if not self.extensions:
            return
        install_prefix = self.run_cmake()
        generated_package = install_prefix / "python" / PACKAGE_NAME
        for module in (SOURCE_DIRECTORY / PACKAGE_NAME).rglob("*.py"):  # setuptools packages these itself
            (generated_package / module.relative_to(SOURCE_DIRECTORY / PACKAGE_NAME)).unlink(missing_ok=True)
        for intermediate_file in [*generated_package.rglob("*.c"), *generated_package.rglob("*.pyc")]:
            intermediate_file.unlink()
        if self.editable_mode:  # cbsp_ros/__init__.py appends this directory to its __path__
            self.add_data_files(generated_package, Path("lib", PACKAGE_NAME, "generated"))
        else:
            shutil.copytree(generated_package, Path(self.build_lib, PACKAGE_NAME), dirs_exist_ok=True)
        for directory in ("lib", "share"):  # <venv>/lib is on the bootstrapper's LD_LIBRARY_PATH
            self.add_data_files(install_prefix / directory, Path(directory))
        if self.editable_mode:  # setuptools leaves data_files out of editable wheels
            self.run_command("install_data")

    def run_cmake(self):
        """Configure, build and install the CMake project, and return its install prefix."""
        # In an isolated build the ROS wheels are not under sys.prefix.
        ros_prefix = Path(importlib.util.find_spec("ament_package").origin).parents[4]
        build_directory = Path(self.build_temp).resolve() / "rosidl"
        shutil.rmtree(build_directory, ignore_errors=True)  # CMake's cache refers to a deleted build environment
        install_prefix = build_directory / "stage"
        environment = dict(os.environ, AMENT_PREFIX_PATH=str(ros_prefix), CMAKE_PREFIX_PATH=str(ros_prefix))
        configure_command = [
            "cmake",
            f"-S{SOURCE_DIRECTORY}",
            f"-B{build_directory}",
            "-GNinja",
            "-Wno-dev",
            "-DBUILD_TESTING=OFF",
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_INSTALL_PREFIX={install_prefix}",
            f"-DPython3_EXECUTABLE={sys.executable}",
            "-DPYTHON_INSTALL_DIR=python",
        ]
        subprocess.run(configure_command, env=environment, check=True)
        subprocess.run(["cmake", "--build", build_directory, "--target", "install"], env=environment, check=True)
        return install_prefix

    def add_data_files(self, source_directory, destination):
        """Install every file under `source_directory` to `destination`, relative to the environment's prefix."""
        for file in sorted(source_directory.rglob("*")):
            if file.is_file():
                directory = destination / file.parent.relative_to(source_directory)
                self.distribution.data_files.append((str(directory), [str(file)]))

    def get_outputs(self):
        return []

    def get_output_mapping(self):
        return {}


setup(
    packages=find_packages(include=[PACKAGE_NAME, f"{PACKAGE_NAME}.*"]),
    setup_requires=PYPROJECT["dependency-groups"]["ros-build"] if HAS_ROS_WHEELS else [],
    data_files=[("share/cbsp_ros", ["README.md"])],  # non-empty, or install_data is skipped
    # The empty extension makes it a platform wheel.
    ext_modules=[Extension(f"{PACKAGE_NAME}._interfaces", sources=[])] if HAS_ROS_WHEELS else [],
    cmdclass={"build_ext": BuildInterfaces},
)
