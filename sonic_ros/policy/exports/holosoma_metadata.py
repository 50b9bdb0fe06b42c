"""Reads the ONNX metadata of holosoma's locomotion and tracking exports, in which every value is JSON.

The earliest exports state only the joints, the gains and the command ranges. Later ones add `experiment_config`,
the training configuration, and then `action_scale` and `observation_layout`. What an export does not state is
assumed to be as in holosoma's stock G1 tasks of that time.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.inference.graphs import Signature
from sonic_ros.policy.exports.metadata import (
    DEFAULT_ANCHOR_LINK,
    GAIN_NAMES,
    ExportMetadata,
    NumericField,
    parse_motor_indices,
    parse_numeric_field,
    parse_velocity_range,
    sort_gains,
    validate_control_period,
)
from sonic_ros.policy.issues import ModelIssue
from sonic_ros.robot.joints import DEFAULT_POSE

_JSON_KEYS = (
    "dof_names",
    *GAIN_NAMES,
    "action_scale",
    "command_ranges",
    "observation_layout",
    "experiment_config",
)
_TERM_ALIASES = {
    "dof_pos": "joint_pos",
    "dof_vel": "joint_vel",
    "base_lin_vel": "pelvis_lin_vel",  # mjlab's term of this name is measured at the IMU
    "motion_ref_ori_b": "motion_anchor_ori_b",
    "motion_ref_pos_b": "motion_anchor_pos_b",
}
_BUILTIN_TERM_MODULE = "holosoma.managers.observation.terms."
_STOCK_LOCOMOTION_SCALES = {
    "actions": 1.0,
    "base_ang_vel": 0.25,
    "command_ang_vel": 1.0,
    "command_lin_vel": 1.0,
    "cos_phase": 1.0,
    "dof_pos": 1.0,
    "dof_vel": 0.05,
    "projected_gravity": 1.0,
    "sin_phase": 1.0,
}
_STOCK_TRACKING_SCALES = dict.fromkeys(
    ("actions", "base_ang_vel", "dof_pos", "dof_vel", "motion_command", "motion_ref_ori_b"), 1.0
)
_STOCK_LOCOMOTION_ACTION_SCALE = 0.25
_STOCK_TRACKING_ACTION_SCALE = 1.0
_STOCK_GAIT_PERIOD = 1.0  # s
_STOCK_OBSERVATION_CLIP = 100.0  # not applied, since no observation of a working robot reaches it


def is_holosoma_export(signature: Signature) -> bool:
    """Return whether the metadata lists the joints as holosoma does, and not as mjlab does."""
    metadata = signature.metadata
    return "joint_names" not in metadata and metadata.get("dof_names", "").startswith("[")


def _get_nested(document: Any, dotted_key: str) -> Any:
    """Return the value at `dotted_key`, or None if it is absent."""
    for key in dotted_key.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _create_assumed_field(values: Any, description: str) -> NumericField:
    return NumericField(np.array(values, float).ravel(), f"holosoma's {description}", is_assumed=True)


class _HolosomaParser:
    """Converts the decoded metadata `values` of the export at `path`."""

    def __init__(self, path: Path, values: dict[str, Any], *, is_tracking: bool) -> None:
        self._path = path
        self._values = values
        self._is_tracking = is_tracking
        self._config = values.get("experiment_config")
        self._config_source = f"{path}: `experiment_config`"
        self._issues: list[ModelIssue] = []

    def _validate_control_rate(self) -> None:
        physics_rate = _get_nested(self._config, "simulator.config.sim.fps")
        decimation = _get_nested(self._config, "simulator.config.sim.control_decimation")
        if physics_rate and decimation:
            is_rate = isinstance(decimation, str) and decimation.lower().endswith("hz")
            period = 1 / float(decimation[:-2].lstrip("<>")) if is_rate else float(decimation) / physics_rate
            validate_control_period(parse_numeric_field(period, f"{self._config_source}: the control period"))

    def _parse_default_pose(self, joint_names: list[str], motor_field: NumericField) -> NumericField:
        robot = _get_nested(self._config, "robot")
        angles = _get_nested(robot, "init_state.default_joint_positions")
        if angles is None:
            angles = _get_nested(robot, "init_state.default_joint_angles")
        if angles is None:
            return _create_assumed_field(DEFAULT_POSE[motor_field.values.astype(int)], "default pose")
        angles_by_name = {
            name: angle
            for key, angle in angles.items()
            for name in (robot["joint_tags"][key] if key.startswith("#") else [key])
        }
        default_pose = [angles_by_name.get(name, 0.0) for name in joint_names]
        return parse_numeric_field(default_pose, f"{self._config_source}: the default pose")

    def _parse_action_scale(self) -> NumericField:
        if self._values.get("action_scale") is not None:
            return parse_numeric_field(self._values["action_scale"], f"{self._path}: `action_scale`")
        control = _get_nested(self._config, "robot.control")
        scale = _get_nested(control, "action_scale")
        if scale is None:
            scale = _STOCK_TRACKING_ACTION_SCALE if self._is_tracking else _STOCK_LOCOMOTION_ACTION_SCALE
            return _create_assumed_field(scale, f"action scale of {scale:g}")
        if control.get("action_scales_by_effort_limit_over_p_gain"):
            effort_limits = _get_nested(self._config, "robot.dof_effort_limit_list")
            scale = [
                scale * limit / kp if kp else 0.0
                for limit, kp in zip(effort_limits, self._values["kp"], strict=True)
            ]
        return parse_numeric_field(scale, f"{self._config_source}: `action_scale`")

    def _parse_joint_fields(self) -> dict[str, NumericField]:
        joint_names = self._values["dof_names"]
        motor_field = parse_motor_indices(joint_names, f"{self._path}: `dof_names`")
        fields = {"motor_indices": motor_field}
        for gain_name in GAIN_NAMES:
            if self._values.get(gain_name) is not None:
                fields[gain_name] = parse_numeric_field(
                    self._values[gain_name], f"{self._path}: `{gain_name}`"
                )
        fields["default_pose"] = self._parse_default_pose(joint_names, motor_field)
        fields["scale"] = self._parse_action_scale()
        sort_gains(fields)
        return fields

    def _list_actor_groups(self) -> list[dict[str, Any]]:
        groups = _get_nested(self._config, "observation.groups") or {}
        group_names = (
            _get_nested(self._config, "algo.config.module_dict.actor.input_dim")  # PPO's
            or _get_nested(self._config, "algo.config.actor_obs_keys")  # FastSAC's
            or ["actor_obs"]
        )
        return [groups[name] for name in group_names if name in groups]

    def _list_stated_terms(self) -> list[dict[str, Any]]:
        """Return the terms in the order of the network's input, which is alphabetical within a group."""
        return self._values.get("observation_layout") or [
            {**term, "name": name, "history_length": group.get("history_length")}
            for group in self._list_actor_groups()
            for name, term in sorted(group["terms"].items())
        ]

    def _parse_stated_term(self, term: dict[str, Any]) -> tuple[str, dict[str, NumericField]]:
        function_path = term.get("func") or ""
        is_builtin = function_path.startswith(_BUILTIN_TERM_MODULE)
        name = function_path.rpartition(":")[2] if is_builtin else term["name"]
        label = f"{self._path}: the observation {term['name']}"
        if term.get("params"):
            self._issues.append(
                ModelIssue(f"{label} has the `params` {term['params']!r:.100}, which are ignored.")
            )
        if function_path and not is_builtin:
            self._issues.append(
                ModelIssue(
                    f"{label} was computed by {function_path}; the term of the same name is used instead."
                )
            )
        options = {
            key: parse_numeric_field(term[key], f"{label}: `{key}`")
            for key in ("scale", "history_length")
            if term.get(key) is not None
        }
        lower_limit, upper_limit = term.get("clip") or (-math.inf, math.inf)
        global_limit = _get_nested(self._config, "observation.clip_observations") or math.inf
        if term.get("global_clip", True) and global_limit < _STOCK_OBSERVATION_CLIP:
            lower_limit = max(lower_limit, -global_limit)
            upper_limit = min(upper_limit, global_limit)
        if math.isfinite(lower_limit) or math.isfinite(upper_limit):
            # holosoma clips after scaling, and `ExportObservationWriter` before.
            scale = float(options["scale"].require_size(1)[0]) if "scale" in options else 1.0
            limits = sorted((lower_limit / (scale or 1), upper_limit / (scale or 1)))
            options["clip"] = parse_numeric_field(limits, f"{label}: `clip`")
        return name, options

    def _create_stock_terms(self) -> dict[str, dict[str, NumericField]]:
        scales = _STOCK_TRACKING_SCALES if self._is_tracking else _STOCK_LOCOMOTION_SCALES
        return {
            name: {"scale": _create_assumed_field(scale, "observation scales")}
            for name, scale in scales.items()
        }

    def _parse_gait_period(self) -> NumericField:
        period = _get_nested(self._config, "command.setup_terms.locomotion_gait.params.gait_period")
        if period is None:
            return _create_assumed_field(_STOCK_GAIT_PERIOD, f"gait period of {_STOCK_GAIT_PERIOD:g} s")
        return parse_numeric_field(period, f"{self._config_source}: `gait_period`")

    def parse_metadata(self) -> ExportMetadata:
        self._validate_control_rate()
        joint_fields = self._parse_joint_fields()
        stated_terms = dict(map(self._parse_stated_term, self._list_stated_terms()))
        terms = stated_terms or self._create_stock_terms()
        for name in terms.keys() & {"sin_phase", "cos_phase"}:
            terms[name]["period"] = self._parse_gait_period()
        anchor_links = _get_nested(
            self._config, "command.setup_terms.motion_command.params.motion_config.body_name_ref"
        )
        velocity_range = parse_velocity_range(
            self._values.get("command_ranges") or {}, "ang_vel_yaw", f"{self._path}: `command_ranges`"
        )
        repeats_first_value = any(
            group.get("history_initialization") == "repeat_first_valid_obs"
            for group in self._list_actor_groups()
        )
        return ExportMetadata(
            joint_fields=joint_fields,
            term_options={_TERM_ALIASES.get(name, name): options for name, options in terms.items()},
            term_list_source=str(self._path) if stated_terms else "holosoma's observation terms",
            are_terms_assumed=not stated_terms,
            fills_history_with_zeros=not repeats_first_value,
            anchor_link=str(anchor_links[0]) if anchor_links else DEFAULT_ANCHOR_LINK,
            velocity_ranges=[velocity_range] if velocity_range else [],
            issues=self._issues,
        )


def _decode_json(path: Path, key: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: `{key}` is not valid JSON ({error}). Export it again.") from None


def parse_holosoma_metadata(path: Path, signature: Signature) -> ExportMetadata:
    """Parse the ONNX metadata of the holosoma export at `path`.

    Raises:
        InputError: A value is malformed, or describes an unsupported policy.
    """
    metadata = signature.metadata
    if "holosoma_tracker_kind" in metadata:
        raise InputError(
            f"{path}: it is an export of holosoma_tracker, whose observations are not supported. Use a "
            "locomotion or whole-body tracking export of holosoma."
        )
    values = {key: _decode_json(path, key, metadata[key]) for key in _JSON_KEYS if key in metadata}
    try:
        return _HolosomaParser(path, values, is_tracking="time_step" in signature.inputs).parse_metadata()
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"{path}: its metadata does not have holosoma's structure ({type(error).__name__}: {error}). "
            "Export it again with holosoma's exporter."
        ) from None
