"""How often `discover` is right, on saved embeddings, and what it costs."""
