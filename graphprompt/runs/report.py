"""The report of a training run, and of several side by side.

If a run's data or checkpoint is missing or has changed, the page has only the results, the curves
and the config, and says why. A complete page that it replaces is kept as report.earlier.html.
"""

import itertools
import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from graphprompt.methods import is_idle, method_class, stored_config
from graphprompt.methods.base.protocol import MethodTask
from graphprompt.report.curves import Logged, compared_curves, read_curves, run_curves
from graphprompt.report.page import Figure, Page, Section, destination, write_page
from graphprompt.report.results import compared_results, headline_cards, latest_results, run_results
from graphprompt.report.settings import compared_settings, run_settings
from graphprompt.runs.tasks import check_same_data, create_task, method_title
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.results import name_checkpoint
from graphprompt.training.run_folder import RunFolder

_FILE = "report.html"
_MOST_DRAWN = 6  # each run's plots cost a compilation, and a sweep may have dozens of runs


class _Drawn(NamedTuple):
    """The sections that need a run's model and data, with notices for the reader."""

    sections: list[Section]
    notices: list[str]
    reduced: bool = False


def write_report(
    runs: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None
) -> epath.Path:
    """Writes one self-contained page, and returns its path.

    Args:
        runs: Run folders, finished or not. Several are shown side by side.
        out: A new file or an earlier report. By default report.html, in the run's folder if there
            is one run and else in the working folder.
    """
    folders = list({str(run): run for run in map(RunFolder, runs)}.values())
    if not folders:
        raise UserError("There is nothing to report on. Give at least one run folder.")
    for run in folders:
        stored_config(run)
    alone = len(folders) == 1
    file = destination(out or (folders[0].path / _FILE if alone else _FILE))
    return write_page(file, _run_page(folders[0], None) if alone else _comparison(folders))


def write_run_report(task: MethodTask, run: RunFolder) -> epath.Path | None:
    """Writes RUN/report.html with the task that trained the run, on this host alone.

    If the page cannot be written, this warns and returns None, since the run itself has succeeded.
    """
    try:
        return write_page(destination(run.path / _FILE), _run_page(run, task))
    except (UserError, OSError) as error:
        warnings.warn(f"`graphprompt report` can write the missing report. {error}", stacklevel=2)
        return None


def training_sections(run: RunFolder) -> list[Section]:
    """A run's curves and its config."""
    return [run_curves(_logged(run)), run_settings(stored_config(run), is_idle)]


def _logged(run: RunFolder) -> Logged:
    config = stored_config(run)
    return read_curves(run, config, method_class(config.method).charts)


def _run_page(run: RunFolder, task: MethodTask | None) -> Page:
    config, results, drawn = stored_config(run), latest_results(run), _draw(run, task)
    model = "" if is_idle(config.method, "model.name") else f", {config.model.name}"
    title = f"{run.path.name}: {method_title(config)}{model} on {config.data.source}"
    sections = [run_results(results), *drawn.sections, *training_sections(run)]
    return Page(title, sections, headline_cards(results), drawn.notices, drawn.reduced)


def _comparison(folders: list[RunFolder]) -> Page:
    parents = zip(*(run.path.parent.parts for run in folders), strict=False)
    shared = len([*itertools.takewhile(lambda names: len(set(names)) == 1, parents)])
    runs = {os.path.join(*run.path.parts[shared:]): run for run in folders}
    drawn = {name: _draw(run, None) for name, run in list(runs.items())[:_MOST_DRAWN]}
    notices = [f"{name}: {notice}" for name, own in drawn.items() for notice in own.notices]
    if len(runs) > len(drawn):
        notices.append(f"Maps and matrices are drawn for the first {len(drawn)} runs only.")

    alike: dict[str, list[Figure]] = {}
    for name, own in drawn.items():
        for section in own.sections:
            for figure in section.figures if section.compared else ():
                alike.setdefault(figure.title, []).append(figure._replace(title=name))
    sections = [
        compared_results({name: latest_results(run) for name, run in runs.items()}),
        compared_settings({name: stored_config(run) for name, run in runs.items()}, is_idle),
        compared_curves({name: _logged(run) for name, run in runs.items()}),
        *(Section(title, figures) for title, figures in alike.items()),
    ]
    reduced = any(own.reduced for own in drawn.values())
    return Page(f"{len(runs)} runs side by side", sections, (), notices, reduced)


def _draw(run: RunFolder, task: MethodTask | None) -> _Drawn:
    config = stored_config(run)
    notices = [] if run.results() else ["This run has not finished."]
    if method_class(config.method).task.why_no_predictions(run):
        notices.append("This run names no classes, so there are only curves to show.")
        return _Drawn([], notices)
    try:
        run.check_standalone()
        checkpoint = load_checkpoint(run)
        task = task or create_task(config, stored_summary(run))
        check_same_data(run, task.summary)
        sections = task.method.sections(task, checkpoint)
    except Exception as error:  # a user's model may raise anything, and the curves are still good
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        notice = f"Figures that need the model and its images are left out. {cause}"
        warnings.warn(notice, stacklevel=2)
        return _Drawn([], [*notices, notice], reduced=True)
    if notices:
        notices[0] += f" Its figures use the checkpoint: {name_checkpoint(checkpoint.progress)}."
    return _Drawn(sections, notices)
