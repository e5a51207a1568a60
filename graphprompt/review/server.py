"""`graphprompt review`: listens on loopback until it is stopped."""

import html
import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
import warnings
import webbrowser
from pathlib import Path

from threadpoolctl import threadpool_info, threadpool_limits
from waitress.server import create_server

from graphprompt.review.folder import DiscoveryFolder
from graphprompt.review.routes import create_app
from graphprompt.review.workspace import Workspace
from graphprompt.runtime.errors import UserError

_THREADS = 12  # a tab holds up to six connections


def serve(
    path: str | os.PathLike[str],
    *,
    port: int = 0,
    browser: bool = True,
    images: str | os.PathLike[str] | None = None,
) -> None:
    """Serves the review page until Ctrl-C, then writes the edits into assignments.csv.

    Args:
        path: A folder that `discover` wrote.
        port: The port to listen on, or 0 for any free port.
        browser: Whether to open the page in a browser, if this machine has a screen.
        images: The images' new folder, if they have moved.
    """
    if not 0 <= port < 2**16:
        raise UserError(f"--port must be from 1 to 65535, not {port}.")
    folder, token = DiscoveryFolder(path, images), secrets.token_urlsafe(24)
    folder.result.clusterer()  # refuses an untrusted clusterer now, not in the middle of a review
    app = create_app(workspace := Workspace(folder), token)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a queue of thumbnails is normal
    try:
        server = create_server(app, host="127.0.0.1", port=port, threads=_THREADS)
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}: {error}. Give another --port.") from None
    url = f"http://127.0.0.1:{server.effective_port}/?token={token}"  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"reviewing {folder} at\n\n    {url}\n\nEdits are saved as you make them.", end=" ")
    print("Ctrl-C stops the server.", flush=True)
    # The redirect file cannot go in /tmp, which a sandboxed browser cannot read.
    folder.files.cache.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="review-", dir=folder.files.cache, ignore_cleanup_errors=True
    ) as private:
        if browser and _has_screen():
            _open(url, Path(private, "open.html"))
        # Leave half the cores to the browser. BLAS threads that compete for a core only spin.
        cores = max((pool["num_threads"] for pool in threadpool_info()), default=1)
        with threadpool_limits(max(cores // 2, 1)):
            server.run()  # returns at Ctrl-C
    for job in workspace.jobs.values():
        job.wait()
    if folder.update_sheets():
        print(f"wrote {folder.files.assignments}")
    elif folder.problem:
        warnings.warn(f"Your edits are saved, but not in the sheet. {folder.problem}", stacklevel=2)


def _has_screen() -> bool:
    """Whether there is a display. Without one, `webbrowser` would start a text browser here."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ})


def _open(url: str, file: Path) -> None:
    """Opens the page through a private file, since other users can read a command's arguments."""
    file.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">')
    threading.Thread(target=webbrowser.open, args=(file.as_uri(),), daemon=True).start()
