"""Interface packages of the external systems, generated for tests because they have no wheels.

A type with the same package, name and fields has the same hash, so these are wire-compatible with the real ones.
They are built once into `.peers_cache/` and never installed. `python test/peer_interfaces.py` builds them ahead of
a test run and prints their prefix.
"""

import ctypes
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
CACHE_DIRECTORY = ROOT / ".peers_cache"
HEADER = "std_msgs/Header header"
POSE = "geometry_msgs/Pose"
TRANSFORM = "geometry_msgs/Transform"
POSE_STAMPED = "geometry_msgs/PoseStamped"
DURATION = "builtin_interfaces/Duration"
ERROR_FIELDS = "uint16 NONE=0; uint16 error_code; string error_msg"
PLANNER_ERRORS = "uint16 START_OCCUPIED=205; uint16 GOAL_OCCUPIED=206; uint16 NO_VALID_PATH=208"
CONTROLLER_ERRORS = "uint16 PATIENCE_EXCEEDED=104; uint16 FAILED_TO_MAKE_PROGRESS=105"

INTERFACES = {
    "rtabmap_msgs": {
        "msg/Link.msg": f"int32 from_id; int32 to_id; int32 type; {TRANSFORM} transform; float64[36] information",
        "msg/MapGraph.msg": f"{HEADER}; {TRANSFORM} map_to_odom; int32[] poses_id; {POSE}[] poses; Link[] links",
    },
    "slam_toolbox": {
        "msg/GraphNode.msg": f"int32 node_id; {POSE} pose",
        "msg/GraphEdge.msg": f"int32 source_id; int32 target_id; {POSE} relative_pose; float64[9] covariance",
        "msg/PoseGraph.msg": f"{HEADER}; GraphNode[] nodes; GraphEdge[] edges",
        "msg/NewNodeEvent.msg": f"int32 new_node_id; builtin_interfaces/Time stamp; {POSE} pose; GraphEdge edge",
    },
    "pose_graph_tools_msgs": {
        "msg/PoseGraphNode.msg": f"{HEADER}; int32 robot_id; uint64 key; {POSE} pose",
        "msg/PoseGraphEdge.msg": f"{HEADER}; uint64 key_from; uint64 key_to; int32 robot_from; int32 robot_to; "
        f"int32 type; {POSE} pose; float64[36] covariance",
        "msg/PoseGraph.msg": f"{HEADER}; PoseGraphNode[] nodes; PoseGraphEdge[] edges",
    },
    "tf2_msgs": {"msg/TFMessage.msg": "geometry_msgs/TransformStamped[] transforms"},
    "nav2_msgs": {
        "action/NavigateToPose.action": f"{POSE_STAMPED} pose; string behavior_tree; ---; {ERROR_FIELDS}; ---; "
        f"{POSE_STAMPED} current_pose; {DURATION} navigation_time; {DURATION} estimated_time_remaining; "
        "int16 number_of_recoveries; float32 distance_remaining",
        "action/ComputePathToPose.action": f"{POSE_STAMPED} goal; {POSE_STAMPED} start; string planner_id; "
        f"bool use_start; ---; nav_msgs/Path path; {DURATION} planning_time; {PLANNER_ERRORS}; {ERROR_FIELDS}; ---",
        "action/FollowPath.action": "nav_msgs/Path path; string controller_id; string goal_checker_id; "
        f"string progress_checker_id; ---; std_msgs/Empty result; {CONTROLLER_ERRORS}; {ERROR_FIELDS}; ---; "
        "float32 distance_to_goal; float32 speed",
    },
    "bond": {
        "msg/Status.msg": f"{HEADER}; string id; string instance_id; bool active; float32 heartbeat_timeout; "
        "float32 heartbeat_period"
    },
}
MANIFEST = """<package format="3"><name>{}</name><version>0.0.0</version><description>For tests</description>
<maintainer email="none@example.org">none</maintainer><license>Apache-2.0</license>
<member_of_group>rosidl_interface_packages</member_of_group></package>"""


