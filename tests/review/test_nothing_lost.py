"""Edits from tabs, the sheet and `discover`, in every order, and under failures."""

import json
import os
import shutil
import threading
import time
import urllib.request

import pytest

from graphprompt.discovery.cluster_step import ClusterStep
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.review.folder import DiscoveryFolder

pytestmark = pytest.mark.filterwarnings("ignore:Your corrections")

BLUES = [f"blue{number:02}" for number in range(30)]


def labels_of(discovery):
    """As a tab shows them."""
    stems = (path.split("/")[-1][:-4] for path in discovery.paths)
    return dict(zip(stems, zip(discovery.labels, discovery.given, strict=True), strict=True))


def test_each_kind_of_edit_reaches_a_new_server_and_discover(tab, open_tab, discover_again):
    tab.move("blue00", "red")
    tab.edit("confirm", "green10")
    tab.edit("withdraw", "red00")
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
    tab.edit("move", *BLUES[:10], to="(junk)")
    discovery = discover_again()
    assert discovery.labels.count("(junk)") == tab.look().state["junk"]["size"] == 10
    assert "(junk)" not in discovery.class_names
    tab.edit("withdraw", "blue00")
    assert tab["blue00"] == tab["blue29"] == (novel, False)


@pytest.mark.parametrize(
    "name",
    ["=1+1", "'-x", 'a,"b";c', "007", "NA", "unlabelled", "<b>é</b>", "red/red00.png", "label"],
)
def test_a_name_is_stored_as_typed(tab, open_tab, name):
    tab.move("blue00", name)
    tab.edit("suggest", "blue01", to=name)
    other = open_tab()
    assert (other["blue00"], other["blue01"]) == ((name, True), (name, False))


def test_a_name_spreads_from_the_confirmed_images(tab, open_tab):
    tab.rename(tab["blue00"][0], "sky", *BLUES[:5])
    assert open_tab()["blue29"] == ("sky", False)
    assert tab.regroup() is None
    assert (tab["blue29"], tab.state["isDue"], tab.state["moved"]) == (("sky", False), False, 0)


def test_what_moved_outlasts_regrouping_again_and_a_restart(tab, open_tab):
    novel = tab["blue29"][0]
    tab.edit("move", *BLUES[:5], to="sky")
    assert open_tab().state["isDue"]
    assert tab.regroup() is None
    assert tab.state["hasJustMoved"]
    assert tab.regroup() is None
    tab = open_tab()
    assert not tab.state["hasJustMoved"]
    (move,) = tab.get("/api/moves").json["moves"]
    assert (move["from"], move["to"], move["size"], tab.state["moved"]) == (novel, "sky", 25, 25)
    opened = tab.get("/api/images", source=novel, name="sky").json["rows"]
    assert sorted(opened) == move["open"] == tab.rows(*BLUES[5:])
    assert (tab["blue29"], tab.images["blue29"]["from"]) == (("sky", False), novel)


def test_regrouping_into_a_count_keeps_the_edits(tab):
    tab.move("blue00", "sky")
    assert tab.post("/api/regroup", classes=0).status_code == 400
    assert "fewer than the 3" in tab.regroup(classes=2)
    assert tab.regroup(classes=6) is None
    assert (len(tab.state["classes"]), tab["blue00"]) == (6, ("sky", True))


def test_undo_and_redo_outlast_the_server(tab, found, open_tab):
    before = tab.marks
    tab.move("blue00", "owl")
    tab.move("red00", "owl")
    for _ in range(2):
        open_tab().undo()
    assert (tab.look().marks, tab.undo().status_code) == (before, 409)
    DiscoveryFolder(found).update_sheets()
    assert len((found / "corrections.csv").read_text().splitlines()) == 1
    assert open_tab().undo(verb="redo").json["text"] == "Moved 1 image to owl"
    assert tab.look().marks == before | {"blue00": ("owl", True)}
    history = tab.get("/api/history").json["events"]
    assert [event["undone_by"] > 0 for event in history] == [True, False, False]
    tab.move("blue01", "bat")
    assert tab.state["redo"] is None


def test_a_renaming_is_undone_only_where_no_other_class_suffers(tab):
    before, renamed = tab.marks, tab.rename("red", "rose")
    taken = tab.rename("green", "red")
    assert "another class is now called red" in tab.undo(renamed).text
    merged = tab.rename("red", "rose")
    assert "merged into rose since" in tab.undo(renamed).text
    assert "renamed or merged since" in tab.undo(taken).text
    assert tab.undo(merged).json["renamed"] == {"rose": "red"}
    assert (tab.undo().status_code, tab.undo().status_code, tab.marks) == (200, 200, before)


