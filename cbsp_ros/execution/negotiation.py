"""Agree with teammates on who reacts to whom, with no coordinator."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from cbsp_ros.planning.team import SharedAction


@dataclass(frozen=True, eq=False)
class Announcement:
    """What a planner tells its team; the message `TeamAction` explains the fields."""

    planner: str
    selection_id: int
    acknowledged_ids: Collection[int]
    action: SharedAction | None


class TeamNegotiation:
    """Tracks the teammates' actions that a planner must take into account.

    Two planners that reacted to each other at the same time could swap goals for ever. So the one whose name sorts
    first accepts the other's new action only once that acknowledges its own, and the two then take turns.

    Attributes:
        announcement: This planner's. A new object must be sent to the team.
    """

    def __init__(self, planner: str) -> None:
        self.announcement = Announcement(planner, secrets.randbits(63), (), None)
        self._received: dict[str, tuple[Announcement, float]] = {}  # the newest of each teammate, and when it arrived
        self._accepted: dict[str, Announcement] = {}

    @property
    def accepted(self) -> list[Announcement]:
        """The announcements of the teammates whose actions count."""
        return [announcement for announcement in self._accepted.values() if announcement.action]

    def add_announcement(self, announcement: Announcement, now: float) -> None:
        """Store an announcement that arrived at the monotonic time `now`; this planner's own is ignored."""
        if announcement.planner != self.announcement.planner:
            self._received[announcement.planner] = announcement, now

    def update_teammates(self, timeout: float, now: float) -> bool:
        """Accept announcements, drop teammates that are silent for `timeout` seconds, and return whether to replan."""
        previous_ids = {announcement.selection_id for announcement in self.accepted}
        own = self.announcement
        for planner, (announcement, receive_time) in list(self._received.items()):
            has_precedence = own.action and announcement.action and own.planner < planner
            if now - receive_time > timeout:
                del self._received[planner]
                self._accepted.pop(planner, None)
            elif not has_precedence or own.selection_id in announcement.acknowledged_ids:
                self._accepted[planner] = announcement
        return previous_ids != {announcement.selection_id for announcement in self.accepted}

    def set_action(self, action: SharedAction | None, teammates: Collection[Announcement] = ()) -> None:
        """Announce the action that was selected given the actions of `teammates`, or None for no action."""
        own = self.announcement
        if not (action or own.action):
            return
        is_same = action and own.action and action.id == own.action.id
        selection_id = own.selection_id if is_same else secrets.randbits(63)
        self.announcement = Announcement(own.planner, selection_id, [other.selection_id for other in teammates], action)
