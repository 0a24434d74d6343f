import json
from pathlib import Path

import pytest
import slam_systems as slam
from spinning import collect_messages, spin_until

from cbsp_ros.cli.main import main


def test_saved_decision_replays_identically_with_cbsp_plan(spawn_process, ros_node, tmp_path, capsys):
    from std_srvs.srv import Trigger

    from cbsp_ros.msg import SelectedAction
    from cbsp_ros.ros import PlannerClient
    from cbsp_ros.ros.common.qos import LATCHED_QOS

    def save_decision():
        spin_until(ros_node, service.service_is_ready)
        spin_until(ros_node, (future := service.call_async(Trigger.Request())).done)
        return future.result()

    settings = [f"record_folder:={tmp_path / 'new'}", "count:=2", "travel_cost:=0.00001", "closure_sigma:=0.02"]
    spawn_process("planner", "--ros-args", *(argument for setting in settings for argument in ("-p", setting)))
    service = ros_node.create_client(Trigger, "save_decision")
    response = save_decision()
    assert not response.success and "no decision" in response.message

    decisions = collect_messages(ros_node, SelectedAction, "selected_action", LATCHED_QOS)
    client = PlannerClient(ros_node)
    client.publish_graph(
        *slam.build_gtsam_graph(slam.load_public_graph("w100.graph"))
    )  # the planner generates candidates
    spin_until(ros_node, lambda: decisions and decisions[-1].action_id)
    first = save_decision()
    second = save_decision()
    published = decisions[-1]
    assert first.success and Path(first.message).parent == tmp_path / "new" and first.message != second.message

    assert main(["plan", first.message, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [entry["id"] for entry in report["selected"]] == published.set_ids
    assert [entry["gain"] for entry in report["selected"]] == pytest.approx(list(published.set_gains), rel=1e-12)
    assert len(report["selected"]) == 2 and report["gain"] > 0
