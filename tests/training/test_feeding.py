"""How a run's batches reach the devices changes nothing."""

import pytest

from graphprompt.runs.training import train
from tests.training import tiny

CROPS = "data.augmentation=cifar"


@pytest.mark.slow
def test_a_run_on_the_devices_resumes_exactly_and_is_the_hosts_run(tmp_path, capsys):
    held = [CROPS, "data.on_device=true"]
    train(tiny.config("smooth_gcr", *held, "train.max_steps=5"), tmp_path / "resumed")
    for name in ("resumed", "unbroken"):
        train(tiny.config("smooth_gcr", *held), tmp_path / name)
    train(tiny.config("smooth_gcr", CROPS), tmp_path / "host")
    assert capsys.readouterr().out.count("images on each device") == 3
    tiny.assert_identical(tmp_path / "resumed", tmp_path / "unbroken")
    tiny.assert_equal_to_rounding(tmp_path / "unbroken", tmp_path / "host")  # another program


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["data.on_device=true", "data.workers=2"])
def test_two_hosts_feed_promptcal_as_one_does(setting, tmp_path):
    train(tiny.config("promptcal", CROPS), tmp_path / "one")
    with tiny.two_hosts(tiny.command("promptcal", tmp_path / "two", CROPS, setting)) as hosts:
        for host in hosts:
            tiny.finish(host)
    tiny.assert_equal_to_rounding(tmp_path / "two", tmp_path / "one")
