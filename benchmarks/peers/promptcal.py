"""A step of PromptCAL's stage 2, in eager PyTorch. Frozen weights get no gradient and no copy."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks import inputs
from benchmarks.harness import Work
from benchmarks.peers.layers import DEVICE, Layers, load_weights, normalise, sgd

_ALPHA, _BETA, _FOLLOW = 0.35, 0.6, 1 - 0.999
_BRANCHES = {"class": 1.0, "prompt": 0.35}


def step(folder: Path, batch: int, side: int, vit: Sequence[int], sizes: dict[str, int]) -> Work:
    width, depth, heads, _, patch, _ = vit
    weights = load_weights(folder)
    moving = ("backbone.prompts", f"backbone.block_{depth - 1}.", "class_head", "prompt_head")
    trained = [name for name in weights if name.startswith(moving)]
    student = Layers(weights)
    teacher = Layers(weights | {name: weights[name].clone() for name in trained})
    optimizer = sgd([weights[name] for name in trained])

    images = inputs.images(batch, side, 2).reshape(2 * batch, side, side, 3)
    labels = torch.tensor(inputs.labels(batch, 0.5), device=DEVICE).repeat_interleave(2)
    rows = torch.arange(2 * batch, device=DEVICE)
    size = sizes["memory_size"]
    stored = inputs.embeddings(size, width), inputs.labels(size, 0.5)
    memories = {name: [torch.tensor(x, device=DEVICE) for x in stored] for name in _BRANCHES}

    def work() -> float:
        pixels = normalise(images)
        with torch.no_grad():
            targets = _forward(teacher, pixels, depth, heads, patch)
        loss = torch.zeros((), device=DEVICE)
        for name, (h, z) in _forward(student, pixels, depth, heads, patch).items():
            (teacher_h, teacher_z), (memory, memory_labels) = targets[name], memories[name]
            keys, others = teacher_h[rows ^ 1], rows[:, None] != rows
            pseudo = semiag(keys, memory, sizes["neighbours"])
            positive, negative = _sets(pseudo, labels, memory_labels, sizes["negatives"])
            own = torch.ones_like(positive[:, :1])
            scores = torch.cat([(h * keys).sum(1, keepdim=True), h @ memory.T], 1) / 0.07
            sets = (torch.cat([own, x], 1) for x in (positive, positive | negative))
            affinity = _contrast(scores, *sets)

            scores, known = z @ teacher_z.T, others & (labels >= 0) & (labels[:, None] >= 0)
            itself = _contrast(scores, rows[:, None] == rows ^ 1, others)
            supervised = _contrast(scores / 0.07, known & (labels[:, None] == labels), known)
            unsupervised = (1 - _BETA) * itself + _BETA * affinity
            loss = loss + _BRANCHES[name] * (_ALPHA * supervised + (1 - _ALPHA) * unsupervised)
            memories[name] = [
                torch.cat([old[len(new) :], new])
                for old, new in zip(memories[name], (teacher_h, labels), strict=True)
            ]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for name in trained:
                teacher.weights[name].lerp_(weights[name], _FOLLOW)
        return loss.item()

    return work


def semiag(queries: Tensor, memory: Tensor, k: int) -> Tensor:
    nodes = torch.cat([queries, memory])
    nearest = (nodes @ nodes.T).fill_diagonal_(-torch.inf).topk(k).indices
    edges = nodes.new_zeros(len(nodes), len(nodes)).scatter_(1, nearest, 1.0)
    consensus = (edges.T @ edges + edges + edges.T).fill_diagonal_(0)
    transition = consensus / consensus.sum(1, keepdim=True)
    bare = transition @ transition @ transition.T
    diffused = bare + torch.eye(len(nodes), device=DEVICE)
    if (threshold := _threshold(diffused)) >= 1:
        threshold = _threshold(bare)
    return diffused[: len(queries), len(queries) :] > threshold


def _threshold(graph: Tensor) -> Tensor:
    return graph[graph > graph.sum() / graph.count_nonzero()].quantile(0.5)


def _sets(pseudo: Tensor, rows: Tensor, columns: Tensor, total: int) -> tuple[Tensor, Tensor]:
    ranks = torch.rand(pseudo.shape, device=DEVICE).masked_fill(pseudo, 2).argsort(1).argsort(1)
    wanted = total - pseudo.sum(1, keepdim=True)
    drawn = (ranks < wanted) | (wanted < 0)
    positive = torch.where((rows[:, None] >= 0) & (columns >= 0), rows[:, None] == columns, pseudo)
    return positive, (drawn | pseudo) & ~positive


def _contrast(scores: Tensor, positive: Tensor, candidate: Tensor) -> Tensor:
    scores, positive, candidate = (x[positive.any(1)] for x in (scores, positive, candidate))
    normaliser = scores.masked_fill(~candidate, -torch.inf).logsumexp(1)
    return (normaliser - (scores * positive).sum(1) / positive.sum(1)).mean()


def _forward(
    net: Layers, pixels: Tensor, depth: int, heads: int, patch: int
) -> dict[str, tuple[Tensor, Tensor]]:
    n, weights = len(pixels), net.weights
    patches = pixels.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
    x = net.linear(patches.reshape(n, -1, 3 * patch * patch), "backbone.embedding.patches")
    x = torch.cat([weights["backbone.embedding.class_token"].expand(n, 1, -1), x], 1)
    x = x + weights["backbone.embedding.positions"]
    patch_count = x.shape[1] - 1
    for index in range(depth):
        block, prompts = f"backbone.block_{index}", weights["backbone.prompts"][index]
        x = torch.cat([x[:, :1], prompts.expand(n, -1, -1), x[:, -patch_count:]], 1)
        y = net.layer_norm(x, f"{block}.attention_norm", 1e-6)
        parts = (net.linear(y, f"{block}.{part}") for part in ("query", "key", "value"))
        y = F.scaled_dot_product_attention(
            *(p.unflatten(2, (heads, -1)).transpose(1, 2) for p in parts)
        )
        x = x + net.linear(y.transpose(1, 2).flatten(2), f"{block}.out")
        y = F.gelu(net.linear(net.layer_norm(x, f"{block}.mlp_norm", 1e-6), f"{block}.mlp_in"))
        x = x + net.linear(y, f"{block}.mlp_out")
    x = net.layer_norm(x[:, :3], "backbone.norm", 1e-6)
    embeddings = {"class": x[:, 0], "prompt": x[:, 1:].mean(1)}
    return {name: (F.normalize(e), _head(net, e, f"{name}_head")) for name, e in embeddings.items()}


def _head(net: Layers, x: Tensor, name: str) -> Tensor:
    x = F.gelu(net.linear(F.gelu(net.linear(x, f"{name}.hidden_0")), f"{name}.hidden_1"))
    x, directions = (
        F.normalize(net.linear(x, f"{name}.bottleneck")),
        net.weights[f"{name}.directions"],
    )
    return F.normalize(F.linear(x, directions) / directions.norm(dim=1))
