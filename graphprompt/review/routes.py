"""The addresses that the page uses. Images are named by their row numbers, never by path."""

import mimetypes
import unicodedata
from typing import Annotated, Any, Literal

import flask
import numpy as np
import pydantic
from werkzeug.exceptions import HTTPException

from graphprompt.data.images import UnreadableImage
from graphprompt.data.labels import clean_label
from graphprompt.discovery import regroup
from graphprompt.discovery.clustering import JUNK
from graphprompt.discovery.naming import is_novel
from graphprompt.review import grouping
from graphprompt.review.folder import differs
from graphprompt.review.security import protect
from graphprompt.review.sorting import sort_images
from graphprompt.review.thumbnails import CACHED_SIDES, FULL_SIDE, Thumbnails
from graphprompt.review.workspace import Change, Conflict, View, Workspace
from graphprompt.runtime.errors import UserError, is_disk_full
from graphprompt.runtime.tables import printable

_CARD_IMAGES = 6
_DIALOG_IMAGES = 12
_NEIGHBOURS = 8
_SIMILAR_IMAGES = 300
_LIKELY_NAMES = 5
_QUESTIONS = 20
_NAME_LENGTH = 200

Json = dict[str, Any]


def _class_name(text: str) -> str:
    name = clean_label(text)
    if not name or len(name) > _NAME_LENGTH or {"Cc", "Cs"} & {*map(unicodedata.category, name)}:
        raise ValueError(f"a name has 1 to {_NAME_LENGTH} characters, none of them a control code")
    return name


class _Change(pydantic.BaseModel):
    rows: list[Annotated[int, pydantic.Field(ge=0, lt=2**31)]]
    label: Annotated[str, pydantic.AfterValidator(_class_name)] | None = None
    confirmed: bool | None = None


class _Edit(pydantic.BaseModel):
    seen: int
    changes: list[_Change]


class _Regroup(pydantic.BaseModel):
    classes: pydantic.PositiveInt | Literal["auto"] | None = None


class _Sort(pydantic.BaseModel):
    out: str = pydantic.Field(min_length=1, pattern=r"^[^\x00]*$")
    copies: bool = False
    only_confirmed: bool = False


class _Listing(pydantic.BaseModel):
    """Which images to list: those like one image, found by a text, moved, of a class, or all."""

    like: int | None = None
    search: str | None = None
    moved: bool = False
    name: str | None = None
    order: grouping.Order = "typical"
    show: Literal["all", "unconfirmed", "confirmed"] = "all"


def create_app(workspace: Workspace, token: str) -> flask.Flask:
    """The page and its API, for those who know the token."""
    mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 64 * 2**20
    protect(app, token)
    app.register_error_handler(Exception, _explain)
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    _add_reading(app, workspace)
    _add_images(app, workspace)
    _add_writing(app, workspace)
    return app


