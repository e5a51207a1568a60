"""Studies of the accuracy and the cost of `discover`, on saved or synthetic embeddings."""
