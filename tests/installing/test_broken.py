"""A broken installation is named, with its remedy and without a traceback."""

import os
import subprocess
import sys

import pytest

from graphprompt.cli import main
from graphprompt.runtime import installation
from graphprompt.tools.doctor import machine


def run_beside(folder, command):
    """Runs a command with `folder` ahead of the installed packages."""
    line = [sys.executable, "-m", "graphprompt", command]
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(("command", "file"), [("doctor", "numpy.py"), ("train", "flax.py")])
def test_a_library_that_cannot_be_imported(command, file, tmp_path):
    (tmp_path / file).write_text("raise AttributeError('no attribute Effect')")
    error = run_beside(tmp_path, command)
    assert "The installation is broken" in error
    assert "AttributeError: no attribute Effect" in error
    assert str(tmp_path / file) in error
    assert "in a new environment" in error


def test_an_unsupported_version_comes_with_the_command_that_replaces_it(tmp_path):
    (tmp_path / "jax.py").write_text("raise ImportError('too new')")
    (tmp_path / "jax-99.0.dist-info").mkdir()
    (tmp_path / "jax-99.0.dist-info" / "METADATA").write_text("Name: jax\nVersion: 99.0\n")
    error = run_beside(tmp_path, "doctor")
    assert "`import jax` fails" in error
    assert "jax 99.0 is not supported. Run: " in error
    assert "-m pip install 'jax<" in error


def test_a_missing_library_fails_the_software_check(monkeypatch):
    assert machine.check_software().verdict == "ok"
    version = installation.package_version
    monkeypatch.setattr(
        installation, "package_version", lambda name: None if name == "flask" else version(name)
    )
    verdict, details = machine.check_software()
    assert verdict == "FAILED"
    assert details.startswith("flask is missing. Run: ")


def test_a_driver_that_does_not_start(monkeypatch, capsys):
    def refuse():
        raise RuntimeError("Unable to initialize backend 'cuda'")

    monkeypatch.setattr("jax.devices", refuse)
    assert main(["doctor"]) == 1
    assert "starting JAX's devices fails with RuntimeError: Unable" in capsys.readouterr().err


def test_a_backend_that_really_fails_is_named_at_its_first_use(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "absent")
    assert "starting JAX's devices fails with RuntimeError" in run_beside(tmp_path, "doctor")
