"""Each system's messages, serialised by rosbags, against the same graph linearised by GTSAM."""

import gtsam
import numpy as np
import pytest
import slam_systems as slam
from adapter_checks import assert_same_belief, convert_messages
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from slam_systems import KEY_FUNCTIONS, KIMERA_GRAPH, MAP_GRAPH, NEW_NODE, TOOLBOX_GRAPH, PoseGraph

from cbsp_ros import Belief, CbspError
from cbsp_ros.adapters.registry import ADAPTERS
from cbsp_ros.config import Config
from cbsp_ros.exchange.candidates import find_closure_endpoints
from cbsp_ros.exchange.geometry import to_planar
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.planner import plan

PLANAR = ("w100.graph", 100)
SPATIAL = ("sphere2500.txt", 120)
CASES = [("rtabmap", PLANAR), ("rtabmap", SPATIAL), ("kimera", PLANAR), ("kimera", SPATIAL), ("slam_toolbox", PLANAR)]


def assert_matches_pose_graph(estimate, pose_graph, adapter_name):
    assert_same_belief(estimate, *slam.build_gtsam_graph(pose_graph, KEY_FUNCTIONS[adapter_name]))


@pytest.mark.parametrize(("adapter_name", "source"), CASES)
def test_belief_matches_gtsam_and_poses_are_unchanged(adapter_name, source):
    pose_graph = slam.remove_trailing_closures(slam.load_public_graph(*source), 10)
    estimate, warnings = convert_messages(adapter_name, slam.build_session(adapter_name, pose_graph, event_count=10))
    assert_matches_pose_graph(estimate, pose_graph, adapter_name)
    np.testing.assert_array_equal(
        estimate.values[:, :2], [pose.translation()[:2] for pose in pose_graph.poses.values()]
    )
    assert (estimate.current_key, estimate.frame_id, warnings) == (
        KEY_FUNCTIONS[adapter_name](max(pose_graph.poses)),
        "map",
        [],
    )
    assert estimate.is_planar == (source is PLANAR)


@pytest.mark.parametrize(("adapter_name", "source"), CASES)
def test_large_residuals_are_linearised_as_gtsam_does(adapter_name, source):
    pose_graph = slam.load_public_graph(*source).truncate(30)
    rng = np.random.default_rng(1)
    poses = {
        i: pose.retract(rng.normal(size=pose_graph.dim) * (i % 3) ** 2 / 8) for i, pose in pose_graph.poses.items()
    }
    pose_graph = PoseGraph(poses, pose_graph.edges)
    assert_matches_pose_graph(
        convert_messages(adapter_name, slam.build_session(adapter_name, pose_graph))[0], pose_graph, adapter_name
    )


@pytest.mark.parametrize("adapter_name", ADAPTERS)
def test_links_to_removed_nodes_are_ignored(adapter_name):
    pose_graph = slam.load_public_graph(*PLANAR)
    poses = {i: pose for i, pose in pose_graph.poses.items() if i not in (0, 41)}
    encode_graph = {
        "rtabmap": slam.encode_map_graph,
        "kimera": slam.encode_kimera_graph,
        "slam_toolbox": slam.encode_toolbox_graph,
    }[adapter_name]
    estimate, _ = convert_messages(
        adapter_name, [(ADAPTERS[adapter_name].topics[0].type_name, encode_graph(PoseGraph(poses, pose_graph.edges)))]
    )
    assert_matches_pose_graph(
        estimate, PoseGraph(poses, [edge for edge in pose_graph.edges if not {0, 41} & {*edge[:2]}]), adapter_name
    )


@pytest.mark.parametrize("adapter_name", ADAPTERS)
def test_each_connected_component_gets_an_anchor(adapter_name):
    pose_graph = slam.load_public_graph(*PLANAR)
    pose_graph = PoseGraph(
        pose_graph.poses, [edge for edge in pose_graph.edges if (edge.source < 50) == (edge.target < 50)]
    )
    estimate, _ = convert_messages(adapter_name, slam.build_session(adapter_name, pose_graph))
    robot_component = PoseGraph(
        {i: pose for i, pose in pose_graph.poses.items() if i >= 50},
        [edge for edge in pose_graph.edges if edge.source >= 50],
    )
    expected = Belief.from_graph(*slam.build_gtsam_graph(robot_component, KEY_FUNCTIONS[adapter_name])).marginals()[
        estimate.current_key
    ]
    assert len(set(estimate.component_labels)) == 2
    np.testing.assert_allclose(estimate.belief.marginals()[estimate.current_key], expected, 1e-6)


