"""The graph clusterer. Start at `GraphClusterer.fit` in clusterer.py, which runs these steps:

1. survey.py and groups.py normalise the embeddings, merge near-duplicates, and find islands:
   groups that a clear gap separates from all other points. No label affects this step.
2. whitening.py learns a metric under which the points of a class are closer together.
3. edges.py builds the graph of nearest neighbours under that metric.
4. dividing.py divides the graph into classes. It runs spectral clustering (spectral.py) and, if
   the number of classes is not given, scores the divisions at many counts (counting.py).
5. edges.py refines each point's cluster, from its neighbours and the clusters' centres.
6. confidence.py estimates the probability that each assignment is right.
7. exemplars.py chooses the points that are stored to classify new embeddings.

A "row" is an input embedding. A "point" stands for a row together with its near-duplicates, and
labels.py translates between the two. `python -m benchmarks.clustering ablation` measures what each
step and special case contributes.
"""
