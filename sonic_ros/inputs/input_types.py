"""The names that the launcher and `sonic teleop` need, importable without the controller."""

KEYS_TOPIC = "sonic/keys"
KEY_HELP_TOPIC = "sonic/keys/panel"
DAMP_KEY = "o"
HALT_KEY = " "
# Upstream's `--input-type` names, and the inputs that each can switch between. The first is the initial one.
INPUT_TYPES = {
    "keyboard": ("keyboard",),
    "gamepad": ("gamepad",),
    "gamepad_manager": ("gamepad", "zmq"),
    "manager": ("keyboard", "gamepad", "zmq", "ros2"),
    "zmq": ("zmq",),
    "zmq_manager": ("zmq_manager",),
    "ros2": ("ros2",),
}


def uses_zmq(input_type: str) -> bool:
    """Return whether `input_type`, a key of `INPUT_TYPES`, needs the ZMQ sockets."""
    return any(input_name.startswith("zmq") for input_name in INPUT_TYPES[input_type])
