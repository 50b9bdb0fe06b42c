"""A controller with its input router, on the simulated robot or with stub networks that keep their inputs."""

import copy

import numpy as np

from sonic_ros.evaluation.episode import Episode
from sonic_ros.inference.engine import allocate_policy_buffers
from sonic_ros.inputs.input_router import InputRouter
from sonic_ros.inputs.packed import pack
from sonic_ros.pipeline.controller import Controller
from sonic_ros.pipeline.settings import Settings
from sonic_ros.pipeline.stages.reporter import ReporterStage
from sonic_ros.planning.plan_scheduler import PlanScheduler
from sonic_ros.policy.config import iter_term_slices, read_observation_config
from sonic_ros.policy.family import create_rest_state
from sonic_ros.policy.model import ModelFiles
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.robot.joints import CONTROL_RATE, DEFAULT_POSE, TO_POLICY
from sonic_ros.robot.rotations import IDENTITY
from sonic_ros.safety.state_machine import State
from support.paths import GOLDEN

STANDING_ANGLES = DEFAULT_POSE[TO_POLICY]


class ZeroEngine:
    """A policy engine whose token and action are zero."""

    def __init__(self, config):
        self.encoder_input, self.decoder_input, self.token, self.action = allocate_policy_buffers(
            encoder_input_size=sum(term.size for term in config.encoder_terms),
            decoder_input_size=sum(term.size for term in config.decoder_terms),
            token_slice=config.token_slice,
        )

    def encode(self):
        self.token[:] = 0

    def decode(self):
        pass


class CallbackReporter(ReporterStage):
    """Calls `on_record` with each tick's record, and keeps a copy of the latest in `record`."""

    is_builtin = True  # so that an exception fails the test

    def __init__(self, options):
        super().__init__(options)
        self.record = {}
        self.on_record = lambda record: None

    def on_command_sent(self):
        self.record = copy.deepcopy(self.build_tick_record())
        self.on_record(self.record)


REPORTER_ENTRY = {"reporter": {"plugin": CallbackReporter}}


def attach_planner(controller, spec, send_request):
    """Send plan requests to `send_request`, and return the scheduler, whose `receive_plan` takes the responses."""
    scheduler = PlanScheduler(controller.reference, spec, send_request, controller.settings.planning)
    controller.builder.reference_manager.locomotion.attach_scheduler(scheduler)
    return scheduler


def create_stub_controller(*, encoder=True, active=True, stages=None, clips=()):
    """Return a controller with a `ZeroEngine` and the released model's observations; the starter lacks some."""
    config_path = GOLDEN / "playback_default" / "observation_config.yaml"
    config = read_observation_config(config_path, with_encoder=encoder)
    model_spec = ModelSpec(ModelFiles("bench", config.path, None, config.path, None), config)
    return Controller(model_spec, ZeroEngine(config), Settings(), clips, active=active, stages=stages)


class Rig:
    """Steps a controller and its inputs. Without a `robot`, every tick receives `state`."""

    def __init__(self, controller, input_type="keyboard", robot=None):
        self.controller = controller
        self.reference_manager = controller.builder.reference_manager
        self.reference = controller.reference
        self.input_router = InputRouter(controller.commands, input_type, stream_immediately=True)
        self.robot = robot
        self.episode = Episode(controller, robot) if robot else None
        self.state = create_rest_state()
        self.step()

    def step(self, keys="", remote=None, joy=None):
        """Poll the inputs twice, as upstream does in each control period, and run one tick."""
        self.input_router.poll(keys, remote, joy)
        self.input_router.poll(None, remote, joy)
        if self.episode:
            self.episode.step()
        else:
            self.controller.step(self.state)

    def run(self, seconds, before_tick=lambda: None, **held_inputs):
        """Call `before_tick` and `step(**held_inputs)` once per control period, for `seconds`."""
        for _ in range(round(seconds * CONTROL_RATE)):
            before_tick()
            self.step(**held_inputs)

    def send_message(self, topic, fields, version=1):
        """Deliver one ZMQ message to the input router."""
        self.input_router.receive_zmq_message(topic, pack("", fields, version))

    def get_encoder_term(self, name):
        """Return a copy of the term `name` in the latest encoder input, with one row for each frame."""
        encoder_terms = self.controller.model_spec.config.encoder_terms
        for term, term_slice in iter_term_slices(encoder_terms):
            if term.name == name:
                return self.controller.engine.encoder_input[term_slice].reshape(term.frame_count, -1).copy()
        raise KeyError(name)

    @property
    def effective_source(self):
        return self.reference_manager.arbiter.effective_source

    @property
    def is_damping(self):
        return self.controller.machine.state is State.DAMPING

    @property
    def is_standing_still(self):
        robot = self.robot
        return (
            not self.is_damping and robot.position[2] > 0.65 and np.abs(robot.compute_velocity()).max() < 0.1
        )


def create_pose_fields(first_index, frame_count, angles=STANDING_ANGLES, version=1):
    """Return the fields of a `pose` message that repeats `angles`, in rad and in policy order."""
    fields = {
        "joint_pos": np.tile(angles, (frame_count, 1)).astype("f4"),
        "joint_vel": np.zeros((frame_count, 29), "f4"),
        "body_quat_w": np.tile(IDENTITY, (frame_count, 1)).astype("f4"),
        "frame_index": np.arange(first_index, first_index + frame_count),
    }
    if version > 1:
        fields["smpl_joints"] = np.zeros((frame_count, 24, 3), "f4")
        fields["smpl_pose"] = np.zeros((frame_count, 21, 3), "f4")
    return fields


def create_command_fields(start=False, stop=False, planner=True):
    """Return the fields of a `command` message."""
    return {"start": np.uint8(start), "stop": np.uint8(stop), "planner": np.uint8(planner)}


def create_planner_fields(mode=0, movement=(0, 0, 0), **extra_fields):
    """Return the fields of a `planner` message."""
    float_fields = {"movement": movement, "facing": (1, 0, 0), **extra_fields}
    return {"mode": np.int32(mode)} | {name: np.float32(values) for name, values in float_fields.items()}