def _add_reading(app: flask.Flask, workspace: Workspace) -> None:
    folder, jobs = workspace.folder, workspace.jobs

    @app.get("/api/state")
    def state() -> Json:
        """The page asks every second. The classes are sent only if its `version` is old."""
        statuses = {name: job.status for name, job in jobs.items()}  # before the view they made
        view = workspace.refresh()
        status = {"jobs": statuses, "problem": folder.problem, "version": view.version}
        if flask.request.args.get("version", type=int) == view.version:
            return status
        now, result = view.grouping, view.grouping.result
        return status | {
            "numbering": view.numbering,
            "title": result.title,
            "hasImages": bool(result.root),
            "summary": list(result.summary.items()),
            "sortInto": printable(f"{folder}-sorted"),
            "total": len(now.labels),
            "confirmed": int(now.confirmed.sum()),
            "junk": {"name": JUNK, "size": len(now.members(JUNK))},
            "unused": int(differs(now.marks, result.marks).sum()),
            "unusedName": now.unused_name(),
            "moved": len(view.moved),
            "classes": now.classes(_CARD_IMAGES),
        }

    @app.get("/api/images")
    def listing() -> Json:
        asked, view = _Listing.model_validate(flask.request.args.to_dict()), workspace.view
        now = view.grouping
        if asked.like is not None:
            rows = now.similar(workspace.checked([asked.like])[0], _SIMILAR_IMAGES)
        elif asked.search is not None:
            rows = now.search(asked.search)
        elif asked.moved:
            moves = sorted((now.labels[row], source, row) for row, source in view.moved.items())
            rows = np.array([row for *_, row in moves], int)
        else:
            rows = now.ordered(asked.name, asked.order)
        if asked.show != "all":
            rows = rows[now.confirmed[rows] == (asked.show == "confirmed")]
        return {"version": view.version, "rows": rows.tolist()}

    @app.get("/api/details")
    def details() -> Json:
        rows = workspace.checked(flask.request.args.getlist("row", type=int))
        return {"images": [_describe(workspace.view, row) for row in rows]}

    @app.get("/api/parts")
    def parts() -> Json:
        """A class whole, for naming it, or in halves, for splitting it."""
        name, view = flask.request.args["name"], workspace.view
        now = view.grouping
        if name not in now.groups:
            raise UserError(f"No image is in {name} any more.")
        found = now.halves(name) if "split" in flask.request.args else [now.members(name)]
        described = [
            {
                "rows": rows.tolist(),
                "typical": grouping.typical(rows, _DIALOG_IMAGES).tolist(),
                "confirmed": int(now.confirmed[rows].sum()),
            }
            for rows in found
        ]
        nearest = now.nearest_classes(now.groups[name].centre)
        return {"version": view.version, "parts": described, "nearest": nearest}

    @app.get("/api/questions")
    def questions() -> Json:
        skipped = workspace.checked(flask.request.args.getlist("skip", type=int))
        return {"rows": workspace.view.grouping.questions(_QUESTIONS, skipped).tolist()}

    @app.get("/api/question")
    def question() -> Json:
        """The first of the given images that is still unconfirmed, if there is one."""
        view = workspace.view
        now, asked = view.grouping, workspace.checked(flask.request.args.getlist("row", type=int))
        if not len(left := asked[~now.confirmed[asked]]):
            return {"version": view.version, "image": None}
        image, *neighbours = (_describe(view, row) for row in now.similar(left[0], _NEIGHBOURS))
        names = now.likely_names(left[0])[:_LIKELY_NAMES]
        return {"version": view.version, "image": image, "neighbours": neighbours, "names": names}

    @app.get("/api/nearest")
    def nearest() -> Json:
        """The classes, the one most like the given images first."""
        rows = workspace.checked(flask.request.args.getlist("row", type=int) or [-1])
        now = workspace.view.grouping
        return {"names": now.nearest_classes(now.result.embeddings[rows].mean(0))}

    @app.get("/api/sheet")
    def sheet() -> flask.Response:
        headers = {"Content-Disposition": "attachment; filename=assignments.csv"}
        return flask.Response(folder.sheet(), mimetype="text/csv", headers=headers)


def _add_images(app: flask.Flask, workspace: Workspace) -> None:
    thumbnails = Thumbnails(workspace.folder.files.cache / "thumbnails")

    @app.get("/images/<int:row>/<int:side>")
    def image(row: int, side: int) -> flask.Response:
        result = workspace.view.grouping.result
        if not (result.root and row < len(result.paths)):
            flask.abort(404, "There is no such image.")
        if side not in (*CACHED_SIDES, FULL_SIDE):
            flask.abort(404, "There is no such size.")
        try:
            content = thumbnails.jpeg(result.file(row), side)
        except (OSError, UnreadableImage):
            flask.abort(404, f"{result.paths[row]} has gone, or cannot be read.")
        # The page's addresses hold the token and the numbering, so they are never reused.
        headers = {"Cache-Control": "private, max-age=3600"}
        return flask.Response(content, mimetype="image/jpeg", headers=headers)


def _add_writing(app: flask.Flask, workspace: Workspace) -> None:
    jobs = workspace.jobs

    @app.post("/api/edits")
    def edit() -> Json:
        asked = _Edit.model_validate(flask.request.json)
        changes = [Change(**change.model_dump()) for change in asked.changes]
        return workspace.apply(changes, asked.seen)._asdict()

    @app.post("/api/edits/<int:number>/undo")
    def undo(number: int) -> Json:
        return workspace.undo(number)._asdict()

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


def _describe(view: View, row: int) -> Json:
    now = view.grouping
    return {
        "row": int(row),
        "path": now.result.paths[row],
        "label": now.labels[row],
        "novel": is_novel(now.labels[row]),
        "confirmed": bool(now.confirmed[row]),
        "from": view.moved.get(row),
    }


def _explain(error: Exception) -> flask.Response:
    """Every failure is plain text that the page can show."""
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
