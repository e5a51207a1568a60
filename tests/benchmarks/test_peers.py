"""The PyTorch peers do the same work as our steps: three losses in a row agree."""

import functools

import numpy as np
import pytest

from benchmarks import ours

pytestmark = pytest.mark.parity


def assert_same_losses(one, other, tolerance):
    found, expected = ([work() for _ in range(3)] for work in (one, other))
    np.testing.assert_allclose(found[0], expected[0], 2e-5)
    np.testing.assert_allclose(np.diff(found), np.diff(expected), tolerance)


def test_promptcal_when_every_other_entry_is_a_negative(tmp_path):
    from benchmarks.peers import promptcal

    sizes = {"memory_size": 200, "neighbours": 5, "negatives": 200, "head_hidden": 256}
    work = {"batch": 8, "side": 16, "vit": (32, 3, 2, 64, 4, 4), "sizes": sizes}
    assert_same_losses(ours.promptcal(tmp_path, **work), promptcal.step(tmp_path, **work), 0.01)


def test_mobilevit_without_dropout(tmp_path, monkeypatch):
    import torch

    from benchmarks.peers import gcr

    monkeypatch.setattr("gcr_jax.backbones.mobilevit.Dropout", lambda *_, **__: lambda x: x)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, _: x)
    work = {"model": "mobilevit_xxs", "batch": 8, "side": 96}
    peer = functools.partial(gcr.step, channels_last=True)
    assert_same_losses(ours.gcr(tmp_path, **work), peer(tmp_path, **work), 0.02)
