"""The `Method` that trains PromptCAL's two stages."""

from collections.abc import Mapping
from typing import ClassVar

from graphprompt.methods.base.discovering.encoder import is_pretrained
from graphprompt.methods.base.discovering.method import CLUSTERING_CHART, DiscoveryMethod
from graphprompt.methods.base.graphs import LAYER_CHARTS, pair_chart
from graphprompt.methods.base.protocol import MethodTask
from graphprompt.methods.promptcal.affinity import AffinityStage
from graphprompt.methods.promptcal.model import PromptedMethod, earlier_run
from graphprompt.methods.promptcal.sections import promptcal_sections
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.methods.promptcal.warm_start import variables_from_run
from graphprompt.methods.promptcal.warmup import WarmupStage
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import Stage, Tree


def _terms(branch: str) -> dict[str, str]:
    kinds = {"self": "self-supervised", "supervised": "supervised", "affinity": "affinity"}
    return {f"{branch}/{key}": label for key, label in kinds.items()}


def _branches(scalar: str) -> dict[str, str]:
    return {f"class/{scalar}": "class token", f"prompt/{scalar}": "prompts"}


class PromptCAL(PromptedMethod):
    """PromptCAL as a method. Subclass it to change its losses.

    A subclass keeps the presets and the `promptcal` config keys.

    Attributes:
        warmup_objective: Stage 1's loss. Override it with a method that takes the arguments of
            `promptcal_jax.warmup_objective`.
        affinity_objective: Stage 2's loss. Override it with a method that takes the arguments of
            `promptcal_jax.affinity_objective`.
    """

    task = PromptCALTask
    ignored = (*DiscoveryMethod.ignored, "train.epochs")
    instead: ClassVar = {"train.epochs": "promptcal.stage1_epochs and promptcal.stage2_epochs"}
    count_key = "promptcal.num_classes"
    charts = (
        loss_chart(gcr="GCR term", distillation="distillation"),
        CLUSTERING_CHART,
        *LAYER_CHARTS,
        Chart("Class token losses", "The contrastive terms; lower is better.", _terms("class")),
        Chart("Prompt losses", "The same terms for the supervised prompts.", _terms("prompt")),
        pair_chart("class"),
        Chart(
            "Positives per image",
            "How many images in the memory each image is pulled towards in stage 2.",
            _branches("positives_per_row"),
        ),
        Chart("SemiAG's threshold", "The affinity that a pair must pass.", _branches("threshold")),
    )

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        if name == "stage1":
            return WarmupStage(self)
        if not selected:
            return AffinityStage(self, len(self.summary.class_names))
        return AffinityStage(self, self.labeller.count(selected["stage1"]["fitted"]))

    def first_variables(self) -> Tree:
        if is_pretrained(self.config) and any(self.epochs.values()):
            self.say_what_trains()
        if earlier_run(self.config):
            return variables_from_run(self.config, self.summary)
        return super().first_variables()

    def sections(self, task: MethodTask, checkpoint: Checkpoint) -> list[Section]:
        assert isinstance(task, PromptCALTask)
        return promptcal_sections(task, checkpoint)
