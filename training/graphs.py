"""The starter's encoder and decoder, as numpy functions of SONIC's tensors."""

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import DEFAULT_POSE, TO_HARDWARE, TO_POLICY
from training import kinematics, layout, policy, tokens, upper_body_ik
from training.network import Network

ENCODER_MODES = (0, 1)


def run_encoder(obs_dict: Floats) -> dict[str, Floats]:
    """Compute the tokens (N, 64) of `obs_dict`, which has `layout.ENCODER_LAYOUT`."""
    terms = layout.split_observation(obs_dict, layout.ENCODER_LAYOUT)
    is_teleop = (terms["encoder_mode_4"][:, :1] > 0.5)[..., None]
    q_window = terms["motion_joint_positions_10frame_step5"][..., TO_HARDWARE]
    dq = terms["motion_joint_velocities_10frame_step5"][:, 0, TO_HARDWARE]
    leg_q_window = np.where(
        is_teleop, terms["motion_joint_positions_lowerbody_10frame_step5"], q_window[..., :12]
    )
    leg_dq = np.where(
        is_teleop[:, 0], terms["motion_joint_velocities_lowerbody_10frame_step5"][:, 0], dq[:, :12]
    )
    anchor_rotation = np.where(
        is_teleop, terms["motion_anchor_orientation"], terms["motion_anchor_orientation_10frame_step5"][:, 0]
    )
    ik_q = upper_body_ik.solve_upper_body(
        terms["vr_3point_local_target"], terms["vr_3point_local_orn_target"]
    )
    # A product with the mode, as in SONIC's own encoder, lets the engine prune the inverse kinematics.
    mode = terms["encoder_mode_4"][:, :1]
    upper_body_q = mode * ik_q + (1 - mode) * policy.compensate_arm_lag(q_window[:, 0], dq)[:, 12:]
    q = np.concatenate([leg_q_window[:, 0], upper_body_q], axis=-1)
    foot_poses = kinematics.compute_foot_poses(
        leg_q_window[:, : tokens.PREVIEW_FRAME_COUNT, kinematics.LEG_INDICES]
    )
    anchor_error = tokens.compute_anchor_error(anchor_rotation)
    return {"encoded_tokens": tokens.encode_token(q, leg_dq, foot_poses, anchor_error, mode)}


def run_decoder(actor: Network, obs_dict: Floats) -> dict[str, Floats]:
    """Compute the actions (N, 29), in policy order, of `obs_dict`, which has `layout.DECODER_LAYOUT`."""
    token, gyro, *joint_terms, gravity = layout.split_observation(obs_dict, layout.DECODER_LAYOUT).values()
    q_offsets, dq, actions = (term[..., TO_HARDWARE] for term in joint_terms)
    history_indices = [-1 - lag for lag in policy.HISTORY_LAGS]  # the history is oldest first
    history = policy.build_proprioception(gyro, gravity, q_offsets, dq, actions)[:, history_indices]
    # Ticks from before the start are padded with gravity pointing up. Training repeats the first tick.
    history = np.where(gravity[:, history_indices, 2:] > 0.999, history[:, :1], history)
    actor_input = policy.build_input(token, q_offsets[:, -1, policy.UPPER_ARM_INDICES], history)
    actor_output = actor(actor.normaliser(actor_input))
    reference_q = tokens.decode_reference_q(token)
    measured_q = q_offsets[:, -1] + DEFAULT_POSE
    # Teleop's targets are in the pelvis frame, so in that mode the shoulders compensate for the waist's error.
    # They do not while walking, when the error changes faster than the arms can track.
    compensation_weight = token[:, tokens.MODE_SLICE] * tokens.compute_stationary_weight(token)
    torso_error = compensation_weight * (measured_q - reference_q)[:, kinematics.WAIST_INDICES[[1, 2, 0]]]
    arm_targets = kinematics.compute_arm_targets(reference_q, gravity[:, -1], torso_error)
    arm_targets = arm_targets - policy.ARM_DAMPING * dq[:, -1, policy.NUM_CONTROLLED :]
    arm_q = measured_q[:, policy.NUM_CONTROLLED :]
    max_error = policy.MAX_ARM_TARGET_ERROR
    arm_targets = np.clip(arm_targets, arm_q - max_error, arm_q + max_error)
    targets = np.concatenate([policy.compute_targets(token, actor_output), arm_targets], axis=-1)
    return {"action": policy.targets_to_action(targets)[:, TO_POLICY]}
