"""The real steps, from shapes alone. Nothing here needs libtpu or a GPU."""

import jax
import numpy as np
import pytest

from graphprompt import data
from graphprompt.config import list_presets
from graphprompt.methods import load_config
from graphprompt.runtime.errors import UserError
from graphprompt.tools.planning.collectives import count_collectives
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.tools.planning.steps import abstract_step, stage_names

TINY_VIT = "model.options={width: 8, depth: 1, heads: 2}"
TINY = {
    "gcr": ["gcr/digits", "model.options.width=4", "gcr.placement=full", "train.mixup=0.8"],
    "mae": [
        "gcr/mae_pretrain",
        "model.options={width: 8, depth: 1, heads: 2, decoder_depth: 1}",
    ],
    "stage1": ["promptcal/digits", TINY_VIT, "promptcal.distill_source=digits"],
    "stage2": ["promptcal/digits", TINY_VIT, "promptcal.neighbours=3"],
}


def step_of(name, preset, *overrides):
    config = load_config(preset, ["train.batch_size=16", "train.precision=bfloat16", *overrides])
    return abstract_step(config, imagined_data(config)[0], name, jax.devices())


@pytest.mark.filterwarnings("ignore:The jitted function .* includes a pmap")
@pytest.mark.parametrize("name", TINY)
def test_every_step_lowers_for_cuda_and_tpu(name):
    step, arguments = step_of(name, *TINY[name])
    traced = jax.jit(step).trace(*arguments)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.all_reduce" in text
        assert "bf16" in text
        assert "callback" not in text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The jitted function .* includes a pmap")
@pytest.mark.parametrize("preset", list_presets())
def test_every_preset_lowers_for_a_tpu_at_full_size(preset):
    config = load_config(preset, ["train.precision=bfloat16"])
    summary = imagined_data(config)[0]
    for name in stage_names(config, summary):
        step, arguments = abstract_step(config, summary, name, jax.devices())
        text = jax.jit(step).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
        assert "stablehlo.all_reduce" in text
        assert "callback" not in text


@pytest.mark.filterwarnings("ignore:The jitted function .* includes a pmap")
@pytest.mark.parametrize("name", ["gcr", "stage2"])
def test_float32_means_float32_products_on_an_accelerator(name):
    step, arguments = step_of(name, *TINY[name], "train.precision=float32")
    text = jax.jit(step).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    kinds = ("stablehlo.dot_general", "stablehlo.convolution")
    products = [line for line in text.splitlines() if any(kind in line for kind in kinds)]
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []


def test_no_device_receives_a_whole_tap():
    step, arguments = step_of("gcr", *TINY["gcr"], "train.mixup=0", "data.image_size=32")
    found = count_collectives(step.lower(*arguments).as_text("hlo"))
    first_tap = 16 * (16 * 16 * 4) * 2
    assert found["all-to-all"]["largest"] == first_tap // 4
    assert all(kind["largest"] < first_tap / 2 for kind in found.values())


@pytest.mark.parametrize("preset", sorted({*list_presets()} - {"gcr/finetune"}))
def test_every_preset_with_a_data_set_has_known_sizes(preset):
    summary, assumptions = imagined_data(load_config(preset))
    assert not assumptions
    assert summary.train_size > len(summary.class_names) > 1


def test_the_table_agrees_with_data_that_is_read():
    config = load_config("promptcal/digits")
    summary, dataset = imagined_data(config)[0], data.load_dataset(config.data)
    assert summary.train_size == len(dataset.train)
    assert len(summary.class_names) == len(dataset.class_names)
    assert summary.preprocessing == data.pipeline(dataset, config.data, pretrained=False)[0]


def test_sizes_follow_the_config_and_guesses_are_stated():
    def imagined(preset, *overrides):
        summary, assumptions = imagined_data(load_config(preset, overrides))
        side = summary.preprocessing.image_size
        return (len(summary.class_names), summary.train_size, side), " ".join(assumptions)

    assert imagined("promptcal/cifar100") == ((100, 50_000, 224), "")
    assert imagined("gcr/cifar100", "data.limit=999999") == ((100, 50_000, 32), "")
    for name in ("imagenet2012:5.1.0", "graphprompt_imagenet"):
        assert imagined("gcr/cifar10", f"data.source=tfds:{name}")[0][::2] == (1000, 224)
    sizes, note = imagined(
        "promptcal/dinov2", "data.source=folder", "data.limit=70000", "promptcal.num_classes=7"
    )
    assert sizes == (7, 70_000, 224)
    assert "7 classes and 70,000 images of 224 px are assumed" in note
    with pytest.raises(UserError, match="Did you mean cifar10"):
        imagined("gcr/cifar10", "data.source=cifar1")


def test_only_stages_that_train_are_planned():
    def names(*overrides):
        config = load_config("promptcal/digits", overrides)
        return stage_names(config, imagined_data(config)[0])

    assert names() == ["stage1", "stage2"]
    assert names("promptcal.stage1_from=run") == names("promptcal.stage1_epochs=0") == ["stage2"]
    with pytest.raises(UserError, match="trains nothing"):
        names("promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0")


def test_a_batch_that_the_chips_cannot_share_is_refused():
    with pytest.raises(UserError, match="cannot be divided among 4"):
        step_of("gcr", "gcr/digits", "train.batch_size=10")


def test_distillation_images_are_part_of_the_batch():
    _, (_, batch, _) = step_of("stage1", *TINY["stage1"])
    assert (batch["distill"].shape, batch["distill"].dtype) == ((4, 4, 8, 8, 3), np.uint8)
    assert batch["images"].shape == (4, 4, 2, 8, 8, 3)
