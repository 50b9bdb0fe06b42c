"""NVIDIA's released models: their locations and observation layouts."""

from typing import Any, NamedTuple

HUB_REPOSITORY = "nvidia/GEAR-SONIC"
PLANNER_FILENAME = "planner_sonic.onnx"  # shared by all releases, in the repository's root directory
_HISTORY_FAMILY_NAMES = (
    "base_angular_velocity",
    "body_joint_positions",
    "body_joint_velocities",
    "last_actions",
    "gravity_dir",
)


class Release(NamedTuple):
    """The properties in which the releases differ.

    Attributes:
        directory: Path in the repository.
        joint_window: Window suffix of the joint terms.
        smpl_window: Window suffix of the SMPL terms.
        anchor_suffix: Suffix of the orientation terms.
        has_root_height: Whether the encoder has root height inputs, which no mode fills.
    """

    directory: str
    joint_window: str
    smpl_window: str
    anchor_suffix: str
    has_root_height: bool = False


RELEASES = {
    "sonic": Release("", "_10frame_step5", "_10frame_step1", "", has_root_height=True),
    "sonic-v1.1": Release("sonic_v1_1", "_10frame_step5", "_10frame_step1", "_heading"),
    "sonic-low-latency": Release("low_latency", "_10frame_step1", "_4frame_step1", ""),
}


def _build_enabled_entries(*term_names: str) -> list[dict[str, Any]]:
    return [{"name": name, "enabled": True} for name in term_names]


def build_observation_config(release_name: str) -> dict[str, Any]:
    """Return the content of a release's `observation_config.yaml`."""
    release = RELEASES[release_name]
    window = release.joint_window
    current_anchor_term = f"motion_anchor_orientation{release.anchor_suffix}"
    windowed_anchor_term = f"{current_anchor_term}{window}"
    joint_terms = [f"motion_joint_positions{window}", f"motion_joint_velocities{window}"]
    teleop_terms = [
        f"motion_joint_positions_lowerbody{window}",
        f"motion_joint_velocities_lowerbody{window}",
        "vr_3point_local_target",
        "vr_3point_local_orn_target",
    ]
    smpl_terms = [
        f"smpl_joints{release.smpl_window}",
        f"smpl_anchor_orientation{release.anchor_suffix}{release.smpl_window}",
        f"motion_joint_positions_wrists{release.smpl_window}",
    ]
    if release.has_root_height:
        height_terms = [f"motion_root_z_position{window}", "motion_root_z_position"]
        root_terms = [*height_terms, current_anchor_term, windowed_anchor_term]
    else:
        root_terms = [windowed_anchor_term, current_anchor_term]
    history_terms = [f"his_{name}_10frame_step1" for name in _HISTORY_FAMILY_NAMES]
    terms_by_mode = {
        "g1": [*joint_terms, windowed_anchor_term],
        "teleop": [*teleop_terms, current_anchor_term],
        "smpl": smpl_terms,
    }
    return {
        "observations": _build_enabled_entries("token_state", *history_terms),
        "encoder": {
            "dimension": 64,
            "use_fp16": False,
            "encoder_observations": _build_enabled_entries(
                "encoder_mode_4", *joint_terms, *root_terms, *teleop_terms, *smpl_terms
            ),
            "encoder_modes": [
                {"name": mode_name, "mode_id": mode_id, "required_observations": ["encoder_mode_4", *terms]}
                for mode_id, (mode_name, terms) in enumerate(terms_by_mode.items())
            ],
        },
    }
