"""Clusters the embeddings, and names the clusters.

`clustering` calls the clusterer, with a count from `counting` and extra labels from `anchoring`.
`naming` names the novel clusters, `held_out` measures the accuracy and calibrates the confidence,
and `cluster_model` classifies new embeddings.
"""
