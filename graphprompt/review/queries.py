"""The read-only routes of the page's API. They identify images by row number, never by path."""

import itertools
import re
from typing import Any, Literal

import flask
import numpy as np
import pydantic

from graphprompt.discovery.project.class_names import JUNK, is_novel
from graphprompt.discovery.project.sheets import assignments
from graphprompt.discovery.project.state import NONE
from graphprompt.review import advice
from graphprompt.review.snapshot import Order, Snapshot, typical
from graphprompt.review.workspace import Rows, Workspace
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

_CARD_IMAGES = 6
_DIALOG_IMAGES = 12
_NEIGHBOURS = 8
_SIMILAR_IMAGES = 300
_LIKELY_NAMES = 5
_QUESTIONS = 20
_EVENTS = 100

Json = dict[str, Any]


class _Listing(pydantic.BaseModel):
    """Selects images: those similar to the row `like`, those that match `search`, or a class's.

    With none of these, it selects all images. `source` keeps those that regrouping moved out of
    that class.
    """

    like: int | None = None
    search: str | None = None
    source: str | None = None
    name: str | None = None
    order: Order = "typical"
    show: Literal["all", "unconfirmed", "confirmed"] = "all"


class _Selection(pydantic.BaseModel):
    rows: Rows = pydantic.Field(min_length=1)


def add_overview(app: flask.Flask, workspace: Workspace) -> None:
    folder, store, missing = (
        workspace.folder,
        workspace.folder.store,
        workspace.folder.missing_images(),
    )

    @app.get("/api/state")
    def state() -> Json:
        """The page polls this every second. Only the status is sent if its `version` is current."""
        # Read the jobs first, so that the result of any finished job is in `now`.
        jobs = {name: job.status for name, job in workspace.jobs.items()}
        now = workspace.refresh()
        facts, result = now.state.facts, now.result
        status = {"jobs": jobs, "problem": folder.problem, "version": facts.version}
        if flask.request.args.get("version", type=int) == facts.version:
            return status
        with store.locked():
            undo, redo, events = store.next_to_undo(), store.next_to_redo(), store.events(_EVENTS)
        news = itertools.takewhile(lambda event: event.origin in ("sheet", "files"), events)
        return status | {
            "numbering": result.facts.numbering,
            "result": result.facts.result,
            "title": result.title,
            "hasImages": bool(result.root),
            "missingImages": missing and folder.missing_images(),
            "summary": _summary(now),
            "sortInto": printable(f"{folder}-sorted"),
            "total": len(now.labels),
            "confirmed": int(now.confirmed.sum()),
            "junk": {"name": JUNK, "size": len(now.members(JUNK))},
            "isDue": facts.last_edit > facts.clustered_edit,
            "unusedName": now.state.unused_name(),
            "moved": int((now.moved_from != np.array(None)).sum()),
            "hasJustMoved": facts.moved == facts.result,
            "suspects": len(now.suspects()),
            "undo": undo and undo.text,
            "redo": redo and redo.text,
            "news": [event._asdict() for event in news],
            "classes": now.classes(_CARD_IMAGES),
        }

    @app.get("/api/history")
    def history() -> Json:
        """Returns the latest events, 100 for each of the `pages`."""
        count = _EVENTS * min(max(flask.request.args.get("pages", 1, type=int), 1), 10**6)
        with store.locked() as state:
            events, rows = store.events(count + 1), state.images["row"]
        lines = [
            event._asdict() | {"sample": [int(rows[x]) for x in event.sample if rows[x] != NONE]}
            for event in events[:count]
        ]
        return {"events": lines, "hasMore": len(events) > count}

    @app.get("/api/sheet")
    def sheet() -> flask.Response:
        headers = {"Content-Disposition": "attachment; filename=assignments.csv"}
        content = assignments(workspace.refresh().state)
        return flask.Response(content, mimetype="text/csv", headers=headers)


