"""Taking stage 1 from another run, with `promptcal.stage1_from`."""

from graphprompt.config import changed_keys
from graphprompt.methods.discovering.encoder import is_pretrained
from graphprompt.methods.pretrained import check_same_encoder
from graphprompt.methods.promptcal.config import Schema
from graphprompt.methods.promptcal.model import stage_epochs
from graphprompt.methods.registry import stored_config
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, Figures, Tree, variables_of

_ARCHITECTURE = (
    "model.name",
    "model.options.",
    "promptcal.prompts",
    "promptcal.supervised_prompts",
    "promptcal.head_",
    "store.views",
)


def stage1_from_run(config: Schema, summary: DataSummary) -> Tree:
    """The variables that another run selected from its stage 1, on the same split."""
    run = RunFolder(str(config.promptcal.stage1_from))
    source = stored_config(run)
    if source.method != "promptcal":
        raise UserError(f"promptcal.stage1_from: {run} is a {source.method} run, not PromptCAL.")
    theirs = stored_summary(run)
    if theirs.fingerprint != summary.fingerprint:
        raise UserError(
            f"promptcal.stage1_from: {run} was trained on another split, so it may have seen "
            "labels that are hidden here. Use its data.* and split.* values."
        )
    for key, (old, _) in changed_keys(source, config).items():
        if key.startswith(_ARCHITECTURE):
            raise UserError(f"promptcal.stage1_from: {run} has {key}={old}. Use the same.")
    if not is_pretrained(config) and theirs.encoder != summary.encoder:
        raise UserError(f"promptcal.stage1_from: {run} has another data.image_size. Use the same.")
    if is_pretrained(config) and theirs.preprocessing.mean != summary.preprocessing.mean:
        raise UserError(
            f"promptcal.stage1_from: {run} standardised pixels with ImageNet's statistics, and not "
            "with its model's. Train stage 1 again."
        )
    check_same_encoder(config, summary, theirs, f"promptcal.stage1_from: {run}")
    checkpoint = load_checkpoint(run)
    evaluated = checkpoint.progress.evaluations.get("stage1", {}).get("last", {}).get("epoch", -1)
    if evaluated < stage_epochs(source)["stage1"]:
        raise UserError(f"promptcal.stage1_from: {run} has not finished stage 1. Resume it first.")
    return variables_of(checkpoint.weights("stage1"))


def stage1_baseline(config: Schema) -> Figures | None:
    """The frozen backbone's figures, as the run that trained stage 1 measured them."""
    return load_checkpoint(RunFolder(str(config.promptcal.stage1_from))).progress.baseline