def test_withdrawn_labels_are_restored_after_regrouping(tab):
    reds = [f"red0{number}" for number in range(4)]
    tab.edit("withdraw", *reds)
    assert tab.regroup() is None
    assert tab["red00"][0].startswith("novel")
    assert tab.undo().json["spared"] == 0
    assert {tab[name] for name in reds} == {("red", True)}


def test_restored_junk_is_as_it_was(tab):
    tab.move("blue00", "owl")
    before = tab.marks
    tab.edit("move", "red00", "blue00", "green09", to="(junk)")
    assert tab.regroup() is None
    assert tab.edit("withdraw", "red00", "blue00", "green09").json["text"] == "Restored 3 images"
    assert [tab[n] for n in ("red00", "blue00", "green09")] == [
        before[n] for n in ("red00", "blue00", "green09")
    ]


def test_a_name_in_another_case_means_the_class_and_junk_the_mark(tab):
    tab.move("blue00", "RED")
    tab.move("blue01", "Junk")
    assert (tab["blue00"], tab["blue01"]) == (("red", True), ("(junk)", True))
    tab.rename("red", "Red")
    assert tab["blue00"] == tab["red00"] == ("Red", True)


@pytest.mark.parametrize("is_before_the_result", [True, False])
def test_a_class_can_be_named_during_a_regrouping(tab, monkeypatch, is_before_the_result):
    novel, cluster = tab["blue00"][0], ClusterStep.cluster
    tab.edit("suggest", "blue29", to="red")  # which the regrouping puts back
    stale = type(tab)(tab.client.application)

    def cluster_while_the_user_names(*arguments):
        outcome = cluster(*arguments)
        if is_before_the_result:
            stale.rename(novel, "sky", *BLUES[:3])
        return outcome

    monkeypatch.setattr(ClusterStep, "cluster", cluster_while_the_user_names)
    assert tab.regroup() is None
    if not is_before_the_result:
        assert (
            stale.post(
                "/api/edits",
                seen=stale.state["version"],
                steps=[{"do": "confirm", "rows": tab.rows("blue29")}],
            ).status_code
            == 409
        )
        stale.rename(novel, "sky", *BLUES[:3])
    assert {tab.look()[name][0] for name in BLUES} == {"sky"}
    assert (len(tab.state["classes"]), tab.state["isDue"]) == (4, True)


def test_after_a_merge_regrouping_comes_to_rest(tab):
    assert tab.regroup(classes=7) is None
    novel = sorted(entry["name"] for entry in tab.state["classes"] if entry["novel"])
    for name, target in zip(novel, ("red", novel[-1]), strict=False):
        tab.rename(name, target, next(image for image in tab.images if tab[image][0] == name))
    assert tab.regroup() is None
    first = tab.marks
    for _ in range(2):
        assert (tab.regroup(), tab.marks, len(tab.state["classes"])) == (None, first, 5)


def test_undo_after_regrouping(tab, discover_again):
    before = tab["blue00"]
    edits = [tab.move("blue00", "red"), tab.move("red00", "green")]
    assert tab.regroup() is None
    for number in edits:
        tab.undo(number)
    for shown in (tab, labels_of(discover_again())):
        assert (shown["blue00"][1], shown["red00"]) == (False, ("red", True))
        assert shown["blue00"] == (before if shown is tab else shown["blue29"])


@pytest.mark.parametrize("one_server", [True, False])
def test_two_tabs(tab, open_tab, one_server):
    other = open_tab(tab if one_server else None)
    first = tab.move("blue00", "owl")
    assert other.edit("move", "blue00", "blue01", to="bat").status_code == 409
    assert (other["blue00"], other["blue01"][1]) == (("owl", True), False)
    tab.move("blue02", "owl")
    other.move("blue00", "bat")  # now that it has seen the first edit
    refused = tab.undo(first)
    assert (refused.status_code, "have all changed since" in refused.text) == (409, True)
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
    assert tab.regroup() is None
    sheet.save(blue02="green")  # still the sheet from before the regrouping
    assert [tab.look()[name][0] for name in BLUES[:3]] == ["red", "green", "green"]


def test_an_edit_can_be_made_again_in_a_later_sheet(tab, sheet):
    sheet.save(red10="green")
    tab.look().edit("withdraw", "red10")
    assert tab.regroup() is None
    sheet.open().save(red10="green")
    assert tab.look()["red10"] == ("green", True)


