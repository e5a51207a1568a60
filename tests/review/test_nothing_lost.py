"""Edits from tabs, the sheet and `discover`, in every order, and under failures."""

import errno
import json
import os
import shutil
import threading
import time
import urllib.request

import pytest

from graphprompt.discovery.grouping import Grouping
from graphprompt.discovery.output import OutputFolder
from graphprompt.review.folder import DiscoveryFolder

pytestmark = pytest.mark.filterwarnings("ignore:Your corrections")

BLUES = [f"blue{number:02}" for number in range(30)]


def labels_of(discovery):
    """As a tab shows them."""
    stems = (path.split("/")[-1][:-4] for path in discovery.paths)
    return dict(zip(stems, zip(discovery.labels, discovery.given, strict=True), strict=True))


def regroup(tab):
    assert tab.post("/api/regroup").status_code == 200
    return wait(tab)


def wait(tab):
    while (status := tab.look().state["jobs"]["regroup"])["running"]:
        time.sleep(0.05)
    return status.get("error")


def test_each_kind_of_edit_reaches_a_new_server_and_discover(tab, open_tab, discover_again):
    tab.move("blue00", "red")
    tab.edit("green10", confirmed=True)
    tab.edit("red00", confirmed=False)
    tab.move("yellow00", "(junk)")
    expected = {
        "blue00": ("red", True),
        "green10": ("green", True),
        "red00": ("red", False),
        "yellow00": ("(junk)", True),
    }
    for shown in (tab, open_tab(), labels_of(discover_again()), tab.look()):
        assert {name: shown[name] for name in expected} == expected


def test_junk_attracts_nothing_and_can_be_restored(tab, discover_again):
    novel = tab["blue00"][0]
    tab.edit(*BLUES[:10], label="(junk)", confirmed=True)
    discovery = discover_again()
    assert discovery.labels.count("(junk)") == tab.look().state["junk"]["size"] == 10
    assert "(junk)" not in discovery.class_names
    tab.edit("blue00", confirmed=False)
    assert tab["blue00"] == tab["blue29"] == (novel, False)


@pytest.mark.parametrize(
    "name",
    ["=1+1", "'-x", 'a,"b";c', "007", "NA", "unlabelled", "<b>é</b>", "red/red00.png", "label"],
)
def test_a_name_is_stored_as_typed(tab, open_tab, name):
    tab.move("blue00", name)
    tab.edit("blue01", label=name)
    other = open_tab()
    assert (other["blue00"], other["blue01"]) == ((name, True), (name, False))


def test_a_name_spreads_from_the_confirmed_images(tab, open_tab):
    tab.edit(*BLUES, label="sky")
    tab.edit(*BLUES[:5], confirmed=True)
    assert open_tab()["blue29"] == ("sky", False)
    assert regroup(tab) is None
    assert (tab["blue29"], tab.state["unused"], tab.state["moved"]) == (("sky", False), 0, 0)


def test_regrouping_shows_what_moved(tab):
    novel = tab["blue29"][0]
    tab.edit(*BLUES[:5], label="sky", confirmed=True)
    assert regroup(tab) is None
    assert tab.state["moved"] == len(tab.get("/api/images", moved=True).json["rows"]) == 25
    assert (tab["blue29"], tab.images["blue29"]["from"]) == (("sky", False), novel)


def test_regrouping_into_a_count_keeps_the_edits(tab):
    tab.move("blue00", "sky")
    assert tab.post("/api/regroup", classes=0).status_code == 400
    assert tab.post("/api/regroup", classes=2).status_code == 200
    assert "fewer than the 3" in wait(tab)
    assert tab.post("/api/regroup", classes=6).status_code == 200
    assert wait(tab) is None
    assert (len(tab.state["classes"]), tab["blue00"]) == (6, ("sky", True))


