"""Internal code that the kernels and models of `gcr_jax` and `promptcal_jax` share."""
