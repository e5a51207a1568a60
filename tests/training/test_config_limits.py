"""Configs, overrides, tables and sweeps that are too large, too deep or ambiguous."""

import pytest

from graphprompt.cli import main
from graphprompt.config.loading import MOST_BASES
from graphprompt.config.parsing import MOST_LEVELS, parse
from graphprompt.methods import load_config, parse_config
from graphprompt.runtime.errors import UserError
from graphprompt.tools.sweep import parse_grid


def anchors(first, count, repeats):
    """A list in which each entry holds the one before it several times."""
    entries = (f"&a{i + 1} [{','.join([f'*a{i}'] * repeats)}]" for i in range(count))
    return f"[&a0 {first}, {', '.join(entries)}]"


PAST_A_LIMIT = {
    "multiplying anchors": (anchors("x", 12, 9), "more than 50,000 values"),
    "a repeated long text": (anchors("x" * 2000, 3, 9), "more than 1 MB"),
    "chained anchors": (anchors("x", 1100, 1), "more than 20 levels"),
    "an anchor in itself": ("&a [*a]", "uses *a inside &a itself"),
    "brackets": ("[" * 2000 + "]" * 2000, "more than 20 levels"),
    "braces": ("{a: " * 2000 + "}" * 2000, "more than 20 levels"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
@pytest.mark.parametrize("command", ["train FILE", "table FILE", "train KEY", "sweep KEY"])
def test_yaml_past_a_limit_is_refused_wherever_it_is_given(case, command, tmp_path, capsys):
    text, message = PAST_A_LIMIT[case]
    (file := tmp_path / "mine.yaml").write_text(f"model:\n  options:\n    x: {text}\n")
    verb, place = command.split()
    given = str(file) if place == "FILE" else f"model.options.x=[{text}]"
    assert main([verb, given, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err


def test_a_stored_config_has_the_same_limits():
    with pytest.raises(UserError, match="more than 50,000 values"):
        parse_config(f"seed: {anchors('x', 12, 9)}", "config.yaml")


def test_yaml_within_the_limits_is_read():
    assert parse("{a: &a [x, &b {c: y}], d: *a, e: *b}", "") == {
        "a": ["x", {"c": "y"}],
        "d": ["x", {"c": "y"}],
        "e": {"c": "y"},
    }
    deepest = "[" * (MOST_LEVELS - 1) + "]" * (MOST_LEVELS - 1)
    assert parse(f"[{deepest}, &a x, [[*a]]]", "")[2] == [["x"]]


def test_a_chain_of_bases_has_a_limit(tmp_path):
    (tmp_path / "0.yaml").write_text("seed: 7")
    for number in range(1, MOST_BASES + 2):
        (tmp_path / f"{number}.yaml").write_text(f"base: {number - 1}.yaml")
    assert load_config(tmp_path / f"{MOST_BASES}.yaml").seed == 7
    with pytest.raises(UserError, match="more than 32 bases"):
        load_config(tmp_path / f"{MOST_BASES + 1}.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model.options" + ".a" * 400 + ": 1", "key of more than 20 levels"),
        ("model.options: {a: 1, a.b: 2}", "model.options.a is set"),
        ("train.epochs: 1\ntrain: {epochs: 2}", "sets train.epochs twice"),
        ("seed: 1\nseed: 2", "appears twice"),
        ("seed: !!int x", "not valid YAML"),
        ("? [a]\n: 1", "not valid YAML"),
        ("base: " + "x" * 300, "Unknown preset"),
    ],
    ids=range(7),
)
def test_keys_and_values_without_one_reading_are_refused(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "mine.yaml")


def test_quoted_brackets_stay_text():
    config = load_config(None, ["model.options={x: '" + "[" * 2000 + "'}"])
    assert config.model.options == {"x": "[" * 2000}


@pytest.mark.parametrize("command", ["sweep gcr/digits gcr.weight=0,1", "table gcr/cifar100"])
def test_too_many_runs_are_refused(command, tmp_path, capsys):
    seeds = "seed=" + ",".join(map(str, range(3000)))
    assert main([*command.split(), seeds, "--out", str(tmp_path)]) == 2
    assert "× 3,000 runs, and one command takes at most 5,000" in capsys.readouterr().err


def test_a_sweep_splits_only_outside_brackets():
    assert parse_grid(["a=[1,[2,3]],{b: 4, c: [5]},6"]) == {
        "a": ["[1,[2,3]]", "{b: 4, c: [5]}", "6"]
    }
