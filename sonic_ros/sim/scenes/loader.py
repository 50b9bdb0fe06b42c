"""Reads a scene, and rejects one that the robot cannot be added to."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.robot import joints
from sonic_ros.sim.scenes.sources import SceneSources
from sonic_ros.text import escape_text

MAX_DOF_COUNT = 1200  # 200 free objects
_MIN_ROBOT_JOINT_COUNT = 4  # actuated joints of one mechanism, or joints with the G1's names
_REQUIRED_FLAGS = {  # by their MJCF names
    "constraint": mujoco.mjtDisableBit.mjDSBL_CONSTRAINT,
    "contact": mujoco.mjtDisableBit.mjDSBL_CONTACT,
    "actuation": mujoco.mjtDisableBit.mjDSBL_ACTUATION,
    "sensor": mujoco.mjtDisableBit.mjDSBL_SENSOR,
}


class Scene(NamedTuple):
    """A scene without the robot.

    Attributes:
        spec: As in the file.
        model: The compiled `spec`.
        data: Its positions in the initial state, which is the first keyframe if there is one.
    """

    spec: mujoco.MjSpec
    model: mujoco.MjModel
    data: mujoco.MjData


def _parse_spec(sources: SceneSources) -> mujoco.MjSpec:
    # MuJoCo identifies a file in memory by its base name alone, so it reads from the disk whatever it can.
    contents = {str(path): sources.xml_texts[path].encode() for path in sources.transcoded_paths}
    main_name = str(sources.path)
    if sources.path.suffix != ".xml":  # the suffix selects the parser
        contents.pop(main_name, None)
        main_name += ".xml"
        contents[main_name] = sources.xml_texts[sources.path].encode()
    return mujoco.MjSpec.from_file(main_name, include=contents)


def _create_robot_error(path: Path, evidence: str) -> InputError:
    return InputError(
        f"{path}: the scene contains its own robot ({escape_text(evidence)}), and the simulator adds the G1 "
        "itself. Remove the robot's <include> or <body>, with its actuators, sensors and keyframes."
    )


def _require_no_g1(path: Path, spec: mujoco.MjSpec) -> None:
    """Check the joints' names. This needs no compilation, which fails if the robot's meshes are absent."""
    names = [joint.name for joint in spec.joints if joint.name.endswith(tuple(joints.NAMES))]
    if len(names) >= _MIN_ROBOT_JOINT_COUNT:
        raise _create_robot_error(path, f"it has the G1's joints, such as {names[0]}")


def _require_no_other_robot(path: Path, model: mujoco.MjModel) -> None:
    joint_ids = np.unique(model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0])
    for root_id, joint_count in Counter(model.body_rootid[model.jnt_bodyid[joint_ids]].tolist()).items():
        if joint_count >= _MIN_ROBOT_JOINT_COUNT:
            name = model.body(root_id).name or root_id
            raise _create_robot_error(path, f"the body {name!r} has {joint_count} actuated joints")


def _validate_model(path: Path, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    _require_no_other_robot(path, model)
    if model.nv > MAX_DOF_COUNT:
        raise InputError(
            f"{path}: the scene has {model.nv} degrees of freedom, and the limit is {MAX_DOF_COUNT}. "
            "Remove the joints of objects that need not move."
        )
    if not all(np.isfinite(values).all() for values in (data.geom_xpos, model.geom_size, model.body_mass)):
        raise InputError(f"{path}: a position, size or mass is not finite. Correct it.")
    for name, bit in _REQUIRED_FLAGS.items():
        if model.opt.disableflags & bit.value:
            raise InputError(f'{path}: <flag {name}="disable"/> would apply to the robot too. Remove it.')


def create_load_error(scene: Path | str, error: Exception) -> InputError:
    """Return the error to report when MuJoCo has raised `error` for `scene`."""
    cause = escape_text("; ".join(str(error).strip().removeprefix("Error: ").splitlines()))
    hint = "A keyframe must not have the robot's values." if "keyframe" in cause.lower() else ""
    return InputError(
        f"{scene}: MuJoCo cannot load the scene: {cause:.500}. Correct the file. {hint}".rstrip()
    )


def load_scene(path: Path) -> Scene:
    """Read and compile the MJCF file `path`.

    Raises:
        InputError: The scene is invalid, exceeds a limit, or contains a robot.
    """
    sources = SceneSources(path)
    try:
        spec = _parse_spec(sources)
        _require_no_g1(path, spec)
        model = spec.compile()
        data = mujoco.MjData(model)
    except (ValueError, mujoco.FatalError) as error:
        raise create_load_error(path, error) from None
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)
    _validate_model(path, model, data)
    return Scene(spec, model, data)
