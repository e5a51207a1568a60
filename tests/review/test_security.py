"""Whom the server answers, and what it refuses."""

import socket

import pytest

from graphprompt.cli import main


def test_every_address_but_the_pages_code_needs_the_token(tab):
    rules = list(tab.client.application.url_map.iter_rules())
    assert len(rules) > 10
    for rule in rules:
        words = {"filename": "app.js", "verb": "undo"}
        _, path = rule.build(dict.fromkeys(rule.arguments, 1) | words, False)
        method = "POST" if "POST" in rule.methods else "GET"
        for query in ("", "?token=", "?token=secre", "?token=sécret"):
            with tab.client.open(path + query, method=method) as answer:
                assert answer.status_code == (200 if rule.endpoint == "static" else 403), path


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # a tunnel
        ({"Host": "127.0.0.1:8000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(tab, headers, status):
    body = {"seen": tab.state["version"], "steps": [{"do": "move", "rows": [0], "to": "owl"}]}
    assert (
        tab.client.post("/api/edits?token=secret", json=body, headers=headers).status_code == status
    )
    assert bool(tab.look().state["undo"]) == (status == 200)


@pytest.mark.parametrize(
    "path",
    [
        "/images/120/160",
        "/images/-1/160",
        "/images/0/161",
        "/images/red00.png/160",
        "/static/../routes.py",
    ],
)
def test_only_the_discoverys_images_are_served(tab, path):
    assert tab.get(path).status_code == 404


@pytest.mark.parametrize(
    "change",
    [
        {"rows": [120]},
        {"rows": [-1]},
        {"rows": [10**30]},
        {"rows": "all"},
        {"do": "forget"},
        {"do": "rename", "name": "red", "to": "junk"},
        {"to": "  "},
        {"to": "a\0b"},
        {"to": "\ud800"},
        {"to": "x" * 201},
    ],
)
def test_a_bad_edit_changes_nothing(tab, change):
    good = {"do": "move", "rows": [5], "to": "owl"}
    answer = tab.steps(good, good | change)
    assert (answer.status_code, answer.mimetype) == (400, "text/plain")
    assert not tab.state["undo"]


@pytest.mark.parametrize("body", ["[" * 100_000, '{"a":' * 100_000], ids=["lists", "objects"])
def test_deeply_nested_json_is_the_senders_mistake(tab, body):
    rules = [x for x in tab.client.application.url_map.iter_rules() if "POST" in x.methods]
    assert len(rules) >= 5
    for rule in rules:
        _, path = rule.build({"verb": "undo"}, False)
        answer = tab.client.post(f"{path}?token=secret", data=body, content_type="application/json")
        assert (answer.status_code, answer.mimetype) == (400, "text/plain"), path


def test_the_page_may_load_nothing_from_elsewhere(tab):
    with tab.get("/") as answer:
        assert "default-src 'self'" in answer.headers["Content-Security-Policy"]


def test_a_port_in_use_is_explained(found, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["review", str(found), "--port", str(taken.getsockname()[1])]) == 2
    assert "another --port" in capsys.readouterr().err
