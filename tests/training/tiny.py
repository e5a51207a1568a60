"""Runs small enough to train in a test, in this process or from the command line."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

from graphprompt.methods import load_config
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.metrics import read_metrics
from graphprompt.training.run_folder import RunFolder

_BOTH = """data.limit=84 data.test_limit=30 data.validation_fraction=0.2 train.batch_size=16
    train.eval_every=1 train.checkpoint_every=1 train.log_every=3 train.report=false"""
_CLOCKED = ("images_per_second", "data_wait", "flops_per_second", "utilisation")
# SGD, because Adam blows rounding up to full steps where a gradient is zero.
ARGUMENTS = {
    "gcr": f"""gcr/digits {_BOTH} model.options.width=4 train.epochs=3 gcr.placement=mid+late
        train.mixup=0.8 train.cutmix=1""".split(),
    "promptcal": f"""promptcal/digits {_BOTH} optimizer.name=sgd optimizer.learning_rate=1e-3
        optimizer.clip_norm=1 model.options.width=16 model.options.heads=2
        promptcal.trainable_blocks=1 promptcal.head_hidden=256 promptcal.head_bottleneck=8
        promptcal.head_outputs=16 promptcal.stage1_epochs=2 promptcal.stage2_epochs=2
        promptcal.memory_size=50 promptcal.neighbours=3 promptcal.kmeans_restarts=2""".split(),
    "mae": f"""gcr/digits {_BOTH} method=mae model.name=mae_tiny model.options=null train.epochs=2
        model.options.width=8 model.options.depth=1 model.options.heads=2
        model.options.decoder_depth=1""".split(),
    "simgcd": f"""simgcd/digits {_BOTH} optimizer.name=sgd optimizer.learning_rate=1e-3
        optimizer.clip_norm=1 model.options.width=16 model.options.heads=2 train.epochs=2
        simgcd.trainable_blocks=1 simgcd.head_hidden=256 simgcd.head_bottleneck=8""".split(),
    "selex": f"""selex/digits {_BOTH} optimizer.name=sgd optimizer.learning_rate=1e-3
        optimizer.clip_norm=1 model.options.width=16 model.options.heads=2 train.epochs=2
        selex.trainable_blocks=1 selex.head_hidden=256 selex.head_bottleneck=8
        selex.head_outputs=16 selex.level_epochs=1 selex.kmeans_restarts=2""".split(),
    "own": f"gcr/digits {_BOTH} method=examples.cosface:CosFace train.epochs=2".split(),
    "own_discovery": f"""simgcd/digits {_BOTH} method=examples.contrastive:Contrastive
        model.options.width=16 model.options.heads=2 train.epochs=2""".split(),
}
# Over a dozen steps, rounding may tip a ReLU or a pool the other way, and two runs then part.
ARGUMENTS["smooth_gcr"] = [*ARGUMENTS["gcr"], "model.name=tests.training.tiny:SmoothNet"]


class SmoothNet(nn.Module):
    classes: int
    width: int

    @nn.compact
    def __call__(self, x, train):
        for _ in range(2):
            x = nn.BatchNorm(not train)(nn.Conv(self.width, (3, 3), 2, use_bias=False)(x))
            x = nn.Dropout(0.2, deterministic=not train)(nn.softplus(x))
        return nn.Dense(self.classes)(x.reshape(len(x), -1))


def config(method, *overrides):
    preset, *settings = ARGUMENTS[method]
    return load_config(preset, [*settings, *overrides])


def command(method, out, *extra):
    script = Path(__file__).parents[2] / "train.py"
    return [sys.executable, script, *ARGUMENTS[method], *extra, "--out", out]


def start(line, devices=4, **environment):
    flags = os.environ["XLA_FLAGS"].replace("device_count=4", f"device_count={devices}")
    return subprocess.Popen(
        line,
        env={**os.environ, "XLA_FLAGS": flags, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def launch(method, out, *extra, **options):
    return start(command(method, out, *extra), **options)


@contextlib.contextmanager
def two_hosts(line):
    """Runs a command as two hosts on loopback, with two devices each. Neither outlives this."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    line = [*line, "--coordinator", address, "--num-processes", "2", "--process-id"]
    hosts = [start([*line, index], 2, JAX_COORDINATOR_BIND_ADDRESS=address) for index in "01"]
    try:
        yield hosts
    finally:
        for host in hosts:
            host.kill()


def await_checkpoint(folder, processes, step="*[0-9]"):
    """Waits for a finished checkpoint, by default of any step."""
    deadline = time.monotonic() + 600
    while not list(folder.glob(f"checkpoints/{step}")):
        for process in processes:
            assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def rows(folder):
    """The metrics, less those that depend on the clock."""
    return [
        {key: value for key, value in row.items() if key not in _CLOCKED}
        for row in read_metrics(RunFolder(folder))
    ]


def arrays(folder):
    _, state, selected = load_checkpoint(RunFolder(folder))
    leaves = jax.tree.leaves_with_path({"state": state, "selected": selected})
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def assert_identical(folder, reference):
    np.testing.assert_equal(arrays(folder), arrays(reference))
    assert rows(folder) == rows(reference)
    assert RunFolder(folder).results() == RunFolder(reference).results()


def assert_equal_to_rounding(folder, reference):
    found, expected = arrays(folder), arrays(reference)
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 1e-5, err_msg=name)
    for row, other in zip(rows(folder), rows(reference), strict=True):
        for name in other.keys() & {"step", "loss", "gradient_norm", "accuracy", "all"}:
            np.testing.assert_allclose(row[name], other[name], 1e-4, err_msg=name)
