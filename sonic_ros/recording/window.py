"""The in-memory history from which a fault recording is written."""

from collections import deque
from typing import Any, NamedTuple

from sonic_ros.recording.writer import RecordedMessage
from sonic_ros.robot.odometry import OdometryEstimate


class RobotSample(NamedTuple):
    """The inputs of one tick's standard messages, which are built only when a file is written.

    Attributes:
        stamp: The tick's ROS time, in ns.
        state_stamp: The ROS time of the robot's state, as a `builtin_interfaces/Time`.
        now: The controller's time, in s.
        estimate: The odometry after that state.
        payloads: The tick's serialized messages by channel name.
    """

    stamp: int
    state_stamp: Any
    now: float
    estimate: OdometryEstimate
    payloads: dict[str, bytes]


Entry = RecordedMessage | RobotSample


class LatchedUpdate(NamedTuple):
    """A message that is valid until the next of the same name.

    Attributes:
        name: The name of a parameter, or else the message's topic.
        value: The parameter's new value.
        message: The message that records it.
    """

    name: str
    value: Any
    message: RecordedMessage


class WindowSnapshot(NamedTuple):
    """The contents of one fault recording."""

    parameters: dict[str, Any]  # the values at its first tick
    entries: list[Entry]


class SlidingWindow:
    """The entries of the latest ticks, and the last earlier update of each name."""

    def __init__(self, max_tick_count: int, parameters: dict[str, Any]) -> None:
        """Keep `max_tick_count` ticks of a run that starts with the values `parameters`."""
        self._max_tick_count = max_tick_count
        self._initial_parameters = parameters
        self._ticks: deque[tuple[list[LatchedUpdate], list[Entry]]] = deque()
        self._pending_updates: dict[str, LatchedUpdate] = {}  # since the last tick
        self._earlier_updates: dict[str, LatchedUpdate] = {}

    def add_update(self, update: LatchedUpdate) -> None:
        """Add an update, which replaces any other of that name since the last tick."""
        self._pending_updates[update.name] = update

    def add_tick(self, entries: list[Entry]) -> None:
        """Add one tick's entries, and discard the oldest tick if the window is full."""
        self._ticks.append((list(self._pending_updates.values()), entries))
        self._pending_updates = {}
        if len(self._ticks) > self._max_tick_count:
            updates, _ = self._ticks.popleft()
            self._earlier_updates |= {update.name: update for update in updates}

    def take_snapshot(self) -> WindowSnapshot:
        """Return the window's contents. Requires at least one tick."""
        first_updates, first_entries = self._ticks[0]
        earlier_updates = [*self._earlier_updates.values(), *first_updates]
        # The message keeps its own stamp. Logging it at that time would make a player wait for the first tick.
        entries: list[Entry] = [
            update.message._replace(stamp=first_entries[0].stamp) for update in earlier_updates
        ]
        entries += first_entries
        for updates, tick_entries in list(self._ticks)[1:]:
            entries += [update.message for update in updates]
            entries += tick_entries
        entries += [update.message for update in self._pending_updates.values()]
        parameters = self._initial_parameters | {
            update.name: update.value for update in earlier_updates if update.name in self._initial_parameters
        }
        return WindowSnapshot(parameters, entries)
