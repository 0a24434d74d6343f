import re
import subprocess
import sys

import pytest

pytest.importorskip("rclpy")
from cbsp_ros.ros.common.environment import create_private_environment


def test_demo_prints_requested_number_of_decisions_and_exits():
    from cbsp_ros.planning import planner
    from cbsp_ros.scoring import warm_up

    # On a loaded machine, a cold compilation could exceed the demo's timeout.
    warm_up.warm_up_kernels()
    planner.warm_up_kernels()
    result = subprocess.run(
        [sys.executable, "-m", "cbsp_ros", "demo", "--decisions", "3"], capture_output=True, text=True
    )
    lines = re.findall(r"revision +(\d+): .* gain +([\d.]+) nats", result.stdout)
    assert result.returncode == 0, result.stderr
    assert [int(revision) for revision, _ in lines] == [1, 2, 3] and all(float(gain) > 0 for _, gain in lines)


def test_private_domain_is_unused_on_this_host(monkeypatch):
    import rclpy

    monkeypatch.setenv("ROS_DOMAIN_ID", "216")
    context = rclpy.Context()
    rclpy.init(context=context, domain_id=215)
    node = rclpy.create_node("robot", context=context)
    domains = {create_private_environment()["ROS_DOMAIN_ID"] for _ in range(200)}
    node.destroy_node()
    context.shutdown()
    assert domains and domains.isdisjoint({"215", "216"})
