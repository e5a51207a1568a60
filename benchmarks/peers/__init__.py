"""The peers: other frameworks' implementations to compare with. Nothing here imports JAX."""
