"""Random days of work, against a plain model.

A label that the user gave or confirmed changes only by their later edit of that image or its class.
"""

import itertools
import os
import shutil

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from graphprompt.review.folder import DiscoveryFolder
from tests.review.conftest import Sheet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

JUNK = "(junk)"
# Few images, so that edits meet. Two have a folder's label.
IMAGES = st.sampled_from(["red00", "green00", "red10", "blue00", "blue01"])
CLASSES = st.sampled_from(["red00", "green00", "red01", "blue00", None])  # whose name is meant
FOLDER_LABELS = {f"{colour}0{number}": colour for colour in ("red", "green") for number in range(4)}


class Work(RuleBasedStateMachine):
    """The model is `labels` and `junk`. A class is known by the name that it had first."""

    def __init__(self, home, open_tab, discover):
        super().__init__()
        self.home, self.open_tab, self.discover = home, open_tab, discover
        self.tab = open_tab(folder=home / "found")
        self.labels, self.junk = dict(FOLDER_LABELS), set()
        self.names = {"red": "red", "green": "green"}
        self.undoable, self.redoable = [], []
        self.numbers = itertools.count()
        self.open_sheet()

    def model(self):
        return dict(self.labels), set(self.junk), dict(self.names)

    def shown(self, image):
        return JUNK if image in self.junk else self.names.get(self.labels.get(image))

    def name_of(self, image):
        """The class of a labelled image, or else a new one."""
        return self.names.get(self.labels.get(image)) or f"class {next(self.numbers)}"

    def label(self, image, name):
        """As a move does. Without a name, it restores junk and otherwise withdraws the label."""
        if name is None and image not in self.junk:
            self.labels.pop(image, None)
        self.junk = self.junk | {image} if name == JUNK else self.junk - {image}
        if name not in (None, JUNK, self.names.get(self.labels.get(image))):
            self.labels[image] = self.class_called(name)

    def class_called(self, name):
        first = next((first for first, now in self.names.items() if now == name), name)
        self.names[first] = name
        return first

    def edited(self, before, images):
        """Notes an edit, if it has changed anything."""
        if self.model()[:2] != before[:2] or before[2].items() - self.names.items():
            self.undoable.append((before, self.model(), images))
            self.redoable = []
            self.newer |= images

    @rule(image=IMAGES, like=CLASSES, do=st.sampled_from(["move", "move", "junk", "withdraw"]))
    def edit_in_the_page(self, image, like, do):
        name, before = {"move": self.name_of(like), "junk": JUNK}.get(do), self.model()
        answer = self.tab.edit("move", image, to=name) if name else self.tab.edit(do, image)
        assert answer.status_code == 200, answer.text
        self.label(image, name)
        self.edited(before, {image})

    @rule(image=IMAGES, like=CLASSES)
    def rename_or_merge(self, image, like):
        old, new, before = self.shown(image), self.name_of(like), self.model()
        if old not in (None, JUNK, new):
            self.tab.rename(old, new)
            self.names = {first: new if now == old else now for first, now in self.names.items()}
            self.has_renamed = True
            self.edited(before, set())

    @precondition(lambda self: self.undoable)
    @rule()
    def undo(self):
        assert self.tab.undo().status_code == 200
        self.redoable.append(edit := self.undoable.pop())
        self.restore(edit[0], edit)

    @precondition(lambda self: self.redoable)
    @rule()
    def redo(self):
        assert self.tab.undo(verb="redo").status_code == 200
        self.undoable.append(edit := self.redoable.pop())
        self.restore(edit[1], edit)

    def restore(self, model, edit):
        self.labels, self.junk = dict(model[0]), set(model[1])
        self.names |= model[2]
        self.has_renamed |= not edit[2]
        self.newer |= edit[2]

    @rule()
    def open_sheet(self):
        """`newer` are the images that have been edited since the window's rows were written."""
        DiscoveryFolder(self.home / "found").update_sheets()
        self.sheet = Sheet(self.home / "found" / "assignments.csv")
        self.newer, self.typed, self.has_renamed = set(), set(), False

    @rule(image=IMAGES, like=CLASSES, is_emptied=st.booleans())
    def edit_in_the_sheet(self, image, like, is_emptied):
        """The window may be older than any edit, regrouping or move."""
        row = self.sheet.rows[image]
        name = None if is_emptied else self.name_of(None if self.has_renamed else like)
        if image in self.typed or name == row["label"] or (is_emptied and row["given"] == "no"):
            return
        before = self.model()
        self.sheet.save(**{image: name or ""})
        self.typed.add(image)
        if image not in self.newer:
            self.label(image, name)
            self.edited(before, {image})

    @rule(image=IMAGES, like=CLASSES, order=st.permutations(["move", "junk", "withdraw", "sheet"]))
    def edit_one_image_in_every_way(self, image, like, order):
        for do in order:
            if do == "sheet":
                self.edit_in_the_sheet(image, like=None, is_emptied=False)
            else:
                self.edit_in_the_page(image, like, do)
            self.labels_are_as_the_user_left_them()

    @rule()
    def save_the_sheet_again(self):
        self.sheet.save()

    @rule()
    def regroup(self):
        assert self.tab.regroup(classes="auto") is None

    @rule(image=st.none() | IMAGES)
    def move_a_file_and_rerun(self, image):
        if image:
            (file,) = self.home.glob(f"photos/**/{image}.png")
            (folder := file.parent / str(next(self.numbers))).mkdir()
            file.rename(folder / file.name)
        self.discover(self.home / "photos", self.home / "found", classes="auto")

    @rule(moves=st.booleans())
    def restart(self, moves):
        if moves:
            self.home = self.home.rename(f"{self.home}+")
            self.sheet.file = self.home / "found" / "assignments.csv"
        self.tab = self.open_tab(folder=self.home / "found")

    @invariant()
    def labels_are_as_the_user_left_them(self):
        assert self.tab.look().state["problem"] is None
        found = {image: name for image, (name, confirmed) in self.tab.marks.items() if confirmed}
        assert found == {image: self.shown(image) for image in {*self.labels, *self.junk}}


@pytest.mark.parametrize("days", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_any_order_of_edits_regroupings_moves_and_restarts(
    original, open_tab, discover_again, tmp_path_factory, days
):
    @seed(days)
    def work():
        home = tmp_path_factory.mktemp("work")
        shutil.copytree(original / "photos", home / "photos", copy_function=os.link)
        shutil.copytree(original / "found", home / "found")
        return Work(home, open_tab, discover_again)

    chosen = settings(max_examples=days, stateful_step_count=30, suppress_health_check=HealthCheck)
    run_state_machine_as_test(work, settings=chosen)
