"""Exports a recording as upstream's CSV state logs and recorded motions."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.derive import compute_time_derivative
from sonic_ros.motion.formats.sonic_csv import write_clip
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.stream import STREAMED_MOTION_NAME
from sonic_ros.recording.log import LogReader
from sonic_ros.robot import hands, joints
from sonic_ros.robot.serialization import LowState
from sonic_ros.text import escape_text

_COMMON_HEADER = "index,time_ms,time_realtime_ms,time_monotonic_ms,ros_timestamp"
_UPSTREAM_MOTION_NAMES = {STREAMED_MOTION_NAME: "streamed", "planner": "planner_motion"}
# The fields of a tick that make up one frame of a clip.
_FRAME_FIELDS = ("reference_position", "reference_quat", "reference_q", "smpl_joints", "smpl_pose")
_FORMULA_PREFIXES = ("=", "+", "-", "@")  # tab and CR also start a formula, but `escape_text` replaces them
_MISSING_TICK = SimpleNamespace(action=[np.nan] * joints.NUM_JOINTS, hand_targets=[np.nan] * len(hands.NAMES))


class _CsvRow(NamedTuple):
    """One tick's values for one CSV file."""

    column_prefix: str
    column_suffixes: Sequence[str] | None  # None numbers the columns from 0
    values: Any


def _build_sensor_rows(log: LogReader) -> dict[str, _CsvRow]:
    """Return the rows of the torso IMU and the hand states, by file stem.

    Values are zero if the robot sent no message, as in upstream's logs, and NaN if the message is corrupt.
    """
    imu_message = log.get_latest_message("secondary_imu")
    imu_values = np.full(10, np.nan)
    if imu_message is not None:
        imu_values[:] = np.frombuffer(imu_message.ljust(44, b"\0"), "<f4", count=10, offset=4)
    rows = {
        "torso_quat": _CsvRow("torso_q", "wxyz", imu_values[:4]),
        "torso_ang_vel": _CsvRow("torso_w", "xyz", imu_values[4:7]),
        "torso_accel": _CsvRow("torso_a", "xyz", imu_values[7:]),
    }
    state_shape = (2, hands.MOTORS_PER_HAND)
    for side in hands.SIDES:
        hand_message = log.get_latest_message(f"dex3/{side}/state")
        hand_state = (
            np.full(state_shape, np.nan) if hand_message is None else hands.decode_state(hand_message)
        )
        if hand_state is None:
            hand_state = np.zeros(state_shape)
        for quantity, values in zip(("q", "dq"), hand_state, strict=True):
            rows[f"{side}_hand_{quantity}"] = _CsvRow(f"{side}_hand_{quantity}_", None, values)
    return rows


def _build_tick_rows(tick: Any, lowstate: LowState, previous_tick: Any) -> dict[str, _CsvRow]:
    """Return a tick's rows by file stem. As in upstream's logs, the actions are those of `previous_tick`."""
    state = lowstate.state
    motors = lowstate.motors
    action = previous_tick.action if previous_tick else [0.0] * joints.NUM_JOINTS
    hand_targets = (previous_tick and previous_tick.hand_targets) or [0.0] * len(hands.NAMES)
    return {
        "base_quat": _CsvRow("base_q", "wxyz", state.quat),
        "base_ang_vel": _CsvRow("base_w", "xyz", state.gyro),
        "base_accel": _CsvRow("base_a", "xyz", state.accel),
        "q": _CsvRow("q_", None, state.q),
        "dq": _CsvRow("dq_", None, state.dq),
        "action": _CsvRow("act_", None, action),
        "motor_temperature": _CsvRow("temp_", None, motors["temperature"].ravel()),
        "motor_error": _CsvRow("err_", None, motors["motorstate"]),
        "motor_torque": _CsvRow("tau_", None, motors["tau_est"]),
        "left_hand_action": _CsvRow("left_hand_act_", None, hand_targets[: hands.MOTORS_PER_HAND]),
        "right_hand_action": _CsvRow("right_hand_act_", None, hand_targets[hands.MOTORS_PER_HAND :]),
        "token_state": _CsvRow("token_", None, tick.token),
        "encoder_mode": _CsvRow("encoder_mode_", None, [tick.encoder_mode]),
        "motion_playing": _CsvRow("playing_", None, [tick.playing]),
        "motion_name": _CsvRow("motion_name", [""], [_UPSTREAM_MOTION_NAMES.get(tick.motion, tick.motion)]),
    }


def _format_header(row: _CsvRow) -> str:
    suffixes = row.column_suffixes or range(len(row.values))
    return ",".join([_COMMON_HEADER, *(f"{row.column_prefix}{suffix}" for suffix in suffixes)])


def _format_cell(value: Any) -> str:
    """Format a number, or quote a string so that a spreadsheet shows it as text."""
    if not isinstance(value, str):
        return f"{value:.9f}"
    text = escape_text(value)
    if text.lstrip().startswith(_FORMULA_PREFIXES):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"'


