"""Starts PromptCAL from another run, with `promptcal.stage1_from` or `model.init_from`."""

from graphprompt.config import changed_keys
from graphprompt.methods.base.discovering.encoder import is_pretrained
from graphprompt.methods.base.pretrained import check_same_encoder
from graphprompt.methods.promptcal.model import PromptedMethod, earlier_run, stage_epochs
from graphprompt.methods.registry import Config, method_class, stored_config
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, Metrics, Tree, variables_of

_ARCHITECTURE = (
    "model.name",
    "model.options.",
    "promptcal.prompts",
    "promptcal.supervised_prompts",
    "promptcal.head_",
    "store.views",
)


def variables_from_run(config: Config, summary: DataSummary) -> Tree:
    """Loads the earlier run's selected variables. Its split and architecture must match."""
    run, takes_stage1 = RunFolder(str(earlier_run(config))), bool(config.promptcal.stage1_from)
    key = "promptcal.stage1_from" if takes_stage1 else "model.init_from"
    source = stored_config(run)
    if not issubclass(method_class(source.method), PromptedMethod):
        raise UserError(f"{key}: {run} is a {source.method} run, not PromptCAL.")
    theirs = stored_summary(run)
    if theirs.fingerprint != summary.fingerprint:
        raise UserError(
            f"{key}: {run} was trained on another split, so it may have seen "
            "labels that are hidden here. Use its data.* and split.* values, or give its export as "
            "model.name."
        )
    for changed, (old, _) in changed_keys(source, config).items():
        if changed.startswith(_ARCHITECTURE):
            raise UserError(f"{key}: {run} has {changed}={old}. Use the same.")
    if not is_pretrained(config) and theirs.encoder != summary.encoder:
        raise UserError(f"{key}: {run} has another data.image_size. Use the same.")
    if is_pretrained(config) and theirs.preprocessing.mean != summary.preprocessing.mean:
        raise UserError(
            f"{key}: {run} standardised pixels with ImageNet's statistics, and not "
            "with its model's. Train stage 1 again."
        )
    check_same_encoder(config, summary, theirs, f"{key}: {run}")
    checkpoint = load_checkpoint(run)
    stage, epochs = list(stage_epochs(source).items())[0 if takes_stage1 else -1]
    if checkpoint.progress.evaluations.get(stage, {}).get("last", {}).get("epoch", -1) < epochs:
        raise UserError(f"{key}: {run} has not finished stage {stage[-1]}. Resume it first.")
    return variables_of(checkpoint.weights(stage))


def earlier_baseline(config: Config) -> Metrics | None:
    """The frozen backbone's metrics, as the earlier run measured them."""
    return load_checkpoint(RunFolder(str(earlier_run(config)))).progress.baseline
