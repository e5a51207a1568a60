"""Two-dimensional maps of embeddings, by scikit-learn's t-SNE."""

import numpy as np
from jaxtyping import Float

_PERPLEXITY = 30


def tsne(points: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n 2"]:
    """Places the points on a plane. The same points give the same map."""
    from sklearn.manifold import TSNE  # slow to import

    points = np.nan_to_num(points).astype(np.float64)
    points -= points.mean(0)
    if not points.any():
        return np.zeros((len(points), 2))
    # TSNE needs at least two columns
    points = np.pad(points / np.abs(points).max(), ((0, 0), (0, 1)))
    perplexity = min(_PERPLEXITY, max((len(points) - 1) / 3, 1))
    return TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=0).fit_transform(
        points
    )