def _write_state_logs(log: LogReader, output_directory: Path) -> Iterator[tuple[int, Any]]:
    """Write each policy tick, and yield the number of preceding gaps in the recording and the tick."""
    files: dict[str, TextIO] = {}
    lowstate = LowState()
    previous_tick = None
    start_stamp = None
    gap_count = 0
    row_index = 0
    with contextlib.ExitStack() as stack:
        for tick in log.read_ticks():
            if log.follows_loss:
                previous_tick = _MISSING_TICK
                gap_count += 1
            if not (tick.policy_ran and lowstate.deserialize(bytes(tick.lowstate))):
                if tick.state != "active":  # an active tick without the policy holds the last action
                    previous_tick = None
                continue
            if start_stamp is None:
                start_stamp = tick.stamp
            time_cells = f"{(tick.stamp - start_stamp) / 1e6:.3f},{tick.stamp / 1e6:.3f},{tick.now * 1e3:.3f}"
            rows = _build_tick_rows(tick, lowstate, previous_tick) | _build_sensor_rows(log)
            for file_stem, row in rows.items():
                if file_stem not in files:
                    output_directory.mkdir(parents=True, exist_ok=True)
                    path = output_directory / f"{file_stem}.csv"
                    files[file_stem] = stack.enter_context(path.open("x", encoding="utf-8"))
                    print(_format_header(row), file=files[file_stem])
                if len(row.values):
                    cells = map(_format_cell, (tick.stamp / 1e9, *row.values))
                    print(row_index, time_cells, *cells, sep=",", file=files[file_stem])
            previous_tick = tick
            row_index += 1
            yield gap_count, tick


def _get_segment_key(gap_count: int, tick: Any) -> tuple[int, str, list[str]]:
    """Return the key that is equal for all ticks of one exported clip.

    Returns:
        `gap_count`, because the pose is discontinuous across a gap; upstream's name for the motion, or ""
        if upstream does not record it; and the non-empty frame fields of `tick`.
    """
    field_names = [name for name in _FRAME_FIELDS if len(getattr(tick, name))]
    return gap_count, _UPSTREAM_MOTION_NAMES.get(tick.motion, ""), field_names


def _write_motion(name: str, arrays: dict[str, Floats], output_directory: Path) -> None:
    joint_pos = arrays["reference_q"][:, joints.TO_POLICY] if "reference_q" in arrays else None
    motion = Motion(
        name=name,
        body_pos=arrays["reference_position"][:, None],
        body_quat=arrays["reference_quat"][:, None],
        joint_pos=joint_pos,
        joint_vel=None if joint_pos is None else compute_time_derivative(joint_pos),
        smpl_joints=arrays.get("smpl_joints"),
        smpl_pose=arrays.get("smpl_pose"),
    )
    write_clip(motion, output_directory / "recorded_motion" / name)


def _format_metadata(log: LogReader) -> str:
    metadata = {
        "logging": {
            "dt": joints.CONTROL_PERIOD,
            "num_joints": joints.NUM_JOINTS,
            "num_actions": joints.NUM_JOINTS,
        },
        "robot_config": {
            "model_path": log.options.get("model", "unknown"),
            "reference_motion_path": log.options.get("motion", "unknown") or "none",
            "control_frequency": float(joints.CONTROL_RATE),
        },
        "joint_orders": {"q": joints.NAMES, "action": [joints.NAMES[i] for i in joints.TO_POLICY]},
        "parameters": log.parameters,
        "parameter_changes": [change._asdict() for change in log.parameter_changes],
        "missing": log.losses.describe_corruption() + log.losses.describe_omissions(),
    }
    return json.dumps(metadata, indent=2) + "\n"


def export_recording(recording_path: Path, output_directory: Path) -> LogReader:
    """Write the state logs, and each segment of planned or streamed motion as a clip.

    Args:
        recording_path: An MCAP recording.
        output_directory: Receives the CSV files, `metadata.json` and the clips in `recorded_motion/`.

    Returns:
        The exhausted reader. Its `losses` list what the export lacks.

    Raises:
        InputError: The recording has no intact policy tick.
    """
    log = LogReader(recording_path)
    has_policy_ticks = False
    segments = itertools.groupby(
        _write_state_logs(log, output_directory), lambda item: _get_segment_key(*item)
    )
    for segment_index, ((_, motion_name, field_names), items) in enumerate(segments):
        has_policy_ticks = True
        ticks = (tick for _, tick in items)
        first_tick = next(ticks)
        frames = [
            {name: np.array(getattr(tick, name)) for name in field_names}
            for tick in itertools.chain([first_tick], ticks)
            if motion_name and tick.playing
        ]
        if frames:
            arrays = {name: np.array([frame[name] for frame in frames]) for name in field_names}
            start_time = datetime.fromtimestamp(first_tick.stamp / 1e9)
            _write_motion(f"{motion_name}_{start_time:%H%M%S}_{segment_index}", arrays, output_directory)
    if not has_policy_ticks:
        log.require_no_corruption("No policy tick is intact, so nothing was written.")
        raise InputError(
            f"{log.display_name}: the policy never ran in this recording, so there is nothing to export. "
            "Specify another recording."
        )
    (output_directory / "metadata.json").write_text(_format_metadata(log), encoding="utf-8")
    return log
