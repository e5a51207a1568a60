"""The methods written out in float64 NumPy, as directly as possible, and inputs for them."""

import jax
import numpy as np


def assert_close(actual, expected, tolerance=1e-5):
    """Compares two trees, relative to each expected array's largest entry. NaN never passes."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        assert ours.shape == theirs.shape
        limit = tolerance * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, equal_nan=False)


def assert_finite(tree):
    assert all(np.isfinite(np.asarray(leaf, float)).all() for leaf in jax.tree.leaves(tree))


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def unit(seed, *shape):
    x = normal(seed, *shape)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def blobs(seed, classes, size, width=16, noise=0.3):
    truth = np.arange(size) % classes
    return normal(seed, classes, width)[truth] + noise * normal(seed + 1, size, width), truth


def cosine(x):
    x = x.reshape(len(x), -1).astype(float)
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    return np.maximum(x @ x.T, 0)


def rbf(x):
    x = x.reshape(len(x), -1).astype(float)
    return np.exp(-np.square(x[:, None] - x).mean(2))


def squared_differences(graph, logits, labels, pseudo_mask=None):
    """One for each pair that counts in the GCR loss."""
    agreement = cosine(np.exp(logits))
    for i, j in zip(*np.triu_indices(len(labels), 1), strict=True):
        if labels[i] >= 0 and labels[j] >= 0:
            yield (graph[i, j] - agreement[i, j] * (labels[i] == labels[j])) ** 2
        elif pseudo_mask is not None:
            yield (graph[i, j] - agreement[i, j] * pseudo_mask[i, j]) ** 2


def supervised_loss(views, keys, labels, temperature):
    labels = np.tile(labels, 2)
    scores = np.vstack(views).astype(float) @ np.vstack(keys).T / temperature
    losses = []
    for row in np.flatnonzero(labels >= 0):
        others = (labels >= 0) & (np.arange(len(labels)) != row)
        positives = scores[row, others & (labels == labels[row])]
        losses.append(np.log(np.exp(scores[row, others]).sum()) - positives.mean())
    return np.mean(losses)


def diffused(nodes, k, steps=1):
    identity = np.eye(len(nodes))
    scores = np.where(identity, -np.inf, nodes.astype(float) @ nodes.T)
    a = identity[np.argsort(-scores, kind="stable")[:, : min(k, len(nodes) - 1)]].sum(1)
    consensus = (a.T @ a + a + a.T) * (1 - identity)
    q = p = consensus / consensus.sum(1, keepdims=True)
    for _ in range(steps):
        q = p @ q @ p.T + identity
    return q


def threshold(q, quantile):
    return np.quantile(q[q > q[q > 0].mean()], quantile)
