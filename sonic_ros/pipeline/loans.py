"""The payloads of the in-process topics.

A loan is a preallocated object that its publisher fills. Each class below has the name and the fields of the
`sonic_ros/msg` type that carries it between processes, and that file gives the units and joint orders. Fields
marked "in-process only" are not part of the message.
"""

import enum
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.errors import InputError
from sonic_ros.planning.frames import CONTEXT_ROW_COUNT
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.robot.joints import NUM_JOINTS, QPOS_SIZE
from sonic_ros.robot.state import RobotState
from sonic_ros.safety.state_machine import GuardViolation, State

CONTROL_STATE_TOPIC = "sonic/control_state"
OBSERVATION_TOPIC = "sonic/observation"
TOKEN_TOPIC = "sonic/token"
ACTION_TOPIC = "sonic/action"
REFERENCE_STATE_TOPIC = "sonic/reference_state"
WRITER_STATE_TOPIC = "sonic/writer_state"
STATE_REQUEST_TOPIC = "sonic/state_request"
PLAN_REQUEST_TOPIC = "sonic/plan_request"
PLAN_TOPIC = "sonic/plan"
REFERENCE_RECORD_TOPIC = "sonic/_reference_record"


def _create_array_field(size: int, dtype: type = np.float64) -> Any:
    return field(default_factory=lambda: np.zeros(size, dtype))


@dataclass(kw_only=True, eq=False, slots=True)
class Loan:
    """The base class of every payload. Subclass it for a topic between your own stages.

    An array keeps its size and its memory, and every field keeps its value until the publisher changes it.

    Attributes:
        tick: The index of the tick that the payload belongs to.
        resizable_fields: The arrays that the publisher replaces, with any size.
        allows_multiple_publishers: Whether several stages of one process may publish on the topic.
        is_urgent: Whether every subscription is inline, since the next message may replace this one at once.
    """

    resizable_fields: ClassVar[tuple[str, ...]] = ()
    allows_multiple_publishers: ClassVar[bool] = False
    is_urgent: ClassVar[bool] = False
    tick: int = 0

    @classmethod
    def allocate(cls, model_spec: ModelSpec) -> "Loan":
        """Return a zeroed loan with the array sizes of the model."""
        return cls()


@dataclass(kw_only=True, eq=False, slots=True)
class ControlState(Loan):
    """Starts a tick. `q`, `dq`, `quat` and `gyro` are those of the latest valid reading."""

    now: float = 0.0
    state: str = State.WAITING.value
    is_valid: bool = False
    holds_command: bool = False
    q: Floats = _create_array_field(NUM_JOINTS)
    dq: Floats = _create_array_field(NUM_JOINTS)
    quat: Floats = _create_array_field(4)
    gyro: Floats = _create_array_field(3)
    last_action: Tensor = _create_array_field(NUM_JOINTS, np.float32)
    raw_state: RobotState | None = None  # in-process only: the whole reading, for its optional fields


@dataclass(kw_only=True, eq=False, slots=True)
class Observation(Loan):
    """The networks' inputs."""

    model: int = 0
    run_encoder: bool = False
    blend_weight: float = 0.0
    encoder_input: Tensor
    decoder_input: Tensor

    @classmethod
    def allocate(cls, model_spec: ModelSpec) -> "Observation":
        """Return a loan with the sizes of the model's observation config."""
        config = model_spec.config
        return cls(
            encoder_input=np.zeros(sum(term.size for term in config.encoder_terms), np.float32),
            decoder_input=np.zeros(sum(term.size for term in config.decoder_terms), np.float32),
        )


@dataclass(kw_only=True, eq=False, slots=True)
class Token(Loan):
    """The motion token to decode. `values` is empty for a model without tokens."""

    values: Tensor

    @classmethod
    def allocate(cls, model_spec: ModelSpec) -> "Token":
        """Return a loan with the model's token size."""
        return cls(values=np.zeros(model_spec.token_size, np.float32))


@dataclass(kw_only=True, eq=False, slots=True)
class Action(Loan):
    """The decoder's output."""

    values: Tensor = _create_array_field(NUM_JOINTS, np.float32)
    token: Tensor

    @classmethod
    def allocate(cls, model_spec: ModelSpec) -> "Action":
        """Return a loan with the model's token size."""
        return cls(token=np.zeros(model_spec.token_size, np.float32))