def test_undo_and_redo(tab, found):
    before = tab["blue00"]
    first, second = tab.move("blue00", "owl"), tab.move("red00", "owl")
    tab.undo(second)
    undone = tab.undo(first)["edit"]
    assert (tab["blue00"], tab["red00"]) == (before, ("red", True))
    assert (found / "corrections.csv").read_text().split() == ["path,label"]
    tab.undo(undone)
    assert tab["blue00"] == ("owl", True)


def test_undo_after_regrouping(tab, discover_again):
    before = tab["blue00"]
    edits = [tab.move("blue00", "red"), tab.move("red00", "green")]
    assert regroup(tab) is None
    for number in edits:
        tab.undo(number)
    for shown in (tab, labels_of(discover_again())):
        assert (shown["blue00"][1], shown["red00"]) == (False, ("red", True))
        assert shown["blue00"] == (before if shown is tab else shown["blue29"])


@pytest.mark.parametrize("one_server", [True, False])
def test_two_tabs(tab, open_tab, one_server):
    other = open_tab(tab if one_server else None)
    first = tab.move("blue00", "owl")
    assert other.edit("blue00", "blue01", label="bat", confirmed=True).status_code == 409
    assert (other["blue00"], other["blue01"][1]) == (("owl", True), False)
    tab.move("blue02", "owl")
    other.move("blue00", "bat")  # now that it has seen the first edit
    assert tab.undo(first) == {"edit": None, "changed": 0, "skipped": 1}
    assert (tab["blue00"], tab["blue02"]) == (("bat", True), ("owl", True))


