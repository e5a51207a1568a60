"""`discover` with the flags for several hosts."""

import json
import signal
import sys

import numpy as np
import pytest
from PIL import Image

from graphprompt import data
from graphprompt.data import batches
from graphprompt.discovery import discover
from graphprompt.discovery.features import extractor
from graphprompt.discovery.features.extractor import Extractor
from graphprompt.discovery.features.host_jobs import TrainingJob, parse_job
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.features.other_hosts import prepare_job
from graphprompt.discovery.project.contents import FileNotes
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.settings import discovery_config
from graphprompt.runtime.errors import TrainingError, UserError
from tests.training import tiny as runs

# A batch has 4 images on each host. Before the third, the hosts that are named signal themselves.
HOST = """
import os, sys
from graphprompt import cli
from graphprompt.discovery import report
from graphprompt.discovery.features import extractor
from graphprompt.methods.base.discovering import embedder

extractor._SAVE_SECONDS, embedder._IMAGES_PER_DEVICE = 0, 2
report.write_discovery_report = lambda *_, **__: None
forward, calls = embedder.Embedder.__call__, []

def counted(self, variables, pixels):
    if len(calls) == 2 and sys.argv[-1] in sys.argv[2]:
        os.kill(os.getpid(), int(sys.argv[1]))
    calls.append(len(pixels))
    return forward(self, variables, pixels)

embedder.Embedder.__call__ = counted
status = cli.main(["discover", *sys.argv[3:]])
print("batches:", calls)
sys.exit(status)
"""


def on_two_hosts(*words, status=0, stop=(0, "")):
    line = [sys.executable, "-c", HOST, *map(str, (*stop, *words))]
    with runs.two_hosts(line) as hosts:
        return [runs.finish(host, status) for host in hosts]


def write_damaged(file):
    """A JPEG whose impossible Huffman table shows only when the pixels are decoded."""
    Image.new("RGB", (16, 16)).save(file)
    at = (content := file.read_bytes()).index(b"\xff\xc4") + 5
    file.write_bytes(content[:at] + b"\xff" * 16 + content[at + 16 :])


def frozen_cache(out):
    (file,) = out.glob("cache/embeddings-*.npz")
    return dict(np.load(file))


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
def test_two_hosts_share_the_embedding_and_go_on_after_a_kill(photos, tiny, tmp_path):
    write_damaged(photos / "green/green13a.jpg")  # row 4, which is host 1's
    words = [photos, *tiny, "--classes", "3", "--no-train", "--out", out := tmp_path / "two"]

    on_two_hosts(*words, stop=(int(signal.SIGKILL), "01"), status=-signal.SIGKILL)
    first, _ = on_two_hosts(*words, stop=(int(signal.SIGTERM), "1"), status=143)
    assert "embedding 24 images at 8 px; 15 more are cached" in first
    first, second = on_two_hosts(*words)
    assert "embedding 1 images at 8 px; 38 more are cached" in first
    assert "batches: [4]" in second
    assert "classes:" not in second

    with pytest.warns(UserWarning, match="green13a"):
        discover(photos, classes=3, train=False, out=(one := tmp_path / "one"), overrides=tiny)
    found, expected = frozen_cache(out), frozen_cache(one)
    np.testing.assert_array_equal(found["contents"], expected["contents"])
    np.testing.assert_allclose(found["embeddings"], expected["embeddings"], atol=1e-6)
    assert (out / "skipped.csv").read_text() == (one / "skipped.csv").read_text()


@pytest.mark.slow
def test_two_hosts_train_and_embed_with_the_trained_model(photos, tiny, tmp_path):
    short = ["stage1_epochs=1", "stage2_epochs=0", "head_hidden=8", "head_outputs=8"]
    words = [photos, *tiny, *(f"promptcal.{x}" for x in short), "--classes", "3"]
    first, second = on_two_hosts(*words, "--out", tmp_path / "out")
    assert "frozen 100.0%, trained 100.0%" in first
    assert first.count("embedding 38 images") == 2
    assert second.splitlines()[-1] == first.splitlines()[-1]  # the same batches


@pytest.mark.slow
def test_a_mistake_ends_both_hosts_with_status_2(tiny, tmp_path):
    first, second = on_two_hosts(tmp_path / "absent", *tiny, "--out", tmp_path / "out", status=2)
    assert "absent" in first
    assert "Host 0 has stopped" in second


@pytest.mark.slow
def test_workers_embed_the_same_and_report_damage(photos, tiny, monkeypatch):
    asked, prefetched = [], batches.prefetched
    monkeypatch.setattr(batches, "prefetched", lambda *x: asked.append(x[-1]) or prefetched(*x))
    write_damaged(photos / "late.jpg")
    with pytest.warns(UserWarning, match="late.jpg"):
        threads, workers = (
            discover(photos, classes=3, train=False, overrides=[*tiny, f"data.workers={count}"])
            for count in (0, 2)
        )
    assert 2 in asked
    np.testing.assert_array_equal(workers.embeddings, threads.embeddings)
    assert workers.skipped == threads.skipped


def test_a_host_checks_a_job_before_it_joins(photos, tiny, tmp_path):
    images = ImageSet.of(photos, data.image_files(photos)[0], FileNotes(OutputFolder(tmp_path)))
    frozen = Extractor.for_images(discovery_config(tiny), images)
    options = {"out": str(tmp_path), "overrides": tiny, "labels": [], "classes": 3}
    sent = TrainingJob(images=images.to_job(), model=frozen.to_job(), **options)
    received = parse_job(job := json.loads(json.dumps(sent.model_dump())))
    assert Extractor.from_job(received.model).summary == frozen.summary
    np.testing.assert_array_equal(ImageSet.from_job(received.images).contents, images.contents)
    with pytest.raises(UserError, match="that all hosts share"):
        prepare_job(job)
    photos.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="Every host needs the images"):
        prepare_job(job)


def test_an_image_that_only_a_loader_missed_is_not_called_damaged(photos):
    with pytest.raises(TrainingError, match="not damaged"):
        extractor._why_unreadable(data.image_files(photos)[0], 0)
