"""Work that another library already does. Each is imported only by the case that needs it."""

from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.harness import Work


def transformers_embed(folder: Path, model: str, batch: int, side: int, precision: str) -> Work:
    """`precision` is "float32", "bfloat16", or "autocast", which keeps float32 weights."""
    import torch
    from transformers import AutoModel

    from benchmarks.peers.layers import DEVICE, normalise

    # kernels would be downloaded
    vit = AutoModel.from_pretrained(model, use_kernels=False).to(DEVICE)
    vit = vit.bfloat16() if precision == "bfloat16" else vit
    images = inputs.images(batch, side)[:, 0]

    @torch.inference_mode()
    def work() -> np.ndarray:
        with torch.autocast(vit.device.type, torch.bfloat16, enabled=precision == "autocast"):
            found = vit(normalise(images).to(vit.dtype)).pooler_output
        return torch.nn.functional.normalize(found.float()).cpu().numpy()

    return work


def numpy_products(folder: Path, size: int) -> Work:
    """Times P P Pᵀ, the part of SemiAG that a dense implementation cannot avoid."""
    graph = np.random.default_rng(0).random((size, size), np.float32)
    return lambda: (graph @ graph @ graph.T).shape


def sklearn_kmeans(folder: Path, count: int, width: int) -> Work:
    from sklearn.cluster import KMeans

    points = inputs.embeddings(count, width)
    return lambda: KMeans(inputs.CLASSES, n_init=10, random_state=0).fit(points).inertia_
