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
        """Extracts from a selected checkpoint the variables that prediction and export need."""
        return variables_of(weights)

    def names(self, variables: Tree) -> tuple[str, ...]:
        """The class name of each column of the probabilities."""
        return self._class_names

    def tells_novelty(self, variables: Tree) -> bool:
        """Whether `predict` also returns how far each image is from every class."""
        return False

    def predict(self, variables: Tree, images: Array) -> tuple[Array, Array | None]:
        """Returns each image's class probabilities, and its `Clusterer.novelty` or None."""
        return self._probabilities(variables, images), None
