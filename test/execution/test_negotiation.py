import numpy as np
import pytest

from cbsp_ros.execution.negotiation import TeamNegotiation
from cbsp_ros.planning.team import SharedAction

GOALS = ("best", "second", "third")


def select_free_goal(negotiation):
    teammates = negotiation.accepted
    goal = next(goal for goal in GOALS if goal not in [teammate.action.id for teammate in teammates])
    negotiation.set_action(SharedAction(goal, *[np.zeros(0)] * 4), teammates)


@pytest.mark.parametrize("seed", range(20))
def test_simultaneous_planners_settle_on_distinct_goals_despite_lost_messages(seed):
    rng = np.random.default_rng(seed)
    planners = [TeamNegotiation(name) for name in "abc"]
    for planner in planners:
        select_free_goal(planner)
    for _ in range(15):
        for announcement in [planner.announcement for planner in planners]:
            for planner in planners:
                if seed == 0 or rng.random() < 0.8:
                    planner.add_announcement(announcement, 0.0)
        for planner in planners:
            if planner.update_teammates(5.0, 0.0):
                select_free_goal(planner)
    assert {planner.announcement.action.id for planner in planners} == set(GOALS)


def test_silent_teammate_is_dropped_after_timeout():
    first, second = TeamNegotiation("a"), TeamNegotiation("b")
    select_free_goal(first)
    second.add_announcement(first.announcement, 0.0)
    assert [second.update_teammates(5.0, now) for now in (0.0, 4.0, 6.0)] == [True, False, True]
    assert not second.accepted
