"""Relates the corrupt byte ranges of a recording to the ticks that are missing from it."""

from dataclasses import dataclass, field

from sonic_ros.recording.scanner import CorruptRange
from sonic_ros.robot.joints import CONTROL_PERIOD

_MAX_LISTED_GAPS = 10


@dataclass
class _Gap:
    """The interval between two ticks that were read. None denotes the start or the end of the file."""

    previous_tick: int | None
    next_tick: int | None = None
    ranges: list[CorruptRange] = field(default_factory=list)

    @property
    def missing_count(self) -> int | None:
        """The number of ticks in the gap, or None if the adjacent ticks do not determine it."""
        if self.ranges and not any(byte_range.may_contain_messages for byte_range in self.ranges):
            return 0
        if self.previous_tick is None or self.next_tick is None:
            return None
        return max(0, self.next_tick - self.previous_tick - 1)


def _describe_ticks(gap: _Gap, missing_count: int | None) -> str:
    if missing_count == 0:
        return "no tick is missing"
    if gap.previous_tick is not None:
        first_tick = gap.previous_tick + 1
        position = f"after tick {gap.previous_tick}"
    elif gap.next_tick is not None:
        first_tick = gap.next_tick - (missing_count or 0)
        position = f"before tick {gap.next_tick}"
    else:
        return "no tick can be read"
    if missing_count is None:
        return f"any ticks {position} are missing"
    last_tick = first_tick + missing_count - 1
    duration = missing_count * CONTROL_PERIOD
    return f"ticks {first_tick} to {last_tick} are missing ({missing_count} ticks, {duration:.2f} s)"


@dataclass
class LossReport:
    """The data that one pass over a recording could not read.

    Attributes:
        has_metadata: The run's metadata record is intact.
        is_truncated: The file ends prematurely.
        expected_tick_count: The number of ticks according to the summary section, if there is one.
        undecodable_count: The number of messages that could not be decoded.
        tick_count: The number of ticks read so far.
        last_tick: The tick number that was read last.
    """

    has_metadata: bool
    is_truncated: bool = False
    expected_tick_count: int | None = None
    undecodable_count: int = 0
    tick_count: int = 0
    last_tick: int | None = None
    _gaps: list[_Gap] = field(default_factory=list)
    _open_gap: _Gap | None = None

    @property
    def is_corrupt(self) -> bool:
        """Whether any part of the file failed verification. Truncation is not corruption."""
        return not self.has_metadata or self.undecodable_count > 0 or any(gap.ranges for gap in self._gaps)

    def add_range(self, corrupt_range: CorruptRange) -> None:
        """Register corrupt bytes that follow the last tick."""
        if self._open_gap is None:
            self._open_gap = _Gap(self.last_tick)
            self._gaps.append(self._open_gap)
        self._open_gap.ranges.append(corrupt_range)

    def add_tick(self, tick: int) -> bool:
        """Register a tick number that was read, and return whether ticks are missing just before it."""
        follows_loss = self.last_tick is not None and tick > self.last_tick + 1
        if self._open_gap:
            self._open_gap.next_tick = tick
        elif follows_loss:
            self._gaps.append(_Gap(self.last_tick, tick))
        self._open_gap = None
        self.last_tick = tick
        self.tick_count += 1
        return follows_loss

    def _count_missing_ticks(self, gap: _Gap) -> int | None:
        """Return the gap's tick count. At either end of the file it follows from the summary's total."""
        if gap.missing_count is not None or self.expected_tick_count is None:
            return gap.missing_count
        other_counts = [
            other_gap.missing_count for other_gap in self._gaps if other_gap.ranges and other_gap is not gap
        ]
        remainder = self.expected_tick_count - self.tick_count - sum(count or 0 for count in other_counts)
        return None if remainder < 0 or (remainder and None in other_counts) else remainder

    def describe_corruption(self) -> list[str]:
        """Return one sentence for each corrupt part of the file."""
        lines = []
        gaps = [gap for gap in self._gaps if gap.ranges]
        for gap in gaps:
            byte_ranges = " and ".join(
                f"{start} to {end - 1}" for start, end, _ in gap.ranges[:_MAX_LISTED_GAPS]
            )
            tick_description = _describe_ticks(gap, self._count_missing_ticks(gap))
            lines.append(f"Bytes {byte_ranges} fail verification: {tick_description}.")
        if not self.has_metadata:
            lines.append("The metadata is corrupt: the run's options and parameters are missing.")
        if self.undecodable_count:
            lines.append(f"{self.undecodable_count} messages cannot be decoded, and are missing.")
        return lines

    def describe_omissions(self) -> list[str]:
        """Return one sentence for each part of the run that was never written to the file."""
        gaps = [gap for gap in self._gaps if not gap.ranges]
        lines = [
            f"The recording has a gap: {_describe_ticks(gap, gap.missing_count)}."
            for gap in gaps[:_MAX_LISTED_GAPS]
        ]
        if len(gaps) > _MAX_LISTED_GAPS:
            missing_count = sum(gap.missing_count or 0 for gap in gaps[_MAX_LISTED_GAPS:])
            lines.append(
                f"It has {len(gaps) - _MAX_LISTED_GAPS} more gaps, of {missing_count} ticks in total."
            )
        if self.is_truncated:
            position = "before its first tick" if self.last_tick is None else f"after tick {self.last_tick}"
            lines.append(f"The file is truncated {position}, for example by a killed process or a full disk.")
        return lines