@pytest.mark.parametrize("adapter_name", ADAPTERS)
@pytest.mark.parametrize("defect", ["nan", "indefinite", "asymmetric"])
def test_link_with_invalid_noise_is_reported_and_dropped_or_replaced(adapter_name, defect):
    pose_graph = slam.load_public_graph(*PLANAR)
    [(_, type_name, fields)] = slam.build_session(adapter_name, pose_graph)
    last_link = fields["links" if adapter_name == "rtabmap" else "edges"][-1]
    matrix = last_link["information" if adapter_name == "rtabmap" else "covariance"]
    size = 3 if adapter_name == "slam_toolbox" else 6
    x_axis = 3 * (adapter_name == "kimera")
    matrix[x_axis * size + x_axis + (defect == "asymmetric")] = {"nan": np.nan, "indefinite": -1.0, "asymmetric": 1e3}[
        defect
    ]

    estimate, warnings = convert_messages(adapter_name, [(type_name, fields)])
    assert (
        len(warnings) == 1
        and warnings[0].startswith(f"1 of {len(pose_graph.edges)} links")
        and "left out" in warnings[0]
    )
    assert_matches_pose_graph(estimate, PoseGraph(pose_graph.poses, pose_graph.edges[:-1]), adapter_name)

    estimate, warnings = convert_messages(
        adapter_name, [(type_name, fields)], fallback_sigma=0.5, fallback_heading_sigma=0.25
    )
    assert "σ = 0.5 m and 0.25 rad" in warnings[0]
    replaced = pose_graph.edges[-1]._replace(covariance=np.diag([0.25, 0.25, 0.0625]))
    assert_matches_pose_graph(estimate, PoseGraph(pose_graph.poses, [*pose_graph.edges[:-1], replaced]), adapter_name)


def test_graph_with_only_zero_covariances_is_rejected():
    pose_graph = slam.load_public_graph(*PLANAR)
    pose_graph = PoseGraph(pose_graph.poses, [edge._replace(covariance=np.zeros((3, 3))) for edge in pose_graph.edges])
    with pytest.raises(CbspError, match=r"all \d+ links have a zero or invalid covariance: set fallback_sigma"):
        convert_messages("slam_toolbox", slam.build_session("slam_toolbox", pose_graph))


def test_big_endian_message_gives_same_estimate():
    pose_graph = slam.load_public_graph(*SPATIAL)
    data = slam.serialize_message(KIMERA_GRAPH, slam.encode_kimera_graph(pose_graph), little_endian=False)
    assert_matches_pose_graph(convert_messages("kimera", [(KIMERA_GRAPH, data)])[0], pose_graph, "kimera")


@pytest.mark.parametrize("adapter_name", ADAPTERS)
def test_message_of_wrong_length_is_rejected(adapter_name):
    [(_, type_name, fields)] = slam.build_session(adapter_name, slam.load_public_graph(*PLANAR).truncate(5))
    data = slam.serialize_message(type_name, fields)
    for damaged in [data + bytes(8), *(data[:size] for size in range(0, len(data), 7))]:
        with pytest.raises(CbspError, match="damaged"):
            convert_messages(adapter_name, [(type_name, damaged)])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(CASES), st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=8))
def test_corrupt_bytes_give_an_estimate_or_a_clear_error(case, changes):
    [(_, type_name, fields)] = slam.build_session(case[0], slam.load_public_graph(*case[1]).truncate(4))
    data = bytearray(slam.serialize_message(type_name, fields))
    for fraction, value in changes:
        data[int(fraction * len(data))] = value
    try:
        estimate, _ = convert_messages(case[0], [(type_name, bytes(data))])
    except CbspError:
        return
    assert np.isfinite(estimate.jacobian.entries).all()


