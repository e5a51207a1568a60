"""The benchmark cases: what is timed, against what, and how closely the results must agree."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.harness import Side


class Case(NamedTuple):
    """One piece of work, with its implementations ("sides"). The first side is ours.

    The other sides' warm-up outputs must lie within `tolerance` of ours, relative to the largest
    value. For a training step these are two successive losses, so the gradients and the update are
    checked too.
    """

    title: str
    sides: Mapping[str, Side]
    rounds: int
    tolerance: float | None = None


def _gcr(model: str, batch: int, side: int, rounds: int, tolerance: float = 5e-3) -> Case:
    work = {"model": model, "batch": batch, "side": side}
    sides = {
        "ours": Side("ours:gcr", work),
        "PyTorch": Side("peers.gcr:step", work | {"channels_last": False}),
        "PyTorch, channels last": Side("peers.gcr:step", work | {"channels_last": True}),
    }
    return Case(f"GCR step, {model}, {batch} × {side} px", sides, rounds, tolerance)


def _overhead(model: str, batch: int, rounds: int, late: bool = True) -> Case:
    work = {"model": model, "batch": batch, "side": 32}
    taps = {"all taps": "full", **({"late taps": "late"} if late else {}), "λ = 0": None}
    sides = {name: Side("ours:gcr", work | {"taps": chosen}) for name, chosen in taps.items()}
    return Case(f"GCR's cost, {model}, {batch} × 32 px", sides, rounds)


def _semiag(memory: int, k: int, rounds: int, compared: bool) -> Case:
    sides = {"ours": Side("ours:semiag", {"batch": 256, "memory": memory, "width": 768, "k": k})}
    if compared:
        sides["NumPy's two products"] = Side(
            "peers.libraries:numpy_products", {"size": 256 + memory}
        )
    return Case(f"SemiAG, 256 + {memory:,} nodes, K = {k}", sides, rounds)


def _kmeans(count: int, rounds: int, compared: bool) -> Case:
    work = {"count": count, "width": 384}
    sides = {"ours": Side("ours:kmeans", work)}
    if compared:
        sides["scikit-learn"] = Side("peers.libraries:sklearn_kmeans", work)
    return Case(f"k-means, {count:,} × 384, k = 100", sides, rounds, 0.01)


def _embedding(precision: str, *others: str, tolerance: float) -> Case:
    work = {"model": "facebook/dinov2-small", "batch": 16, "side": 224}
    sides = {"ours": Side("ours:embed", work | {"precision": precision})}
    for theirs in (precision, *others):
        options = work | {"precision": theirs}
        sides[f"transformers, {theirs}"] = Side("peers.libraries:transformers_embed", options)
    return Case(f"DINOv2-small, 16 × 224 px, {precision}", sides, 7, tolerance)


_STAGE2 = {
    "batch": 16,
    "side": 224,
    "vit": (384, 12, 6, 1536, 16, 14),
    "sizes": {"memory_size": 4096, "neighbours": 10, "negatives": 1024},
}

# The two sides draw different dropout masks (MobileViT) and negatives (PromptCAL). ResNeXt's
# second loss is so sensitive to rounding that PyTorch's two layouts differ by 0.7%.
CASES = {
    "mobilenet": _gcr("mobilenet", 128, 32, 11),
    "resnet18": _gcr("resnet18", 128, 32, 5),
    "shufflenet": _gcr("shufflenet", 128, 32, 7),
    "resnext50": _gcr("resnext50", 32, 32, 5, tolerance=0.02),
    "mobilevit": _gcr("mobilevit_xxs", 16, 224, 7, tolerance=0.01),
    "mobilenet_taps": _overhead("mobilenet", 128, 21),
    "resnet18_taps": _overhead("resnet18", 128, 9),
    "promptcal": Case(
        "PromptCAL stage 2, ViT-S/16, 16 × 2 × 224 px",
        {"ours": Side("ours:promptcal", _STAGE2), "PyTorch": Side("peers.promptcal:step", _STAGE2)},
        rounds=5,
        tolerance=0.01,
    ),
    "embedding": _embedding("float32", tolerance=0.01),
    "embedding_bfloat16": _embedding("bfloat16", "autocast", tolerance=0.1),
    "semiag": _semiag(4096, 10, 5, compared=True),
    "kmeans": _kmeans(4352, 3, compared=True),
    "mobilenet_taps_x10": _overhead("mobilenet", 1280, 3, late=False),
    "semiag_x5": _semiag(20_000, 7, 1, compared=False),
    "kmeans_x10": _kmeans(43_520, 1, compared=False),
}
