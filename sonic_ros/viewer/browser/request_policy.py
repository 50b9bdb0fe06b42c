"""Which HTTP requests the browser viewer accepts, and what the browser may do with its responses."""

import re

from websockets.datastructures import Headers

# Any port, since `ssh -L` can forward from another one.
_LOOPBACK_HOST_PATTERN = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?")


def find_rejection_reason(request_headers: Headers) -> str:
    """Return why a request may come from another website, or an empty string if it cannot.

    A browser lets any website open a WebSocket to loopback, but reports that site in `Origin`. A website whose
    DNS name resolves to loopback is its own origin, but has that name in `Host`.
    """
    hosts = request_headers.get_all("Host")
    if len(hosts) != 1 or not _LOOPBACK_HOST_PATTERN.fullmatch(hosts[0]):
        return "The Host header must be localhost, 127.0.0.1 or [::1]. From another computer, use ssh -L."
    origins = request_headers.get_all("Origin")
    if (origins or "Upgrade" in request_headers) and origins != [f"http://{hosts[0]}"]:
        return "The Origin header must be the origin of this page."
    return ""


def get_security_headers(host: str) -> dict[str, str]:
    """Return the response headers that forbid framing, and every request to a server other than `host`."""
    # viser's page unpacks its script, styles, fonts and workers from inline data.
    directives = (
        "default-src 'self' data: blob:",
        "script-src 'self' 'unsafe-inline' 'wasm-unsafe-eval' blob:",
        "style-src 'self' 'unsafe-inline'",
        f"connect-src 'self' data: blob: ws://{host}",  # in Safari, 'self' may exclude WebSockets
        "frame-ancestors 'none'",
        "base-uri 'none'",
        "form-action 'none'",
    )
    return {
        "Content-Security-Policy": "; ".join(directives),
        "X-Frame-Options": "DENY",
        "X-Content-Type-Options": "nosniff",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Cache-Control": "no-store",
    }