class TestRtabMap:
    def test_stationary_robot_is_at_nearest_node(self):
        pose_graph = slam.load_public_graph(*PLANAR)
        fields = slam.encode_map_graph(
            PoseGraph(pose_graph.poses | {500: pose_graph.poses[37] * gtsam.Pose2(1e-4, 0, 0)}, pose_graph.edges)
        )
        estimate, _ = convert_messages("rtabmap", [(MAP_GRAPH, fields)])
        assert estimate.current_key == 38
        assert_matches_pose_graph(estimate, pose_graph, "rtabmap")

    @pytest.mark.parametrize("source", [PLANAR, SPATIAL])
    def test_landmarks_are_poses_or_points_by_their_information(self, source):
        pose_graph = slam.load_public_graph(*source).truncate(20)
        graph, values = slam.build_gtsam_graph(pose_graph, KEY_FUNCTIONS["rtabmap"])
        fields = slam.encode_map_graph(pose_graph)
        planar = source is PLANAR
        tag = pose_graph.poses[3] * pose_graph.edges[7].measured
        point = tag.translation() + 1.5
        values.insert(gtsam.symbol("l", 7), tag)
        values.insert(gtsam.symbol("l", 9), point)
        fields["poses_id"][:0] = -9, -7
        fields["poses"][:0] = slam.encode_pose(type(tag)(tag.rotation(), point)), slam.encode_pose(tag)
        for i, row_count in ((2, len(point)), (11, len(point) - 1), (19, len(point))):
            pose = pose_graph.poses[i]
            noise = pose_graph.edges[i - 1].covariance
            between = gtsam.BetweenFactorPose2 if planar else gtsam.BetweenFactorPose3
            model = gtsam.noiseModel.Gaussian.Covariance(noise)
            graph.add(between(i + 1, gtsam.symbol("l", 7), pose.between(tag), model))
            fields["links"].append(
                slam.encode_link(-7, i + 1, 8, tag.between(pose), slam.compute_ros_information(noise))
            )

            information = np.eye(6) / 9999
            information[:row_count, :row_count] = np.linalg.inv(noise[:row_count, :row_count])
            model = gtsam.noiseModel.Gaussian.Information(information[:row_count, :row_count])
            measurements = [pose.bearing(point), pose.range(point)][: 1 + (row_count == len(point))]
            factor = getattr(gtsam, f"Bearing{'Range' * (len(measurements) - 1)}Factor{len(point)}D")
            graph.add(factor(i + 1, gtsam.symbol("l", 9), *measurements, model))
            observation = type(tag)(tag.rotation(), pose.transformTo(point))
            fields["links"].append(slam.encode_link(i + 1, -9, 8, observation, information))
        estimate, warnings = convert_messages("rtabmap", [(MAP_GRAPH, fields)])
        assert_same_belief(estimate, graph, values)
        assert (estimate.current_key, warnings) == (20, [])
        assert estimate.kinds[-1] == (VariableKind.POINT2 if planar else VariableKind.POINT3)

    def test_priors_replace_anchor_only_with_use_priors(self):
        pose_graph = slam.load_public_graph(*SPATIAL).truncate(20)
        fields = slam.encode_map_graph(pose_graph)
        noise = pose_graph.edges[0].covariance
        measured = pose_graph.poses[10]
        fields["links"].append(slam.encode_link(10, 10, 7, measured, slam.compute_ros_information(noise)))
        assert_matches_pose_graph(convert_messages("rtabmap", [(MAP_GRAPH, fields)])[0], pose_graph, "rtabmap")
        graph, values = slam.build_gtsam_graph(pose_graph, KEY_FUNCTIONS["rtabmap"])
        graph.replace(
            graph.size() - 1, gtsam.PriorFactorPose3(10, measured, gtsam.noiseModel.Gaussian.Covariance(noise))
        )
        assert_same_belief(convert_messages("rtabmap", [(MAP_GRAPH, fields)], use_priors=True)[0], graph, values)

    def test_gps_and_gravity_measure_along_map_axes(self):
        pose_graph = slam.load_public_graph(*SPATIAL).truncate(20)
        leveling_pose = gtsam.Pose3(pose_graph.poses[0].rotation().inverse(), np.zeros(3))
        pose_graph = PoseGraph({i: leveling_pose * pose for i, pose in pose_graph.poses.items()}, pose_graph.edges)
        graph, values = slam.build_gtsam_graph(pose_graph, KEY_FUNCTIONS["rtabmap"])
        weak_noise = gtsam.noiseModel.Diagonal.Variances(np.array([2, 2, 1e-2, 2, 2, 2]))
        graph.replace(graph.size() - 1, gtsam.PriorFactorPose3(1, pose_graph.poses[0], weak_noise))
        fields = slam.encode_map_graph(pose_graph)
        up = gtsam.Unit3(np.array([0, 0, 1.0]))
        for i, pose in pose_graph.poses.items():
            fields["links"].append(slam.encode_link(i + 1, i + 1, 7, pose, np.diag([4, 1, 0.25, *[1 / 9999] * 3])))
            graph.add(gtsam.GPSFactor(i + 1, pose.translation(), gtsam.noiseModel.Diagonal.Sigmas([0.5, 1, 2])))
            fields["links"].append(slam.encode_link(i + 1, i + 1, 9, pose, np.eye(6)))
            tilt_noise = gtsam.noiseModel.Isotropic.Sigma(2, 0.3)
            graph.add(gtsam.AttitudeFactorPose3(i + 1, up, tilt_noise, pose.rotation().unrotate(up)))
        assert_same_belief(convert_messages("rtabmap", [(MAP_GRAPH, fields)], use_priors=True)[0], graph, values)