def build_interfaces() -> Path:
    """Return the prefix that holds the packages, building them if their definitions have changed."""
    pins = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["ros-build"]
    pins += ["setuptools", "ros-nav-msgs==5.3.6"]
    prefix = CACHE_DIRECTORY / hashlib.sha256(repr((INTERFACES, pins, sys.version)).encode()).hexdigest()[:12]
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with open(CACHE_DIRECTORY / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            work_directory = CACHE_DIRECTORY / "work"
            shutil.rmtree(work_directory, ignore_errors=True)
            _generate_packages(pins, work_directory, prefix)
            shutil.rmtree(work_directory)
            (prefix / "complete").touch()
    return prefix


def _generate_packages(pins, work_directory, prefix):
    tools_prefix = work_directory / "tools"
    inherited = ("LD_LIBRARY_PATH", "PYTHONPATH", "_ROS_WHEELS_BOOTSTRAP_COMPLETE")
    env = {name: value for name, value in os.environ.items() if name not in inherited}
    env.update(
        PATH=f"{tools_prefix}/bin:{env['PATH']}",
        AMENT_PREFIX_PATH=str(tools_prefix),
        CMAKE_PREFIX_PATH=str(tools_prefix),
    )

    def run_command(*command):
        subprocess.run(command, env=env, check=True, stdout=sys.stderr)

    run_command(sys.executable, "-m", "venv", tools_prefix)
    run_command(tools_prefix / "bin/pip", "install", "--quiet", *pins)
    # The project's own build file, up to where it installs the project's modules.
    cmake_template = (ROOT / "CMakeLists.txt").read_text().partition("endforeach()")[0]
    cmake_template += "endforeach()\nament_package()\n"
    cmake_template = cmake_template.replace(
        "find_package(std_msgs", "find_package(nav_msgs REQUIRED)\nfind_package(std_msgs"
    )
    for package, files in INTERFACES.items():
        source = work_directory / package
        for name, fields in files.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_text(fields.replace("; ", "\n") + "\n")
        dependencies = "DEPENDENCIES nav_msgs" if "nav_msgs/" in repr(files) else "DEPENDENCIES"
        (source / "CMakeLists.txt").write_text(
            cmake_template.replace("cbsp_ros", package).replace("DEPENDENCIES", dependencies)
        )
        (source / "package.xml").write_text(MANIFEST.format(package))
        options = [f"-DCMAKE_INSTALL_PREFIX={prefix}", "-DCMAKE_INSTALL_RPATH=$ORIGIN", "-DPYTHON_INSTALL_DIR=python"]
        options += [f"-DPython3_EXECUTABLE={tools_prefix}/bin/python", "-DBUILD_TESTING=OFF", "-GNinja", "-Wno-dev"]
        run_command("cmake", "-S", source, "-B", source / "build", *options)
        run_command("cmake", "--build", source / "build", "--target", "install")


def get_environment(prefix: Path) -> dict[str, str]:
    """Return the variables with which a child process finds the packages."""
    directories = {"PYTHONPATH": prefix / "python", "LD_LIBRARY_PATH": prefix / "lib"}
    return {name: os.pathsep.join(filter(None, [str(path), os.getenv(name)])) for name, path in directories.items()}


@pytest.fixture(scope="session")
def peer_prefix():
    """The built packages, with their libraries loaded: this process read LD_LIBRARY_PATH when it started."""
    pytest.importorskip("rclpy")
    prefix = build_interfaces()
    # Dependencies first, or the loader takes them from an installed package of the same name.
    for pattern in ("*generator_c.so", "*typesupport*.so", "*generator_py.so"):
        for library in (prefix / "lib").glob(pattern):
            ctypes.CDLL(library)
    return prefix


@pytest.fixture
def peer_interfaces(peer_prefix, monkeypatch):
    """Lets the test, and every process that it starts, import the packages of `INTERFACES`."""
    monkeypatch.syspath_prepend(peer_prefix / "python")
    for name, value in get_environment(peer_prefix).items():
        monkeypatch.setenv(name, value)


if __name__ == "__main__":
    print(build_interfaces())
