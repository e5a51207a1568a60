"""Who may use the server, and what a browser may do with its answers."""

import re
import secrets

import flask

# Any port, since an SSH tunnel may end at another one.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def protect(app: flask.Flask, token: str) -> None:
    """Refuses requests that lack the token, name another host, or come from another site.

    The token is part of every URL, because a cookie would also be sent to every other port of this
    machine. Only the page's static files, which are public, need no token.
    """

    @app.before_request
    def check() -> None:
        request = flask.request
        if not _LOOPBACK.fullmatch(host := request.headers.get("Host", "")):
            flask.abort(403, "Open this page as localhost or 127.0.0.1.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            flask.abort(403, "Other sites may not use this server.")
        given = request.args.get("token", "")
        if request.endpoint != "static" and not secrets.compare_digest(
            given.encode(), token.encode()
        ):
            flask.abort(403, "Open the whole address that `graphprompt review` printed last.")

    @app.after_request
    def restrict(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