class TestKimera:
    def test_rejected_closures_and_mesh_are_ignored(self):
        pose_graph = slam.load_public_graph(*SPATIAL)
        fields = slam.encode_kimera_graph(pose_graph)
        fields["edges"] += [fields["edges"][-1] | {"type": kind, "key_from": 3} for kind in (3, 4, 5, 6, 8)]
        fields["nodes"] += [fields["nodes"][0] | {"key": key} for key in (5, 900)]
        fields["edges"].append(fields["edges"][0] | {"type": 5, "key_to": 900})
        estimate, warnings = convert_messages("kimera", [(KIMERA_GRAPH, fields)])
        assert_matches_pose_graph(estimate, pose_graph, "kimera")
        assert warnings == []

    def test_zero_covariances_get_vio_noise_and_duplicates_count_once(self):
        pose_graph = slam.load_public_graph(*SPATIAL)
        zero_covariance_edges = [edge._replace(covariance=np.zeros((6, 6))) for edge in pose_graph.edges]
        estimate, warnings = convert_messages(
            "kimera",
            [
                (
                    KIMERA_GRAPH,
                    slam.encode_kimera_graph(
                        PoseGraph(pose_graph.poses, zero_covariance_edges + zero_covariance_edges[-3:])
                    ),
                )
            ],
        )
        vio_edges = [edge._replace(covariance=np.diag([1e-4] * 3 + [1e-2] * 3)) for edge in pose_graph.edges]
        assert_matches_pose_graph(estimate, PoseGraph(pose_graph.poses, vio_edges), "kimera")
        assert len(warnings) == 1 and "zero covariance and got Kimera-VIO's own" in warnings[0]

    def test_covariance_order_may_be_translation_first(self):
        pose_graph = slam.load_public_graph(*SPATIAL)
        swapped = [edge._replace(covariance=np.roll(edge.covariance, 3, (0, 1))) for edge in pose_graph.edges]
        messages = [(KIMERA_GRAPH, slam.encode_kimera_graph(PoseGraph(pose_graph.poses, swapped)))]
        assert_matches_pose_graph(
            convert_messages("kimera", messages, covariance_order="translation_first")[0], pose_graph, "kimera"
        )

    def test_multi_robot_graph_requires_robot_id(self):
        pose_graph = slam.load_public_graph(*SPATIAL)
        messages = [(KIMERA_GRAPH, slam.encode_kimera_graph(pose_graph, lambda i: divmod(i, 70)))]
        with pytest.raises(CbspError, match="robots 0, 1: set robot_id"):
            convert_messages("kimera", messages)
        with pytest.raises(CbspError, match="robot_id 2 is not among them"):
            convert_messages("kimera", messages, robot_id=2)
        estimate, _ = convert_messages("kimera", messages, robot_id=0)
        assert estimate.current_key == gtsam.symbol("a", 69)
        assert_same_belief(estimate, *slam.build_gtsam_graph(pose_graph, lambda i: gtsam.symbol("ab"[i // 70], i % 70)))

    def test_robot_with_only_recent_poses_closes_loops_on_other_robots(self):
        messages = [(KIMERA_GRAPH, slam.encode_kimera_graph(slam.load_public_graph(*PLANAR), lambda i: divmod(i, 90)))]
        estimate, _ = convert_messages("kimera", messages, robot_id=1)
        free_grid = Grid(np.zeros((200, 200), np.int8), 0.2, (-20.0, -20.0, 0.0))
        decision = plan(estimate, Config(travel_cost=0), free_grid).decision
        closure_positions = find_closure_endpoints(estimate, decision.candidates, decision.chosen[0])[:, 0]
        assert decision.chosen_gains[0] > 0
        assert (closure_positions[:, None] == estimate.values[:90, :3]).all(axis=2).any()


class TestSlamToolbox:
    @pytest.fixture
    def pose_graph(self):
        return slam.remove_trailing_closures(slam.load_public_graph(*PLANAR), 20)

    @staticmethod
    def encode_events(pose_graph, nodes):
        return [(NEW_NODE, slam.encode_new_node_event(pose_graph, node)) for node in nodes]

    def test_events_alone_give_estimate_before_first_closure(self, pose_graph):
        chain = slam.remove_trailing_closures(pose_graph.truncate(15), 15)
        estimate, warnings = convert_messages("slam_toolbox", self.encode_events(chain, range(15)), map_frame="floor")
        assert_matches_pose_graph(estimate, chain, "slam_toolbox")
        assert (estimate.frame_id, warnings) == ("floor", [])

    @pytest.mark.parametrize("insert_index", [0, 3, 5, 12, 25])
    def test_graph_and_events_may_arrive_in_any_order(self, pose_graph, insert_index):
        messages = self.encode_events(pose_graph, range(75, 100))
        messages.insert(insert_index, (TOOLBOX_GRAPH, slam.encode_toolbox_graph(pose_graph.truncate(80))))
        estimate, warnings = convert_messages("slam_toolbox", messages)
        assert_matches_pose_graph(estimate, pose_graph, "slam_toolbox")
        assert warnings == []

    def test_missed_events_are_bridged_and_reported_until_the_next_graph(self):
        step = gtsam.Pose2(0.5, 0, 0)
        noise = np.diag([1e-2, 4e-3, 1e-3])
        poses = {i: gtsam.Pose2(1, 2, 0.7) * gtsam.Pose2(0.5 * i, 0, 0) for i in range(30)}
        line = PoseGraph(poses, [slam.Edge(i, i + 1, step, noise) for i in range(29)])
        messages = self.encode_events(line, [*range(10), *range(16, 30)])
        estimate, warnings = convert_messages("slam_toolbox", messages)
        expected = Belief.from_graph(*slam.build_gtsam_graph(line)).marginals()[29]
        np.testing.assert_allclose(estimate.belief.marginals()[29], expected, 1e-6, 1e-9)
        assert warnings[0].startswith("6 node events were missed, such as 10")
        assert convert_messages("slam_toolbox", [*messages, (TOOLBOX_GRAPH, slam.encode_toolbox_graph(line))])[1] == []

    @pytest.mark.parametrize("first_node", [0, 3])
    @pytest.mark.parametrize("event_count", [0, 20])
    def test_restart_discards_previous_map(self, pose_graph, first_node, event_count):
        chain = slam.remove_trailing_closures(pose_graph.truncate(9), 9)
        restarted_graph = PoseGraph(
            chain.poses, [edge._replace(measured=edge.measured.inverse()) for edge in chain.edges]
        )
        messages = slam.build_session("slam_toolbox", pose_graph, event_count) + self.encode_events(
            restarted_graph, range(first_node, 9)
        )
        estimate, warnings = convert_messages("slam_toolbox", messages)
        assert estimate.keys.tolist() == list(range(first_node, 9))
        assert len(warnings) == (first_node > 0)

    def test_graph_from_new_run_discards_previous_events(self, pose_graph):
        restarted_graph = PoseGraph(
            pose_graph.poses, [edge._replace(measured=edge.measured.inverse()) for edge in pose_graph.edges]
        ).truncate(9)
        estimate, _ = convert_messages(
            "slam_toolbox",
            slam.build_session("slam_toolbox", pose_graph, 20) + slam.build_session("slam_toolbox", restarted_graph),
        )
        assert estimate.keys.tolist() == list(range(9))
        assert to_planar(estimate.values)[8, 2] == pytest.approx(pose_graph.poses[8].theta())

    def test_event_with_edge_sequence_is_decoded(self, pose_graph):
        store = get_typestore(Stores.ROS2_JAZZY)
        for adapter_name in ("GraphEdge", "NewNodeEvent"):
            text = slam.INTERFACES["slam_toolbox"][f"msg/{adapter_name}.msg"].replace(
                "GraphEdge edge", "GraphEdge[] edges"
            )
            store.register(get_types_from_msg(text.replace("; ", "\n"), f"slam_toolbox/msg/{adapter_name}"))
        pose_graph = slam.load_public_graph(*PLANAR)
        messages = []
        for node in pose_graph.poses:
            edges = [slam.encode_toolbox_edge(edge) for edge in pose_graph.edges if max(edge[:2]) == node]
            messages.append(
                (
                    NEW_NODE,
                    slam.serialize_message(
                        NEW_NODE, slam.encode_new_node_event(pose_graph, node) | {"edges": edges}, store
                    ),
                )
            )
        assert_matches_pose_graph(convert_messages("slam_toolbox", messages)[0], pose_graph, "slam_toolbox")
