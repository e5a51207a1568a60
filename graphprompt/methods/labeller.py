"""How a trained model turns images into labels."""

from collections.abc import Callable

from jaxtyping import Array

from graphprompt.training.task import Tree, variables_of


class Labeller:
    """Labels images with a classifier's fixed classes."""

    def __init__(
        self, probabilities: Callable[[Tree, Array], Array], class_names: tuple[str, ...]
    ) -> None:
        self._probabilities, self._class_names = probabilities, class_names

    def variables(self, weights: Tree) -> Tree:
        """What predictions and an export need of a selected checkpoint."""
        return variables_of(weights)

    def names(self, variables: Tree) -> tuple[str, ...]:
        """The names of the columns of the probabilities."""
        return self._class_names

    def tells_novelty(self, variables: Tree) -> bool:
        """Whether `predict` says how far an image is from every class."""
        return False

    def predict(self, variables: Tree, images: Array) -> tuple[Array, Array | None]:
        """Each image's probabilities, and its `Clusterer.novelty` or else None."""
        return self._probabilities(variables, images), None