def test_replace_all_spares_the_pages_edits_and_the_page_says_what_it_did(tab, sheet):
    novel = tab["blue00"][0]
    tab.edit("move", *BLUES[:3], to="owl")
    sheet.replace_all(novel, "sky")
    assert [tab.look()[name] for name in BLUES] == [("owl", True)] * 3 + [("sky", True)] * 27
    (news,) = tab.state["news"]
    assert news["text"] == f"assignments.csv renamed {novel} to sky, changed 27 images"
    assert "unlabelled/blue02.png: owl, not sky" in news["notes"][0]
    tab.undo()
    sheet.save(red10="green")
    assert (tab.look()["blue09"], tab["red10"]) == ((novel, False), ("green", True))


@pytest.mark.filterwarnings("ignore:Paths that were changed")
def test_replace_all_can_be_mended_and_taken_back(tab, sheet):
    before = tab.marks
    for old, new in (("green", "lme"), ("lme", "lime")):
        sheet.replace_all(old, new)
        assert {tab.look()[f"green{n:02}"] for n in range(30)} == {(new, True)}
    sheet.replace_all("lime", "green")
    assert tab.look().marks == before


def test_a_name_typed_into_an_old_sheet_means_the_class_that_had_it(tab, sheet):
    tab.rename("red", "rose")
    sheet.save(blue00="red")
    assert tab.look()["blue00"] == ("rose", True)


def test_an_undone_merge_bends_no_typed_name(tab, sheet):
    novel = tab["blue00"][0]
    tab.rename(novel, "red", "blue00")
    tab.undo()
    sheet.save(green10="red", green11=novel)
    assert (tab.look()["green10"], tab["green11"]) == (("red", True), (novel, True))


def test_three_strays_among_many_corrections_leave_their_cluster_in_place(tab, sheet):
    typed = dict.fromkeys([*BLUES[:3], "green10", "green11", "green12", "green13"], "red")
    before = tab.marks
    sheet.save(**typed)
    assert tab.look().marks == before | dict.fromkeys(typed, ("red", True))


def test_typed_rows_do_not_take_confirmed_images_along(tab, sheet):
    tab.edit("confirm", *BLUES[:2])
    before = tab.marks
    sheet.save(**dict.fromkeys(BLUES[2:6], "red"))
    assert tab.look().marks == before | dict.fromkeys(BLUES[2:6], ("red", True))


@pytest.mark.parametrize("name", ["owl", "barn owl"])
def test_rows_that_are_typed_back_spare_later_edits_of_their_class(tab, sheet, name):
    novel = tab["blue00"][0]
    sheet.save(**dict.fromkeys(BLUES[:3], "owl"))
    tab.look().rename("owl", name, "blue09")
    sheet.save(**dict.fromkeys(BLUES[:3], novel))
    assert (tab.look()["blue09"], tab["blue00"]) == ((name, True), (name, False))


def test_emptying_an_old_list_of_corrections_forgets_no_newer_ones(tab, found):
    headers = []
    for image in ("blue00", "blue01"):
        tab.move(image, "owl")
        DiscoveryFolder(found).update_sheets()
        headers.append((found / "corrections.csv").read_text().splitlines()[0])
    (found / "corrections.csv").write_text(headers[0])
    assert (tab.look()["blue00"][1], tab["blue01"]) == (False, ("owl", True))


def test_a_few_rows_of_a_known_class_do_not_take_the_class_along(tab, sheet):
    before, typed = tab.marks, {f"red{n:02}": "green" for n in (0, 1, 2, 10, 11, 12)}
    sheet.rows = {name: sheet.rows[name] for name in typed}
    sheet.save(**typed)
    assert tab.look().marks == before | dict.fromkeys(typed, ("green", True))


@pytest.mark.parametrize("classes", [None, "auto"])
def test_a_known_name_in_four_rows_takes_the_novel_cluster_along(tab, sheet, classes):
    sheet.save(blue00="green", blue01="green")
    assert tab.look()["blue29"][0] != "green"
    sheet.save(blue02="green", blue03="green")
    assert tab.look()["blue29"] == ("green", False)
    sheet.save(**dict.fromkeys(BLUES[:4], "red"))
    assert tab.regroup(classes=classes) is None
    assert [tab[name] for name in BLUES] == [("red", True)] * 4 + [("red", False)] * 26


@pytest.mark.filterwarnings("ignore:Rows of", "ignore:Only the")
def test_the_page_hears_what_the_sheet_could_not_use(tab, sheet):
    sheet.rows["x"] = dict.fromkeys(sheet.rows["red00"], "") | {"path": "x.png", "label": "owl"}
    sheet.rows = {name: row | {"notes": "blurred"} for name, row in sheet.rows.items()}
    sheet.save()
    unmatched, columns = tab.look().state["news"][0]["notes"]
    assert ("x.png matches 0 images" in unmatched, columns.split()[-1]) == (True, "notes")


