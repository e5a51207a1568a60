"""The Flask app: the routes that serve images and change the discovery, and its error messages."""

import mimetypes
from typing import Any, Literal

import flask
import pydantic
from flask.json.provider import DefaultJSONProvider
from werkzeug.exceptions import HTTPException

from graphprompt.data.images import UnreadableImage
from graphprompt.discovery import regroup
from graphprompt.discovery.project.thumbnails import CACHED_SIDES, FULL_SIDE, Thumbnails
from graphprompt.discovery.project.undoing import Conflict
from graphprompt.review import queries
from graphprompt.review.queries import Json
from graphprompt.review.security import protect
from graphprompt.review.sorting import sort_images
from graphprompt.review.workspace import Step, Workspace
from graphprompt.runtime.errors import UserError, is_disk_full
from graphprompt.runtime.tables import printable


class _Edit(pydantic.BaseModel):
    seen: int = pydantic.Field(ge=0, lt=2**63)
    steps: list[Step] = pydantic.Field(min_length=1)
    text: str | None = pydantic.Field(None, max_length=1000)


class _Revert(pydantic.BaseModel):
    edit: int | None = pydantic.Field(None, gt=0, lt=2**63)


class _Regroup(pydantic.BaseModel):
    classes: pydantic.PositiveInt | Literal["auto"] | None = None


class _Sort(pydantic.BaseModel):
    out: str = pydantic.Field(min_length=1, pattern=r"^[^\x00]*$")
    copies: bool = False
    only_confirmed: bool = False


class _Json(DefaultJSONProvider):
    """Flask refuses a malformed request by itself, but not one that exhausts the parser's stack."""

    def loads(self, s: str | bytes, **kwargs: Any) -> Any:
        try:
            return super().loads(s, **kwargs)
        except RecursionError:
            flask.abort(400, "The request is nested too deeply. None needs more than 4 levels.")


def create_app(workspace: Workspace, token: str) -> flask.Flask:
    """Builds the app that serves the page and its API to requests that carry `token`."""
    mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain
    app = flask.Flask(__name__)
    app.json = _Json(app)
    app.config["MAX_CONTENT_LENGTH"] = 64 * 2**20
    protect(app, token)
    app.register_error_handler(Exception, _explain)
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    queries.add_overview(app, workspace)
    queries.add_listings(app, workspace)
    queries.add_advice(app, workspace)
    _add_images(app, workspace)
    _add_writing(app, workspace)
    return app


def _add_images(app: flask.Flask, workspace: Workspace) -> None:
    thumbnails = Thumbnails(workspace.folder.files)

    @app.get("/images/<int:row>/<int:side>")
    def image(row: int, side: int) -> flask.Response:
        now = workspace.view
        if not (now.result.root and row < len(now.labels)):
            flask.abort(404, "There is no such image.")
        if side not in (*CACHED_SIDES, FULL_SIDE):
            flask.abort(404, "There is no such size.")
        try:
            content = thumbnails.jpeg(now.result.root, *now.file(row), side)
        except (OSError, UnreadableImage):
            flask.abort(404, f"{now.file(row)[0]} has gone, or cannot be read.")
        # Caching is safe: the URL holds the token and the numbering, so it always means one image.
        headers = {"Cache-Control": "private, max-age=3600"}
        return flask.Response(content, mimetype="image/jpeg", headers=headers)


def _add_writing(app: flask.Flask, workspace: Workspace) -> None:
    jobs = workspace.jobs

    @app.post("/api/edits")
    def edit() -> Json:
        asked = _Edit.model_validate(flask.request.json)
        return workspace.apply(asked.steps, asked.seen, asked.text)._asdict()

    @app.post("/api/<any(undo, redo):verb>")
    def revert(verb: str) -> Json:
        asked = _Revert.model_validate(flask.request.json)
        return workspace.revert(asked.edit, redo=verb == "redo")._asdict()

    @app.post("/api/regroup")
    def start_regrouping() -> Json:
        asked = _Regroup.model_validate(flask.request.get_json() if flask.request.data else {})
        jobs["regroup"].start(lambda: regroup(workspace.folder.files.path, classes=asked.classes))
        return jobs["regroup"].status

    @app.post("/api/sort")
    def start_sorting() -> Json:
        asked, job = _Sort.model_validate(flask.request.json), jobs["sort"]
        options = {"copy": asked.copies, "only_confirmed": asked.only_confirmed}
        folder = workspace.folder
        job.start(lambda: sort_images(folder, asked.out, progress=job.report, **options))
        return job.status


def _explain(error: Exception) -> flask.Response:
    """Turns any error into a plain-text response that the page can show."""
    status, message = 500, f"The server failed: {error!r}. Its terminal has the details."
    if isinstance(error, HTTPException):
        status, message = error.code or 500, str(error.description)
    elif isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        status, message = 400, f"Refused {'.'.join(map(str, first['loc']))}: {first['msg']}."
    elif isinstance(error, UserError):
        status, message = 409 if isinstance(error, Conflict) else 400, str(error)
    elif is_disk_full(error):
        status, message = 507, "The disk is full. Free some space, and try again."
    elif isinstance(error, OSError):
        message = f"Cannot use the discovery's folder: {error}."
    else:
        flask.current_app.logger.exception("request failed")
    return flask.Response(printable(message), status, mimetype="text/plain")
