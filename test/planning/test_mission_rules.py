import math

import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.config.mission import format_polygon, parse_polygon
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.grid import FREE, OCCUPIED, UNKNOWN, Grid
from cbsp_ros.planning.mission import Ending, MissionState, Phase
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal
from cbsp_ros.planning.selection import SelectionContext

ESTIMATE = build_mapper([(1, 3), (5, 3)]).estimate()
OPEN_ROOM = build_room_grid(unknown_from_x=10)


def build_divided_room(door_width, unknown_from_x=10):
    """Return the room with a wall at x = 8, which has a door at y = 3."""
    cells = build_room_grid(unknown_from_x=unknown_from_x).cells.copy()
    cells[:, 80] = OCCUPIED
    cells[28 : 28 + round(10 * door_width), 80] = FREE
    return Grid(cells, 0.1)


def plan_mission(grid, mission=None, blacklist=(), robot_position=None, **settings):
    frames = robot_position and RobotFrames(from_planar([*robot_position, 0]))
    config = Config(sensors="", **settings)
    return plan(ESTIMATE, config, grid, blacklisted_positions=blacklist, frames=frames, mission=mission)


def get_selected_goal(result):
    (index,) = result.decision.chosen
    return result.goals[index, :2]


def test_mission_is_done_in_a_mapped_room():
    status = plan_mission(build_room_grid(), MissionState().record_motion(4)).mission
    assert (status.phase, status.ending, status.reason, status.distance) == (Phase.FINISHED, Ending.DONE, "", 4)
    assert status.area == pytest.approx(12.8 * 5.8, rel=0.06)


def test_mission_does_not_finish_without_a_map():
    status = plan_mission(None).mission
    assert status.phase == Phase.RECOVERING
    assert "no map" in status.reason


@pytest.mark.parametrize("unknown_from_x", [6.2, 6.6])
def test_no_goal_is_near_the_robot_or_its_key_frame(unknown_from_x):
    result = plan_mission(build_room_grid(unknown_from_x=unknown_from_x), robot_position=(5.8, 3), pose_spacing=0.92)
    goals = result.goals[np.array(result.kinds) != "stay", :2]
    assert "frontier" in result.kinds
    assert np.linalg.norm(goals[:, None] - [(5, 3), (5.8, 3)], axis=2).min() > 0.92 + 0.25


def test_frontier_that_remains_after_a_visit_loses_its_value():
    mission = MissionState()
    for _ in range(12):
        result = plan_mission(OPEN_ROOM, mission)
        if result.mission.phase == Phase.FINISHED:
            break
        mission = mission.record_arrival(get_selected_goal(result))
    assert result.mission.ending == Ending.DONE


def test_failed_frontier_is_retried_and_then_abandoned():
    grid = build_divided_room(0.8, unknown_from_x=8.1)
    goal = get_selected_goal(plan_mission(grid))
    mission = MissionState().record_failure(goal)
    waiting = plan_mission(grid, mission, [goal])
    assert waiting.mission.phase == Phase.RECOVERING
    assert "blacklisted" in waiting.decision.reason
    assert get_selected_goal(plan_mission(grid, mission)) == pytest.approx(goal)
    abandoned = plan_mission(grid, mission.record_failure(goal).record_failure(goal))
    assert abandoned.mission.ending == Ending.AREA_UNREACHABLE
    assert "failed repeatedly" in abandoned.decision.reason


@pytest.mark.parametrize("door_width", [0, 0.3])
def test_blocked_gap_is_inspected_twice_before_area_counts_as_unreachable(door_width):
    grid = build_divided_room(door_width)
    mission = MissionState()
    while (result := plan_mission(grid, mission)).mission.phase == Phase.RECOVERING and len(mission.reached_goals) < 9:
        goal = get_selected_goal(result)
        assert 6.5 < goal[0] < 8
        mission = mission.record_arrival(goal)
    assert len(mission.reached_goals) >= 2
    assert result.mission.ending == Ending.AREA_UNREACHABLE
    assert "robot_radius" in result.decision.reason


def test_thin_strip_of_free_space_behind_a_wall_is_not_a_frontier():
    status = plan_mission(build_divided_room(0, unknown_from_x=8.5)).mission
    assert (status.phase, status.ending) == (Phase.FINISHED, Ending.DONE)