def add_listings(app: flask.Flask, workspace: Workspace) -> None:
    @app.get("/api/images")
    def listing() -> Json:
        asked, now = _Listing.model_validate(flask.request.args.to_dict()), workspace.view
        if asked.like is not None:
            rows = now.similar(now.result.checked([asked.like])[0], _SIMILAR_IMAGES)
        elif asked.search is not None:
            rows = now.search(asked.search)
        else:
            rows = now.ordered(asked.name, asked.order)
        if asked.source is not None:
            rows = rows[now.moved_from[rows] == asked.source]
        if asked.show != "all":
            rows = rows[now.confirmed[rows] == (asked.show == "confirmed")]
        return {"version": now.state.facts.version, "rows": rows.tolist()}

    @app.get("/api/details")
    def details() -> Json:
        now = workspace.view
        return {"images": [_describe(now, row) for row in _rows(now, "row")]}

    @app.get("/api/class")
    def whole_class() -> Json:
        """Describes a class for the dialog that names or merges it.

        `open` lists its unconfirmed rows, and `samples` the typical ones among them.
        """
        now, name = workspace.view, flask.request.args["name"]
        rows = _members(now, name)
        return {
            "version": now.state.facts.version,
            "name": name,
            "open": (suggested := rows[~now.confirmed[rows]]).tolist(),
            "confirmed": len(rows) - len(suggested),
            "typical": typical(rows, _DIALOG_IMAGES).tolist(),
            "samples": typical(suggested, _DIALOG_IMAGES).tolist(),
            "nearest": now.nearest_classes(now.groups[name].centre),
        }

    @app.get("/api/halves")
    def halves() -> Json:
        now, name = workspace.view, flask.request.args["name"]
        rows = _members(now, name)
        return {
            "version": now.state.facts.version,
            "halves": [half.tolist() for half in now.halves(name)],
            "confirmed": rows[now.confirmed[rows]].tolist(),
        }

    @app.post("/api/selection")
    def selection() -> Json:
        """For the Move dialog: the classes nearest to the selection, and its current labels."""
        now = workspace.view
        rows = now.result.checked(_Selection.model_validate(flask.request.json).rows)
        return {
            "nearest": now.nearest_classes(now.result.embeddings[rows[:_SIMILAR_IMAGES]].mean(0)),
            "labels": [[int(row), now.labels[row]] for row in rows[now.confirmed[rows]]],
        }


def add_advice(app: flask.Flask, workspace: Workspace) -> None:
    @app.get("/api/questions")
    def questions() -> Json:
        now = workspace.view
        return {"rows": advice.questions(now, _QUESTIONS, _rows(now, "skip")).tolist()}

    @app.get("/api/question")
    def question() -> Json:
        """The first of the given images that still needs an answer, if there is one."""
        now = workspace.view
        asked = _rows(now, "row")
        found = _question(now, asked[~advice.settled(now)[asked]])
        return found | {"names": [n for n in found["names"] if not is_novel(n)][:_LIKELY_NAMES]}

    @app.get("/api/suspect")
    def suspect() -> Json:
        """The most suspect label that was not skipped, and the classes that its image resembles."""
        now = workspace.view
        rows = now.suspects()
        found = _question(now, rows := rows[~np.isin(rows, _rows(now, "skip"))])
        names = [name for name in found["names"] if name != found["image"]["label"]]
        return found | {"names": names[:_LIKELY_NAMES], "left": len(rows)}

    @app.get("/api/duplicates")
    def duplicates() -> Json:
        now = workspace.view
        groups = advice.duplicates(now)
        labelled = sum(int(now.confirmed[rows[1:]].sum()) for rows in groups)
        return {"version": now.state.facts.version, "groups": groups, "labelled": labelled}

    @app.get("/api/moves")
    def moves() -> Json:
        now = workspace.view
        return {"version": now.state.facts.version, "moves": advice.moves(now)}


def _rows(now: Snapshot, key: str) -> np.ndarray:
    return now.result.checked(flask.request.args.getlist(key, type=int))


def _members(now: Snapshot, name: str) -> np.ndarray:
    if name not in now.groups:
        raise UserError(f"No image is in {name} any more.")
    return now.members(name)


def _question(now: Snapshot, rows: np.ndarray) -> Json:
    """Describes the first of the rows, with its neighbours and its likely names."""
    if not len(rows):
        return {"version": now.state.facts.version, "image": None, "names": []}
    image, *neighbours = (_describe(now, row) for row in now.similar(rows[0], _NEIGHBOURS))
    return {
        "version": now.state.facts.version,
        "image": image,
        "neighbours": neighbours,
        "names": advice.likely_names(now, rows[0]),
    }


def _describe(now: Snapshot, row: int) -> Json:
    return {
        "row": int(row),
        "path": now.file(row)[0],
        "label": now.labels[row],
        "novel": is_novel(now.labels[row]),
        "confirmed": bool(now.confirmed[row]),
        "from": now.moved_from[row],
    }


def _summary(now: Snapshot) -> list[tuple[str, str]]:
    """Returns the result's summary, with the class counts updated for the user's edits."""
    summary, names = dict(now.result.summary), now.groups.keys() - {JUNK}
    novel = sum(map(is_novel, names))
    how = re.sub(r"^\d+ known and \d+ novel", "", summary.get("Classes", ""))
    summary["Classes"] = f"{len(names) - novel} known and {novel} novel{how}"
    return list(summary.items())
