"""viser's server, restricted to the user's own page on the loopback interface."""

import contextlib
import functools
import io
import socket
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from sonic_ros.errors import CheckError
from sonic_ros.viewer.browser.input_channel import INPUT_PATH, InputChannel
from sonic_ros.viewer.browser.listener import LOOPBACK_ADDRESS, get_url
from sonic_ros.viewer.browser.request_policy import find_rejection_reason, get_security_headers

_ASSET_TYPES = {"/page.js": "text/javascript", "/page.css": "text/css"}
_ASSET_TAGS = b'<link rel="stylesheet" href="/page.css"><script defer src="/page.js"></script>'
_MAX_MESSAGE_BYTES = 64 * 1024  # from a page
_ACCENT_COLOR = (56, 132, 230)
_PANEL_WIDTH = 340  # px


def _create_response(status: HTTPStatus, body: bytes = b"", content_type: str = "text/plain") -> Response:
    headers = Headers({"Content-Type": f"{content_type}; charset=utf-8", "Content-Length": str(len(body))})
    headers["Connection"] = "close"
    return Response(status, status.phrase, headers, body)


def _load_resource(path: str) -> Response:
    if path == "/":
        page = Path(viser.__file__).with_name("client").joinpath("build", "index.html").read_bytes()
        head, head_end, body = page.rpartition(b"</head>")
        return _create_response(HTTPStatus.OK, head + _ASSET_TAGS + head_end + body, "text/html")
    if path in _ASSET_TYPES:
        content = Path(__file__).with_name(path[1:]).read_bytes()
        return _create_response(HTTPStatus.OK, content, _ASSET_TYPES[path])
    if path.startswith("/?"):
        # viser's query parameters load a scene from elsewhere, and a scene can contain scripts.
        response = _create_response(HTTPStatus.SEE_OTHER)
        response.headers["Location"] = "/"
        return response
    return _create_response(HTTPStatus.NOT_FOUND, b"Not found.\n")


def _process_request(_connection: ServerConnection, request: Request) -> Response | None:
    """Return the HTTP response, or None to accept a WebSocket."""
    rejection_reason = find_rejection_reason(request.headers)
    if rejection_reason:
        return _create_response(HTTPStatus.FORBIDDEN, f"{rejection_reason}\n".encode())
    if "Upgrade" in request.headers:
        return None
    response = _load_resource(request.path)
    response.headers.update(get_security_headers(request.headers["Host"]))
    return response


class PageServer(viser.ViserServer):
    """Serves the page in a background thread, until `stop` is called.

    Args:
        listener: From `open_listener`. The server closes it.
        title: The title of the control panel.

    Attributes:
        url: The page's URL.
        inputs: The keys and the joystick.

    Raises:
        CheckError: The installed viser does not create its server in the way that this class restricts.
    """

    def __init__(self, listener: socket.socket, title: str) -> None:
        self.url = get_url(listener)
        self.inputs = InputChannel()
        self._is_restricted = False
        with self._intercept_server_creation(listener), contextlib.redirect_stdout(io.StringIO()):
            super().__init__(host=LOOPBACK_ADDRESS, port=0, label=title, verbose=False)
        if not self._is_restricted:
            self.stop()
            raise CheckError(
                f"viser {viser.__version__} cannot be restricted to its own page. Run `pip install viser==1.1.1`."
            )
        self.gui.configure_theme(
            dark_mode=True, show_logo=False, show_share_button=False, brand_color=_ACCENT_COLOR
        )
        self.gui.main_panel.dock_right()
        self.gui.main_panel.set_width(_PANEL_WIDTH)

    @contextlib.contextmanager
    def _intercept_server_creation(self, listener: socket.socket) -> Iterator[None]:
        """Replace the socket and the request handler, since viser has no option for either."""
        original_serve = websockets.asyncio.server.serve

        def create_server(viser_handler: Any, *_address: object, **options: Any) -> Any:
            options.update(sock=listener, process_request=_process_request, max_size=_MAX_MESSAGE_BYTES)
            self._is_restricted = True
            return original_serve(functools.partial(self._route_connection, viser_handler), **options)

        websockets.asyncio.server.serve = create_server  # type: ignore[assignment, misc]
        try:
            yield
        finally:
            websockets.asyncio.server.serve = original_serve  # type: ignore[misc]

    async def _route_connection(
        self, viser_handler: Callable[[ServerConnection], Awaitable[None]], connection: ServerConnection
    ) -> None:
        is_input = connection.request is not None and connection.request.path == INPUT_PATH
        await (self.inputs.serve_connection if is_input else viser_handler)(connection)

    def request_share_url(self, verbose: bool = True) -> None:
        """Do nothing. viser would open a public tunnel at the request of any page."""

    def stop(self) -> None:
        """Close the connections and the listener."""
        with contextlib.redirect_stdout(io.StringIO()):
            super().stop()