@pytest.mark.parametrize(
    ("hole_width", "robot_x", "driven_distance", "is_visited"),
    [(0.7, 1, 100, False), (1.5, 1, 100, True), (0.7, 8, 100, True), (0.7, 1, 10, True)],
)
def test_tight_budget_skips_only_a_distant_hole_in_a_wall(hole_width, robot_x, driven_distance, is_visited):
    cells = build_room_grid().cells.copy()
    cells[26 : 26 + round(10 * hole_width), -1] = UNKNOWN
    mission = MissionState().record_motion(driven_distance)
    status = plan_mission(Grid(cells, 0.1), mission, robot_position=(robot_x, 3), distance_budget=200).mission
    expected = (Phase.EXPLORING, Ending.NONE) if is_visited else (Phase.FINISHED, Ending.BUDGET_SPENT)
    assert (status.phase, status.ending) == expected


@pytest.mark.parametrize(("driven_distance", "expected_phase"), [(10, Phase.RECOVERING), (100, Phase.FINISHED)])
def test_tight_budget_does_not_return_to_a_gap_that_hides_a_small_area(driven_distance, expected_phase):
    cells = build_divided_room(0, unknown_from_x=None).cells.copy()
    cells[25:40, 95:110] = UNKNOWN
    mission = MissionState().record_motion(driven_distance)
    assert plan_mission(Grid(cells, 0.1), mission, distance_budget=200).mission.phase == expected_phase


@pytest.mark.parametrize(("value", "expected_text"), [(OCCUPIED, "an occupied cell"), (UNKNOWN, "an unknown cell")])
@pytest.mark.parametrize("settings", [{}, {"target_map_error": 1e-4, "distance_budget": 50, "return_home": True}])
def test_reason_names_the_cell_that_the_robot_cannot_leave(value, expected_text, settings):
    result = plan(
        build_mapper([(3, 3), (3.1, 3)]).estimate(), Config(robot_radius=0.3, **settings), build_blocked_room(value)
    )
    assert not result.decision.chosen
    assert expected_text in result.decision.reason
    assert result.mission.phase == Phase.RECOVERING


def build_blocked_room(value):
    cells = np.full((60, 60), OCCUPIED)
    cells[29:32, 29:33] = value
    return Grid(cells, 0.1)


@pytest.mark.parametrize("value", [OCCUPIED, UNKNOWN])
def test_robot_leaves_a_blocked_cell_the_way_it_came(value):
    cells = OPEN_ROOM.cells.copy()
    cells[20:40, 40:60] = value
    result = plan_mission(Grid(cells, 0.1), generators="revisit", finish_exploring=False)
    path = result.decision.candidates.path(0)
    assert path[-1, :2] == pytest.approx([1, 3], abs=0.2)
    assert path[:, 1] == pytest.approx(3, abs=0.2)


def test_reason_names_a_rejected_goal_instead_of_zero_gains():
    goals = [Goal("shelf", np.array([30.0, 3, 0]))]
    decision = plan(ESTIMATE, Config(generators="goals, stay"), build_room_grid(), goals).decision
    assert decision.status == Status.ALL_REJECTED
    assert "'shelf': no collision-free path" in decision.reason


def test_rejected_frontier_does_not_force_a_selection():
    frontier = Goal("f", np.array([30.0, 3, 0]), "frontier")
    decision = plan(ESTIMATE, Config(sensors=""), build_room_grid(), [frontier]).decision
    assert decision.status == Status.NOTHING_INFORMATIVE
    assert "'f': no collision-free path" in decision.reason


def test_robot_returns_home_after_exploring():
    assert plan_mission(OPEN_ROOM, return_home=True).mission.phase == Phase.EXPLORING
    result = plan_mission(build_room_grid(), return_home=True)
    assert (result.mission.phase, result.mission.ending) == (Phase.RETURNING, Ending.DONE)
    assert get_selected_goal(result) == pytest.approx([1, 3], abs=0.2)
    assert plan_mission(build_room_grid(), robot_position=(1.2, 3), return_home=True).mission.phase == Phase.FINISHED


def test_home_is_where_the_mission_started():
    mission = MissionState.start(build_mapper([(1, 3), (3, 3)]).estimate(), from_planar([3.5, 4, math.pi]))
    result = plan_mission(build_room_grid(), mission, return_home=True)
    assert get_selected_goal(result) == pytest.approx([3.5, 4], abs=0.2)