def test_servers_that_write_at_once_lose_nothing(open_tab):
    def work(tab, names):
        for name in names:
            tab.move(name, "owl")

    threads = [threading.Thread(target=work, args=(open_tab(), BLUES[n::3])) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    tab = open_tab()
    assert {tab[name] for name in BLUES} == {("owl", True)}


def test_the_sheet_and_the_page_add_up(tab, sheet, discover_again):
    tab.move("blue00", "red")
    sheet.save(blue01="green")
    assert tab.look()["blue01"] == ("green", True)
    shown = labels_of(discover_again())
    assert (shown["blue00"], shown["blue01"]) == (("red", True), ("green", True))


def test_saving_the_sheet_again_does_not_repeat_its_edits(tab, sheet, open_tab):
    sheet.save(blue00="green")
    tab.look().move("blue00", "red")
    assert open_tab()["blue00"] == ("red", True)
    sheet.save(blue01="green")
    assert regroup(tab) is None
    sheet.save(blue02="green")  # still the sheet from before the regrouping
    assert [tab.look()[name][0] for name in BLUES[:3]] == ["red", "green", "green"]


def test_an_edit_can_be_made_again_in_a_later_sheet(tab, sheet):
    sheet.save(red10="green")
    tab.look().edit("red10", label="red", confirmed=False)
    assert regroup(tab) is None
    sheet.open().save(red10="green")
    assert tab.look()["red10"] == ("green", True)


def test_a_sorted_and_shortened_sheet_leaves_the_images_in_place(tab, sheet, open_tab):
    sheet.rows = dict(sorted(sheet.rows.items(), reverse=True)[:50])
    sheet.save(yellow03="sun")
    changed = open_tab().images
    assert changed.pop("yellow03")["label"] == "sun"
    assert changed == {name: image for name, image in tab.images.items() if name != "yellow03"}


def test_a_broken_sheet_is_reported_and_kept(tab, sheet, found):
    sheet.file.write_text(broken := "path,label\nred/red00.png,owl\n")
    assert "assignments.csv" in tab.look().state["problem"]
    tab.move("blue00", "owl")
    assert "assignments.csv" in regroup(tab)
    assert sheet.file.read_text() == broken
    sheet.save()
    assert (tab.look().state["problem"], tab["blue00"]) == (None, ("owl", True))


@pytest.mark.parametrize("by_page", [True, False])
def test_edits_made_while_clustering_are_kept(tab, discover_again, monkeypatch, by_page):
    calls, cluster = [], Grouping.cluster

    def cluster_while_the_user_edits(*arguments, **options):
        other = type(tab)(tab.client.application)
        other.move(BLUES[len(calls)], "red")
        other.edit("yellow00", label="green")
        calls.append(1)
        return cluster(*arguments, **options)

    monkeypatch.setattr(Grouping, "cluster", cluster_while_the_user_edits)
    assert regroup(tab) is None if by_page else discover_again()
    assert len(calls) == 1  # or a busy user would never get a result
    assert (tab.look()["blue00"], tab["yellow00"]) == (("red", True), ("green", False))
    assert tab.state["unused"] == 2


def test_an_edit_undone_while_clustering_does_not_come_back(tab, monkeypatch):
    before, edits, cluster = tab["blue00"], [tab.move("blue00", "red")], Grouping.cluster

    def cluster_while_the_user_undoes(*arguments):
        outcome = cluster(*arguments)
        if edits:
            type(tab)(tab.client.application).undo(edits.pop())
        return outcome

    monkeypatch.setattr(Grouping, "cluster", cluster_while_the_user_undoes)
    assert regroup(tab) is None
    assert tab["blue00"] == before


def test_half_a_sheet_is_not_taken_for_an_edit(tab, sheet, monkeypatch):
    whole, before = sheet.file.read_text(), tab.images
    sheet.file.write_text(whole[: whole.index("green09.png,green") + len("green09.png,gr")])

    def finish_saving(_):
        sheet.file.write_text(whole)
        os.utime(sheet.file, (0, 0))

    monkeypatch.setattr("graphprompt.review.folder._QUIET_SECONDS", 60)
    monkeypatch.setattr(time, "sleep", finish_saving)
    assert tab.look().images == before


def test_regrouping_waits_for_no_running_discover(tab, found):
    with OutputFolder(found).claim():
        tab.move("blue00", "owl")
        assert "Another run is writing" in regroup(tab)
    assert tab["blue00"] == ("owl", True)


def test_new_images_change_the_numbers_under_no_edit(tab, original, discover_again, tmp_path):
    photos = shutil.copytree(original / "photos", tmp_path / "photos")
    shutil.copy(photos / "red" / "red00.png", photos / "a.png")
    discover_again(photos)
    assert tab.edit("blue00", label="owl", confirmed=True).status_code == 409
    tab.move("blue00", "owl")
    assert [name for name in tab.images if tab[name][0] == "owl"] == ["blue00"]


@pytest.mark.parametrize("full_at", ["corrections.csv", "edits.json"])
def test_a_full_disk_is_reported_and_changes_nothing(tab, open_tab, monkeypatch, full_at):
    tab.move("blue00", "owl")
    before, write = tab.images, OutputFolder.write

    def fail(folder, file, content):
        if file.name == full_at:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(folder, file, content)

    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, "write", fail)
        answer = tab.edit("red00", "red10", label="rose")
    assert (answer.status_code, answer.text[:17]) == (507, "The disk is full.")
    assert tab.images == open_tab().images == before
    tab.move("red00", "rose")


def test_an_answered_edit_survives_a_kill(command, open_tab):
    assert command.url.startswith("http://127.0.0.1:")
    body = {"seen": 1, "changes": [{"rows": [9], "label": "owl", "confirmed": True}]}
    url, headers = command.url.replace("/?", "/api/edits?"), {"Content-Type": "application/json"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)).close()
    command.kill()
    assert open_tab()["blue01"] == ("owl", True)


def test_the_sheet_is_brought_up_to_date(tab, sheet, found, open_tab):
    assert not DiscoveryFolder(found).update_sheet()
    tab.move("blue00", "owl")
    tab.edit("blue01", label="owl")
    sheet.save(blue02="bat")
    tab.look()
    assert DiscoveryFolder(found).update_sheet()
    written = [(row["label"], row["given"]) for row in map(sheet.open().rows.get, BLUES[:3])]
    assert written == [("owl", "yes"), ("owl", "no"), ("bat", "yes")]
    assert tab.get("/api/sheet").data == sheet.file.read_bytes()
    assert open_tab().images == tab.look().images