@dataclass(kw_only=True, eq=False, slots=True)
class ReferenceState(Loan):
    """What the guards compare the robot with."""

    can_run_policy: bool = True
    is_token_external: bool = False
    root_quat: Floats = _create_array_field(4)
    tracks_joints: bool = False
    q: Floats = _create_array_field(NUM_JOINTS)
    frame_quat: Floats = _create_array_field(4)
    has_frame_joint_pos: bool = False
    frame_joint_pos: Floats = _create_array_field(NUM_JOINTS)
    is_motion_commanded: bool = False
    do_joints_show_steps: bool = False


@dataclass(kw_only=True, eq=False, slots=True)
class WriterState(Loan):
    """The state machine after a command, after the deferred guards, or after a state request."""

    is_urgent: ClassVar[bool] = True
    state: str = State.WAITING.value
    ran_policy: bool = False
    halt_reason: str = ""
    fault: str = ""
    cause: str = ""
    request: str = ""
    rejection: str = ""
    overrun_count: int = 0
    action: Tensor = _create_array_field(NUM_JOINTS, np.float32)
    token: Tensor
    violations: tuple[GuardViolation, ...] = ()  # in-process only

    @classmethod
    def allocate(cls, model_spec: ModelSpec) -> "WriterState":
        """Return a loan with the model's token size."""
        return cls(token=np.zeros(model_spec.token_size, np.float32))


class Request(str, enum.Enum):
    """The values of `StateRequest.request`. Each equals its string."""

    START = "start"
    AUTOSTART = "autostart"  # a start without an operator, which blocks no stream
    HALT = "halt"
    DAMP = "damp"
    RESET = "reset"
    REPORT = "report"  # set or clear the violation of a guard that runs in another stage


@dataclass(kw_only=True, eq=False, slots=True)
class StateRequest(Loan):
    """A request to the state machine. The next `WriterState` holds the response."""

    allows_multiple_publishers: ClassVar[bool] = True
    request: str = ""
    guard: str = ""
    level: int = 0
    cause: str = ""


@dataclass(kw_only=True, eq=False, slots=True)
class PlanRequest(Loan):
    """The planner's input."""

    context: Tensor = _create_array_field(CONTEXT_ROW_COUNT * QPOS_SIZE, np.float32)
    mode: int = 0
    movement: Floats = _create_array_field(3)
    facing: Floats = _create_array_field(3)
    speed: float = 0.0
    height: float = 0.0


@dataclass(kw_only=True, eq=False, slots=True)
class Plan(Loan):
    """The planner's output. `tick` must be that of the request."""

    resizable_fields: ClassVar[tuple[str, ...]] = ("rows",)
    rows: Tensor = _create_array_field(0, np.float32)
    error: str = ""


@dataclass(kw_only=True, eq=False, slots=True)
class Record(Loan):
    """In-process only: the fields that one stage contributes to `sonic/tick` or `sonic/status`."""

    allows_multiple_publishers: ClassVar[bool] = True
    fields: dict[str, Any] = field(default_factory=dict)


MESSAGE_LOAN_TYPES: dict[str, type[Loan]] = {
    loan_type.__name__: loan_type
    for loan_type in (
        ControlState,
        Observation,
        Token,
        Action,
        ReferenceState,
        WriterState,
        StateRequest,
        PlanRequest,
        Plan,
    )
}


def get_loan_type(message_type: type) -> type[Loan]:
    """Return the loan class for a `sonic_ros.msg` class. A loan class is returned unchanged.

    Raises:
        InputError: The type has no loan class.
    """
    if issubclass(message_type, Loan):
        return message_type
    if message_type.__module__.startswith("sonic_ros.msg") and message_type.__name__ in MESSAGE_LOAN_TYPES:
        return MESSAGE_LOAN_TYPES[message_type.__name__]
    raise InputError(
        f"{message_type.__name__} cannot be loaned. Use one of {', '.join(MESSAGE_LOAN_TYPES)}, a subclass of "
        "sonic_ros.pipeline.loans.Loan, or an ordinary publisher or subscription."
    )