def test_the_sheets_open_rightly_in_excel(tab, sheet, found):
    tab.move("blue00", "crème")
    DiscoveryFolder(found).update_sheets()
    for file in (sheet.file, found / "corrections.csv"):
        assert file.read_bytes().startswith(b"\xef\xbb\xbfpath,label,")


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
    assert "assignments.csv" in tab.regroup()
    assert sheet.file.read_text() == broken
    sheet.save()
    assert (tab.look().state["problem"], tab["blue00"]) == (None, ("owl", True))


@pytest.mark.parametrize("by_page", [True, False])
def test_edits_made_while_clustering_are_kept(tab, discover_again, monkeypatch, by_page):
    calls, cluster = [], ClusterStep.cluster

    def cluster_while_the_user_edits(*arguments, **options):
        other = type(tab)(tab.client.application)
        other.move(BLUES[len(calls)], "red")
        other.edit("suggest", "yellow00", to="green")
        calls.append(1)
        return cluster(*arguments, **options)

    monkeypatch.setattr(ClusterStep, "cluster", cluster_while_the_user_edits)
    assert tab.regroup() is None if by_page else discover_again()
    assert len(calls) == 1  # or a busy user would never get a result
    assert (tab.look()["blue00"], tab["yellow00"]) == (("red", True), ("green", False))
    assert tab.state["isDue"]


def test_an_edit_undone_while_clustering_does_not_come_back(tab, monkeypatch):
    before, edits, cluster = tab["blue00"], [tab.move("blue00", "red")], ClusterStep.cluster

    def cluster_while_the_user_undoes(*arguments):
        outcome = cluster(*arguments)
        if edits:
            type(tab)(tab.client.application).undo(edits.pop())
        return outcome

    monkeypatch.setattr(ClusterStep, "cluster", cluster_while_the_user_undoes)
    assert tab.regroup() is None
    assert tab["blue00"] == before


def test_half_a_sheet_is_not_taken_for_an_edit(tab, sheet, monkeypatch):
    whole, before = sheet.file.read_text(), tab.images
    sheet.file.write_text(whole[: whole.index("green09.png,green") + len("green09.png,gr")])

    def finish_saving(_):
        sheet.file.write_text(whole)
        os.utime(sheet.file, (0, 0))

    monkeypatch.setattr("graphprompt.discovery.project.sheets._QUIET_SECONDS", 60)
    monkeypatch.setattr(time, "sleep", finish_saving)
    assert tab.look().images == before


def test_regrouping_waits_for_no_running_discover(tab, found):
    with OutputFolder(found).claim():
        tab.move("blue00", "owl")
        assert "Another run is writing" in tab.regroup()
    assert tab["blue00"] == ("owl", True)


def test_new_images_change_the_numbers_under_no_edit(tab, photos, discover_again):
    shutil.copy(photos / "red" / "red00.png", photos / "a.png")
    discover_again(photos)
    assert tab.edit("move", "blue00", to="owl").status_code == 409
    tab.move("blue00", "owl")
    assert [name for name in tab.images if tab[name][0] == "owl"] == ["blue00"]


def test_a_full_disk_is_reported_and_changes_nothing(tab, open_tab, full_disk):
    tab.move("blue00", "owl")
    before = tab.images
    with full_disk():
        answer = tab.edit("move", *tab.images, to="rose")
    assert (answer.status_code, answer.text[:17]) == (507, "The disk is full.")
    assert tab.images == open_tab().images == before
    tab.move("red00", "rose")


def test_an_answered_edit_survives_a_kill(command, open_tab):
    assert command.url.startswith("http://127.0.0.1:")
    body = {"seen": 100, "steps": [{"do": "move", "rows": [9], "to": "owl"}]}
    url, headers = command.url.replace("/?", "/api/edits?"), {"Content-Type": "application/json"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)).close()
    command.kill()
    assert open_tab()["blue01"] == ("owl", True)


def test_the_sheet_is_brought_up_to_date(tab, sheet, found, open_tab):
    assert not DiscoveryFolder(found).update_sheets()
    tab.move("blue00", "owl")
    tab.edit("suggest", "blue01", to="owl")
    sheet.save(blue02="bat")
    tab.look()
    assert DiscoveryFolder(found).update_sheets()
    written = [(row["label"], row["given"]) for row in map(sheet.open().rows.get, BLUES[:3])]
    assert written == [("owl", "yes"), ("owl", "no"), ("bat", "yes")]
    assert tab.get("/api/sheet").data == sheet.file.read_bytes()
    assert open_tab().images == tab.look().images