def test_home_under_an_obstacle_is_approached_before_it_counts_as_unreachable():
    cells = build_room_grid().cells.copy()
    cells[22:38, :18] = OCCUPIED
    result = plan_mission(Grid(cells, 0.1), return_home=True)
    assert result.mission.phase == Phase.RETURNING
    assert get_selected_goal(result) == pytest.approx([2.2, 3], abs=0.4)
    status = plan_mission(Grid(cells, 0.1), robot_position=(2.5, 3), return_home=True).mission
    assert (status.phase, status.ending) == (Phase.FINISHED, Ending.HOME_UNREACHABLE)


def test_unreachable_home_ends_the_mission_with_that_reason():
    mission = MissionState().record_failure([1, 3])
    assert plan_mission(build_room_grid(), mission, [(1, 3)], return_home=True).mission.phase == Phase.RECOVERING
    status = plan_mission(build_room_grid(), mission.record_failure([1, 3]).record_failure([1, 3]), return_home=True)
    assert (status.mission.phase, status.mission.ending) == (Phase.FINISHED, Ending.HOME_UNREACHABLE)


@pytest.mark.parametrize(
    ("budget", "return_home", "expected_phase"),
    [
        (12, False, Phase.EXPLORING),
        (5.5, False, Phase.FINISHED),
        (22, True, Phase.EXPLORING),
        (11, True, Phase.RETURNING),
    ],
)
def test_budget_includes_the_way_home(budget, return_home, expected_phase):
    mission = MissionState().record_motion(4)
    status = plan_mission(OPEN_ROOM, mission, distance_budget=budget, return_home=return_home).mission
    assert status.phase == expected_phase
    assert status.ending == (Ending.NONE if expected_phase == Phase.EXPLORING else Ending.BUDGET_SPENT)


def test_goal_is_rejected_once_its_frontier_has_been_observed():
    active_goal = Goal("old", np.array([3.0, 1.0, 0.0]), "frontier")
    assert "has been observed" in plan(ESTIMATE, Config(), OPEN_ROOM, [active_goal]).decision.rejections[-1]


def test_frontier_goal_keeps_away_from_walls():
    nearest, moved = (
        plan_mission(OPEN_ROOM, robot_position=(6, 0.6), generators="frontier", frontier_standoff=standoff).goals[:, 1]
        for standoff in (0, 0.6)
    )
    assert nearest.min() < 1
    assert np.abs(moved - 3).max() < 1


def test_larger_area_does_not_replace_the_active_frontier():
    cells = OPEN_ROOM.cells.copy()
    cells[:, :8] = UNKNOWN
    cells[[20, 40], :8] = OCCUPIED
    grid = Grid(cells, 0.1)
    config = Config(generators="frontier", sensors="", area_value=10, switch_margin=0.5)
    result = plan(ESTIMATE, config, grid)
    index = result.decision.utilities.argmin()
    goal = Goal(result.decision.candidates.ids[index], result.goals[index], "frontier")
    assert np.ptp(result.decision.utilities) > 10
    assert plan(ESTIMATE, config, grid, context=SelectionContext(goal)).decision.action_id == goal.id


def test_frontier_outside_boundary_is_ignored():
    status = plan_mission(OPEN_ROOM, boundary="2 1, 8 1, 8 5, 2 5").mission
    assert (status.ending, status.area) == (Ending.DONE, pytest.approx(24))


def test_robot_outside_boundary_explores_towards_it():
    result = plan_mission(OPEN_ROOM, boundary="20 5, 25 5, 25 9")
    assert get_selected_goal(result)[1] > 3.5
    assert plan_mission(build_room_grid(), boundary="20 5, 25 5, 25 9").mission.ending == Ending.AREA_UNREACHABLE


@pytest.mark.parametrize("text", ["0 0, 1 1", "0 0, 1 0, 1", "0 0, 1 1, 2 2", "0 0, 1 0, nan 1", "kitchen", " "])
def test_invalid_boundary_is_refused(text):
    with pytest.raises(InvalidInput, match="boundary must"):
        Config(boundary=text)


def test_polygon_survives_formatting():
    vertices = [(0.1, -2.0), (1e-7, 3.0), (4.0, 1 / 3)]
    assert parse_polygon(format_polygon(np.array(vertices))) == vertices
