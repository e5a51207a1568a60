"""Speed against PyTorch, NumPy and scikit-learn: `python -m benchmarks`, or `make bench`."""
