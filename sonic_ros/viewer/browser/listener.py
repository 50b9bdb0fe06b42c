"""The browser viewer's listening socket and URL. Imports only the standard library, since viser is slow to import."""

import errno
import getpass
import socket

from sonic_ros.errors import InputError

LOOPBACK_ADDRESS = "127.0.0.1"
DEFAULT_PORT = 8080
_PORT_ATTEMPT_COUNT = 100


def open_listener(port: int = 0) -> socket.socket:
    """Return a socket that listens on the loopback interface.

    Args:
        port: The TCP port; 0 selects the first free one from `DEFAULT_PORT`.

    Raises:
        InputError: The port is in use, or is not permitted.
    """
    candidate_ports = [port] if port else range(DEFAULT_PORT, DEFAULT_PORT + _PORT_ATTEMPT_COUNT)
    for candidate_port in candidate_ports:
        try:
            return socket.create_server((LOOPBACK_ADDRESS, candidate_port))
        except OSError as error:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else errno.errorcode[error.errno or 0]
    raise InputError(
        f"The viewer cannot listen on port {candidate_port}: {cause}. Set viewer_port (--viewer-port) to a free "
        f"port above 1023, or omit it to use the first free one from {DEFAULT_PORT}."
    )


def get_url(listener: socket.socket) -> str:
    """Return the URL of the page that is served on `listener`."""
    return f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}"


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user ID may have no name
        return "USER"


def format_url_hint(listener: socket.socket) -> str:
    """Return one line with the page's URL, and the `ssh` command that forwards it to another computer."""
    port = listener.getsockname()[1]
    return (
        f"Viewer: {get_url(listener)} (on another computer, first run: "
        f"ssh -N -L {port}:{LOOPBACK_ADDRESS}:{port} {_get_user_name()}@{socket.gethostname()})"
    )
